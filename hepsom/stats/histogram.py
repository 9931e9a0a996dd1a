"""The one histogram type: weighted events in bins, with their covariance and their systematic variations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse


class BinContent(NamedTuple):
    """Sums over events of the weight x that each puts in a bin, out of its whole weight w."""

    events: int = 0  # those with a row in it
    weight: float = 0  # sum of x
    square: float = 0  # sum of x^2
    overlap: float = 0  # sum of x w, for the error of a share

    @property
    def effective_events(self) -> float:
        return self.weight**2 / self.square if self.weight > 0 and self.square else 0.0


@dataclass(frozen=True)
class Histogram:
    """An event may have several rows, one for each set of tags. They are summed before they are squared."""

    expected: np.ndarray  # (bins,) sum of weights
    products: sparse.csr_array  # (bins, bins): the covariance, which has few entries off its diagonal
    events: np.ndarray  # (bins,)
    overlap: np.ndarray  # (bins,) see BinContent
    varied: Mapping[str, np.ndarray] = field(default_factory=dict)  # (2, bins): one sigma up and down
    # (2, bins): the variance of varied less expected, for the variations that move events or replace them
    noise: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fill(
        cls,
        bin_of_row: np.ndarray,
        bins: int,
        weight: np.ndarray,
        event: np.ndarray | None = None,
        whole: np.ndarray | None = None,
    ) -> "Histogram":
        """`event` numbers the rows' events in rising order. Without it, each row is an event.

        `whole` is the weight of each row's event, where some of its rows were left out.
        """
        expected = np.bincount(bin_of_row, weight, bins).astype(np.float64)
        if event is None:
            squares = np.bincount(bin_of_row, weight * weight, bins).astype(np.float64)
            events = np.bincount(bin_of_row, minlength=bins)
            products = sparse.diags_array(squares, format="csr")
        else:
            starts = np.append(np.flatnonzero(np.diff(event, prepend=-1)), len(event))
            by_event = sparse.csr_array((weight, bin_of_row, starts), (len(starts) - 1, bins), copy=True)
            by_event.sum_duplicates()
            products = (by_event.T @ by_event).tocsr()
            events = np.bincount(by_event.indices, minlength=bins)
        overlap = products.sum(axis=1) if whole is None else np.bincount(bin_of_row, weight * whole, bins)
        return cls(expected, products, events, overlap)

    @classmethod
    def of(cls, expected: np.ndarray, variance: np.ndarray) -> "Histogram":
        """With independent bins."""
        events = effective_events(expected, variance).round().astype(np.int64)
        return cls(expected, sparse.diags_array(variance, format="csr"), events, variance)

    def __add__(self, other: "Histogram") -> "Histogram":
        """With that of other events."""
        return Histogram(
            self.expected + other.expected,
            self.products + other.products,
            self.events + other.events,
            self.overlap + other.overlap,
            {name: self.under(name) + other.under(name) for name in {**self.varied, **other.varied}},
            {**self.noise, **{name: self.noise.get(name, 0) + own for name, own in other.noise.items()}},
        )

    def __len__(self) -> int:
        return len(self.expected)

    def under(self, nuisance: str) -> np.ndarray:
        return self.varied.get(nuisance, np.stack([self.expected] * 2))

    def scaled(self, factor: float) -> "Histogram":
        return Histogram(
            self.expected * factor,
            self.products * factor**2,
            self.events,
            self.overlap * factor**2,
            {name: values * factor for name, values in self.varied.items()},
            {name: values * factor**2 for name, values in self.noise.items()},
        )

    def merged(self, new_bin: np.ndarray) -> "Histogram":
        """With bin i added into bin `new_bin[i]`. An event counts in `events` once for each old bin."""
        old_bin = np.arange(len(self))
        return self._rebinned(sparse.csr_array((np.ones(len(self), np.int64), (new_bin, old_bin))))

    def first_bins(self, count: int) -> "Histogram":
        return self._rebinned(sparse.eye_array(count, len(self), dtype=np.int64, format="csr"))

    def with_variations(self, varied: Mapping[str, np.ndarray]) -> "Histogram":
        return replace(self, varied=varied, noise={})

    def with_change(self, nuisance: str, change: np.ndarray, noise: np.ndarray | None = None) -> "Histogram":
        """With `change`, of shape (2, bins), added to what the nuisance does already."""
        added = {} if noise is None else {nuisance: self.noise.get(nuisance, 0) + noise}
        varied = {**self.varied, nuisance: self.under(nuisance) + change}
        return replace(self, varied=varied, noise={**self.noise, **added})

    def with_unseen_event(self, weight: float) -> "Histogram":
        """With the variance of one more event in each bin, so that a bin with few cannot pass for precise."""
        return replace(self, products=self.products + weight**2 * sparse.eye_array(len(self), format="csr"))

    def _rebinned(self, into: sparse.csr_array) -> "Histogram":
        varied, noise = ({name: (into @ one[name].T).T for name in one} for one in (self.varied, self.noise))
        products = into @ self.products @ into.T
        return Histogram(
            into @ self.expected, products, into @ self.events, into @ self.overlap, varied, noise
        )

    def content(self, bins: Sequence[int] | np.ndarray | slice = slice(None)) -> BinContent:
        """Of some bins together; of all, if none are named."""
        chosen = np.zeros(len(self), bool)
        chosen[bins] = True
        return BinContent(
            int(self.events[chosen].sum()),
            float(self.expected[chosen].sum()),
            float((self.products @ chosen)[chosen].sum()),
            float(self.overlap[chosen].sum()),
        )

    def contents(self) -> list[BinContent]:
        """Bin by bin."""
        columns = self.events, self.expected, self.products.diagonal(), self.overlap
        return [BinContent(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.products.toarray()

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(self.products.diagonal())

    @property
    def effective_events(self) -> np.ndarray:
        return effective_events(self.expected, self.products.diagonal())


def effective_events(expected: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(sum of weights)^2 / sum of squared weights, and 0 where the weights add up to 0 or less."""
    return np.divide(
        expected**2, variance, out=np.zeros(expected.shape), where=(expected > 0) & (variance > 0)
    )
