"""The exact search for each row's nearest nodes.

Rows are sorted into a tree of boxes, so that one search serves a group of nearby rows. The tree affects
speed alone: any grouping gives the same winners.

A list of candidate nodes is handed down the tree. At each box, with centre c and half-widths h,
let r be the candidate nearest to c. For any x in the box and any node z,

    |x - z|² - |x - r|²  >=  |c - z|² - |c - r|² - 2 sum_k h_k |z_k - r_k|,

so z is dropped where the right side is positive: r beats it everywhere in the box. This is the filtering
test of k-means on a kd-tree. A leaf then measures its rows against the few nodes left.

A squared distance is always the same float32 sum of squared differences, ties go to the lowest node, and
the test has a margin wider than any rounding. The result is therefore that of a full scan, bit for bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float32, int32, int64, uint16, uint32

from hepsom.jit import helper, kernel, reads, writes
from hepsom.som import simd
from hepsom.som.simd import LANES, aligned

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
_GROUP = 4  # nodes measured at once: enough independent sums to keep the multipliers busy
_WORD = 64
_ALL_LANES = 2**LANES - 1
_PROBE_EVERY = 16
# Squares of smaller numbers are subnormal, which many CPUs handle a hundred times more slowly.
_NEGLIGIBLE = 2.0**-50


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


class Matches(NamedTuple):
    """One entry for each slot of a tree."""

    best: np.ndarray
    second: np.ndarray  # empty unless asked for
    squared_distance: np.ndarray  # to the best node
    measured: int  # row-node distances computed, a measure of how well pruning worked


@helper
def _measure(points: np.ndarray, first: int, nodes: np.ndarray, lists: np.ndarray, at: int) -> Any:
    """Squared distances from the 16 points at `first` to the four nodes listed at `at`."""
    n_features = nodes.shape[1]
    at0, at1 = simd.item(lists, at) * n_features, simd.item(lists, at + 1) * n_features
    at2, at3 = simd.item(lists, at + 2) * n_features, simd.item(lists, at + 3) * n_features
    sum0 = sum1 = sum2 = sum3 = simd.full(np.float32(0))
    for k in range(n_features):
        simd.do_not_unroll()
        x = simd.load(points, first + k * LANES)
        step = simd.subtract(x, simd.spread(nodes, at0 + k))
        sum0 = simd.multiply_add(step, step, sum0)
        step = simd.subtract(x, simd.spread(nodes, at1 + k))
        sum1 = simd.multiply_add(step, step, sum1)
        step = simd.subtract(x, simd.spread(nodes, at2 + k))
        sum2 = simd.multiply_add(step, step, sum2)
        step = simd.subtract(x, simd.spread(nodes, at3 + k))
        sum3 = simd.multiply_add(step, step, sum3)
    return sum0, sum1, sum2, sum3


@helper
def _closer(distance: Any, node: Any, best: Any, best_node: Any) -> Any:
    return simd.minimum(distance, best), simd.if_less(distance, best, node, best_node)


@helper
def _scan(
    points: np.ndarray,
    first: int,
    nodes: np.ndarray,
    lists: np.ndarray,
    start: int,
    stop: int,
    distances: np.ndarray,
) -> Any:
    """Record the distances from 16 points to every listed node. Returns the least, and its node."""
    best, node = simd.full(np.float32(np.inf)), simd.spread(lists, start)
    for at in range(start, stop, _GROUP):
        group = _measure(points, first, nodes, lists, at)
        for i in range(_GROUP):
            simd.store(distances, (at - start + i) * LANES, group[i])
            best, node = _closer(group[i], simd.spread(lists, at + i), best, node)
    return best, node


@helper
def _runner_up(distances: np.ndarray, lists: np.ndarray, start: int, stop: int, winner: Any) -> Any:
    """The least recorded distance to a node other than the winner, and that node."""
    best = infinity = simd.full(np.float32(np.inf))
    node = winner
    for at in range(start, stop):
        other = simd.spread(lists, at)
        distance = simd.if_equal(other, winner, infinity, simd.load(distances, (at - start) * LANES))
        best, node = _closer(distance, other, best, node)
    return best, node


@helper
def _mark_survivors(
    half_widths: np.ndarray,
    box: int,
    nodes: np.ndarray,
    lists: np.ndarray,
    start: int,
    stop: int,
    distances: np.ndarray,
    rival_distance: Any,
    rival: Any,
    varying: np.ndarray,
    table: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Set bit i of each listed node's mask, unless the rival of child i beats it all over that child."""
    n_features = nodes.shape[1]
    # Only features that vary within some child add to the sum. Tag counts and absent subjets do not.
    zero = radius = simd.full(np.float32(0))
    simd.store(varying, n_features, rival)
    n_varying = 0
    for k in range(n_features):
        half = simd.load(half_widths, (box * n_features + k) * LANES)
        if simd.lanes_at_most(half, zero) != _ALL_LANES:
            radius = simd.multiply_add(half, half, radius)
            simd.store(table, 2 * n_varying * LANES, half)
            for lane in range(LANES):
                table[2 * n_varying + 1, lane] = nodes[varying[n_features + lane], k]
            varying[n_varying] = k
            n_varying += 1

    # Every term of the test, and every distance within the box, is below 2 (|c - z|² + |c - r|² + |h|²),
    # and is off by at most features + 3 roundings of 2**-24.
    margin = (n_features + 3) * 2.0**-20
    shrink = simd.full(np.float32((1 - margin) / 2))
    allowed = simd.multiply_add(radius, simd.full(np.float32(margin)), simd.full(np.float32(2.0**-110)))
    allowed = simd.multiply_add(rival_distance, simd.full(np.float32((1 + margin) / 2)), allowed)
    for at in range(start, stop, _GROUP):
        at0, at1 = simd.item(lists, at) * n_features, simd.item(lists, at + 1) * n_features
        at2, at3 = simd.item(lists, at + 2) * n_features, simd.item(lists, at + 3) * n_features
        sum0 = sum1 = sum2 = sum3 = allowed
        for j in range(n_varying):
            simd.do_not_unroll()
            half, r, k = simd.load(table, 2 * j * LANES), simd.load(table, (2 * j + 1) * LANES), varying[j]
            sum0 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at0 + k)), sum0)
            sum1 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at1 + k)), sum1)
            sum2 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at2 + k)), sum2)
            sum3 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at3 + k)), sum3)
        limits = (sum0, sum1, sum2, sum3)
        for i in range(_GROUP):
            distance = simd.multiply(simd.load(distances, (at - start + i) * LANES), shrink)
            masks[np.uint64(at + i)] |= simd.lanes_at_most(distance, limits[i])


@helper
def _select(lists: np.ndarray, masks: np.ndarray, start: int, stop: int, lane: int, into: int) -> int:
    """Copy the nodes that survive in one lane to position `into`, and return where they end."""
    bit = simd.full(np.uint16(1 << lane))
    end = np.uint64(into)
    for at in range(start, stop, _WORD):
        word = 0
        for part in range(0, _WORD, LANES):
            word |= simd.lanes_sharing_bits(simd.load(masks, at + part), bit) << part
        while word:
            lists[end] = lists[np.uint64(at + simd.lowest_bit(word))]
            end += np.uint64(1)
            word &= word - 1
    return int(np.int64(end))


@helper
def _nearly_all(part: int, whole: int) -> bool:
    return 10 * part > 9 * whole


@kernel(
    *[reads(float32, 3)] * 3,
    reads(int32, 2),
    reads(float32, 2),
    boolean,
    writes(uint32),
    writes(uint16),
    writes(int32, 2),
    writes(float32, 2),
    writes(float32, 2),
    writes(uint32),
    writes(uint32),
    writes(uint32),
    writes(float32),
)
def _descend(
    packs: np.ndarray,
    centres: np.ndarray,
    half_widths: np.ndarray,
    cells: np.ndarray,
    nodes: np.ndarray,
    two: bool,
    lists: np.ndarray,
    masks: np.ndarray,
    spans: np.ndarray,
    distances: np.ndarray,
    table: np.ndarray,
    varying: np.ndarray,
    best: np.ndarray,
    second: np.ndarray,
    squared_distance: np.ndarray,
) -> int:
    """Walk the cells. lists[spans[depth, 0]:spans[depth, 1]] are the candidates at each depth of the path.

    The last node is infinitely far away and pads a list to a whole group. spans[depth, 2] says whether
    the masks of that list are filled in.
    """
    padding, size = len(nodes) - 1, nodes.shape[1] * LANES
    measured = offered = passed = hopeless = 0
    for cell in range(len(cells)):
        depth, box = cells[cell, DEPTH], cells[cell, BOX]
        start, stop = 0, padding
        if depth:
            start, stop = spans[depth - 1, 0], spans[depth - 1, 1]
            if spans[depth - 1, 2]:
                into = stop + _WORD
                end = _select(lists, masks, start, stop, cells[cell, LANE], into)
                if box == LEAF and _nearly_all(stop - start, padding):
                    offered += stop - start
                    passed += end - into
                start, stop = into, end
        for at in range(stop, stop + _GROUP):
            lists[np.uint64(at)] = padding

        if box == LEAF:
            for pack in range(cells[cell, START], cells[cell, STOP]):
                distance, node = _scan(packs, pack * size, nodes, lists, start, stop, distances)
                simd.store(squared_distance, pack * LANES, distance)
                simd.store(best, pack * LANES, node)
                if two:
                    simd.store(second, pack * LANES, _runner_up(distances, lists, start, stop, node)[1])
                measured += (stop - start) * LANES
            continue

        filtering = stop - start > _GROUP
        # Where nothing was pruned on the way down, nor in earlier such leaves, test only now and then.
        lowest = cells[cell, STOP] - cells[cell, START] <= LANES * LEAF_ROWS
        if lowest and _nearly_all(stop - start, padding) and _nearly_all(passed, offered):
            hopeless += 1
            filtering &= hopeless % _PROBE_EVERY == 0
        spans[depth, 0], spans[depth, 1], spans[depth, 2] = start, stop, filtering
        if filtering:
            for at in range(start, stop, LANES):
                simd.store(masks, at, simd.full(np.uint16(0)))
            distance, node = _scan(centres, box * size, nodes, lists, start, stop, distances)
            # To be dropped from a search for two nodes, a node must lose to two rivals.
            for rank in range(1 + two):
                if rank:
                    distance, node = _runner_up(distances, lists, start, stop, node)
                _mark_survivors(
                    half_widths,
                    box,
                    nodes,
                    lists,
                    start,
                    stop,
                    distances,
                    distance,
                    node,
                    varying,
                    table,
                    masks,
                )
            for at in range(stop, stop + _WORD, LANES):
                simd.store(masks, at, simd.full(np.uint16(0)))
    return measured


class LivingNodes(NamedTuple):
    """The nodes that can win a row."""

    table: np.ndarray
    numbers: np.ndarray | None  # of the table's nodes on the grid; None if it holds them all

    @classmethod
    def of(cls, nodes: np.ndarray, alive: np.ndarray) -> "LivingNodes":
        if alive.all():
            return cls(node_table(nodes), None)
        return cls(node_table(nodes[alive]), np.flatnonzero(alive).astype(np.int32))

    def nearest(self, tree: RowTree, *, two: bool = False) -> Matches:
        matches = nearest_nodes(tree, self.table, two=two)
        if self.numbers is None:
            return matches
        return matches._replace(
            best=self.numbers.take(matches.best), second=self.numbers.take(matches.second)
        )


def node_table(nodes: np.ndarray) -> np.ndarray:
    """Nodes of shape (nodes, features) as `nearest_nodes` takes them."""
    table = np.full((len(nodes) + 1, nodes.shape[1]), np.inf, np.float32)
    table[:-1] = np.where(np.abs(nodes) < _NEGLIGIBLE, 0, nodes)
    return table


def nearest_nodes(tree: RowTree, table: np.ndarray, *, two: bool = False) -> Matches:
    """The nearest node, or the nearest two, for each slot of the tree. `table` comes from `node_table`."""
    n_slots, (n_nodes, n_features) = len(tree.source), table.shape
    if n_features != tree.packs.shape[1]:  # the kernel checks no index
        raise ValueError(f"rows have {tree.packs.shape[1]} features but nodes have {n_features}")
    levels = int(tree.cells[:, DEPTH].max()) + 1
    lists = np.empty(levels * (n_nodes + _WORD), np.uint32)
    lists[:n_nodes] = np.arange(n_nodes)
    best, squared_distance = np.empty(n_slots, np.uint32), np.empty(n_slots, np.float32)
    second = np.empty(n_slots if two else 0, np.uint32)
    measured = _descend(
        tree.packs,
        tree.centres,
        tree.half_widths,
        tree.cells,
        table,
        two,
        lists,
        np.empty(len(lists), np.uint16),
        np.empty((levels, 3), np.int32),
        aligned((n_nodes + _GROUP, LANES)),
        aligned((2 * n_features, LANES)),
        np.empty(n_features + LANES, np.uint32),
        best,
        second,
        squared_distance,
    )
    return Matches(best.view(np.int32), second.view(np.int32), squared_distance, measured)
