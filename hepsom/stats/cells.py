"""The cells of a map, and the regions of cells that a scan tries. None of this looks for an excess."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

PATCHES_A_CELL, MOST_PATCHES = 4, 1500
RESOLUTION = 1 / 150  # of a feature's range: cells that are closer would only add to the places tried
CORE = 8  # no region grows from a cell that is in the innermost eighth of another of its size


class Patches(NamedTuple):
    """Small connected groups of like nodes, few enough for a full covariance between them."""

    of_node: np.ndarray
    centres: np.ndarray  # (patches, features)


class Cells(NamedTuple):
    of_patch: np.ndarray
    centres: np.ndarray  # (cells, features)


class Regions(NamedTuple):
    """The smallest come first, and the very first are the single cells, in order."""

    members: sparse.csr_array  # (regions, cells): 1 where a region holds a cell
    prior: np.ndarray  # each size of region has the same share of it


def find_patches(nodes: np.ndarray, neighbours: Sequence[np.ndarray], max_cells: int) -> Patches:
    """`nodes` is a map's weights, with the features last."""
    from sklearn.cluster import AgglomerativeClustering  # workers fill patches, and need no scikit-learn

    nodes = nodes.reshape(len(neighbours), -1)
    if len(nodes) <= (count := min(PATCHES_A_CELL * max_cells, MOST_PATCHES)):
        return Patches(np.arange(len(nodes)), nodes.astype(np.float64))
    ends = (
        np.repeat(np.arange(len(nodes)), [len(around) for around in neighbours]),
        np.concatenate(neighbours),
    )
    links = sparse.csr_matrix((np.ones(len(ends[0])), ends), shape=(len(nodes), len(nodes)))
    of_node = AgglomerativeClustering(count, connectivity=links).fit_predict(nodes)
    sums = np.stack([np.bincount(of_node, column) for column in nodes.T], axis=1)
    return Patches(of_node, sums / np.bincount(of_node)[:, None])


def find_cells(
    centres: np.ndarray, expected: np.ndarray, covariance: np.ndarray, max_cells: int, least_events: float
) -> Cells:
    """Join patches, the most alike first, until they are few and each rests on enough effective events."""
    centres, expected, covariance = centres.copy(), expected.astype(np.float64), covariance.copy()
    gaps = cdist(centres, centres)
    np.fill_diagonal(gaps, np.inf)
    nearest, owner, patch = gaps.argmin(axis=1), np.arange(len(centres)), np.arange(len(centres))
    for count in range(len(centres), 1, -1):
        is_left = owner == patch
        is_thin = is_left & ((expected <= 0) | (expected**2 < least_events * covariance.diagonal()))
        gone = np.where(is_thin if is_thin.any() else is_left, gaps[patch, nearest], np.inf).argmin()
        kept = nearest[gone]
        if not is_thin.any() and count <= max_cells and gaps[gone, kept] >= RESOLUTION:
            break
        if (both := abs(expected[kept]) + abs(expected[gone])) > 0:
            centres[kept] += (centres[gone] - centres[kept]) * abs(expected[gone]) / both
        expected[kept] += expected[gone]
        covariance[kept] += covariance[gone]
        covariance[:, kept] += covariance[:, gone]
        owner[owner == gone] = kept
        is_left[[kept, gone]] = False
        gaps[kept] = gaps[:, kept] = np.where(is_left, cdist(centres[[kept]], centres)[0], np.inf)
        gaps[:, gone] = np.inf
        changed = is_left & ((nearest == gone) | (nearest == kept) | (gaps[kept] < gaps[patch, nearest]))
        changed[kept] = True
        nearest[changed] = gaps[changed].argmin(axis=1)
    left, of_patch = np.unique(owner, return_inverse=True)
    return Cells(of_patch, centres[left])


def find_regions(centres: np.ndarray, growth: float = 2**0.5) -> Regions:
    """Around each cell, its nearest 1, 2, 3, 4, 6... cells, up to the whole map.

    Nearness is that of the features. A map that folds lays like jets out in several places.
    """
    gaps = cdist(centres, centres)
    np.fill_diagonal(gaps, -1)
    by_nearness, cells = gaps.argsort(axis=1, kind="stable"), len(centres)
    outermost_first = np.argsort(-gaps.mean(axis=1), kind="stable")
    by_size = [np.arange(cells)[:, None]]
    for size in sorted({min(round(growth**step), cells) for step in range(40)} - {1}):
        is_covered, seeds = np.zeros(cells, bool), []
        for seed in outermost_first:
            if not is_covered[seed]:
                seeds.append(seed)
                is_covered[by_nearness[seed, : size // CORE]] = True
        distinct = {region.tobytes(): region for region in np.sort(by_nearness[seeds, :size], axis=1)}
        by_size.append(np.array(list(distinct.values())))
    counts = [len(regions) for regions in by_size]
    starts = np.append(0, np.repeat([regions.shape[1] for regions in by_size], counts).cumsum())
    held = np.concatenate([regions.ravel() for regions in by_size])
    members = sparse.csr_array((np.ones(len(held), np.float32), held, starts), (sum(counts), cells))
    return Regions(members, np.repeat(1 / np.array(counts), counts))
