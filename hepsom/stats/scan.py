"""The search for an excess in any of many regions, with p-values from pseudo-experiments."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hepsom.stats.histogram import Histogram
from hepsom.work import add_up

LEVEL = 0.05  # the global p-value below which a scan counts as having found something
FREE_SCALE = 10  # the total is left to the data
TRIALS_AT_ONCE = 250


class Excess(NamedTuple):
    region: int
    fitted: np.ndarray  # (cells,) the background after the nuisances were fitted to all cells
    error: float  # of the region's excess
    z: float
    local_p: float
    global_p: float
    largest: np.ndarray  # the largest z of each pseudo-experiment


class Scanner:
    """For data of `total` events. A region's z is its excess over the fitted background, in standard errors.

    The nuisances are fitted to all cells by least squares. Counts enter by their roots, which makes z nearly
    normal even where the data or the simulation are few.
    """

    def __init__(
        self,
        samples: Mapping[str, Histogram],
        normalisations: Mapping[str, float],
        regions: sparse.csr_array,
        total: float,
    ) -> None:
        self.scale = total / add_up(list(samples.values())).expected.sum()
        self.background = add_up(list(samples.values())).scaled(self.scale)
        self._regions, expected = regions, self.background.expected
        self._rates = np.array([sample.expected * self.scale for sample in samples.values()])
        self._rate_errors = np.array([normalisations[name] for name in samples])
        halves = [(up - down) / 2 for up, down in self.background.varied.values()]
        self._shapes = np.reshape(halves, (-1, len(expected)))

        self._shifts = np.vstack(
            [self._shapes, self._rates * self._rate_errors[:, None], FREE_SCALE * expected]
        )
        noise = np.diag(expected) + self.background.covariance
        weighed = np.linalg.solve(noise, self._shifts.T)
        self._gain = np.linalg.solve(np.eye(len(self._shifts)) + self._shifts @ weighed, weighed.T)
        left = noise - self._shifts.T @ self._gain @ noise
        self._expected = regions @ expected
        self._errors = np.sqrt(np.maximum((regions * (regions @ left)).sum(axis=1), 1e-6 * self._expected))

        variances, axes = np.linalg.eigh(self.background.covariance)
        self._mixing = (axes * np.sqrt(variances.clip(min=0))) @ axes.T

    def scan(self, counts: np.ndarray, trials: int, random: np.random.Generator) -> Excess:
        fitted = self._fitted(counts[None], self.background.expected)
        z = self._z(counts[None], fitted)[0]
        region = int(z.argmax())
        largest, there = self._trials(trials, random, region=region)
        local_p, global_p = ((1 + np.sum(values >= z[region])) / (1 + trials) for values in (there, largest))
        return Excess(region, fitted[0], self._errors[region], z[region], local_p, global_p, largest)

    def cell_pulls(self, counts: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """The z of each cell by itself. They are the first regions."""
        return self._z(counts[None], fitted[None])[0, : len(counts)]

    def _counts(self, trials: int, random: np.random.Generator, signal: np.ndarray | float = 0) -> np.ndarray:
        """(trials, cells) counts, each trial with its own values of the nuisances."""
        rates = (1 + self._rate_errors) ** random.standard_normal((trials, len(self._rates)))
        means = rates @ self._rates + random.standard_normal((trials, len(self._shapes))) @ self._shapes
        return random.poisson(np.maximum(means + signal, 0)).astype(np.float64)

    def pseudo_data(self, random: np.random.Generator) -> np.ndarray:
        """Counts from a world that differs from the simulation as much as its errors allow."""
        return self._counts(1, random, self._simulated_again(1, random) - self.background.expected)[0]

    def power(
        self, signal: np.ndarray, largest: np.ndarray, trials: int, random: np.random.Generator
    ) -> float:
        """The share of pseudo-experiments with this signal whose global p-value is below `LEVEL`."""
        return float(np.mean(self._trials(trials, random, signal)[0] > np.quantile(largest, 1 - LEVEL)))

    def events_for_one_sigma(self, shares: np.ndarray) -> float:
        """Roughly how many events, spread so over the cells, raise the best region's z by 1."""
        slope = (self._regions @ (shares - shares @ self._gain.T @ self._shifts) / self._errors).max()
        return 1 / max(slope, 1 / self.background.expected.sum())

    def _trials(
        self, trials: int, random: np.random.Generator, signal: np.ndarray | float = 0, region: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of each pseudo-experiment, the largest z and that of one region. Each has its own simulation."""
        found = []
        for first in range(0, trials, TRIALS_AT_ONCE):
            size = min(TRIALS_AT_ONCE, trials - first)
            counts = self._counts(size, random, signal)
            z = self._z(counts, self._fitted(counts, self._simulated_again(size, random)))
            found.append((z.max(axis=1), z[:, region].copy()))
        largest, there = np.concatenate(found, axis=1)
        return largest, there

    def _simulated_again(self, trials: int, random: np.random.Generator) -> np.ndarray:
        """Normal in the root of each cell's yield, which gives the skew of a sum of few weights."""
        expected = self.background.expected
        shift = random.standard_normal((trials, len(expected))) @ self._mixing
        return expected + shift + (shift**2 - self.background.errors**2) / (4 * expected)

    def _fitted(self, counts: np.ndarray, simulated: np.ndarray) -> np.ndarray:
        return simulated + (counts - simulated) @ self._gain.T @ self._shifts

    def _z(self, counts: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        seen, expected = (np.sqrt((self._regions @ values.T).clip(min=0)).T for values in (counts, fitted))
        return (seen - expected) * (2 * np.sqrt(self._expected) / self._errors)
