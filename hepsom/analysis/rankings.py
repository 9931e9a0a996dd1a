"""The methods that rank jets by how much they look like the signal. All learn from the same design events."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.preprocessing import StandardScaler

from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.random import random_stream
from hepsom.records import Columns
from hepsom.som.classifier import SOMClassifier
from hepsom.som.estimator import SOM
from hepsom.som.votes import FLOOR_IN_ROWS, balanced, class_sums, node_probabilities

MOST_TAGS = 3  # of a flavour; jets with more count as having so many
TAG_CELLS = (MOST_TAGS + 1) ** 2
CENTRES, K_MEANS_ROWS = 400, 50_000
TREE_ROWS = 300_000
TREES = {"max_iter": 100, "l2_regularization": 10, "early_stopping": False}


@dataclass(frozen=True)
class Ranking:
    score: Callable[[Columns], np.ndarray]  # rises with s/b
    node_scores: np.ndarray | None = None  # (rows, columns), if it is a map
    classifier: SOMClassifier | None = None


def tag_cell(n_b: np.ndarray, n_c: np.ndarray) -> np.ndarray:
    n_b, n_c = (np.clip(count, 0, MOST_TAGS).astype(np.int8) for count in (n_b, n_c))
    return n_b * (MOST_TAGS + 1) + n_c


@dataclass(frozen=True)
class Trainer:
    """`rows` holds `features`, `node` on the run's map, `weight` and, if there are tags, `tags`."""

    card: Card
    som: SOM
    rows: Columns
    is_signal: np.ndarray

    def ranking(self, method: Method) -> Ranking:
        return {
            "map": self._map,
            "supervised_map": self._supervised_map,
            "tag_counts": self._tag_counts,
            "k_means": self._k_means,
            "boosted_trees": self._boosted_trees,
        }[method]()

    @cached_property
    def _label(self) -> np.ndarray:
        return self.is_signal.astype(np.int64)

    @cached_property
    def _weight(self) -> np.ndarray:
        """A ranking need only be good, not unbiased, so a weight's sign is dropped."""
        return balanced(self._label, np.abs(self.rows["weight"]))

    @cached_property
    def _node_scores(self) -> np.ndarray:
        return node_probabilities(self.som.grid_, self.rows["node"], self._label, self._weight, 2)[:, 1]

    def _map(self) -> Ranking:
        scores = self._node_scores
        return Ranking(lambda rows: scores[rows["node"]], scores.reshape(self.som.alive_.shape))

    def _supervised_map(self) -> Ranking:
        classifier = SOMClassifier(self.card.likelihood.shape, random_state=self.card.seed)
        classifier.fit(self.rows["features"], self._label, self._weight)
        scores = classifier.node_probabilities_[..., 1]
        return Ranking(
            lambda rows: scores.take(classifier.predict_node(rows["features"])), scores, classifier
        )

    def _tag_counts(self) -> Ranking:
        return self._by_cell(lambda rows: rows["tags"].astype(np.int64), TAG_CELLS)

    def _k_means(self) -> Ranking:
        drawn = random_stream(self.card.seed, "k-means").choice(
            len(self._weight), K_MEANS_ROWS, p=self._weight / self._weight.sum()
        )
        some, copies = np.unique(drawn, return_counts=True)
        scaler = StandardScaler().fit(self.rows["features"][some], sample_weight=copies)
        standard = scaler.transform(self.rows["features"][some])
        centres = min(CENTRES, max(len(np.unique(standard, axis=0)) // 20, 1))
        model = KMeans(centres, max_iter=30, random_state=self.card.seed).fit(standard, sample_weight=copies)
        return self._by_cell(lambda rows: model.predict(scaler.transform(rows["features"])), centres)

    def _boosted_trees(self) -> Ranking:
        # Of many rows, keep above all those near the signal on the run's map, where the bins are decided.
        interest = self._node_scores[self.rows["node"]] + 0.02
        chance = np.minimum(interest * (TREE_ROWS / interest.sum()), 1)
        if len(chance) <= TREE_ROWS:
            chance[:] = 1
        kept = random_stream(self.card.seed, "trees").random(len(chance)) < chance
        leaf = int(np.clip(kept.sum() / 500, 20, 200))
        model = HistGradientBoostingClassifier(**TREES, min_samples_leaf=leaf, random_state=self.card.seed)
        weight = balanced(self._label[kept], (self._weight / chance)[kept])
        model.fit(self.rows["features"][kept], self._label[kept], sample_weight=weight)
        return Ranking(lambda rows: model.decision_function(rows["features"]))

    def _by_cell(self, cell_of: Callable[[Columns], np.ndarray], cells: int) -> Ranking:
        sums = class_sums(cell_of(self.rows), cells, self._label, self._weight, 2) + FLOOR_IN_ROWS
        scores = sums[:, 1] / sums.sum(axis=1)
        return Ranking(lambda rows: scores[cell_of(rows)])
