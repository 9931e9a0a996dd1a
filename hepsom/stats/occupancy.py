"""Where events lie on a map, and their features there: for smooth nuisances, and to describe an excess."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepsom.stats.histogram import Histogram

BINS = 40  # of each feature, from 0 to 1 in the map's units. The first and last hold what lies beyond.
STEP = 0.05  # of a feature's range: how far its largest values are moved, to find the slope
LEAST_SIGMAS = 2  # an excess must have, for its own features to be worked out


@dataclass(frozen=True)
class Spectra:
    """Of the features, in the map's units. The first axis is of patches or cells, until they are summed."""

    moments: np.ndarray  # (..., 3, features): weighted sums of 1, x and x^2
    counts: np.ndarray  # (..., features, BINS)

    @classmethod
    def fill(cls, rows: np.ndarray, weight: np.ndarray, patch: np.ndarray, patches: int) -> "Spectra":
        moments, counts = np.empty((patches, 3, rows.shape[1])), np.empty((patches, rows.shape[1], BINS))
        for feature, column in enumerate(rows.T):
            values = column.astype(np.float64)
            for power, term in enumerate((weight, weight * values, weight * values**2)):
                moments[:, power, feature] = np.bincount(patch, term, patches)
            place = patch * BINS + (values * BINS).clip(0, BINS - 1).astype(np.intp)
            counts[:, feature] = np.bincount(place, weight, patches * BINS).reshape(patches, BINS)
        return cls(moments, counts)

    @classmethod
    def of(cls, rows: np.ndarray, weight: np.ndarray | float = 1) -> "Spectra":
        """Of some rows together."""
        return cls.fill(rows, weight * np.ones(len(rows)), np.zeros(len(rows), np.intp), 1).summed(np.ones(1))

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
    """Of one sample, by patch of the map."""

    histogram: Histogram
    spectra: Spectra

    def __add__(self, other: "Occupancy") -> "Occupancy":
        return Occupancy(self.histogram + other.histogram, self.spectra + other.spectra)

    def scaled(self, factor: float) -> "Occupancy":
        return Occupancy(self.histogram.scaled(factor), self.spectra.scaled(factor))

    def in_cells(self, cell_of_patch: np.ndarray) -> np.ndarray:
        return np.bincount(cell_of_patch, self.histogram.expected)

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


class FeatureScales(NamedTuple):
    """A nuisance for each feature, which multiplies it by 1 + size and so moves events between patches."""

    names: Sequence[str]
    size: float
    # What is tried in place of `size`, and then scaled down. More events move, so their slope is less noisy.
    steps: np.ndarray

    @classmethod
    def of(cls, names: Sequence[str], size: float, low: np.ndarray, high: np.ndarray) -> "FeatureScales":
        """`low` and `high` are the ends of each feature's range."""
        return cls(
            names, size, np.maximum(STEP * (high - low) / np.maximum(-low, high).clip(min=1e-300), size)
        )

    def added_to(
        self,
        histogram: Histogram,
        columns: Sequence[np.ndarray],
        weight: np.ndarray,
        patch_of: Callable[[Sequence[np.ndarray]], np.ndarray],
    ) -> Histogram:
        varied = dict(histogram.varied)
        for feature, (name, values, step) in enumerate(zip(self.names, columns, self.steps, strict=True)):
            is_count = not np.any(values % 1) and np.abs(values).max(initial=0) * step < 1
            if self.size and not is_count:
                moved = (
                    patch_of([*columns[:feature], values * factor, *columns[feature + 1 :]])
                    for factor in (1 + step, 1 - step)
                )
                up, down = (np.bincount(patch, weight, len(histogram)) for patch in moved)
                varied[f"feature_scale_{name}"] = self.varied(histogram.expected, up, down, step)
        return histogram.with_variations(varied)

    def varied(self, expected: np.ndarray, up: np.ndarray, down: np.ndarray, step: float) -> np.ndarray:
        return expected + np.outer([self.size, -self.size], (up - down) / (2 * step))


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
