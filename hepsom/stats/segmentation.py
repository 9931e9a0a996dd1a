"""Clusters of a map: a watershed of its U-matrix, whose basins merge unless a high ridge parts them."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage


def segment(
    weights: np.ndarray,
    u_matrix: np.ndarray,
    neighbours: Sequence[np.ndarray],
    min_ridge: float,
    count: int | None = None,
) -> np.ndarray:
    """A label from 0 for every node."""
    lowest = np.array(
        [min([node, *near], key=lambda n: (u_matrix[n], n)) for node, near in enumerate(neighbours)]
    )
    while not np.array_equal(lowest, lowest[lowest]):
        lowest = lowest[lowest]
    floors, basin = np.unique(lowest, return_inverse=True)
    if len(floors) == 1:
        return basin
    tree = linkage(weights[floors], "single")
    labels = fcluster(tree, count, "maxclust") if count else fcluster(tree, min_ridge, "distance")
    return labels[basin] - 1
