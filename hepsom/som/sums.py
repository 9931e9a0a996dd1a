"""Sums and products whose every bit is fixed, however their terms are ordered or shared among threads.

Each term is cut into a coarse and a fine part, both whole multiples of a power of two chosen from a bound
on the total. Adding such parts in float64 never rounds, so chunks, threads and workers may add them in
any order. The cut discards, of each term, less than 2**-100 * rows² of the largest possible term.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int32

from hepsom.jit import helper, kernel, reads, writes
from hepsom.som import simd
from hepsom.som.simd import LANES


def cutters(largest_terms: np.ndarray, n_terms: int) -> np.ndarray:
    """(2, columns): numbers m such that (x + m) - m rounds x to the coarse, then to the fine grid."""
    headroom = max(n_terms - 1, 1).bit_length() + 1
    coarse = np.frexp(largest_terms)[1] + headroom
    return np.ldexp(1.5, np.stack([coarse, coarse - 52 + headroom]))


def least_term(cuts: np.ndarray) -> np.ndarray:
    """For each column, the smallest term that the cut leaves with eight good bits."""
    return np.spacing(cuts[1]) * 2**8


@helper
def _add(terms: Any, coarse_cut: Any, fine_cut: Any, sums: np.ndarray, coarse_at: int, fine_at: int) -> None:
    coarse = simd.subtract(simd.add(terms, coarse_cut), coarse_cut)
    fine = simd.subtract(simd.add(simd.subtract(terms, coarse), fine_cut), fine_cut)
    simd.store(sums, coarse_at, simd.add(simd.load(sums, coarse_at), coarse))
    simd.store(sums, fine_at, simd.add(simd.load(sums, fine_at), fine))


@kernel(
    reads(float32, 3),
    reads(float64),
    reads(int32),
    reads(float64, 2),
    *[writes(float32)] * 2,
    writes(float64, 3),
)
def _add_by_node(
    packs: np.ndarray,
    weights: np.ndarray,
    nodes: np.ndarray,
    cuts: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    n_features, width = packs.shape[1], sums.shape[2]
    for pack in range(len(packs)):
        for first in range(0, width, LANES):
            for k in range(LANES):
                real = first + k < n_features
                column = (
                    simd.load(packs, (pack * n_features + first + k) * LANES)
                    if real
                    else simd.full(np.float32(1))
                )
                simd.store(columns, k * LANES, column)
            simd.transpose(columns, rows)
            coarse_cut, fine_cut = simd.load(cuts, first), simd.load(cuts, width + first)
            for lane in range(LANES):
                slot = np.uint64(pack * LANES + lane)
                terms = simd.multiply(simd.widen(simd.load(rows, lane * LANES)), simd.spread(weights, slot))
                at = 2 * width * nodes[slot] + first
                _add(terms, coarse_cut, fine_cut, sums, at, at + width)


def sum_by_node(
    packs: np.ndarray, weights: np.ndarray, nodes: np.ndarray, n_nodes: int, cuts: np.ndarray
) -> np.ndarray:
    """Per node, the sums of weight * feature and, last, of weight: (nodes, 2, features + 1).

    `packs` is (packs, features, 16); `weights` and `nodes` have one entry a slot.
    """
    n_columns = cuts.shape[1]
    wide_cuts = np.zeros((2, n_columns + -n_columns % LANES))
    wide_cuts[:, :n_columns] = cuts
    sums = simd.aligned((n_nodes, *wide_cuts.shape), np.float64)
    sums[:] = 0
    _add_by_node(packs, weights, nodes, wide_cuts, *simd.aligned((2, LANES * LANES)), sums)
    return sums[..., :n_columns]


@kernel(reads(float32, 3), reads(float64), reads(float64, 2), writes(float64, 3))
def _add_by_lane(packs: np.ndarray, weights: np.ndarray, cuts: np.ndarray, sums: np.ndarray) -> None:
    n_features = packs.shape[1]
    for pack in range(len(packs)):
        for k in range(n_features + 1):
            terms = simd.load(weights, pack * LANES)
            if k < n_features:
                terms = simd.multiply(terms, simd.widen(simd.load(packs, (pack * n_features + k) * LANES)))
            fine = n_features + 1 + k
            _add(terms, simd.spread(cuts, k), simd.spread(cuts, fine), sums, k * LANES, fine * LANES)


def sum_all(packs: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """As `sum_by_node`, over all slots together: parts of shape (2, features + 1)."""
    sums = np.zeros((*cuts.shape, LANES))
    _add_by_lane(packs, weights, cuts, sums)
    return sums.sum(axis=-1)


@kernel(reads(float64, 2), reads(float64, 2), writes(float64, 2))
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    n_rows, (inner, width) = len(left), right.shape
    for strip in range(0, width, LANES):
        column = min(strip, width - LANES)  # the last strip overlaps the one before
        for pair in range(0, n_rows, 2):
            other = min(pair + 1, n_rows - 1)
            first = second = simd.full(0.0)
            for k in range(inner):
                values = simd.load(right, k * width + column)
                first = simd.multiply_add(simd.spread(left, pair * inner + k), values, first)
                second = simd.multiply_add(simd.spread(left, other * inner + k), values, second)
            simd.store(out, pair * width + column, first)
            simd.store(out, other * width + column, second)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right in float64, each entry summed in index order. BLAS rounds by shape and thread count."""
    width = right.shape[1]
    if left.shape[1] != len(right):  # the kernel checks no index
        raise ValueError(f"cannot multiply shapes {left.shape} and {right.shape}")
    if width < LANES:
        right = np.pad(right, [(0, 0), (0, LANES - width)])
    out = np.empty((len(left), right.shape[1]))
    _multiply(np.ascontiguousarray(left, np.float64), np.ascontiguousarray(right, np.float64), out)
    return out[:, :width]
