"""Boosted trees, scored without walking them (QuickScorer: Lucchese et al., SIGIR 2015).

Each test that a row fails rules out the leaves on its left. The row ends in the first leaf that remains.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import float32, float64, uint32

from hepsom.jit import kernel, reads, writes
from hepsom.som.simd import lowest_bit

MOST_LEAVES, MOST_BINS = 32, 256


@dataclass(frozen=True)
class Forest:
    thresholds: np.ndarray  # (features, MOST_BINS), rising, and padded with infinity
    leaves_left: np.ndarray  # (features, MOST_BINS, trees): bits, for a value above so many thresholds
    leaf_values: np.ndarray  # (trees, MOST_LEAVES)
    baseline: float

    @classmethod
    def of(cls, model: Any) -> "Forest":
        """From a fitted two-class `HistGradientBoostingClassifier`, for rows with no missing value."""
        trees = [predictor.nodes for (predictor,) in model._predictors]
        tests = np.concatenate(trees)
        tests = tests[tests["is_leaf"] == 0]
        thresholds = np.full((model.n_features_in_, MOST_BINS), np.inf)
        for feature, row in enumerate(thresholds):
            own = np.unique(tests["num_threshold"][tests["feature_idx"] == feature])
            row[: len(own)] = own
        leaves_left = np.full((*thresholds.shape, len(trees)), 2**MOST_LEAVES - 1, np.uint32)
        leaf_values = np.zeros((len(trees), MOST_LEAVES))

        def number_leaves(tree: int, place: int, first: int) -> int:
            node = trees[tree][place]
            if node["is_leaf"]:
                leaf_values[tree, first] = node["value"]
                return first + 1
            middle, feature = number_leaves(tree, node["left"], first), node["feature_idx"]
            above = np.searchsorted(thresholds[feature], node["num_threshold"]) + 1
            leaves_left[feature, above:, tree] &= ~np.uint32(2**middle - 2**first)
            return number_leaves(tree, node["right"], middle)

        for tree in range(len(trees)):
            number_leaves(tree, 0, 0)
        return cls(thresholds, leaves_left, leaf_values, float(model._baseline_prediction.item()))

    def score(self, rows: np.ndarray) -> np.ndarray:
        """The model's `decision_function`."""
        scores, left = np.full(len(rows), self.baseline), np.empty(len(self.leaf_values), np.uint32)
        _add_trees(
            np.ascontiguousarray(rows, np.float32),
            self.thresholds,
            self.leaves_left,
            self.leaf_values,
            left,
            scores,
        )
        return scores


@kernel(
    reads(float32, 2), reads(float64, 2), reads(uint32, 3), reads(float64, 2), writes(uint32), writes(float64)
)
def _add_trees(
    rows: np.ndarray,
    thresholds: np.ndarray,
    leaves_left: np.ndarray,
    leaf_values: np.ndarray,
    left: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(rows)):
        for tree in range(len(left)):
            left[tree] = 0xFFFFFFFF
        for feature in range(rows.shape[1]):
            below = np.uint64(0)
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                passed = thresholds[feature, below + np.uint64(step - 1)] < rows[row, feature]
                below += np.uint64(step * passed)
            for tree in range(len(left)):
                left[tree] &= leaves_left[feature, below, tree]
        score = scores[row]
        for tree in range(len(left)):
            score += leaf_values[tree, np.uint64(lowest_bit(np.uint64(left[tree])))]
        scores[row] = score
