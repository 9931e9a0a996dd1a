"""Weighted counts that add across batches, and the errors that follow from them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammainccinv

from hepsom.config.analysis import COMPARISONS, Comparison
from hepsom.records import Columns
from hepsom.results.estimates import Count

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Sums:
    """Over events, of the weight x that each puts in a bin, out of its whole weight w."""

    events: int = 0  # those with any x
    weight: float = 0  # sum of x
    square: float = 0  # sum of x^2
    overlap: float = 0  # sum of x w, for the error of a share

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.events + other.events,
            self.weight + other.weight,
            self.square + other.square,
            self.overlap + other.overlap,
        )

    @property
    def effective_events(self) -> float:
        return self.weight**2 / self.square if self.weight > 0 else 0.0


@dataclass(frozen=True)
class Histogram:
    bins: tuple[Sums, ...] = ()

    def __add__(self, other: "Histogram") -> "Histogram":
        if not self.bins:
            return other
        return Histogram(tuple(ours + theirs for ours, theirs in zip(self.bins, other.bins, strict=True)))

    def __iter__(self) -> Iterator[Sums]:
        return iter(self.bins)


class Events:
    """Weighted rows, of which adjacent ones may be the same event under different tags.

    Such rows are not independent, so an event's weight in a bin is summed before it is squared.
    """

    def __init__(self, event: np.ndarray, weight: np.ndarray) -> None:
        self._index = np.cumsum(np.diff(event, prepend=event[:1]) != 0)
        self._weight = weight
        self._whole = np.bincount(self._index, weight)

    def count(self, passes: np.ndarray | None = None) -> Sums:
        rows = slice(None) if passes is None else passes
        return self._sums(self._index[rows], self._weight[rows], 1).bins[0]

    def histogram(self, bin_of_row: np.ndarray, bins: int, passes: np.ndarray | None = None) -> Histogram:
        """Rows whose bin is not in range(bins) are left out."""
        rows = (bin_of_row >= 0) & (bin_of_row < bins) & (True if passes is None else passes)
        return self._sums(bin_of_row[rows] * len(self._whole) + self._index[rows], self._weight[rows], bins)

    def _sums(self, cell: np.ndarray, weight: np.ndarray, bins: int) -> Histogram:
        in_bins = np.bincount(cell, weight, bins * len(self._whole)).reshape(bins, len(self._whole))
        return Histogram(
            tuple(
                Sums(
                    int(np.count_nonzero(x)),
                    float(x.sum()),
                    float((x * x).sum()),
                    float((x * self._whole).sum()),
                )
                for x in in_bins
            )
        )


def passes_cuts(columns: Columns, comparisons: Sequence[Comparison]) -> np.ndarray:
    """A row whose variable is NaN fails."""
    passes = np.ones(len(columns["event"]), dtype=bool)
    for variable, sign, value in comparisons:
        passes &= COMPARISONS[sign](columns[variable], value) & ~np.isnan(columns[variable])
    return passes


def as_count(sums: Sums, factor: float) -> Count:
    """`factor` times the sum of weights, with its Poisson error."""
    return Count(
        value=sums.weight * factor,
        error=math.sqrt(sums.square) * abs(factor),
        events=sums.events,
        effective_events=sums.effective_events,
    )


def share(part: Sums, whole: Sums) -> Count:
    """The ratio r of two sums over the same events. Its variance is sum (x - r w)^2 / (sum w)^2."""
    if whole.weight <= 0:
        return Count(reason="the weights add up to 0 or less" if whole.events else "there are no such jets")
    ratio = part.weight / whole.weight
    spread = part.square - 2 * ratio * part.overlap + ratio**2 * whole.square
    return Count(
        value=ratio,
        error=math.sqrt(max(spread, 0)) / whole.weight,
        events=part.events,
        effective_events=part.effective_events,
    )


def scaled(count: Count, factor: float, factor_error: float = 0) -> Count:
    """The product with an independent factor."""
    if count.value is None or count.error is None:
        return count
    error = math.hypot(count.error * factor, count.value * factor_error)
    return count.model_copy(update={"value": count.value * factor, "error": error})


def total(counts: Sequence[Count]) -> Count:
    """The sum of independent counts. It has no value if one of them has none."""
    for count in counts:
        if count.value is None:
            return Count(reason=count.reason)
    value = math.fsum(count.value or 0 for count in counts)
    error = math.hypot(*(count.error or 0 for count in counts))
    return Count(
        value=value,
        error=error,
        events=sum(count.events for count in counts),
        effective_events=(value / error) ** 2 if value > 0 and error else 0,
    )


def upper_limit(sums: Sums, event_weight: float) -> float:
    """95% Poisson limit on a sum of weights, the events beyond those seen having `event_weight` each."""
    unseen = float(gammainccinv(sums.events + 1, 1 - CONFIDENCE)) - sums.events
    return max(sums.weight, 0) + unseen * event_weight
