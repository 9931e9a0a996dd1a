"""From the z of many overlapping regions to one global p-value, however small.

The statistic, or evidence, is the log of the regions' mean likelihood ratio, exp(z^2 / 2). Its tail comes
from pseudo-experiments that each have an excess planted in one region, and are weighted to undo that.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, ndtr, ndtri, ndtri_exp

PRECISION = 0.07  # of the global p-value, at which no more pseudo-experiments are drawn
FEWEST_TRIALS, VALUES_AT_ONCE = 200, 500_000
RARE = 0.15  # below this p-value, planting an excess pays
# Beyond this evidence, near 8 sigma, the number of independent regions has settled and the tail is known.
FARTHEST_SAMPLED = 30.0
LEAST_VARIANCE_LEFT = 0.1  # a region is not tried if the fit takes up more of its variance than the rest


class Significance(NamedTuple):
    global_p: float
    global_z: float
    trials: int
    largest_z: np.ndarray  # of each pseudo-experiment in which nothing was planted


def excess_z(seen: Any, expected: Any, variance: Any = 0.0, unseen_weight: Any = 0.0) -> np.ndarray:
    """The signed root of the profile likelihood ratio for counts against a simulated expectation.

    The simulation is a scaled Poisson count with this `variance`. It may also have missed, by chance, events
    of `unseen_weight`: each one that is needed to explain an excess costs one unit of log likelihood.
    """
    weight = np.maximum(variance / expected, 1e-30)
    seen = np.maximum(seen, 1e-9 * expected)
    slope = np.minimum((seen - expected) / (expected + seen * weight), 1 / np.maximum(unseen_weight, 1e-30))
    slope = np.maximum(slope, 1e-15 - 1)
    half_deviance = seen * np.log1p(slope) + expected / weight * np.log1p(
        -np.minimum(slope * weight, 1 - 1e-15)
    )
    return np.sign(slope) * np.sqrt(2 * half_deviance.clip(min=0))


class FittedNull(ABC):
    """A background fitted to the data, in bins, and the regions of those bins that are tried.

    Arrays over bins or regions have a second axis, of pseudo-experiments.
    """

    fitted: np.ndarray  # (bins,)
    noise: Any = None  # (bins, sources): what a unit normal in each source adds, beside Poisson's own noise

    @abstractmethod
    def sums(self, values: np.ndarray) -> np.ndarray:
        """From bins to regions."""

    @abstractmethod
    def residuals(self, changes: np.ndarray) -> np.ndarray:
        """What a new fit would leave of small changes to the counts."""

    @abstractmethod
    def responses(self, regions: np.ndarray) -> np.ndarray:
        """(bins, regions): by how much one event in a bin raises the residual of each of these regions."""

    def try_regions(
        self, prior: np.ndarray, left: np.ndarray, variance: Any = 0.0, unseen_weight: Any = 0.0
    ) -> None:
        """`left` is the variance of each region's residual, and `variance` that of its simulation."""
        self.expected = self.sums(self.fitted[:, None])[:, 0].clip(min=1e-9)
        self.variance, self.unseen_weight = variance + 0 * left, unseen_weight + 0 * left
        share_left = left / (self.expected + variance)
        is_tried = share_left > min(LEAST_VARIANCE_LEFT, share_left.max() / 2)
        self.prior = prior * is_tried / (prior @ is_tried)
        self.errors = np.sqrt(np.where(is_tried, left, np.inf))
        self._stretch = np.sqrt(self.expected + variance) / self.errors

    def z(self, residuals: np.ndarray) -> np.ndarray:
        """Of each region, from the counts less the fit in each bin."""
        expected, variance, unseen_weight, stretch = (
            values[:, None] for values in (self.expected, self.variance, self.unseen_weight, self._stretch)
        )
        return excess_z(expected + self.sums(residuals), expected, variance, unseen_weight) * stretch

    def evidence(self, z: np.ndarray) -> np.ndarray:
        return _log_mean_exp(np.square(z.clip(min=0)) / 2, self.prior)

    def local(self, region: int, seen: float, z: float) -> tuple[float, float]:
        """A region's z and p-value by themselves. For few events the exact tail is the more cautious."""
        expected = self.expected[region]
        weight = max(self.variance[region] / expected, 1e-9)
        tail = betainc(seen, expected / weight + 1, weight / (1 + weight)) if seen else 1
        if 0 < tail < 0.5:
            z = min(z, -ndtri(tail) * self._stretch[region])
        return float(z), max(float(ndtr(-z)), 1e-300)

    def significance(self, evidence: float, most_trials: int, random: np.random.Generator) -> Significance:
        level = min(evidence, FARTHEST_SAMPLED) * (1 - 1e-5)
        reached, largest = np.empty(0), np.empty(0)
        for size in self.batches(most_trials):
            z = self.null_z(size, random)
            reached, largest = (
                np.append(reached, self.evidence(z) >= level),
                np.append(largest, z.max(axis=0)),
            )
            is_rare = len(reached) >= FEWEST_TRIALS / 2 and reached.mean() < RARE
            if is_rare or (len(reached) >= FEWEST_TRIALS and _is_precise(reached)):
                break
        log_p, trials = math.log((reached.sum() + 1) / (len(reached) + 2)), len(reached)
        if reached.mean() < RARE:
            weights = np.empty(0)
            for size in self.batches(most_trials):
                weights = np.append(weights, self._planted(level, size, random))
                if len(weights) >= FEWEST_TRIALS and _is_precise(weights):
                    break
            trials += len(weights)
            if weights.any():
                log_p = math.log(min(weights.mean(), 2 * RARE))
        if evidence > FARTHEST_SAMPLED:
            log_p -= evidence - level + math.log(evidence / level) / 2
        return Significance(max(math.exp(log_p), 1e-300), -float(ndtri_exp(log_p)), trials, largest)

    def batches(self, trials: int) -> Iterator[int]:
        size = int(np.clip(VALUES_AT_ONCE // len(self.prior), 16, FEWEST_TRIALS))
        return (min(size, trials - first) for first in range(0, trials, size))

    def null_z(self, trials: int, random: np.random.Generator) -> np.ndarray:
        counts = random.poisson(self.fitted[:, None], (len(self.fitted), trials))
        return self._drawn_z(counts, self.normals(trials, random))

    def normals(self, trials: int, random: np.random.Generator) -> np.ndarray:
        return random.standard_normal((0 if self.noise is None else self.noise.shape[1], trials))

    def _drawn_z(self, counts: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """The counts have Poisson's skew, which z undoes. The other noise is drawn without any."""

        def in_regions(changes: np.ndarray) -> np.ndarray:
            return self.sums(self.residuals(changes).astype(np.float32))

        expected, errors = (values[:, None].astype(np.float32) for values in (self.expected, self.errors))
        excess = _unskewed(in_regions(counts - self.fitted[:, None]), expected)
        if len(normals):
            excess += in_regions(self.noise @ normals)
        return np.divide(excess, errors, out=excess)

    def _planted(self, level: float, trials: int, random: np.random.Generator) -> np.ndarray:
        """A weight for each pseudo-experiment, whose mean is the chance of reaching the `level` of evidence.

        Each is tilted exponentially towards one region. Any outcome is shared out among the regions in
        proportion to exp(target * z), and a pseudo-experiment counts only for its own region's share.
        """
        regions, target = random.choice(len(self.prior), trials, p=self.prior), math.sqrt(2 * level + 4)
        response, fitted = self.responses(regions), self.fitted[:, None]
        pull = np.empty((0, trials)) if self.noise is None else self.noise.T @ response
        of_counts, of_noise = self.fitted @ response**2, np.square(pull).sum(axis=0)
        low, high = np.full(trials, -40.0), np.full(trials, 3.5)  # bounds on the log of the tilt
        for _ in range(20):
            tilt = np.exp(middle := (low + high) / 2)
            excess = _unskewed(of_counts * np.expm1(tilt), self.expected[regions]) + of_noise * tilt
            is_over = excess > target * self.errors[regions]
            low, high = np.where(is_over, low, middle), np.where(is_over, middle, high)
        log_factor, pull = (tilt * response).clip(max=tilt), tilt * pull
        added = fitted * np.expm1(log_factor)
        counts, normals = random.poisson(fitted + added), self.normals(trials, random) + pull
        log_ratio = (counts * log_factor - added).sum(axis=0) + (pull * (normals - pull / 2)).sum(axis=0)
        z = self._drawn_z(counts, normals)
        log_share = target * z[regions, np.arange(trials)] - _log_mean_exp(target * z, self.prior)
        return np.where(self.evidence(z) >= level, np.exp(log_share - log_ratio), 0)


def _unskewed(excess: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The signed root of Poisson's deviance, times sqrt(expected). It holds in single precision."""
    ratio = np.maximum(excess / expected, -0.999999)
    ratio[np.abs(ratio) < 1e-3] = 1e-3
    return excess * np.sqrt(2 * ((1 + ratio) * np.log1p(ratio) - ratio)) / np.abs(ratio)


def _log_mean_exp(values: np.ndarray, prior: np.ndarray) -> np.ndarray:
    largest = values.max(axis=0)
    # The floor keeps clear of subnormal numbers, which are slow.
    return largest + np.log(prior.astype(values.dtype) @ np.exp(np.maximum(values - largest, -60)))


def _is_precise(weights: np.ndarray) -> bool:
    return bool(weights.std() < PRECISION * weights.mean() * math.sqrt(len(weights)) or weights.min() == 1)
