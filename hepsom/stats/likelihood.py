"""The binned likelihood as a pyhf model, and what it is expected to find or exclude.

The asymptotic formulae are those of arXiv:1007.1727, on Asimov data.
"""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyhf
from scipy.interpolate import PchipInterpolator
from scipy.optimize import least_squares
from scipy.special import ndtr, ndtri

from hepsom.stats.counting import CONFIDENCE
from hepsom.stats.histogram import Spectrum, summed
from hepsom.stats.significance import signed_deviance

STRENGTH = "mu"
PULL_STEP = 1e-6
BANDS = np.arange(-2, 3)
STEP, MOST_STEPS = 1.5, 40  # of the strengths between which the limits are interpolated


@dataclass(frozen=True)
class Templates:
    """By sample, in the same bins."""

    samples: Mapping[str, Spectrum]
    signals: Set[str]  # the others are backgrounds
    normalisations: Mapping[str, float]  # relative uncertainty of each sample's rate

    @cached_property
    def signal(self) -> Spectrum:
        return summed([spectrum for name, spectrum in self.samples.items() if name in self.signals])

    @cached_property
    def background(self) -> Spectrum:
        return summed([spectrum for name, spectrum in self.samples.items() if name not in self.signals])

    def scaled(self, factor: float) -> "Templates":
        """At another luminosity."""
        return replace(
            self, samples={name: spectrum.scaled(factor) for name, spectrum in self.samples.items()}
        )

    def merged(self, new_bin: np.ndarray) -> "Templates":
        return replace(
            self, samples={name: spectrum.merged(new_bin) for name, spectrum in self.samples.items()}
        )


def workspace(
    templates: Templates, *, systematics: bool = True, largest_strength: float = 10
) -> dict[str, Any]:
    """A HistFactory workspace in pyhf's JSON. Its observations are the expected background."""
    samples = []
    for name, spectrum in templates.samples.items():
        modifiers: list[tuple[str, str, Any]] = []
        if name in templates.signals:
            modifiers.append((STRENGTH, "normfactor", None))
        elif systematics:
            modifiers.append(("simulation", "staterror", spectrum.errors.tolist()))
        if systematics and (size := templates.normalisations[name]):
            modifiers.append((f"normalisation_{name}", "normsys", {"hi": 1 + size, "lo": 1 / (1 + size)}))
        for nuisance, (up, down) in spectrum.varied.items() if systematics else ():
            modifiers.append((nuisance, "histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()}))
        listed = [dict(zip(("name", "type", "data"), modifier, strict=True)) for modifier in modifiers]
        samples.append({"name": name, "data": spectrum.expected.tolist(), "modifiers": listed})
    strength = {"name": STRENGTH, "bounds": [[0, largest_strength]], "inits": [1]}
    return {
        "version": "1.0.0",
        "channels": [{"name": "bins", "samples": samples}],
        "observations": [{"name": "bins", "data": templates.background.expected.tolist()}],
        "measurements": [{"name": "search", "config": {"poi": STRENGTH, "parameters": [strength]}}],
    }


class Fit:
    """Fits of the workspace to its own expectation. Each number comes with its error from the simulation.

    pyhf gives the model. Its deviance is minimised as a sum of squares, which takes a few steps and keeps its
    precision in bins of a million events, where the likelihood itself is the difference of large numbers.
    """

    def __init__(self, templates: Templates, *, systematics: bool) -> None:
        self._templates = templates
        channels = {"channels": workspace(templates, systematics=systematics)["channels"]}
        config = pyhf.Model(channels, poi_name=STRENGTH, validate=False).config
        # A batch holds a point and a step along each parameter, and costs pyhf little more than the point.
        self._model = pyhf.Model(channels, poi_name=STRENGTH, validate=False, batch_size=config.npars)
        self._start, widths = np.array(config.suggested_init()), np.full(config.npars, np.inf)
        for name in config.auxdata_order:
            widths[config.par_slice(name)] = config.param_set(name).width()
        self._free = np.flatnonzero(np.isfinite(widths))
        self._widths = widths[self._free]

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
        strengths, found = [targets[0] / math.sqrt(signal @ (signal / background)) / STEP], []
        for _ in range(MOST_STEPS):
            found.append(self._separation(true=0, tested=strengths[-1]))
            if found[-1][0] > targets[-1]:
                break
            strengths.append(strengths[-1] * STEP)
        separations, errors = np.array(found).T
        if separations[-1] <= targets[-1] or (np.diff(separations) <= 0).any():
            return None
        curve = PchipInterpolator(np.log(separations), np.log(strengths))
        limits, middle = np.exp(curve(np.log(targets))), targets[2]
        return limits, float(
            limits[2] * curve(np.log(middle), 1) * np.interp(middle, separations, errors) / middle
        )

    def _expected(self, strength: float, pulls: np.ndarray) -> np.ndarray:
        """(1 + pulls, bins): the events at these pulls, and then after a small step in each."""
        parameters = np.tile(self._start, (1 + len(pulls), 1))
        parameters[:, self._model.config.poi_index] = strength
        parameters[:, self._free] += (
            pulls + PULL_STEP * np.eye(1 + len(pulls), len(pulls), -1)
        ) * self._widths
        return np.maximum(
            np.asarray(self._model.expected_actualdata(parameters)), np.finfo(float).tiny ** 0.5
        )

    def _separation(self, true: float, tested: float) -> tuple[float, float]:
        """The root of the profile likelihood ratio statistic for `tested`, on the Asimov data of `true`."""
        signal, background = self._templates.signal, self._templates.background
        data = background.expected + true * signal.expected

        def residuals(pulls: np.ndarray) -> np.ndarray:
            return np.append(signed_deviance(data, self._expected(tested, pulls)[0]), pulls)

        def slopes(pulls: np.ndarray) -> np.ndarray:
            deviances = signed_deviance(data, self._expected(tested, pulls))
            return np.vstack([(deviances[1:] - deviances[0]).T / PULL_STEP, np.eye(len(pulls))])

        pulls = np.zeros(len(self._free))
        if len(pulls):
            pulls = least_squares(residuals, pulls, slopes, method="lm", ftol=1e-7).x
        root = float(np.linalg.norm(residuals(pulls)))
        # At a minimum, the effect of a small change of a template needs no new fit.
        fitted, fitted_background = self._expected(tested, pulls)[0], self._expected(0, pulls)[0]
        by_data, by_fitted = 2 * np.log(data / fitted), 2 * (1 - data / fitted)
        by_background = by_data + by_fitted * fitted_background / background.expected
        fitted_signal = (fitted - fitted_background) / np.where(signal.expected != 0, signal.expected, 1)
        by_signal = true * by_data + by_fitted * fitted_signal
        variance = (
            by_background @ background.covariance @ by_background + by_signal @ signal.covariance @ by_signal
        )
        return root, math.sqrt(variance) / (2 * root) if root else 0.0
