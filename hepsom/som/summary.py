"""What one pass over the rows tells before training: their range, a fingerprint, and a random sample."""

from dataclasses import dataclass

import numpy as np
from numba import float64, int64, uint64

from hepsom.jit import helper, kernel, reads, writes
from hepsom.som.data import Chunk
from hepsom.som.space import unit_rows

_PIECE_ROWS = 4096  # converted to float64 at a time, to stay in the CPU's cache
_DRAWN_ROWS = 1024


@helper
def _scramble(word: np.uint64) -> np.uint64:
    """The SplitMix64 output function."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel(reads(float64, 2), reads(uint64, 2), reads(float64), reads(uint64), int64, writes(float64, 2))
def _inspect(
    values: np.ndarray,
    value_bits: np.ndarray,
    weights: np.ndarray,
    weight_bits: np.ndarray,
    first_row: int,
    corners: np.ndarray,
) -> np.uint64:
    """Widen `corners` to the rows that have weight, and return the sum of one hash for each row."""
    total = np.uint64(0)
    for i in range(len(values)):
        word = _scramble(np.uint64(first_row + i + 1)) ^ weight_bits[i]
        for k in range(values.shape[1]):
            word = (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) + value_bits[i, k]
        total += _scramble(word)
        if weights[i] > 0:
            for k in range(values.shape[1]):
                corners[0, k] = min(corners[0, k], values[i, k])
                corners[1, k] = max(corners[1, k], values[i, k])
    return total


@dataclass(frozen=True)
class RowSummary:
    """Summaries of chunks add up to the summary of the whole, however it was cut."""

    low: np.ndarray  # over rows that have weight
    high: np.ndarray
    n_weighted: int
    largest_weight: float
    fingerprint: int  # of every value and weight, and of their order
    drawn: "DrawnRows"  # the same for every seed of the fit

    def __add__(self, other: "RowSummary") -> "RowSummary":
        return RowSummary(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.n_weighted + other.n_weighted,
            max(self.largest_weight, other.largest_weight),
            (self.fingerprint + other.fingerprint) % 2**64,
            self.drawn + other.drawn,
        )


def summarise(chunk: Chunk, *, cosine: bool) -> RowSummary:
    corners = np.array([[np.inf], [-np.inf]]).repeat(chunk.values.shape[1], axis=1)
    fingerprint = 0
    for start in range(0, len(chunk.values), _PIECE_ROWS):
        values = chunk.values[start : start + _PIECE_ROWS].astype(np.float64, copy=False)
        weights = chunk.weights[start : start + _PIECE_ROWS]
        first_row = chunk.first_row + start
        if cosine:
            values = unit_rows(values, first_row, needed=weights > 0)
        fingerprint += _inspect(
            values, values.view(np.uint64), weights, weights.view(np.uint64), first_row, corners
        )
    low, high = corners + 0.0  # whether -0.0 or 0.0 came first must not matter
    n_weighted, largest_weight = int(np.count_nonzero(chunk.weights)), float(chunk.weights.max())
    drawn = draw_rows(chunk, size=_DRAWN_ROWS, seed=0, largest_weight=1)
    return RowSummary(low, high, n_weighted, largest_weight, fingerprint % 2**64, drawn)


@dataclass(frozen=True)
class DrawnRows:
    """The `size` rows that drew the lowest tickets, in the order of their tickets."""

    size: int
    tickets: np.ndarray
    values: np.ndarray

    def __add__(self, other: "DrawnRows") -> "DrawnRows":
        tickets = np.concatenate([self.tickets, other.tickets])
        kept = np.argsort(tickets, kind="stable")[: self.size]
        return DrawnRows(self.size, tickets[kept], np.concatenate([self.values, other.values])[kept])


def draw_rows(chunk: Chunk, *, size: int, seed: int, largest_weight: float) -> DrawnRows:
    """Draw rows without replacement, heavier ones first. A ticket depends on the row's number alone."""
    bits = np.random.PCG64(seed)
    bits.advance(chunk.first_row)
    draws = np.random.Generator(bits).random(len(chunk.values))
    rows = np.flatnonzero(chunk.weights)
    with np.errstate(over="ignore", divide="ignore"):
        tickets = -np.log1p(-draws[rows]) / (chunk.weights[rows] / largest_weight)
    lowest = np.arange(len(rows))
    if len(rows) > size:
        lowest = np.flatnonzero(tickets <= np.partition(tickets, size)[size])
    kept = lowest[np.argsort(tickets[lowest], kind="stable")[:size]]
    return DrawnRows(size, tickets[kept], chunk.values[rows[kept]].astype(np.float64))
