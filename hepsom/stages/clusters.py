"""The map's clusters. They come from the map and its training jets alone."""

from dataclasses import dataclass

import numpy as np

from hepsom.config.card import Card
from hepsom.stages.features import describe, feature_matrix, is_training
from hepsom.stages.samples import stored_streams
from hepsom.stages.train import TrainedMap
from hepsom.stats import paper
from hepsom.stats.content import CATEGORIES, TAG_COUNTS, content_by_features, content_by_tags, tag_category
from hepsom.stats.counting import Events, Histogram
from hepsom.stats.draws import keyed_uniform
from hepsom.stats.results import Cluster
from hepsom.stats.segmentation import segment
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets

# The silhouette score takes time as the square of this.
SCORED_JETS = 6000


@dataclass(frozen=True)
class Survey:
    """Where the training jets land. As in training, weights count by size and each sample weighs the same."""

    jets: dict[str, int]
    hits: np.ndarray  # (nodes,) adding up to 1
    moments: np.ndarray  # (nodes, features): weighted sums of scaled features
    categories: np.ndarray  # (nodes, tag categories): weights; all 0 where jets have no tags
    subset: np.ndarray  # (rows, features) scaled, drawn by weight


@dataclass(frozen=True)
class Clustering:
    node_cluster: np.ndarray  # (nodes,) numbers from 1
    clusters: list[Cluster]
    survey: Survey

    @property
    def paper_names(self) -> list[str]:
        """The paper's clusters that have a match here."""
        return [name for name in paper.CLUSTERS if any(ours.paper_name == name for ours in self.clusters)]

    def histograms(
        self, events: Events, cluster: np.ndarray, passes: np.ndarray | None = None
    ) -> tuple[Histogram, Histogram]:
        """Rows with these cluster numbers, counted by cluster and by `paper_names`."""
        names = self.paper_names
        matches = np.array(
            [names.index(ours.paper_name) if ours.paper_name else -1 for ours in self.clusters]
        )
        return (
            events.histogram(cluster - 1, len(self.clusters), passes),
            events.histogram(matches[cluster - 1], len(names), passes),
        )


def node_clusters(folder: Folder, card: Card, trained: TrainedMap) -> np.ndarray:
    """The cluster of each node, numbered from 1 as in the report."""
    return find_clusters(folder, card, trained).node_cluster


def best_nodes(trained: TrainedMap, matrix: np.ndarray) -> np.ndarray:
    """The best node for each row of unscaled features. There may be no rows."""
    return trained.som.predict(trained.scale(matrix)) if len(matrix) else np.zeros(0, dtype=np.int64)


def find_clusters(folder: Folder, card: Card, trained: TrainedMap) -> Clustering:
    survey = survey_training(folder, card, trained)
    som, settings = trained.som, card.analysis.clusters
    weights = som.weights_.reshape(len(survey.hits), -1)
    labels = segment(weights, som.u_matrix().ravel(), som.neighbours(), settings.min_ridge, settings.count)

    found = []
    for label in np.unique(labels):
        nodes = labels == label
        hits, categories = float(survey.hits[nodes].sum()), survey.categories[nodes].sum(axis=0)
        pulls = survey.moments[nodes].sum(axis=0) / hits - survey.moments.sum(axis=0)
        by_tags = content_by_tags(categories) if categories.any() else None
        found.append((by_tags or content_by_features(trained.feature_names, pulls), hits, nodes))
    found.sort(key=lambda cluster: (cluster[0].order, -cluster[1]))

    node_cluster, clusters = np.zeros(len(labels), dtype=np.int64), []
    for number, (content, hits, nodes) in enumerate(found, start=1):
        node_cluster[nodes] = number
        clusters.append(
            Cluster(
                number=number,
                content=content.words,
                paper_name=content.paper_name,
                purity=content.purity,
                nodes=int(nodes.sum()),
                training_share=hits,
            )
        )
    return Clustering(node_cluster, clusters, survey)


def survey_training(folder: Folder, card: Card, trained: TrainedMap) -> Survey:
    surveys = [_survey_sample(folder, card, trained, name) for name in card.map.samples]
    filled = [survey for survey in surveys if len(survey.subset)]
    rows = min(len(survey.subset) for survey in filled)
    return Survey(
        jets={name: jets for survey in surveys for name, jets in survey.jets.items()},
        hits=np.mean([survey.hits for survey in filled], axis=0),
        moments=np.mean([survey.moments for survey in filled], axis=0),
        categories=np.mean([survey.categories for survey in filled], axis=0),
        subset=np.concatenate([survey.subset[:rows] for survey in filled]),
    )


def _survey_sample(folder: Folder, card: Card, trained: TrainedMap, name: str) -> Survey:
    manifest = stored_streams(folder, card, name)["selected"]
    rows, columns_of_nodes, features = trained.som.weights_.shape
    nodes, count = rows * columns_of_nodes, 0
    hits, moments = np.zeros(nodes), np.zeros((nodes, features))
    categories = np.zeros((nodes, np.prod(CATEGORIES)))
    subset, priority = np.zeros((0, features)), np.zeros(0)
    for jets in iter_jets(folder.root, manifest):
        chosen = (
            (jets.columns["rank"] == 0) & is_training(jets, card, manifest) & (jets.columns["weight"] != 0)
        )
        columns = describe(jets.take(chosen), card, manifest)
        matrix, weight = feature_matrix(columns, card), np.abs(columns["weight"])
        node, scaled = best_nodes(trained, matrix), trained.scale(matrix)
        count += len(node)
        hits += np.bincount(node, weight, nodes)
        moments += np.stack([np.bincount(node, weight * values, nodes) for values in scaled.T], axis=1)
        if all(tag in columns for tag in TAG_COUNTS):
            np.add.at(categories, (node, tag_category(columns)), weight)
        # Exponential waiting times at a rate of the weight: the earliest are a weighted random subset.
        waiting = -np.log1p(-keyed_uniform((card.seed, name, "scores"), columns["event"])) / weight
        priority = np.concatenate([priority, waiting])
        earliest = np.argsort(priority)[: max(SCORED_JETS // len(card.map.samples), 1)]
        subset, priority = np.concatenate([subset, scaled])[earliest], priority[earliest]
    whole = hits.sum() or 1
    return Survey({name: count}, hits / whole, moments / whole, categories / whole, subset)
