"""Sorts rows into a tree of boxes, so that one search serves a group of nearby rows.

The tree affects speed alone: any grouping gives the same winners.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64, uint32

from hepsom.jit import helper, kernel, reads, writes
from hepsom.som import simd
from hepsom.som.simd import LANES

LEAF_ROWS = 32
MAX_DEPTH = 24
_LEAVES_A_BOX = 12  # cells that need no more leaves than about this many are left whole, to fill a box
_GAP = 0.2  # of a cell's width
_AHEAD = 64  # rows fetched before they are needed
# From this depth on cells are cut evenly, which ends any tree of up to 2**31 rows within MAX_DEPTH.
_EVEN_DEPTH = MAX_DEPTH - 9

# Columns of the table of cells. A cell is lane LANE of box PARENT; its own children share box BOX.
START, STOP, DEPTH, PARENT, LANE, BOX = range(6)
LEAF = -1


class RowTree(NamedTuple):
    """Rows in packs of 16, one row a lane. A leaf fills its last pack by repeating a row."""

    packs: np.ndarray  # (packs, features, 16) float32
    source: np.ndarray  # (packs * 16,) the row in each slot, or -1 for a repeat
    cells: np.ndarray  # (cells, 6) in depth-first order; START and STOP of a leaf count packs
    centres: np.ndarray  # (boxes, features, 16), one child a lane
    half_widths: np.ndarray  # the same shape


@helper
def _features(rows: np.ndarray, row: int, first: int, spare: np.ndarray) -> Any:
    """16 features of a row, from `first` on. Lanes past the last feature hold any finite numbers."""
    at = row * rows.shape[1] + first
    if at + LANES <= rows.size:
        return simd.load(rows, at)
    for lane in range(LANES):
        spare[lane] = rows[row, min(first + lane, rows.shape[1] - 1)]
    return simd.load(spare, 0)


@helper
def _choose_cut(rows: np.ndarray, order: np.ndarray, start: int, stop: int, work: np.ndarray) -> Any:
    """The feature that is widest in a sample of a cell's rows, with its mean and width there."""
    count = min(max((stop - start) // 4, 16), 256)
    step = ((stop - start) << 8) // count  # in 256ths of a row
    widest, feature, mean = np.float32(-1), 0, np.float32(0)
    for first in range(0, rows.shape[1], LANES):
        low, high = simd.full(np.float32(np.inf)), simd.full(np.float32(-np.inf))
        total = simd.full(np.float32(0))
        for i in range(count):
            x = _features(rows, order[np.uint64(start + (i * step >> 8))], first, work)
            low, high, total = simd.minimum(x, low), simd.maximum(x, high), simd.add(x, total)
        simd.store(work, 0, simd.subtract(high, low))
        simd.store(work, LANES, total)
        for lane in range(min(LANES, rows.shape[1] - first)):
            if work[lane] > widest:
                widest, feature, mean = (
                    work[lane],
                    first + lane,
                    work[LANES + lane] / np.float32(count),
                )
    return feature, mean, widest


@helper
def _split(
    rows: np.ndarray, order: np.ndarray, start: int, stop: int, aside: np.ndarray, work: np.ndarray
) -> int:
    """Partition order[start:stop], and return the boundary."""
    feature, threshold, width = _choose_cut(rows, order, start, stop, work)
    # Writing each row to both sides avoids a branch that no CPU can predict.
    n_below = np.uint64(0)
    for i in range(np.uint64(stop - start)):
        row = order[np.uint64(start) + i]
        coming = simd.item(order, min(start + int(np.int64(i)) + _AHEAD, stop - 1))
        simd.prefetch(rows, coming * rows.shape[1] + feature)
        order[np.uint64(start) + n_below] = aside[i - n_below] = row
        n_below += np.uint64(rows[row, np.uint64(feature)] < threshold)
    boundary = start + int(np.int64(n_below))
    for i in range(np.uint64(stop - boundary)):
        order[np.uint64(boundary) + i] = aside[i]
    if stop - start > _LEAVES_A_BOX * LEAF_ROWS:
        return boundary

    # Move the rows nearest the cut across it until one side fills whole packs, but never across a gap.
    target = max((boundary - start + LANES // 2) // LANES, 1) * LANES + start
    while start < boundary < stop and boundary != target < stop:
        rising = boundary < target
        nearest, least = 0, np.float32(np.inf)
        for position in range(boundary if rising else start, stop if rising else boundary):
            distance = abs(rows[simd.item(order, position), np.uint64(feature)] - threshold)
            nearest = position if distance < least else nearest
            least = min(distance, least)
        if least > _GAP * width:
            break
        edge = boundary if rising else boundary - 1
        order[edge], order[nearest] = order[nearest], order[edge]
        boundary += 1 if rising else -1
    return boundary


@kernel(
    reads(float32, 2), int64, *[writes(uint32)] * 2, *[writes(int32, 2)] * 2, writes(int64), writes(float32)
)
def _partition(
    rows: np.ndarray,
    leaf_rows: int,
    order: np.ndarray,
    aside: np.ndarray,
    cells: np.ndarray,
    stack: np.ndarray,
    edges: np.ndarray,
    work: np.ndarray,
) -> int:
    """Fill `cells`, starting from the root in stack[0], and return their number."""
    n_cells = n_boxes = 0
    waiting = 1
    while waiting:
        waiting -= 1
        for column in range(BOX):
            cells[n_cells, column] = stack[waiting, column]
        start, stop, depth = stack[waiting, START], stack[waiting, STOP], stack[waiting, DEPTH]
        cells[n_cells, BOX] = LEAF if stop - start <= leaf_rows else n_boxes
        n_cells += 1
        if stop - start <= leaf_rows:
            continue
        small_enough = leaf_rows if stop - start <= _LEAVES_A_BOX * leaf_rows else _LEAVES_A_BOX * leaf_rows
        edges[0], edges[1] = start, stop
        children = 1
        while children < LANES:
            largest = 0
            for child in range(children):
                if edges[child + 1] - edges[child] > edges[largest + 1] - edges[largest]:
                    largest = child
            low, high = edges[largest], edges[largest + 1]
            if high - low <= small_enough:
                break
            boundary = _split(rows, order, low, high, aside, work)
            if not low < boundary < high or depth >= _EVEN_DEPTH:
                boundary = (low + high) // 2
            for child in range(children, largest, -1):
                edges[child + 1] = edges[child]
            edges[largest + 1] = boundary
            children += 1
        for child in range(children - 1, -1, -1):
            stack[waiting, START] = edges[child]
            stack[waiting, STOP] = edges[child + 1]
            stack[waiting, DEPTH] = depth + 1
            stack[waiting, PARENT] = n_boxes
            stack[waiting, LANE] = child
            waiting += 1
        n_boxes += 1
    return n_cells


@kernel(
    reads(float32, 2),
    reads(uint32),
    writes(int32, 2),
    writes(float32, 3),
    writes(int32),
    writes(float32, 4),
    *[writes(float32)] * 3,
)
def _pack(
    rows: np.ndarray,
    order: np.ndarray,
    cells: np.ndarray,
    packs: np.ndarray,
    source: np.ndarray,
    corners: np.ndarray,
    block: np.ndarray,
    turned: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Copy each leaf into packs and bound each cell, children before their parents."""
    n_features = rows.shape[1]
    free = len(packs)
    for cell in range(len(cells) - 1, -1, -1):
        start, stop, box = cells[cell, START], cells[cell, STOP], cells[cell, BOX]
        if box == LEAF:
            end = free
            free -= (stop - start + LANES - 1) // LANES
            cells[cell, START], cells[cell, STOP] = free, end
            for pack in range(end - 1, free - 1, -1):
                for first in range(0, n_features, LANES):
                    for lane in range(LANES):
                        position = start + (pack - free) * LANES + lane
                        row = order[np.uint64(min(position, stop - 1))]
                        source[np.uint64(pack * LANES + lane)] = np.int32(row) if position < stop else -1
                        simd.store(block, lane * LANES, _features(rows, row, first, spare))
                        coming = order[np.uint64(max(position - _AHEAD, 0))] * n_features + first
                        simd.prefetch(rows, coming)
                        simd.prefetch(rows, coming + LANES - 1)
                    simd.transpose(block, turned)
                    for k in range(first, min(first + LANES, n_features)):
                        simd.store(
                            packs, (pack * n_features + k) * LANES, simd.load(turned, (k - first) * LANES)
                        )
        if cell == 0:
            break
        for k in range(n_features):
            if box == LEAF:
                low = high = simd.load(packs, (free * n_features + k) * LANES)
                for pack in range(free + 1, cells[cell, STOP]):
                    x = simd.load(packs, (pack * n_features + k) * LANES)
                    low, high = simd.minimum(x, low), simd.maximum(x, high)
            else:
                low = simd.load(corners, (box * n_features + k) * LANES)
                high = simd.load(corners, ((corners.shape[1] + box) * n_features + k) * LANES)
            parent, child = np.uint32(cells[cell, PARENT]), np.uint32(cells[cell, LANE])
            corners[0, parent, k, child], corners[1, parent, k, child] = simd.extremes(low, high)


def build_tree(rows: np.ndarray, leaf_rows: int = LEAF_ROWS) -> RowTree:
    """Sort finite, C-ordered float32 rows of shape (rows, features). One large leaf is no sorting at all."""
    n_rows, n_features = rows.shape
    order = np.arange(n_rows, dtype=np.uint32)
    cells = np.empty((2 * n_rows + 1, 6), np.int32)  # the worst case; pages never written cost nothing
    stack = np.zeros((MAX_DEPTH * LANES, 5), np.int32)
    stack[0, STOP] = n_rows
    work = simd.aligned((3, LANES * LANES))
    n_cells = _partition(
        rows, leaf_rows, order, np.empty_like(order), cells, stack, np.empty(LANES + 1, np.int64), work[0]
    )
    cells = cells[:n_cells].copy()

    leaves = cells[cells[:, BOX] == LEAF]
    n_packs = int(((leaves[:, STOP] - leaves[:, START] + LANES - 1) // LANES).sum())
    packs = simd.aligned((n_packs, n_features, LANES))
    source = np.empty(n_packs * LANES, np.int32)
    corners = simd.aligned((2, len(cells) - len(leaves), n_features, LANES))
    low, high = corners
    low[:], high[:] = np.inf, -np.inf
    _pack(rows, order, cells, packs, source, corners, *work)

    unused = low > high
    low[unused] = high[unused] = 0
    centres = (low + high) / 2
    np.maximum(high - centres, centres - low, out=high)
    low[:] = centres
    return RowTree(packs, source, cells, low, high)
