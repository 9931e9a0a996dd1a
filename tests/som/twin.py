"""The map written out literally in float64, with none of the package's code."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist


def grid_distances(shape, topology="rectangular", toroidal=False):
    """(nodes, nodes) distances on the grid."""
    rows, cols = shape
    height = np.sqrt(3) / 2 if topology == "hexagonal" else 1
    shift = 0.5 if topology == "hexagonal" else 0
    places = np.array([(r * height, c + shift * (r % 2)) for r in range(rows) for c in range(cols)])
    images = itertools.product((-1, 0, 1), repeat=2) if toroidal else [(0, 0)]
    return np.min(
        [cdist(places, places + np.array([i * rows * height, j * cols])) for i, j in images], axis=0
    )


def touching(shape, topology="rectangular", toroidal=False):
    distances = grid_distances(shape, topology, toroidal)
    return (distances > 0) & (distances < 1.5)


def batch_update(nodes, X, weights, on_grid, sigma, eta=1.0, floor=0.0, **metric):
    winners = cdist(X, nodes, **metric).argmin(axis=1)
    pull = np.exp(-(on_grid[:, winners] ** 2) / (2 * sigma**2)) * weights
    numerator, denominator = pull @ X, pull.sum(axis=1, keepdims=True)
    return nodes + eta * (numerator - denominator * nodes) / np.maximum(denominator, floor)
