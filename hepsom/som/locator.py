"""Puts rows on a trained map. Locators are small and picklable, and load no scikit-learn on a worker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hepsom.som.data import Dataset, Span
from hepsom.som.engines import in_threads
from hepsom.som.errors import MapError
from hepsom.som.nearest import LEAF_ROWS, LivingNodes, build_tree
from hepsom.som.outliers import clipped
from hepsom.som.space import Space

_FEW_NODES = 200  # scanning this many costs about as much as sorting the rows

TREND_REACH = 4  # standard deviations


class LocatedRows(NamedTuple):
    """One span of rows, in their own order."""

    rows: slice
    weights: np.ndarray
    best: np.ndarray
    second: np.ndarray  # empty unless asked for
    distance: np.ndarray  # to the best node, in the map's metric


@dataclass(frozen=True)
class Locator:
    """What `SOM.locator` returns."""

    nodes: LivingNodes
    space: Space

    def nearest(self, rows: np.ndarray | Dataset, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best node, and the distance to it."""
        if not isinstance(rows, Dataset):
            rows = Dataset(_table(rows, len(self.space.origin)))
        node, distance = np.empty(rows.n_rows, np.intp), np.empty(rows.n_rows)
        for part in self.locate(rows, threads):
            node[part.rows], distance[part.rows] = part.best, part.distance
        return node, distance

    def locate(self, dataset: Dataset, threads: int, *, two: bool = False) -> Iterator[LocatedRows]:
        """The best node of every row, or the best two, a bounded block at a time."""
        sorting_pays = len(self.nodes.table) > _FEW_NODES

        def locate_span(span: Span) -> LocatedRows:
            chunk = dataset.read(span)
            rows = self.space.rows(chunk.values, chunk.first_row)
            tree = build_tree(rows, LEAF_ROWS if sorting_pays else len(rows))
            matches = self.nodes.nearest(tree, two=two)
            slots = np.empty(len(rows) + 1, np.intp)  # repeats, marked -1, land in the spare last place
            slots[tree.source] = np.arange(len(tree.source))
            slots = slots[:-1]
            second = matches.second.take(slots) if two else matches.second
            distance = self.space.distance(matches.squared_distance.take(slots))
            return LocatedRows(slice(*span), chunk.weights, matches.best.take(slots), second, distance)

        spans = dataset.spans(threads)
        return in_threads(locate_span, spans, min(threads, max(len(spans), 1)))


class ClassifierUnits(NamedTuple):
    """From a classifier's features to the units of its map. Each array has one value a feature."""

    usual_range: np.ndarray  # (2, features): outliers are pulled in towards it
    mean: np.ndarray
    spread: np.ndarray
    relevance: np.ndarray

    def standardised(self, rows: np.ndarray) -> np.ndarray:
        standard = clipped(rows, *self.usual_range)
        standard -= self.mean.astype(standard.dtype)
        standard /= self.spread.astype(standard.dtype)
        return standard

    def on_map(self, rows: np.ndarray) -> np.ndarray:
        standard = self.standardised(rows)
        standard *= self.relevance.astype(standard.dtype)
        return standard


@dataclass(frozen=True)
class ClassifierLocator:
    """What `SOMClassifier.locator` returns."""

    units: ClassifierUnits
    locator: Locator

    def nearest(self, rows: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best node, and the distance to it in the units of the map."""
        return self.locator.nearest(self.units.on_map(_table(rows, len(self.units.mean))), threads)


@dataclass(frozen=True)
class TrendScorer:
    """The second class' probability. Its log odds are the node's, plus a quadratic form of the features."""

    locator: ClassifierLocator
    node_log_odds: np.ndarray
    form: np.ndarray  # (features + 1, features + 1), on the terms of `trend_terms`

    def __call__(self, rows: np.ndarray, threads: int = 1) -> np.ndarray:
        terms = trend_terms(self.locator.units, rows)
        trend = np.einsum("ij,ij->i", terms @ self.form, terms)
        return expit(self.node_log_odds[self.locator.nearest(rows, threads)[0]] + trend)


def trend_terms(units: ClassifierUnits, rows: np.ndarray) -> np.ndarray:
    """The standardised features, held in so that a square cannot run away, and a last column of ones."""
    terms = np.ones((len(rows), len(units.mean) + 1))
    terms[:, :-1] = units.standardised(_table(rows, len(units.mean))).clip(-TREND_REACH, TREND_REACH)
    return terms


def _table(rows: np.ndarray, n_features: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.shape[1:] != (n_features,):
        raise MapError(f"X has shape {rows.shape}, but this map needs (rows, {n_features}).")
    return rows if rows.dtype == np.float32 else rows.astype(np.float64, copy=False)
