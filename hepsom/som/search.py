"""The exact search for each row's nearest nodes.

A list of candidate nodes is handed down the tree of rows. At each box, with centre c and half-widths h,
let r be the candidate nearest to c. For any x in the box and any node z,

    |x - z|² - |x - r|²  >=  |c - z|² - |c - r|² - 2 sum_k h_k |z_k - r_k|,

so z is dropped where the right side is positive: r beats it everywhere in the box. This is the filtering
test of k-means on a kd-tree. A leaf then measures its rows against the few nodes left.

A squared distance is always the same float32 sum of squared differences, ties go to the lowest node, and
the test has a margin wider than any rounding. The result is therefore that of a full scan, bit for bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float32, int32, uint16, uint32

from hepsom.som import simd
from hepsom.som.compiling import helper, kernel, reads, writes
from hepsom.som.simd import LANES
from hepsom.som.tree import BOX, DEPTH, LANE, LEAF, LEAF_ROWS, START, STOP, RowTree, aligned

_GROUP = 4  # nodes measured at once: enough independent sums to keep the multipliers busy
_WORD = 64
_REST = 15  # lowest boxes that go unfiltered after one where filtering did not pay
# Squares of smaller numbers are subnormal, which many CPUs handle a hundred times more slowly.
_NEGLIGIBLE = 2.0**-50

# Rows of the scratch array that holds the result of one scan.
_BEST, _BEST_NODE, _SECOND, _SECOND_NODE = range(4)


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
    at0, at1 = lists[at] * n_features, lists[at + 1] * n_features
    at2, at3 = lists[at + 2] * n_features, lists[at + 3] * n_features
    sum0 = sum1 = sum2 = sum3 = simd.full(np.float32(0))
    for k in range(n_features):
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
def _keep_best(distance: Any, node: np.float32, best: Any, best_node: Any) -> Any:
    return simd.minimum(distance, best), simd.if_less(distance, best, simd.full(node), best_node)


@helper
def _scan(points: np.ndarray, first: int, nodes: np.ndarray, lists: np.ndarray, start: int, stop: int) -> Any:
    """The nearest listed node to each of 16 points, and its squared distance."""
    best, node = simd.full(np.float32(np.inf)), simd.full(np.float32(0))
    for at in range(start, stop, _GROUP):
        distances = _measure(points, first, nodes, lists, at)
        best, node = _keep_best(distances[0], np.float32(lists[at]), best, node)
        best, node = _keep_best(distances[1], np.float32(lists[at + 1]), best, node)
        best, node = _keep_best(distances[2], np.float32(lists[at + 2]), best, node)
        best, node = _keep_best(distances[3], np.float32(lists[at + 3]), best, node)
    return best, node


@helper
def _scan_and_record(
    points: np.ndarray,
    first: int,
    nodes: np.ndarray,
    lists: np.ndarray,
    start: int,
    stop: int,
    distances: np.ndarray,
    found: np.ndarray,
) -> None:
    """Record the distance to every listed node, and the nearest two in `found`."""
    for at in range(start, stop, _GROUP):
        group = _measure(points, first, nodes, lists, at)
        simd.store(distances, (at - start) * LANES, group[0])
        simd.store(distances, (at - start + 1) * LANES, group[1])
        simd.store(distances, (at - start + 2) * LANES, group[2])
        simd.store(distances, (at - start + 3) * LANES, group[3])
    best = second = simd.full(np.float32(np.inf))
    best_node = second_node = simd.full(np.float32(0))
    for at in range(start, stop):
        distance = simd.load(distances, (at - start) * LANES)
        node = simd.full(np.float32(lists[at]))
        second_node = simd.if_less(
            distance, second, simd.if_less(distance, best, best_node, node), second_node
        )
        second = simd.minimum(simd.maximum(distance, best), second)
        best_node = simd.if_less(distance, best, node, best_node)
        best = simd.minimum(distance, best)
    simd.store(found, _BEST * LANES, best)
    simd.store(found, _BEST_NODE * LANES, best_node)
    simd.store(found, _SECOND * LANES, second)
    simd.store(found, _SECOND_NODE * LANES, second_node)


@helper
def _mark_survivors(
    half_widths: np.ndarray,
    first: int,
    nodes: np.ndarray,
    lists: np.ndarray,
    start: int,
    stop: int,
    distances: np.ndarray,
    found: np.ndarray,
    rank: int,
    rivals: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Set bit i of a node's mask unless the rival of child i, in row `rank` of `found`, always beats it."""
    n_features = nodes.shape[1]
    for lane in range(LANES):
        rival = np.uint32(found[rank + 1, lane])
        for k in range(n_features):
            rivals[k, lane] = nodes[rival, k]
    zero = radius = simd.full(np.float32(0))
    for k in range(n_features):
        half = simd.load(half_widths, first + k * LANES)
        radius = simd.multiply_add(half, half, radius)
    # Every term of the test, and every distance within the box, is below 2 (|c - z|² + |c - r|² + |h|²)
    # and is off by at most (features + 3) roundings of 2**-24.
    margin = np.float32((n_features + 3) * 2.0**-20)
    allowed = simd.multiply(
        simd.load(found, rank * LANES), simd.full((np.float32(1) + margin) / np.float32(2))
    )
    allowed = simd.multiply_add(radius, simd.full(margin), allowed)
    allowed = simd.add(allowed, simd.full(np.float32(2.0**-110)))
    shrink = simd.full((np.float32(1) - margin) / np.float32(2))
    for at in range(start, stop, _GROUP):
        at0, at1 = lists[at] * n_features, lists[at + 1] * n_features
        at2, at3 = lists[at + 2] * n_features, lists[at + 3] * n_features
        sum0 = sum1 = sum2 = sum3 = zero
        for k in range(n_features):
            half = simd.load(half_widths, first + k * LANES)
            r = simd.load(rivals, k * LANES)
            sum0 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at0 + k)), sum0)
            sum1 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at1 + k)), sum1)
            sum2 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at2 + k)), sum2)
            sum3 = simd.multiply_add(half, simd.gap(r, simd.spread(nodes, at3 + k)), sum3)
        _mark(masks, at, distances, at - start, shrink, simd.add(sum0, allowed))
        _mark(masks, at + 1, distances, at - start + 1, shrink, simd.add(sum1, allowed))
        _mark(masks, at + 2, distances, at - start + 2, shrink, simd.add(sum2, allowed))
        _mark(masks, at + 3, distances, at - start + 3, shrink, simd.add(sum3, allowed))


@helper
def _mark(masks: np.ndarray, at: int, distances: np.ndarray, index: int, shrink: Any, limit: Any) -> None:
    masks[np.uint64(at)] |= simd.lanes_at_most(
        simd.multiply(simd.load(distances, index * LANES), shrink), limit
    )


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
    return np.int64(end)


@kernel(
    *[reads(float32, 3)] * 3,
    reads(int32, 2),
    reads(float32, 2),
    boolean,
    writes(uint32),
    writes(uint16),
    writes(int32, 2),
    *[writes(float32, 2)] * 3,
    writes(int32),
    writes(int32),
    writes(float32),
)
def _search(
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
    found: np.ndarray,
    rivals: np.ndarray,
    best: np.ndarray,
    second: np.ndarray,
    squared_distance: np.ndarray,
) -> int:
    """Walk the cells. lists[spans[depth, 0]:spans[depth, 1]] are the candidates at each depth of the path.

    The last node is infinitely far away and pads a list to a whole group. spans[depth, 2] says whether
    the masks of that list are filled in.
    """
    padding, size = len(nodes) - 1, nodes.shape[1] * LANES
    measured = resting = unfiltered = survivors = 0
    for cell in range(len(cells)):
        depth, box = cells[cell, DEPTH], cells[cell, BOX]
        start, stop = 0, padding
        if depth:
            start, stop = spans[depth - 1, 0], spans[depth - 1, 1]
            if spans[depth - 1, 2]:
                unfiltered += stop - start
                into = stop + _WORD
                start, stop = into, _select(lists, masks, start, stop, cells[cell, LANE], into)
                survivors += stop - start
        for at in range(stop, stop + _GROUP):
            lists[at] = padding

        if box == LEAF:
            for pack in range(cells[cell, START], cells[cell, STOP]):
                if two:
                    _scan_and_record(packs, pack * size, nodes, lists, start, stop, distances, found)
                    simd.store(squared_distance, pack * LANES, simd.load(found, _BEST * LANES))
                    simd.store(best, pack * LANES, simd.truncate(simd.load(found, _BEST_NODE * LANES)))
                    simd.store(second, pack * LANES, simd.truncate(simd.load(found, _SECOND_NODE * LANES)))
                else:
                    distance, node = _scan(packs, pack * size, nodes, lists, start, stop)
                    simd.store(squared_distance, pack * LANES, distance)
                    simd.store(best, pack * LANES, simd.truncate(node))
                measured += (stop - start) * LANES
            continue

        filtering = stop - start > _GROUP
        if cells[cell, STOP] - cells[cell, START] <= LANES * LEAF_ROWS and 10 * (stop - start) > 9 * padding:
            # Nothing was pruned on the way down. If the last leaves fared no better, scan for a while.
            if 10 * survivors > 9 * unfiltered:
                resting = _REST
            filtering &= resting == 0
            resting = max(resting - 1, 0)
        unfiltered = survivors = 0
        spans[depth, 0], spans[depth, 1], spans[depth, 2] = start, stop, filtering
        if filtering:
            for at in range(start, stop, LANES):
                simd.store(masks, at, simd.full(np.uint16(0)))
            _scan_and_record(centres, box * size, nodes, lists, start, stop, distances, found)
            # To be dropped from a search for two nodes, a node must lose to two rivals.
            for rank in range(_BEST, _SECOND + 1 if two else _BEST + 1, 2):
                _mark_survivors(
                    half_widths, box * size, nodes, lists, start, stop, distances, found, rank, rivals, masks
                )
            for at in range(stop, stop + _WORD, LANES):
                simd.store(masks, at, simd.full(np.uint16(0)))
    return measured


def searchable(nodes: np.ndarray) -> np.ndarray:
    """Nodes of shape (nodes, features) as `search` takes them."""
    table = np.full((len(nodes) + 1, nodes.shape[1]), np.inf, np.float32)
    table[:-1] = np.where(np.abs(nodes) < _NEGLIGIBLE, 0, nodes)
    return table


def search(tree: RowTree, table: np.ndarray, *, two: bool = False) -> Matches:
    """The nearest node, or the nearest two, for each slot of the tree. `table` comes from `searchable`."""
    n_slots, (n_nodes, n_features) = len(tree.source), table.shape
    if n_features != tree.packs.shape[1]:  # the kernel checks no index
        raise ValueError(f"rows have {tree.packs.shape[1]} features but nodes have {n_features}")
    levels = int(tree.cells[:, DEPTH].max()) + 1
    lists = np.empty(levels * (n_nodes + _WORD), np.uint32)
    lists[:n_nodes] = np.arange(n_nodes)
    best, squared_distance = np.empty(n_slots, np.int32), np.empty(n_slots, np.float32)
    second = np.empty(n_slots if two else 0, np.int32)
    measured = _search(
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
        aligned((4, LANES)),
        aligned((n_features, LANES)),
        best,
        second,
        squared_distance,
    )
    return Matches(best, second, squared_distance, measured)
