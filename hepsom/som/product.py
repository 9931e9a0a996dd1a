"""A matrix product whose every bit is fixed. BLAS rounds differently with other shapes or thread counts."""

import numpy as np
from numba import float64

from hepsom.jit import kernel, reads, writes
from hepsom.som import simd
from hepsom.som.simd import LANES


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
    """left @ right in float64, each entry summed in index order."""
    width = right.shape[1]
    if left.shape[1] != len(right):  # the kernel checks no index
        raise ValueError(f"cannot multiply shapes {left.shape} and {right.shape}")
    if width < LANES:
        right = np.pad(right, [(0, 0), (0, LANES - width)])
    out = np.empty((len(left), right.shape[1]))
    _multiply(np.ascontiguousarray(left, np.float64), np.ascontiguousarray(right, np.float64), out)
    return out[:, :width]
