"""The map step: a chunk made ready for searching, and the sums that it adds to an epoch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepsom.som.data import Chunk
from hepsom.som.grid import Grid
from hepsom.som.nearest import LivingNodes
from hepsom.som.outliers import clipped
from hepsom.som.simd import LANES
from hepsom.som.space import Space
from hepsom.som.summary import RowSummary
from hepsom.som.sums import cutters, least_term, sum_all, sum_by_node
from hepsom.som.tree import RowTree, build_tree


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
