"""Sorts rows into a tree of boxes, so that one search serves a group of nearby rows.

The tree affects speed alone: any grouping gives the same winners.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int32, int64, uint32

from hepsom.som.compiling import helper, kernel, reads, writes
from hepsom.som.simd import LANES

LEAF_ROWS = 48
MAX_DEPTH = 24
_SAMPLE_ROWS = 16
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
def _split(rows: np.ndarray, order: np.ndarray, start: int, stop: int, work: np.ndarray) -> int:
    """Partition order[start:stop] along the widest feature of a sample, and return the boundary."""
    n_features = rows.shape[1]
    count = min(stop - start, _SAMPLE_ROWS)
    step = (stop - start) / count
    for k in range(n_features):
        work[0, k] = np.inf
        work[1, k] = -np.inf
        work[2, k] = 0
    for i in range(count):
        row = order[start + int(i * step)]
        for k in range(n_features):
            work[0, k] = min(work[0, k], rows[row, k])
            work[1, k] = max(work[1, k], rows[row, k])
            work[2, k] += rows[row, k]
    widest = 0
    for k in range(n_features):
        if work[1, k] - work[0, k] > work[1, widest] - work[0, widest]:
            widest = k
    threshold = np.float32(work[2, widest] / count)
    # Swapping every row, moved or not, avoids a branch that no CPU can predict.
    boundary = np.uint64(start)
    for position in range(np.uint64(start), np.uint64(stop)):
        row = order[position]
        order[position] = order[boundary]
        order[boundary] = row
        boundary += np.uint64(rows[row, np.uint64(widest)] < threshold)
    return np.int64(boundary)


@kernel(
    reads(float32, 2), writes(uint32), writes(int32, 2), writes(int32, 2), writes(int64), writes(float32, 2)
)
def _partition(
    rows: np.ndarray,
    order: np.ndarray,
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
        cells[n_cells, BOX] = LEAF if stop - start <= LEAF_ROWS else n_boxes
        n_cells += 1
        if stop - start <= LEAF_ROWS:
            continue
        # Stopping at cells that fill a box with leaves keeps the lanes of the lowest boxes busy.
        small_enough = LEAF_ROWS if stop - start <= 12 * LEAF_ROWS else 12 * LEAF_ROWS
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
            boundary = _split(rows, order, low, high, work)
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
    reads(float32, 2), reads(uint32), writes(int32, 2), writes(float32, 3), writes(int32), writes(float32, 4)
)
def _pack(
    rows: np.ndarray,
    order: np.ndarray,
    cells: np.ndarray,
    packs: np.ndarray,
    source: np.ndarray,
    corners: np.ndarray,
) -> None:
    """Copy each leaf into packs and bound each cell, children before their parents."""
    n_features = rows.shape[1]
    free = len(packs)
    for cell in range(len(cells) - 1, -1, -1):
        start, stop, box = cells[cell, START], cells[cell, STOP], cells[cell, BOX]
        if box == LEAF:
            cells[cell, STOP] = free
            free -= (stop - start + LANES - 1) // LANES
            cells[cell, START] = free
            for pack in range(free, cells[cell, STOP]):
                for lane in range(LANES):
                    position = start + (pack - free) * LANES + lane
                    row = order[min(position, stop - 1)]
                    source[pack * LANES + lane] = np.int32(row) if position < stop else -1
                    for k in range(n_features):
                        packs[pack, k, lane] = rows[row, k]
        if cell == 0:
            break
        for k in range(n_features):
            low, high = np.float32(np.inf), np.float32(-np.inf)
            if box == LEAF:
                for pack in range(free, cells[cell, STOP]):
                    for lane in range(LANES):
                        low = min(low, packs[pack, k, lane])
                        high = max(high, packs[pack, k, lane])
            else:
                for lane in range(LANES):
                    low = min(low, corners[0, box, k, lane])
                    high = max(high, corners[1, box, k, lane])
            corners[0, cells[cell, PARENT], k, cells[cell, LANE]] = low
            corners[1, cells[cell, PARENT], k, cells[cell, LANE]] = high


def aligned(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def build_tree(rows: np.ndarray) -> RowTree:
    """Sort finite, C-ordered float32 rows of shape (rows, features)."""
    n_rows, n_features = rows.shape
    order = np.arange(n_rows, dtype=np.uint32)
    cells = np.empty((2 * n_rows + 1, 6), np.int32)
    stack = np.zeros((MAX_DEPTH * LANES, 5), np.int32)
    stack[0, STOP] = n_rows
    edges = np.empty(LANES + 1, np.int64)
    cells = cells[
        : _partition(rows, order, cells, stack, edges, np.empty((4, n_features), np.float32))
    ].copy()

    leaves = cells[cells[:, BOX] == LEAF]
    n_packs = int(((leaves[:, STOP] - leaves[:, START] + LANES - 1) // LANES).sum())
    packs = aligned((n_packs, n_features, LANES))
    source = np.empty(n_packs * LANES, np.int32)
    corners = aligned((2, len(cells) - len(leaves), n_features, LANES))
    low, high = corners
    low[:], high[:] = np.inf, -np.inf
    _pack(rows, order, cells, packs, source, corners)

    unused = low > high
    low[unused] = high[unused] = 0
    centres = (low + high) / 2
    np.maximum(high - centres, centres - low, out=high)
    low[:] = centres
    return RowTree(packs, source, cells, low, high)
