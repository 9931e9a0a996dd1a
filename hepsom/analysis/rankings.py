"""The methods that rank jets by how much they look like the signal. Each learns from some folds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from hepsom.analysis.rows import Rows
from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.random import random_stream
from hepsom.records import Columns
from hepsom.som.grid import Grid
from hepsom.som.locator import ClassifierLocator, ClassifierUnits, Locator
from hepsom.som.nearest import LivingNodes
from hepsom.som.outliers import clipped, usual_range
from hepsom.som.space import Space
from hepsom.som.votes import FLOOR_IN_ROWS, balanced, class_sums, node_probabilities
from hepsom.stats.forest import Forest

if TYPE_CHECKING:  # a worker loads scikit-learn only for the methods that need it
    from hepsom.som.classifier import SOMClassifier

Input = Literal["place", "tags", "features"]

MOST_TAGS = 3  # of a flavour; jets with more count as having so many
MOST_REGIONS = 6  # that the map tells apart
PATTERNS = 2**MOST_REGIONS
CENTRES, K_MEANS_ROWS = 400, 50_000
TREE_ROWS = 300_000
TREES = {"max_iter": 100, "l2_regularization": 10, "early_stopping": False}
# What each method learns from. It ranks by the first.
INPUTS: dict[Method, tuple[Input, ...]] = {
    "map": ("place",),
    "supervised_map": ("features",),
    "tag_counts": ("tags",),
    "k_means": ("features",),
    "boosted_trees": ("features", "place"),
}


@dataclass(frozen=True)
class Inputs:
    """What the methods may see: the features and the signal regions that every sample has."""

    features: tuple[str, ...]
    regions: tuple[str, ...]

    def of(self, rows: Rows, kind: Input) -> np.ndarray:
        """A place is a node together with the pattern of signal regions that the row is in."""
        if kind == "place":
            place = rows["node"].astype(np.int64) * PATTERNS
            for bit, region in enumerate(self.regions[:MOST_REGIONS]):
                place += rows.passes(rows.reader.card.analysis.comparisons(region)) * 2**bit
            return place
        if kind == "features":
            return rows.filled_matrix(self.features)
        n_b, n_c = rows.filled_matrix(("n_b", "n_c")).clip(0, MOST_TAGS).astype(np.int64).T
        return n_b * (MOST_TAGS + 1) + n_c


@dataclass(frozen=True)
class Ranking:
    score: Callable[[np.ndarray], np.ndarray]  # of the method's input; picklable, and rises with s/b
    node_scores: np.ndarray | None = None  # (rows, columns), if it is a map
    classifier: "SOMClassifier | None" = None


@dataclass(frozen=True)
class Trainer:
    """`rows` holds `weight`, `is_signal` and the inputs. `grid` is that of the run's map."""

    card: Card
    grid: Grid
    rows: Columns

    def ranking(self, method: Method) -> Ranking:
        return getattr(self, f"_{method}")()

    @cached_property
    def _label(self) -> np.ndarray:
        return self.rows["is_signal"].astype(np.int64)

    @cached_property
    def _weight(self) -> np.ndarray:
        """A ranking need only be good, not unbiased, so a weight's sign is dropped."""
        return balanced(self._label, np.abs(self.rows["weight"]))

    @cached_property
    def _place_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """A table by (patterns that occur, nodes), and each pattern's row. One never seen takes the first."""
        node, pattern = np.divmod(self.rows["place"], PATTERNS)
        seen, row_of_pattern = np.unique(pattern[self._weight > 0]), np.zeros(PATTERNS, np.int64)
        row_of_pattern[seen] = np.arange(len(seen))
        scores = [
            node_probabilities(self.grid, node[own], self._label[own], self._weight[own], 2)[:, 1]
            for own in (pattern == one for one in seen)
        ]
        return np.array(scores, np.float32), row_of_pattern

    def _map(self) -> Ranking:
        """Each pattern of regions has its own s/b on the map, so the map can only add to the cuts."""
        score, place = partial(_place_score, *self._place_scores), self.rows["place"]
        total, weight = (
            np.bincount(place // PATTERNS, self._weight * one, self.grid.n_nodes) for one in (score(place), 1)
        )
        mean = np.divide(total, weight, out=self._place_scores[0][0].astype(float), where=weight > 0)
        return Ranking(score, mean.reshape(self.grid.rows, self.grid.cols))

    def _supervised_map(self) -> Ranking:
        from hepsom.som.classifier import SOMClassifier

        classifier = SOMClassifier(self.card.likelihood.shape, random_state=self.card.seed, trend=True)
        classifier.fit(self.rows["features"], self._label, self._weight)
        scores = classifier.node_probabilities_[..., 1].copy()
        return Ranking(classifier.scorer(), scores, classifier)

    def _tag_counts(self) -> Ranking:
        return Ranking(self._cell_scores(self.rows["tags"], (MOST_TAGS + 1) ** 2).take)

    def _k_means(self) -> Ranking:
        from sklearn.cluster import KMeans
        from sklearn.preprocessing import StandardScaler

        chance = self._weight / self._weight.sum()
        drawn = random_stream(self.card.seed, "k-means").choice(len(chance), K_MEANS_ROWS, p=chance)
        chosen, copies = np.unique(drawn, return_counts=True)
        ends = usual_range(self.rows["features"][chosen], copies)
        features = clipped(self.rows["features"][chosen], *ends)
        scaler = StandardScaler().fit(features, sample_weight=copies)
        standard = scaler.transform(features)
        centres = min(CENTRES, max(len(np.unique(standard, axis=0)) // 20, 1))
        model = KMeans(centres, max_iter=30, random_state=self.card.seed).fit(standard, sample_weight=copies)
        nodes = LivingNodes.of(model.cluster_centers_, np.ones(centres, bool))
        locator = ClassifierLocator(
            ClassifierUnits(np.array(ends), scaler.mean_, scaler.scale_, np.ones(len(scaler.mean_))),
            Locator(nodes, Space("euclidean", np.zeros(len(scaler.mean_)), np.ones(len(scaler.mean_)))),
        )
        scores = self._cell_scores(locator.nearest(self.rows["features"])[0], centres)
        return Ranking(partial(_node_score, locator, scores))

    def _boosted_trees(self) -> Ranking:
        from sklearn.ensemble import HistGradientBoostingClassifier

        # Of many rows, keep above all those near the signal on the run's map, where the bins are decided.
        interest = _place_score(*self._place_scores, self.rows["place"]).astype(float) + 0.02
        chance = np.minimum(interest * (TREE_ROWS / interest.sum()), 1)
        if len(chance) <= TREE_ROWS:
            chance[:] = 1
        kept = random_stream(self.card.seed, "trees").random(len(chance)) < chance
        leaf = int(np.clip(kept.sum() / 500, 20, 200))
        model = HistGradientBoostingClassifier(**TREES, min_samples_leaf=leaf, random_state=self.card.seed)
        weight = balanced(self._label[kept], (self._weight / chance)[kept])
        model.fit(self.rows["features"][kept], self._label[kept], sample_weight=weight)
        return Ranking(Forest.of(model).score)

    def _cell_scores(self, cell: np.ndarray, cells: int) -> np.ndarray:
        sums = class_sums(cell, cells, self._label, self._weight, 2) + FLOOR_IN_ROWS
        return sums[:, 1] / sums.sum(axis=1)


def _node_score(locator: ClassifierLocator, scores: np.ndarray, features: np.ndarray) -> np.ndarray:
    return scores.take(locator.nearest(features)[0])


def _place_score(scores: np.ndarray, row_of_pattern: np.ndarray, place: np.ndarray) -> np.ndarray:
    return scores[row_of_pattern[place % PATTERNS], place // PATTERNS]
