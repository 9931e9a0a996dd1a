"""The connected regions of a map that a scan tries. They depend on the background alone."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering

from hepsom.stats.histogram import Histogram, effective_events

PATCHES_A_CELL = 4
GROWTH = 2**0.5  # from one size of region to the next


class Patches(NamedTuple):
    """Small connected groups of like nodes, few enough for a full covariance between them."""

    of_node: np.ndarray
    touching: np.ndarray  # (patches, patches) bool
    centres: np.ndarray  # (patches, features)


class Cells(NamedTuple):
    of_patch: np.ndarray
    regions: sparse.csr_array  # (regions, cells): 1 where a region holds a cell


def find_patches(nodes: np.ndarray, neighbours: Sequence[np.ndarray], max_cells: int) -> Patches:
    """`nodes` is a map's weights, with the features last."""
    nodes = nodes.reshape(len(neighbours), -1)
    ends = (
        np.repeat(np.arange(len(nodes)), [len(around) for around in neighbours]),
        np.concatenate(neighbours),
    )
    links = sparse.csr_matrix((np.ones(len(ends[0])), ends), shape=(len(nodes), len(nodes)))
    count = min(PATCHES_A_CELL * max_cells, len(nodes))
    of_node = AgglomerativeClustering(count, connectivity=links).fit_predict(nodes)
    touching = np.zeros((count, count), dtype=bool)
    touching[of_node[ends[0]], of_node[ends[1]]] = True
    np.fill_diagonal(touching, False)
    sums = np.stack([np.bincount(of_node, column) for column in nodes.T], axis=1)
    return Patches(of_node, touching, sums / np.bincount(of_node)[:, None])


def find_cells(patches: Patches, background: Histogram, max_cells: int, least_events: float) -> Cells:
    """Join touching patches, the most alike first, until they are few and each rests on enough events."""
    touching, centres = patches.touching.copy(), patches.centres.copy()
    expected, covariance = background.expected.copy(), background.covariance.copy()
    gaps = np.where(touching, cdist(centres, centres), np.inf)
    nearest_gap, owner = gaps.min(axis=1), np.arange(len(centres))
    for count in range(len(centres), 1, -1):
        events = np.where(
            owner == np.arange(len(owner)), effective_events(expected, np.diag(covariance)), np.inf
        )
        if events.min() >= least_events and count <= max_cells:
            break
        gone = events.argmin() if events.min() < least_events else nearest_gap.argmin()
        kept = gaps[gone].argmin()
        if (both := abs(expected[kept]) + abs(expected[gone])) > 0:
            centres[kept] += (centres[gone] - centres[kept]) * abs(expected[gone]) / both
        expected[kept] += expected[gone]
        covariance[kept] += covariance[gone]
        covariance[:, kept] += covariance[:, gone]
        owner[owner == gone] = kept
        around = touching[kept] | touching[gone]
        changed, around[[kept, gone]] = np.flatnonzero(around), False
        touching[kept], touching[:, kept], touching[gone], touching[:, gone] = around, around, False, False
        gaps[kept] = gaps[:, kept] = np.where(around, np.linalg.norm(centres - centres[kept], axis=1), np.inf)
        gaps[gone] = gaps[:, gone] = np.inf
        nearest_gap[changed] = gaps[changed].min(axis=1)
    left, of_patch = np.unique(owner, return_inverse=True)
    return Cells(of_patch, _regions(touching[np.ix_(left, left)], centres[left]))


def _regions(touching: np.ndarray, centres: np.ndarray) -> sparse.csr_array:
    """From each cell, regions of up to half the map. Each step adds the cell most like the first."""
    most = max(len(centres) // 2, 1)
    sizes = {round(GROWTH**step) for step in range(40)}
    neighbours = [np.flatnonzero(row).tolist() for row in touching]
    found: set[tuple[int, ...]] = set()
    for seed, gaps in enumerate(cdist(centres, centres).tolist()):
        region: list[int] = []
        frontier, seen = [(0.0, seed)], {seed}
        while frontier and len(region) < most:
            region.append(heapq.heappop(frontier)[1])
            for other in neighbours[region[-1]]:
                if other not in seen:
                    seen.add(other)
                    heapq.heappush(frontier, (gaps[other], other))
            if len(region) in sizes:
                found.add(tuple(sorted(region)))
    regions = sorted(found, key=lambda cells: (len(cells), cells))
    starts = np.cumsum([0, *map(len, regions)])
    return sparse.csr_array(
        (np.ones(starts[-1]), np.concatenate(regions), starts), (len(regions), len(centres))
    )
