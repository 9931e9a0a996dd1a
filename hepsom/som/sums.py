"""Sums that do not depend on the order or grouping of their terms.

Each term is cut into a coarse and a fine part, both whole multiples of a power of two chosen from a bound
on the total. Adding such parts in float64 never rounds, so chunks, threads and workers may add them in
any order. What the cut discards is below 2**-100 * rows² of the largest possible term.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int32

from hepsom.som import simd
from hepsom.som.compiling import helper, kernel, reads, writes
from hepsom.som.simd import LANES


def cutters(largest_terms: np.ndarray, n_terms: int) -> np.ndarray:
    """For each column, two numbers m such that (x + m) - m rounds x to its coarse and fine grid."""
    headroom = max(n_terms - 1, 1).bit_length() + 1
    coarse = np.frexp(largest_terms)[1] + headroom
    return np.ldexp(1.5, np.stack([coarse, coarse - 52 + headroom], axis=-1))


@helper
def _cut(terms: Any, cuts: np.ndarray, column: int, parts: np.ndarray) -> None:
    coarse_cut, fine_cut = simd.spread(cuts, 2 * column), simd.spread(cuts, 2 * column + 1)
    coarse = simd.subtract(simd.add(terms, coarse_cut), coarse_cut)
    fine = simd.subtract(simd.add(simd.subtract(terms, coarse), fine_cut), fine_cut)
    simd.store(parts, 2 * column * LANES, coarse)
    simd.store(parts, (2 * column + 1) * LANES, fine)


@kernel(
    reads(float32, 3), reads(float64), reads(int32), reads(float64, 2), writes(float64, 2), writes(float64, 2)
)
def _add_by_node(
    packs: np.ndarray,
    weights: np.ndarray,
    nodes: np.ndarray,
    cuts: np.ndarray,
    parts: np.ndarray,
    sums: np.ndarray,
) -> None:
    n_features = packs.shape[1]
    for pack in range(len(packs)):
        weight = simd.load(weights, pack * LANES)
        for k in range(n_features):
            x = simd.widen(simd.load(packs, (pack * n_features + k) * LANES))
            _cut(simd.multiply(weight, x), cuts, k, parts)
        _cut(weight, cuts, n_features, parts)
        for lane in range(LANES):
            node = np.uint32(nodes[pack * LANES + lane])
            for column in range(0, 2 * n_features + 2, 2):
                sums[node, np.uint64(column)] += parts[np.uint64(column), lane]
                sums[node, np.uint64(column + 1)] += parts[np.uint64(column + 1), lane]


def sum_by_node(
    packs: np.ndarray, weights: np.ndarray, nodes: np.ndarray, n_nodes: int, cuts: np.ndarray
) -> np.ndarray:
    """Per node, the sums of weight * feature and, last, of weight, as (nodes, features + 1, 2) parts.

    `packs` is (packs, features, 16); `weights` and `nodes` have one entry a slot.
    """
    sums = np.zeros((n_nodes, cuts.size))
    _add_by_node(packs, weights, nodes, cuts, np.empty((cuts.size, LANES)), sums)
    return sums.reshape(n_nodes, -1, 2)
