"""From the labelled rows that each node won to its class probabilities."""

import numpy as np

from hepsom.som.grid import Grid

WIDTHS = (0.3, 0.45, 0.6, 0.8, 1.1, 1.5, 2.2, 3.0)  # in grid steps
# A node with no rows near it takes after a wider area, and no class is ever impossible.
WIDER, SHARE_OF_WIDER, FLOOR_IN_ROWS = 3, 0.003, 0.001
# Rows with the classes' overall shares that may be added to each node. Many do best if nodes tell nothing.
PRIOR_ROWS = (0, 1, 10, 100, 1e4)


def balanced(label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weights that average 1, and add up to the same for every class that has any."""
    totals = np.bincount(label, weight)
    return weight / np.where(totals > 0, totals, 1)[label] * (len(weight) / np.count_nonzero(totals))


def class_sums(
    group: np.ndarray, groups: int, label: np.ndarray, weight: np.ndarray, classes: int
) -> np.ndarray:
    """(groups, classes): the weight of each class in each group."""
    return np.bincount(group * classes + label, weight, groups * classes).reshape(groups, classes)


def node_probabilities(
    grid: Grid, node: np.ndarray, label: np.ndarray, weight: np.ndarray, classes: int
) -> np.ndarray:
    votes = node_votes(grid, node, label, weight, classes)
    return votes / votes.sum(axis=1, keepdims=True)


def votes_of_others(votes: np.ndarray, node: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(rows, classes): the votes at each row's node, without its own."""
    others = votes[node]
    others[np.arange(len(node)), label] -= weight * (1 + SHARE_OF_WIDER)
    return np.maximum(others, FLOOR_IN_ROWS * weight.mean())


def node_votes(
    grid: Grid, node: np.ndarray, label: np.ndarray, weight: np.ndarray, classes: int
) -> np.ndarray:
    """(nodes, classes): the weight of the rows in a Gaussian neighbourhood of each node.

    Its width and the prior are those that best predict each row's label from all the other rows.
    """
    sums, floor = class_sums(node, grid.n_nodes, label, weight, classes), FLOOR_IN_ROWS * weight.mean()
    own, cell = weight * (1 + SHARE_OF_WIDER), node * classes + label

    def loss(votes: np.ndarray) -> float:
        right, cast = votes.take(cell) - own, votes.sum(axis=1).take(node) - own
        return -(weight * np.log(np.maximum(right, floor) / np.maximum(cast, floor))).sum()

    candidates = (
        grid.smooth(sums, width) + SHARE_OF_WIDER * grid.smooth(sums, WIDER * width) + floor
        for width in WIDTHS
    )
    smooth, mean_row = min(candidates, key=loss), sums.sum(axis=0) / len(weight)
    return min((smooth + rows * mean_row for rows in PRIOR_ROWS), key=loss)
