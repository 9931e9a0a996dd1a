"""The fit of a likelihood to data: strength, significance, CLs limit, goodness of fit, pulls and impacts.

The test statistics are q0 and q-tilde of arXiv:1007.1727. Their distributions are the asymptotic ones, or
come from pseudo-experiments where a bin is too thin for those.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, log_ndtr, logsumexp, ndtr, ndtri_exp

from hepsom.stats.likelihood import BANDS, MOST_STEPS, Fit
from hepsom.stats.model import Minimum, Observations
from hepsom.stats.significance import CONFIDENCE, FEW_EVENTS

TOY_TOLERANCE = 1e-4  # of a pseudo-experiment's deviance. Statistics that differ by a few such are ties.
TOY_STEP = 1.3  # between the strengths at which pseudo-experiments are tested
LOG_LEVEL = math.log(1 - CONFIDENCE)


class Limits(NamedTuple):
    observed: float
    bands: np.ndarray  # expected with no signal, at -2 to +2 sigma


def is_thin(fit: Fit) -> bool:
    return bool(fit.templates.background.expected.min() < FEW_EVENTS)


class DataFit:
    """Of one data set. With `signal` false, the strength is held at 0."""

    def __init__(
        self, fit: Fit, counts: np.ndarray, random: np.random.Generator, toys: int, *, signal: bool = True
    ) -> None:
        self.model, self.data = fit.model, fit.model.observations(counts)
        self._fit, self._random, self._toy_count = fit, random, toys
        self._fixed = (np.arange(len(self.model.names)) == 0) & (not signal)
        self._null = self.model.profile(self.data, 0, self.model.start(0))
        # From both sides, since a large signal and large pulls can each make a minimum.
        starts = np.vstack([self._null.parameters, self.model.start(self._rough_strength() * signal)])
        minima = self.model.fit(self.data.take([0, 0]), starts, self._fixed)
        self.best, self.deviance = minima.parameters[minima.deviance.argmin()], float(minima.deviance.min())
        fitted_background = self.model.expected(self._null.parameters)[1]
        self.uses_toys = is_thin(fit) or bool(fitted_background.min() < FEW_EVENTS)

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.model.covariance(self.data, self.best, self._fixed)

    def strength_interval(self) -> tuple[float, float | None]:
        """Where the profiled deviance is within 1 of its minimum. The upper end may not exist."""
        best = self.best[0]

        def excess(strength: float) -> float:
            return self._profiled(strength).deviance[0] - self.deviance - 1

        low = brentq(excess, 0, best, rtol=1e-6, xtol=1e-300) if excess(0) > 0 else 0.0
        return low, _crossing(excess, best, self._strength_unit)

    def significance(self) -> float:
        """In sigma; 0 for a deficit."""
        q0 = max(self._null.deviance[0] - self.deviance, 0)
        if not (self.uses_toys and self.best[0] > 0):
            return math.sqrt(q0)
        toys = self._toys
        statistics = toys.profiled(0) - toys.free.deviance
        log_p = toys.log_tail(self._null.parameters, statistics, np.array([q0]))[0]
        return max(-float(ndtri_exp(min(log_p, 0))), 0)

    def limits(self) -> Limits | None:
        """None if the uncertainties let any strength pass."""
        if self._asymptotic_limits is None or not self.uses_toys:
            return self._asymptotic_limits
        observed, bands = self._asymptotic_limits
        strengths = [min(observed, bands[0])]
        levels = [self._log_cls_of_toys(strengths[0])]
        while levels[0].min() <= LOG_LEVEL and len(levels) < MOST_STEPS:
            strengths.insert(0, strengths[0] / TOY_STEP)
            levels.insert(0, self._log_cls_of_toys(strengths[0]))
        exists = np.isfinite([observed, *bands])
        while levels[-1][exists].max() > LOG_LEVEL:
            if len(levels) > MOST_STEPS:
                return None
            strengths.append(strengths[-1] * TOY_STEP)
            levels.append(self._log_cls_of_toys(strengths[-1]))
        falling = np.maximum.accumulate(np.array(levels)[::-1])
        crossings = [float(np.interp(LOG_LEVEL, curve, strengths[::-1])) for curve in falling.T]
        return Limits(crossings[0], np.sort(np.where(exists, crossings, np.inf)[1:]))

    def goodness_of_fit(self) -> float | None:
        """The p-value against the saturated model. None if the free factors could fit any counts."""
        freedom = self.data.counts.size - self.model.free + self._fixed.sum()
        if freedom < 1:
            return None
        if not self.uses_toys:
            # A strength at its bound has fitted nothing.
            return float(chdtrc(freedom + (self.best[0] == 0 and not self._fixed[0]), self.deviance))
        log_p = self._toys.log_tail(self.best[None], self._toys.free.deviance, np.array([self.deviance]))[0]
        return float(np.clip(np.exp(log_p), 1 / self._toy_count, 1))

    def impacts(self) -> np.ndarray:
        """(2, parameters): the change of the strength with each parameter held one fitted error up and down.

        A strength at its bound is let go below it, since it could not move otherwise.
        """
        size = len(self.best)
        if self.best[0] == 0:
            return np.outer([1, -1], self.covariance[0] / np.sqrt(self.covariance.diagonal() + 1e-300))
        steps = np.diag(np.sqrt(self.covariance.diagonal()))
        starts = np.maximum(self.best + np.vstack([steps, -steps]), self.model.lower)
        minima = self.model.fit(
            self.data.take([0] * 2 * size), starts, np.tile(np.eye(size, dtype=bool), (2, 1))
        )
        return minima.parameters[:, 0].reshape(2, size) - self.best[0]

    def yields(self, *, fitted: bool) -> tuple[np.ndarray, np.ndarray]:
        """Events by (samples, bins) before or after the fit, and the error of each bin's background."""
        parameters = self.best if fitted else self.model.start(1)
        covariance = self.covariance if fitted else np.diag(self.model.is_pull).astype(float)
        events, _, slopes = self.model.expected(np.array([parameters, np.append(0, parameters[1:])]))
        slopes = slopes[1, 1:]
        return events[0], np.sqrt(np.einsum("pb,pq,qb->b", slopes, covariance[1:, 1:], slopes).clip(0))

    def _rough_strength(self) -> float:
        signal, background = self._fit.templates.signal.expected, self._fit.templates.background.expected
        ratio = signal / background
        return max(ratio @ (self.data.counts[0] - background) / (ratio @ signal or 1), 0)

    @cached_property
    def _strength_unit(self) -> float:
        """About the least strength that could be seen."""
        signal, background = self._fit.templates.signal.expected, self._fit.templates.background.expected
        return 1 / math.sqrt(signal @ (signal / background))

    def _profiled(self, strength: float) -> Minimum:
        return self.model.profile(self.data, strength, self.best)

    @cached_property
    def _asymptotic_limits(self) -> Limits | None:
        """The Asimov data are those of the background as it fits the real ones."""
        null = self._null.parameters[0]
        expected, asimov = self._fit.limits(null), self.model.asimov(null)

        def excluded(strength: float) -> float:
            q = max(self._profiled(strength).deviance[0] - self.deviance, 0) * (strength > self.best[0])
            q_asimov = self.model.profile(asimov, strength, null).deviance[0]
            width = math.sqrt(q_asimov)
            place = math.sqrt(q) if q <= q_asimov else (q + q_asimov) / (2 * width or math.inf)
            return LOG_LEVEL - float(log_ndtr(-place) - log_ndtr(width - place))

        observed = expected and _crossing(excluded, self.best[0], self._strength_unit)
        return Limits(observed, expected[0]) if expected and observed else None

    @cached_property
    def _toys(self) -> "PseudoExperiments":
        strengths = [0.0] if self._fixed[0] else [0.0, 0.0, self.best[0] / 2, self.best[0]]
        sources = np.vstack([self._profiled(strength).parameters for strength in strengths])
        return PseudoExperiments(self._fit, sources, self._fixed, self._toy_count, self._random)

    def _log_cls_of_toys(self, strength: float) -> np.ndarray:
        """For the data, and for each band."""
        toys, profiled = self._toys, self._profiled(strength)
        statistics = (toys.profiled(strength) - toys.free.deviance).clip(0)
        statistics *= toys.free.parameters[:, 0] < strength
        observed = max(profiled.deviance[0] - self.deviance, 0) * (strength > self.best[0])
        weights = np.exp(toys.log_weights(self._null.parameters))
        quantiles = np.quantile(statistics, ndtr(-BANDS), weights=weights, method="inverted_cdf")
        tested = np.append(observed, quantiles)
        with_signal = toys.log_tail(profiled.parameters, statistics, tested)
        return with_signal - toys.log_tail(self._null.parameters, statistics, tested)


class PseudoExperiments:
    """One set, drawn from a mixture of hypotheses and reweighted to any other.

    The tail that a p-value or CLs needs is where another of those hypotheses is typical, so a few thousand
    reach any significance.
    """

    def __init__(
        self, fit: Fit, sources: np.ndarray, fixed: np.ndarray, count: int, random: np.random.Generator
    ) -> None:
        self._model = model = fit.model
        truths = np.repeat(sources, math.ceil(count / len(sources)), axis=0)
        means = np.repeat(model.expected(sources)[1], len(truths) // len(sources), axis=0)
        measured = (truths + random.standard_normal(truths.shape)) * model.is_pull
        self._data = Observations(random.poisson(means).astype(float), measured)
        densities = [-model.deviance(self._data, source[None]) / 2 for source in sources]
        self._log_density = logsumexp(densities, axis=0) + math.log(len(truths) / len(sources))
        self.free = model.fit(self._data, truths, fixed, TOY_TOLERANCE)

    def profiled(self, strength: float) -> np.ndarray:
        return self._model.profile(self._data, strength, self.free.parameters, TOY_TOLERANCE).deviance

    def log_weights(self, truth: np.ndarray) -> np.ndarray:
        """Each one's share of the experiments under the parameters `truth`."""
        return -self._model.deviance(self._data, truth) / 2 - self._log_density

    def log_tail(self, truth: np.ndarray, statistics: np.ndarray, least: np.ndarray) -> np.ndarray:
        """For each of `least`, the log of the chance under `truth` that the statistic is at least that."""
        is_beyond = statistics >= np.minimum(least, statistics.max())[:, None] - 10 * TOY_TOLERANCE
        return logsumexp(np.where(is_beyond, self.log_weights(truth), -np.inf), axis=1)


def _crossing(rising: Callable[[float], float], start: float, step: float) -> float | None:
    """The first zero above `start`, where the function is negative."""
    for _ in range(MOST_STEPS):
        if rising(start + step) > 0:
            return brentq(rising, start, start + step, rtol=1e-6, xtol=1e-300)
        start, step = start + step, 2 * step
    return None
