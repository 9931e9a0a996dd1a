"""What a binned likelihood is expected to find or exclude.

The asymptotic formulae are those of arXiv:1007.1727, on Asimov data.
"""

import math

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from hepsom.stats.model import Model, Observations
from hepsom.stats.significance import CONFIDENCE
from hepsom.stats.templates import Templates, Uncertainties, workspace

BANDS = np.arange(-2, 3)
# How far from the background's Asimov data a strength lies, in sigma, when it is the limit of each band.
BAND_SEPARATIONS = ndtri(1 - (1 - CONFIDENCE) * ndtr(BANDS)) + BANDS
STEP, MOST_STEPS = 1.5, 40  # of the strengths between which the limits are interpolated
# The simulation is large enough when its statistics leave this share of the significance.
ENOUGH, MOST_ENLARGEMENT = 0.9, 2**20


class Fit:
    """Fits of the workspace to its own expectation. Each number comes with its error from the simulation."""

    def __init__(self, templates: Templates, uncertainties: Uncertainties = "all") -> None:
        self.templates, self.model = templates, Model(workspace(templates, uncertainties))

    def significance(self) -> tuple[float, float]:
        """The median discovery significance of the signal at strength 1."""
        root, by_signal, by_background = self._separation(self.model.start(1), tested=0)
        return root, self._error(by_signal, by_background)

    def limits(self, truth: np.ndarray | None = None) -> tuple[np.ndarray, float] | None:
        """The CLs limits on the strength at -2 to +2 sigma with no signal, and the median's error.

        `truth` holds the other parameters, if a fit has moved them. An upper band is infinite if the
        uncertainties let any strength pass there, and there is no result if they do so at the median.
        """
        truth = self.model.start(0) if truth is None else truth
        _, background, slopes = self.model.expected(truth[None])
        signal = slopes[0, 0]
        # No fit separates better than S / sqrt(B) does, so the search starts below every limit.
        strengths = [BAND_SEPARATIONS[0] / math.sqrt(signal @ (signal / background[0])) / STEP]
        tried: list[tuple[float, float]] = []
        for _ in range(MOST_STEPS):
            root, by_signal, by_background = self._separation(truth, tested=strengths[-1])
            if root <= (tried[-1][0] * (1 + 1e-6) if tried else 0):
                break
            tried.append((root, self._error(by_signal, by_background)))
            if root > BAND_SEPARATIONS[-1]:
                break
            strengths.append(strengths[-1] * STEP)
        if len(tried) < 2 or tried[-1][0] <= BAND_SEPARATIONS[2]:
            return None
        (separations, errors), strengths = np.array(tried).T, strengths[: len(tried)]
        curve = PchipInterpolator(np.log(separations), np.log(strengths))
        limits, middle = np.exp(curve(np.log(BAND_SEPARATIONS))), BAND_SEPARATIONS[2]
        limits[separations[-1] < BAND_SEPARATIONS] = np.inf
        return limits, float(
            limits[2] * curve(np.log(middle), 1) * np.interp(middle, separations, errors) / middle
        )

    def costs_of_statistics(self) -> dict[str, float]:
        """For each background, in proportion to the squared significance that its MC statistics cost."""
        data = self.model.asimov(self.model.start(1))
        fitted = self.model.expected(self.model.profile(data, 0, self.model.start(0)).parameters)[1]
        unexplained = (data.counts / fitted - 1)[0] ** 2
        return {
            name: float(unexplained @ histogram.errors**2)
            for name, histogram in self.templates.samples.items()
            if name not in self.templates.signals
        }

    def _separation(self, truth: np.ndarray, tested: float) -> tuple[float, np.ndarray, np.ndarray]:
        """The root of the profile likelihood ratio statistic for `tested`, on the Asimov data of `truth`.

        With it come its slopes by the signal's and the background's template.
        """
        signal, background = self.templates.signal.expected, self.templates.background.expected
        asimov: Observations = self.model.asimov(truth)
        minimum = self.model.profile(asimov, tested, truth)
        root, data = math.sqrt(minimum.deviance[0]), asimov.counts[0]
        # At a minimum, the effect of a small change of a template needs no new fit.
        _, (fitted,), slopes = self.model.expected(minimum.parameters)
        fitted_signal = tested * slopes[0, 0]
        by_data, by_fitted = np.array([np.log(data / fitted), 1 - data / fitted]) / (root or math.inf)
        by_background = by_data + by_fitted * (fitted - fitted_signal) / background
        return (
            root,
            truth[0] * by_data + by_fitted * fitted_signal / np.where(signal, signal, 1),
            by_background,
        )

    def _error(self, by_signal: np.ndarray, by_background: np.ndarray) -> float:
        signal, background = self.templates.signal.covariance, self.templates.background.covariance
        return math.sqrt(max(by_signal @ signal @ by_signal + by_background @ background @ by_background, 0))


def enlargements(templates: Templates) -> dict[str, float]:
    """By how much to multiply backgrounds' simulated events, so that in these bins they are ENOUGH.

    The sample that costs most is doubled, again and again. Those that are large enough are not listed.
    """
    wanted, factors = ENOUGH * Fit(templates, "systematics").significance()[0], dict[str, float]()
    while (fit := Fit(templates.enlarged(factors))).significance()[0] < wanted:
        costs = fit.costs_of_statistics()
        doubled = {name: 2 * factors.get(name, 1) for name in costs if costs[name] >= max(costs.values()) / 2}
        if max(doubled.values()) > MOST_ENLARGEMENT:
            break
        factors |= doubled
    return dict(sorted(factors.items(), key=lambda entry: -entry[1]))
