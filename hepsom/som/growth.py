"""A map that grows where it fits its rows badly: a batch form of the growing self-organizing map (GSOM).

The grid is the room in which it may grow. Only living nodes can win a row, but the update moves every node,
so one that comes alive already continues its neighbours.
"""

import math

import numpy as np

from hepsom.som.grid import Grid

GROWING_SHARE = 0.7  # of the epochs; the rest let the last nodes settle


def first_nodes(grid: Grid) -> np.ndarray:
    """Which nodes live at the start: up to 2 x 2 in the middle."""
    alive = np.zeros((grid.rows, grid.cols), dtype=bool)
    alive[(grid.rows - 1) // 2 : (grid.rows + 3) // 2, (grid.cols - 1) // 2 : (grid.cols + 3) // 2] = True
    return alive.ravel()


def widest_sigma(alive: np.ndarray) -> float:
    """A neighbourhood much wider than the living map would draw all its nodes to one point."""
    return max(math.sqrt(alive.sum()) / 8, 0.5)


def grown(grid: Grid, alive: np.ndarray, error_shares: np.ndarray, spread: float, sigma: float) -> np.ndarray:
    """`alive`, with the free neighbours of every node whose error is above the growth threshold.

    `error_shares` are each node's summed distances to its rows, as shares of the whole map's after its first
    epoch. They are averaged over the neighbourhood, which lets crowded inner nodes push the edge outwards.
    """
    errors, living = grid.smooth(np.column_stack([error_shares, alive]), sigma).T
    crowded = alive & (errors > living * -math.log(spread) / grid.n_nodes)
    return alive | grid.touching(crowded)
