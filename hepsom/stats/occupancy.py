"""Where events lie on a map, and their features there: for smooth nuisances, and to describe an excess."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepsom.stats.histogram import Histogram

BINS = 40  # of each feature, from 0 to 1 in the map's units. The first and last hold what lies beyond.
LEAST_SIGMAS = 2  # an excess must have, for its own features to be worked out


@dataclass(frozen=True)
class Spectra:
    """Of the features, in the map's units. The first axis is of patches or cells, until they are summed."""

    moments: np.ndarray  # (..., 3, features): weighted sums of 1, x and x^2
    counts: np.ndarray  # (..., features, BINS)

    @classmethod
    def fill(
        cls, rows: np.ndarray, weight: np.ndarray, binnings: Sequence[np.ndarray], sizes: Sequence[int]
    ) -> list["Spectra"]:
        """For each of several binnings of the same rows."""
        filled = [
            cls(np.empty((size, 3, rows.shape[1])), np.empty((size, rows.shape[1], BINS))) for size in sizes
        ]
        for feature, column in enumerate(rows.T):
            values = column.astype(np.float64)
            place, terms = (
                (values * BINS).clip(0, BINS - 1).astype(np.intp),
                (weight * values, weight * values**2),
            )
            for spectra, bin_of_row, size in zip(filled, binnings, sizes, strict=True):
                counts = np.bincount(bin_of_row * BINS + place, weight, size * BINS).reshape(size, BINS)
                spectra.counts[:, feature], spectra.moments[:, 0, feature] = counts, counts.sum(axis=1)
                for power, term in enumerate(terms, start=1):
                    spectra.moments[:, power, feature] = np.bincount(bin_of_row, term, size)
        return filled

    @classmethod
    def of(cls, rows: np.ndarray, weight: np.ndarray | float = 1) -> "Spectra":
        """Of some rows together."""
        return cls.fill(rows, weight * np.ones(len(rows)), [np.zeros(len(rows), np.intp)], [1])[0].summed(
            np.ones(1)
        )

    def __add__(self, other: "Spectra") -> "Spectra":
        return Spectra(self.moments + other.moments, self.counts + other.counts)

    def scaled(self, factor: float) -> "Spectra":
        return Spectra(self.moments * factor, self.counts * factor)

    def summed(self, factors: np.ndarray) -> "Spectra":
        """Over the patches, each times its factor."""
        return Spectra(np.tensordot(factors, self.moments, 1), np.tensordot(factors, self.counts, 1))

    @property
    def events(self) -> float:
        return float(self.moments[0, 0])

    @property
    def means(self) -> np.ndarray:
        return self.moments[1] / (self.events or 1)

    @property
    def spreads(self) -> np.ndarray:
        return np.sqrt((self.moments[2] / (self.events or 1) - self.means**2).clip(min=0))

    def drawn(self, events: int, random: np.random.Generator) -> "Spectra":
        """Of so many whole events like these."""
        if not events:
            return self.scaled(0)
        shares = self.counts.clip(min=0)
        means = random.normal(self.means, self.spreads / np.sqrt(events))
        moments = events * np.array([np.ones_like(means), means, means**2 + self.spreads**2])
        return Spectra(moments, random.multinomial(events, shares / shares.sum(axis=1, keepdims=True)))


@dataclass(frozen=True)
class Occupancy:
    """Of one sample, by patch of the map or by slice of a feature."""

    histogram: Histogram
    spectra: Spectra

    def __add__(self, other: "Occupancy") -> "Occupancy":
        return Occupancy(self.histogram + other.histogram, self.spectra + other.spectra)

    def scaled(self, factor: float) -> "Occupancy":
        return Occupancy(self.histogram.scaled(factor), self.spectra.scaled(factor))

    def tilted(self, names: Sequence[str], whole: Spectra, size: float) -> Histogram:
        """With two more variations a feature. If u is its distance from the `whole` background's mean, in
        standard deviations, they multiply weights by 1 + size * u and by 1 + size * (u^2 - 1) / 2.
        """
        (ones, values, squares), varied = self.spectra.moments.transpose(1, 2, 0), dict(self.histogram.varied)
        for feature, (name, mean, spread) in enumerate(zip(names, whole.means, whole.spreads, strict=True)):
            if size and spread > 1e-6:
                first = (values[feature] - mean * ones[feature]) / spread
                second = (squares[feature] - 2 * mean * values[feature] + mean**2 * ones[feature]) / spread**2
                for kind, shift in (("tilt", first), ("width", (second - ones[feature]) / 2)):
                    varied[f"{kind}_{name}"] = self.histogram.expected + np.outer([size, -size], shift)
        return self.histogram.with_variations(varied)


def excess_means(data: Spectra, background: Spectra, error: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Each feature's mean over a region's data less its background, and the error of that mean.

    `error` is that of the number of excess events. None if there are too few of them to tell.
    """
    events = data.events - background.events
    if events <= LEAST_SIGMAS * error:
        return None
    means = (data.moments[1] - background.moments[1]) / events
    variance = error**2 + events  # the excess' own events fluctuate too
    return means, np.sqrt(variance * (data.spreads**2 + (data.means - means) ** 2)) / events
