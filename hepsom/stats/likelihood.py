"""The binned likelihood as a pyhf model, and what it is expected to find or exclude.

The asymptotic formulae are those of arXiv:1007.1727, on Asimov data.
"""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares
from scipy.special import ndtr, ndtri

from hepsom.stats.histogram import Histogram
from hepsom.stats.significance import CONFIDENCE, deviance_slope, signed_deviance
from hepsom.work import add_up

STRENGTH = "mu"
PULL_STEP = 1e-6
BANDS = np.arange(-2, 3)
STEP, MOST_STEPS = 1.5, 40  # of the strengths between which the limits are interpolated


@dataclass(frozen=True)
class Templates:
    """By sample, in the same bins."""

    samples: Mapping[str, Histogram]
    signals: Set[str]  # the others are backgrounds
    normalisations: Mapping[str, float]  # relative uncertainty of each sample's rate

    @cached_property
    def signal(self) -> Histogram:
        return add_up([histogram for name, histogram in self.samples.items() if name in self.signals])

    @cached_property
    def background(self) -> Histogram:
        return add_up([histogram for name, histogram in self.samples.items() if name not in self.signals])

    def scaled(self, factor: float) -> "Templates":
        """At another luminosity."""
        return replace(
            self, samples={name: histogram.scaled(factor) for name, histogram in self.samples.items()}
        )

    def merged(self, new_bin: np.ndarray) -> "Templates":
        return replace(
            self, samples={name: histogram.merged(new_bin) for name, histogram in self.samples.items()}
        )


def workspace(
    templates: Templates, *, systematics: bool = True, largest_strength: float = 10
) -> dict[str, Any]:
    """A HistFactory workspace in pyhf's JSON. Its observations are the expected background."""
    samples = []
    for name, histogram in templates.samples.items():
        modifiers: list[tuple[str, str, Any]] = []
        if name in templates.signals:
            modifiers.append((STRENGTH, "normfactor", None))
        elif systematics:
            modifiers.append(("simulation", "staterror", histogram.errors.tolist()))
        if systematics and (size := templates.normalisations[name]):
            modifiers.append((f"normalisation_{name}", "normsys", {"hi": 1 + size, "lo": 1 / (1 + size)}))
        for nuisance, (up, down) in histogram.varied.items() if systematics else ():
            modifiers.append((nuisance, "histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()}))
        listed = [dict(zip(("name", "type", "data"), modifier, strict=True)) for modifier in modifiers]
        samples.append({"name": name, "data": histogram.expected.tolist(), "modifiers": listed})
    strength = {"name": STRENGTH, "bounds": [[0, largest_strength]], "inits": [1]}
    return {
        "version": "1.0.0",
        "channels": [{"name": "bins", "samples": samples}],
        "observations": [{"name": "bins", "data": templates.background.expected.tolist()}],
        "measurements": [{"name": "search", "config": {"poi": STRENGTH, "parameters": [strength]}}],
    }


class Model:
    """The workspace's expected events and their slopes, with pyhf's own interpolation between the templates.

    `pyhf.Model` evaluates every modifier for every sample, so that its slopes cost the cube of the number
    of samples. Here a rate touches its own sample alone. The pulls are in standard deviations, and in this
    order: the samples' rates, the shapes, and each bin's MC statistics.
    """

    def __init__(self, templates: Templates, *, systematics: bool) -> None:
        import pyhf  # which the workers, who only fill the templates, do not need

        samples, background = list(templates.samples.values()), templates.background
        self._nominal = np.array([sample.expected for sample in samples])
        self._is_signal = np.array([name in templates.signals for name in templates.samples])
        sizes = np.array([templates.normalisations[name] * systematics for name in templates.samples])
        self._rated = np.flatnonzero(sizes)
        shapes = (
            list(dict.fromkeys(name for sample in samples for name in sample.varied)) if systematics else []
        )
        self._errors = background.errors / background.expected * systematics
        self._limits = np.cumsum([len(self._rated), len(shapes)])
        self.size = self._limits[-1] + len(self._errors) * systematics
        rates = [[[[1 / (1 + size)], [1], [1 + size]]] for size in sizes[self._rated]]
        self._rates = pyhf.interpolators.code4(rates, subscribe=False) if rates else None
        varied = [[[s.under(name)[1], s.expected, s.under(name)[0]] for s in samples] for name in shapes]
        self._shapes = pyhf.interpolators.code4p(varied, subscribe=False) if varied else None

    def expected(self, strength: float, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events in each bin, and their slopes of shape (bins, pulls)."""
        rate_pulls, shape_pulls, bin_pulls = np.split(pulls, self._limits)
        rates, shaped = np.ones(len(self._nominal)), self._nominal
        rate_slopes, shape_slopes = np.zeros(0), np.zeros((0, *shaped.shape))
        if self._rates:
            factors, slopes = _with_slopes(self._rates, rate_pulls)
            rates[self._rated], rate_slopes = factors.ravel(), (slopes / factors).ravel()
        if self._shapes:
            shifts, shape_slopes = _with_slopes(self._shapes, shape_pulls)
            shaped = shaped + shifts.sum(axis=0)
        statistics = 1 + self._errors * (bin_pulls if len(bin_pulls) else 0)
        factor = rates[:, None] * np.where(self._is_signal[:, None], strength, statistics)
        events, background = shaped * factor, (rates * ~self._is_signal) @ shaped
        by_pull = [
            events[self._rated] * rate_slopes[:, None],
            (shape_slopes * factor).sum(axis=1),
            np.diag(background * self._errors)[: len(bin_pulls)],
        ]
        return np.maximum(events.sum(axis=0), np.finfo(float).tiny ** 0.5), np.vstack(by_pull).T


def _with_slopes(interpolator: Any, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of shape (pulls, samples, bins). A pull moves only its own entry, so one step serves all."""
    values = interpolator(pulls[:, None] + np.array([0, PULL_STEP]))
    return values[:, :, 0], (values[:, :, 1] - values[:, :, 0]) / PULL_STEP


class Fit:
    """Fits of the workspace to its own expectation. Each number comes with its error from the simulation.

    The deviance is minimised as a sum of squares, which takes a few steps and keeps its
    precision in bins of a million events, where the likelihood itself is the difference of large numbers.
    """

    def __init__(self, templates: Templates, *, systematics: bool) -> None:
        self._templates, self._model = templates, Model(templates, systematics=systematics)

    def significance(self) -> tuple[float, float]:
        """The median discovery significance of the signal at strength 1."""
        return self._separation(true=1, tested=0)

    def limits(self) -> tuple[np.ndarray, float] | None:
        """The CLs limits on the strength at -2 to +2 sigma with no signal, and the median's error.

        None if the uncertainties let any strength pass.
        """
        targets = ndtri(1 - (1 - CONFIDENCE) * ndtr(BANDS)) + BANDS
        signal, background = self._templates.signal.expected, self._templates.background.expected
        # No fit separates better than S / sqrt(B) does, so the search starts below every limit.
        strengths, tried = [targets[0] / math.sqrt(signal @ (signal / background)) / STEP], []
        for _ in range(MOST_STEPS):
            tried.append(self._separation(true=0, tested=strengths[-1]))
            if tried[-1][0] > targets[-1]:
                break
            strengths.append(strengths[-1] * STEP)
        separations, errors = np.array(tried).T
        if separations[-1] <= targets[-1] or (np.diff(separations) <= 0).any():
            return None
        curve = PchipInterpolator(np.log(separations), np.log(strengths))
        limits, middle = np.exp(curve(np.log(targets))), targets[2]
        return limits, float(
            limits[2] * curve(np.log(middle), 1) * np.interp(middle, separations, errors) / middle
        )

    def _separation(self, true: float, tested: float) -> tuple[float, float]:
        """The root of the profile likelihood ratio statistic for `tested`, on the Asimov data of `true`."""
        signal, background = self._templates.signal, self._templates.background
        data = background.expected + true * signal.expected

        def residuals(pulls: np.ndarray) -> np.ndarray:
            return np.append(signed_deviance(data, self._model.expected(tested, pulls)[0]), pulls)

        def slopes(pulls: np.ndarray) -> np.ndarray:
            expected, by_pull = self._model.expected(tested, pulls)
            return np.vstack([by_pull * deviance_slope(data, expected)[:, None], np.eye(len(pulls))])

        pulls = np.zeros(self._model.size)
        if len(pulls):
            pulls = least_squares(residuals, pulls, slopes, method="lm", ftol=1e-7).x
        root = float(np.linalg.norm(residuals(pulls)))
        # At a minimum, the effect of a small change of a template needs no new fit.
        fitted, fitted_background = (self._model.expected(strength, pulls)[0] for strength in (tested, 0))
        by_data, by_fitted = 2 * np.log(data / fitted), 2 * (1 - data / fitted)
        by_background = by_data + by_fitted * fitted_background / background.expected
        fitted_signal = (fitted - fitted_background) / np.where(signal.expected != 0, signal.expected, 1)
        by_signal = true * by_data + by_fitted * fitted_signal
        variance = (
            by_background @ background.covariance @ by_background + by_signal @ signal.covariance @ by_signal
        )
        return root, math.sqrt(variance) / (2 * root) if root else 0.0
