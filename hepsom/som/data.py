"""Rows and weights as the map reads them: a checked chunk at a time, from any array that can be sliced."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from hepsom.som.errors import MapError

Span = tuple[int, int]

# Pruning gains from many rows searched together; memory sets the limit.
_BLOCK_BYTES = 2**25
_FEWEST_ROWS_A_THREAD = 2048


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
