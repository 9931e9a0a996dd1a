"""The map steps over a chunk of rows: its summary before training, and the sums that it adds to an epoch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import float64, int64, uint64

from hepsom.jit import helper, kernel, reads, writes
from hepsom.som.data import Chunk
from hepsom.som.grid import Grid
from hepsom.som.nearest import LivingNodes, RowTree, build_tree
from hepsom.som.outliers import clipped
from hepsom.som.simd import LANES
from hepsom.som.space import Space, unit_rows
from hepsom.som.sums import cutters, least_term, sum_all, sum_by_node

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


class Block(NamedTuple):
    """Rows that have weight, sorted for searching."""

    tree: RowTree
    weights: np.ndarray  # for each slot of the tree


@dataclass(frozen=True)
class EpochSums:
    """Exact sums, as coarse and fine parts along the axis of length 2. They add in any order."""

    by_node: np.ndarray  # (nodes, 2, features + 1): weight * row, then weight, over the rows a node won
    errors: np.ndarray  # (2, columns): weight * distance, weight * topographic fault if tracked, weight
    node_errors: np.ndarray  # (nodes, 2): weight * distance over the rows a node won; empty unless it grows

    def __add__(self, other: "EpochSums") -> "EpochSums":
        return EpochSums(
            self.by_node + other.by_node, self.errors + other.errors, self.node_errors + other.node_errors
        )

    @property
    def total_weight(self) -> float:
        return float(self.errors[:, -1].sum())


@dataclass(frozen=True)
class FitSetup:
    """What every block of one fit must agree on. It is small, and travels to the workers."""

    grid: Grid
    space: Space
    summary: RowSummary
    track_topography: bool = False
    grows: bool = False

    def weighted_rows(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The working rows that have weight, and their weights, scaled by a power of two to at most 1."""
        weights = np.ldexp(chunk.weights, -np.frexp(self.summary.largest_weight)[1])
        # Weights that the sums cannot resolve would give a node a numerator without a denominator.
        kept = weights >= least_term(self.cuts(np.empty(0)))
        if kept.all():
            return self.space.rows(chunk.values, chunk.first_row), weights
        if not kept.any():
            return np.zeros((0, chunk.values.shape[1]), np.float32), weights[kept]
        return self.space.rows(chunk.values[kept], chunk.first_row), weights[kept]

    def prepare(self, chunk: Chunk) -> Block:
        rows, weights = self.weighted_rows(chunk)
        tree = build_tree(rows)
        return Block(tree, np.append(weights, 0).take(tree.source))  # repeats, marked -1, take the 0

    def cuts(self, largest_terms: np.ndarray) -> np.ndarray:
        """Cutters for columns with these bounds, followed by the column of weights."""
        return cutters(np.append(largest_terms, 1), self.summary.n_weighted)

    def reach(self) -> np.ndarray:
        return self.space.reach(self.summary.low, self.summary.high)

    def winner_sums(self, nodes: LivingNodes, block: Block) -> np.ndarray:
        """`EpochSums.by_node` alone, which is all that a mini-batch needs."""
        return self._by_node(block, nodes.nearest(block.tree).best)

    def _by_node(self, block: Block, winners: np.ndarray) -> np.ndarray:
        return sum_by_node(
            block.tree.packs, block.weights, winners, self.grid.n_nodes, self.cuts(self.reach())
        )

    def sums(self, nodes: LivingNodes, block: Block) -> EpochSums:
        """Find each row's winner, and sum by winner."""
        matches = nodes.nearest(block.tree, two=self.track_topography)
        reach = self.reach()
        squared = matches.squared_distance.reshape(-1, LANES)
        columns = [squared if self.space.metric == "cosine" else np.sqrt(squared)]
        longest = np.sqrt(len(reach)) * (reach.max() + np.abs(nodes.table[:-1]).max())
        bounds = [longest**2 if self.space.metric == "cosine" else longest]
        if self.track_topography:
            columns.append(self.grid.apart(matches.best, matches.second).reshape(-1, LANES))
            bounds.append(1)
        terms = np.stack(columns, axis=1, dtype=np.float32)
        cuts, node_errors = self.cuts(np.array(bounds)), np.zeros((0, 2))
        if self.grows:
            node_errors = sum_by_node(terms, block.weights, matches.best, self.grid.n_nodes, cuts)[:, :, 0]
        return EpochSums(self._by_node(block, matches.best), sum_all(terms, block.weights, cuts), node_errors)

    def mean_errors(self, sums: EpochSums) -> list[float]:
        """The quantization error and, if tracked, the topographic error."""
        means = sums.errors[:, :-1].sum(axis=0) / sums.total_weight
        means[0] *= self.space.distance(np.ones(()))
        return means.tolist()

    def node_errors(self, sums: EpochSums) -> np.ndarray:
        """What each node adds to the quantization error."""
        return sums.node_errors.sum(axis=1) / sums.total_weight * self.space.distance(np.ones(()))

    def moments(self, chunk: Chunk, *, second: bool, within: np.ndarray | None = None) -> np.ndarray:
        """Exact sums of weight * (row, 1) and, if `second`, of that times each feature in turn.

        Values outside `within`, of shape (2, features), are first pulled in towards it.
        """
        if within is not None:
            chunk = chunk._replace(values=clipped(chunk.values, *within))
        rows, weights = self.weighted_rows(chunk)
        padding = -len(rows) % LANES
        rows, weights = np.pad(rows, [(0, padding), (0, 0)]), np.pad(weights, (0, padding))
        packs = np.ascontiguousarray(rows.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))
        reach = self.reach()
        totals = [sum_all(packs, weights, self.cuts(reach))]
        for k in range(rows.shape[1] if second else 0):
            cuts = cutters(np.append(reach, 1) * reach[k], self.summary.n_weighted)
            totals.append(sum_all(packs, weights * rows[:, k], cuts))
        return np.stack(totals)
