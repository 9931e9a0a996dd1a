"""Puts rows on a trained map, a bounded block at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hepsom.som.data import Dataset, Span
from hepsom.som.engines import in_threads
from hepsom.som.search import LivingNodes
from hepsom.som.space import Space
from hepsom.som.tree import LEAF_ROWS, build_tree

_FEW_NODES = 200  # scanning this many costs about as much as sorting the rows


class Projection(NamedTuple):
    """One span of rows, in their own order."""

    rows: slice
    weights: np.ndarray
    best: np.ndarray
    second: np.ndarray  # empty unless asked for
    squared_distance: np.ndarray  # in the working space


def project(
    dataset: Dataset, nodes: LivingNodes, space: Space, threads: int, *, two: bool = False
) -> Iterator[Projection]:
    sorting_pays = len(nodes.table) > _FEW_NODES

    def project_span(span: Span) -> Projection:
        chunk = dataset.read(span)
        tree = build_tree(
            space.rows(chunk.values, chunk.first_row), LEAF_ROWS if sorting_pays else len(chunk.values)
        )
        matches = nodes.search(tree, two=two)
        slots = np.empty(len(chunk.values) + 1, np.intp)  # repeats, marked -1, land in the spare last place
        slots[tree.source] = np.arange(len(tree.source))
        slots = slots[:-1]
        second = matches.second.take(slots) if two else matches.second
        return Projection(
            slice(*span),
            chunk.weights,
            matches.best.take(slots),
            second,
            matches.squared_distance.take(slots),
        )

    spans = dataset.spans(threads)
    return in_threads(project_span, spans, min(threads, max(len(spans), 1)))
