"""The map's clusters. They come from the map and its training jets alone."""

from dataclasses import dataclass

import numpy as np

from hepsom.analysis.map import TrainedMap
from hepsom.analysis.rows import describe, feature_matrix, is_training
from hepsom.config.card import Card
from hepsom.paper import published as paper
from hepsom.records import Columns, concatenate_columns
from hepsom.results.analysis import Cluster
from hepsom.stats.content import (
    TAG_COUNTS,
    content_by_features,
    content_by_tags,
    contrast,
    in_stable_order,
    tag_category,
)
from hepsom.stats.counting import Events, Histogram
from hepsom.stats.draws import keyed_uniform
from hepsom.stats.segmentation import segment, survey_terrain
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.samples import stored_streams

# Jets x features held in memory. The paper's training set fits; a larger one is thinned at random.
MAX_VALUES = 10_000_000


@dataclass(frozen=True)
class Survey:
    """The training jets on the map. As in training, weights count by size and each sample weighs the same."""

    jets: dict[str, int]  # by sample, before any thinning
    rows: np.ndarray  # (jets, features) scaled
    weight: np.ndarray  # adds up to 1
    node: np.ndarray
    category: np.ndarray  # of the jet's tags, or -1 where a table has no tag counts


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
    weights = trained.som.weights_.reshape(-1, len(trained.feature_names))
    terrain = survey_terrain(weights, trained.som.neighbours(), survey.rows, survey.weight, survey.node)
    labels = segment(terrain, card.analysis.clusters)

    contents, shares, pulls = [], [], []
    centre = np.average(survey.rows, axis=0, weights=survey.weight)
    for label in range(labels.max() + 1):
        inside = labels[survey.node] == label
        weight = survey.weight[inside]
        pulls.append(np.average(survey.rows[inside], axis=0, weights=weight) - centre)
        by_tags = content_by_tags(survey.category[inside], weight)
        contents.append(by_tags or content_by_features(trained.feature_names, pulls[-1]))
        shares.append(float(weight.sum()))

    order, clusters = in_stable_order(contents, shares), []
    for number, label in enumerate(order, start=1):
        content = contents[label]
        twin = next(other for other in order if contents[other].words == content.words)
        difference = contrast(trained.feature_names, pulls[label] - pulls[twin], 1)
        clusters.append(
            Cluster(
                number=number,
                content=f"{content.words}; {difference}" if difference else content.words,
                paper_name=content.paper_name,
                purity=content.purity,
                nodes=np.count_nonzero((labels == label) & trained.som.alive_.ravel()),
                training_share=shares[label],
            )
        )
    return Clustering(np.argsort(order)[labels] + 1, clusters, survey)


def survey_training(folder: Folder, card: Card, trained: TrainedMap) -> Survey:
    counts, samples = {}, []
    for name in card.map.samples:
        counts[name], columns = _training_jets(folder, card, trained, name)
        samples.append(
            columns | {"weight": columns["weight"] / columns["weight"].sum() / len(card.map.samples)}
        )
    columns = concatenate_columns(samples)
    return Survey(counts, node=trained.som.predict(columns["rows"]), **columns)


def _training_jets(folder: Folder, card: Card, trained: TrainedMap, name: str) -> tuple[int, Columns]:
    manifest = stored_streams(folder, card, name)["selected"]
    room = MAX_VALUES / len(card.features.names) / len(card.map.samples)
    kept = room / (manifest.rows * card.map.training_fraction)
    count, batches = 0, []
    for jets in iter_jets(folder.root, manifest):
        trains = (
            (jets.columns["rank"] == 0) & is_training(jets, card, manifest) & (jets.columns["weight"] != 0)
        )
        count += int(trains.sum())
        chosen = trains & (keyed_uniform((card.seed, name, "survey"), jets.columns["event"]) < kept)
        columns = describe(jets.take(chosen), card, manifest)
        has_tags = all(tag in columns for tag in TAG_COUNTS)
        batches.append(
            {
                "rows": trained.scale(feature_matrix(columns, card)),
                "weight": np.abs(columns["weight"]),
                "category": tag_category(columns) if has_tags else np.full(chosen.sum(), -1),
            }
        )
    return count, concatenate_columns(batches)
