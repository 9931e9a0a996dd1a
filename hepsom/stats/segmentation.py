"""Clusters of a map: a watershed of its U-matrix, whose basins merge unless a high ridge parts them.

Training smears each step between two kinds of jet over several nodes, which buries the ridge around a
cluster of ten nodes. So the U-matrix is first sharpened: each node stands at the median of its own jets.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

# Merging goes on past the card's thresholds until there are no more than these.
MAX_BASINS = 400
MAX_AUTOMATIC_CLUSTERS = 20
# A basin's extent in a feature leaves out this share of its jets at each end.
TAIL = 0.05
# So does the range that is each feature's unit. With min-max scaling, one freak jet would shrink every step.
OUTLIERS = 0.001
LEAST_BREADTH = 0.1


@dataclass(frozen=True)
class Thresholds:
    """Distances are in units of the features' ranges."""

    count: int | None  # how many clusters, instead of what the others give
    min_ridge: float  # touching basins merge below this
    min_gap: float  # any two basins merge below this
    min_share: float  # of the weight, and
    min_jets: int  # of the jets, below which a cluster joins the nearest


@dataclass(frozen=True)
class Terrain:
    """The nodes that hold jets. Each stands for the empty nodes nearest to it as well."""

    owner: np.ndarray  # (nodes,) index into the arrays below
    position: np.ndarray  # (filled, features): median of the node's jets, in units of the feature's range
    share: np.ndarray  # (filled,) of the jets' weight
    jets: np.ndarray  # (filled,)
    borders: np.ndarray  # (pairs, 2): owners of two neighbouring nodes, where they differ


def survey_terrain(
    weights: np.ndarray,
    neighbours: Sequence[np.ndarray],
    rows: np.ndarray,
    weight: np.ndarray,
    node: np.ndarray,
) -> Terrain:
    """`weights` is (nodes, features). `rows` are training jets, with positive `weight` and best `node`."""
    filled, index, jets = np.unique(node, return_inverse=True, return_counts=True)
    here = np.repeat(np.arange(len(weights)), [len(near) for near in neighbours])
    there = np.concatenate(neighbours)
    # scipy takes a step of exactly 0 for no edge.
    steps = np.linalg.norm(weights[here] - weights[there], axis=1).astype(np.float64) + 1e-12
    graph = csr_array((steps, (here.astype(np.int32), there.astype(np.int32))), shape=(len(weights),) * 2)
    owner = np.searchsorted(
        filled, dijkstra(graph, indices=filled, min_only=True, return_predecessors=True)[2]
    )
    medians = np.stack([_medians(values, weight, index) for values in rows.T], axis=1)
    share = np.bincount(index, weight) / weight.sum()
    usual, whole = np.ptp(_box(medians, share, OUTLIERS), axis=0), np.ptp(medians, axis=0)
    return Terrain(
        owner=owner,
        position=medians / np.select([usual > 0, whole > 0], [usual, whole], 1),
        share=share,
        jets=jets,
        borders=np.stack([owner[here], owner[there]], axis=1)[owner[here] < owner[there]],
    )


def segment(terrain: Terrain, settings: Thresholds) -> np.ndarray:
    """A label from 0 for every node. There are fewer than `settings.count` only if the jets allow no more."""
    # A set count may need finer basins than the thresholds give.
    for scale in 0.7 ** np.arange(16 if settings.count else 1):
        basins = _flood(terrain, settings.min_ridge * scale)
        clusters = _join(terrain, basins, settings.min_gap * scale, settings)
        if len(clusters) >= (settings.count or 1):
            break
    labels = np.empty(len(terrain.share), dtype=np.int64)
    for label, members in enumerate(clusters):
        labels[members] = label
    return labels[terrain.owner]


def _medians(values: np.ndarray, weight: np.ndarray, group: np.ndarray) -> np.ndarray:
    order = np.argsort(group * (float(np.ptp(values)) + 1) + values.astype(np.float64))
    totals, ends = np.bincount(group, weight), np.cumsum(np.bincount(group))
    middle = np.searchsorted(np.cumsum(weight[order]), np.cumsum(totals) - totals / 2)
    return values[order[np.clip(middle, np.append(0, ends[:-1]), ends - 1)]].astype(np.float64)


def _flood(terrain: Terrain, level: float) -> list[list[int]]:
    """Merge touching basins, lowest ridge first, up to `level`. A ridge's height is its mean step."""
    members = {basin: [basin] for basin in range(len(terrain.share))}
    ridges: dict[int, dict[int, tuple[float, int]]] = {basin: {} for basin in members}  # sum of steps, count

    def extend(a: int, b: int, steps: float, length: int) -> tuple[float, int, int]:
        old_steps, old_length = ridges[a].get(b, (0.0, 0))
        ridges[a][b] = ridges[b][a] = old_steps + steps, old_length + length
        return (old_steps + steps) / (old_length + length), a, b

    near, far = terrain.borders.T
    heights = np.linalg.norm(terrain.position[near] - terrain.position[far], axis=1)
    queue = [
        extend(a, b, step, 1) for (a, b), step in zip(terrain.borders.tolist(), heights.tolist(), strict=True)
    ]
    heapq.heapify(queue)
    while queue and (queue[0][0] <= level or len(members) > MAX_BASINS):
        height, a, b = heapq.heappop(queue)
        ridge = ridges.get(a, {}).get(b)
        if ridge is None or ridge[0] / ridge[1] != height:  # it has changed since it was queued
            continue
        if len(members[a]) < len(members[b]):
            a, b = b, a
        members[a] += members.pop(b)
        for other, (steps, length) in ridges.pop(b).items():
            del ridges[other][b]
            if other != a:
                heapq.heappush(queue, extend(a, other, steps, length))
    return list(members.values())


def _join(terrain: Terrain, basins: list[list[int]], min_gap: float, settings: Thresholds) -> list[list[int]]:
    """Merge basins with no gap between their jets, touching or not: a map often lays one kind out twice."""
    extents = np.array([_extent(terrain, basin) for basin in basins])
    # A step in a feature that is sharp within the basins tells more than one in a broad feature. So the
    # scattered jets of a rare kind gather with each other, and not with a large cluster one such step away.
    shares = [terrain.share[basin].sum() for basin in basins]
    breadth = np.average(extents[:, 1] - extents[:, 0], axis=0, weights=shares) + LEAST_BREADTH
    gaps, steps = (
        np.array([_gaps(extents / unit, index) for index in range(len(basins))]) for unit in (1, breadth)
    )
    while len(basins) > 1:
        small = np.array(
            [
                terrain.share[basin].sum() < settings.min_share
                or terrain.jets[basin].sum() < settings.min_jets
                for basin in basins
            ]
        )
        if gaps.min() <= min_gap:
            candidates = gaps
        elif small.any():
            candidates = np.where(small[:, None], steps, np.inf)
        elif len(basins) > (settings.count or MAX_AUTOMATIC_CLUSTERS):
            candidates = gaps
        else:
            break
        a, b = sorted(divmod(int(candidates.argmin()), len(basins)))
        basins[a] += basins.pop(b)
        extents = np.delete(extents, b, 0)
        gaps, steps = (np.delete(np.delete(table, b, 0), b, 1) for table in (gaps, steps))
        extents[a] = _extent(terrain, basins[a])
        gaps[a] = gaps[:, a] = _gaps(extents, a)
        steps[a] = steps[:, a] = _gaps(extents / breadth, a)
    return basins


def _extent(terrain: Terrain, basin: list[int]) -> np.ndarray:
    return _box(terrain.position[basin], terrain.share[basin], TAIL)


def _box(position: np.ndarray, share: np.ndarray, tail: float) -> np.ndarray:
    """(2, features): the low and high corners of the box that leaves out `tail` of the jets at each face."""
    return np.quantile(position, [tail, 1 - tail], axis=0, weights=share, method="inverted_cdf")


def _gaps(extents: np.ndarray, index: int) -> np.ndarray:
    """Distances from one box to each of the others."""
    low, high = extents[index]
    gaps = np.linalg.norm(np.maximum(extents[:, 0] - high, low - extents[:, 1]).clip(min=0), axis=1)
    gaps[index] = np.inf
    return gaps
