"""Rows and weights as the map reads them: checked chunks or mini-batches of any array that can be sliced."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from hepsom.som.errors import MapError

Span = tuple[int, int]

# Pruning gains from many rows searched together; memory sets the limit.
_BLOCK_BYTES = 2**25
_FEWEST_ROWS_A_THREAD = 2048
_WINDOW_VALUES = 2**24  # numbers shuffled together
_SLABS_A_WINDOW = 64


class Chunk(NamedTuple):
    """Consecutive rows, all finite, with weights that are not negative."""

    first_row: int
    values: np.ndarray  # (rows, features), float32 or float64
    weights: np.ndarray  # (rows,), float64


def refuse_first(bad: np.ndarray, values: np.ndarray, first_row: int, name: str, remedy: str) -> MapError:
    """The error that names the first marked entry of `values`."""
    index = np.unravel_index(np.argmax(bad), bad.shape)
    place = f"row {first_row + index[0]}" + (f", column {index[1]}" if len(index) > 1 else "")
    value = values[index]
    shown = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
    return MapError(f"{name} holds {shown} at {place} (counted from 0). {remedy}")


def _finite(array: Any, first_row: int, name: str) -> np.ndarray:
    values = np.asarray(array)
    values = np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)
    if not np.isfinite(values).all():
        raise refuse_first(~np.isfinite(values), values, first_row, name, "Drop or fill such rows.")
    return values


def check_chunk(values: Any, weights: Any, first_row: int, negative_weights: str) -> Chunk:
    """Load a slice of rows and of their weights (or None), and apply the policy for negative weights."""
    values = _finite(values, first_row, "X")
    if weights is None:
        return Chunk(first_row, values, np.ones(len(values)))
    weights = _finite(weights, first_row, "sample_weight").astype(np.float64, copy=False)
    if negative_weights == "refuse" and (weights < 0).any():
        remedy = 'Set negative_weights="absolute" to train on their size, or "drop" to leave them out.'
        raise refuse_first(weights < 0, weights, first_row, "sample_weight", remedy)
    return Chunk(
        first_row, values, np.abs(weights) if negative_weights == "absolute" else np.maximum(weights, 0)
    )


@dataclass(frozen=True)
class Dataset:
    """A table of rows and their weights, neither of which need be in memory."""

    values: Any  # (rows, features)
    weights: Any = None  # (rows,)
    negative_weights: str = "refuse"

    @property
    def n_rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.values.shape[1])

    def read(self, span: Span) -> Chunk:
        rows = slice(*span)
        weights = None if self.weights is None else self.weights[rows]
        return check_chunk(self.values[rows], weights, span[0], self.negative_weights)

    def spans(self, threads: int = 1, within: Span | None = None) -> list[Span]:
        """Equal spans of bounded size, in a number that keeps `threads` busy."""
        start, stop = within or (0, self.n_rows)
        n_rows = stop - start
        if not n_rows:
            return []
        threads = max(min(threads, n_rows // _FEWEST_ROWS_A_THREAD), 1)
        most_rows = max(_BLOCK_BYTES // (4 * (self.n_features + 3)), 1)
        count = threads * -(-n_rows // (most_rows * threads))
        return list(pairwise(start + n_rows * i // count for i in range(count + 1)))

    def kept_bytes(self, span: Span) -> int:
        """About the memory that a span takes once sorted for searching."""
        return (span[1] - span[0]) * (6 * self.n_features + 14)

    def fitting(self, spans: list[Span], n_bytes: float) -> list[Span]:
        """The first spans, as many as can be kept in `n_bytes`."""
        sizes = accumulate(map(self.kept_bytes, spans))
        return [span for span, size in zip(spans, sizes, strict=True) if size <= n_bytes]


class Batches:
    """Each epoch visits every row that has weight once.

    Data that fit one window are shuffled whole. Larger data are cut into slabs, and each window is filled
    with slabs drawn from all over the table, so that rows sorted by sample still mix.
    """

    def __init__(self, dataset: Dataset, size: int, seed: int) -> None:
        self._dataset, self._size, self._seed = dataset, size, seed
        self._slab_rows = max(_WINDOW_VALUES // _SLABS_A_WINDOW // (dataset.n_features + 2), 1)

    def _slab(self, start: int) -> Chunk:
        return self._dataset.read((start, min(start + self._slab_rows, self._dataset.n_rows)))

    @cached_property
    def _whole(self) -> Chunk:
        return self._dataset.read((0, self._dataset.n_rows))

    def _windows(self, random: np.random.Generator) -> Iterator[list[Chunk]]:
        starts = np.arange(0, self._dataset.n_rows, self._slab_rows)
        if len(starts) <= _SLABS_A_WINDOW:
            yield [self._whole]
            return
        for group in np.array_split(random.permutation(starts), -(-len(starts) // _SLABS_A_WINDOW)):
            yield [self._slab(start) for start in group.tolist()]

    def __call__(self, epoch: int) -> Iterator[Chunk]:
        """Batches of `size` rows; the last may be shorter."""
        random = np.random.default_rng([self._seed, epoch + 1])
        left_over: list[Chunk] = []
        for window in self._windows(random):
            values = np.concatenate([chunk.values for chunk in left_over + window])
            weights = np.concatenate([chunk.weights for chunk in left_over + window])
            order = random.permutation(np.flatnonzero(weights))
            whole_batches = len(order) // self._size * self._size
            for rows in order[:whole_batches].reshape(-1, self._size):
                yield Chunk(0, values[rows], weights[rows])
            rest = order[whole_batches:]
            left_over = [Chunk(0, values[rest], weights[rest])] if len(rest) else []
        yield from left_over
