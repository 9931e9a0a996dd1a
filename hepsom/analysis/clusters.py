"""The map's clusters, what each holds, and how good they are. They come from the training jets alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hepsom.analysis.map import TrainedMap, TrainingJets
from hepsom.config.card import Card
from hepsom.physics.tagging import TAG_CATEGORIES
from hepsom.random import random_stream
from hepsom.results.analysis import MapCluster, MapResult, Scores
from hepsom.results.estimates import Estimate, rounded
from hepsom.stats.segmentation import Thresholds, segment, survey_terrain

# Kinds of tagged jet, in the order in which their clusters are numbered. Each is a test of the tag counts.
TAG_CLASSES = (
    lambda b, c, light: (b == 0) & (c == 0),
    lambda b, c, light: (b == 0) & (c > 0),
    lambda b, c, light: (b == 1) & (c > 0) & (light == 0),
    lambda b, c, light: (b >= 2) & (c > 0),
    lambda b, c, light: (b == 1) & (c > 0) & (light > 0),
    lambda b, c, light: (b >= 2) & (c == 0),
    lambda b, c, light: (b == 1) & (c == 0),
)
MIN_PURITY = 0.7  # a description must hold for this share of a cluster's training jets
SCORED_JETS = 6000  # the silhouette score takes time as the square of this
WORKING_MEMORY_MB = 64


@dataclass(frozen=True)
class Clustering:
    node_cluster: np.ndarray  # (nodes,) numbers from 1
    clusters: list[MapCluster]
    tag_classes: list[int | None]  # of each cluster: its place in TAG_CLASSES, if it has one


class _Content(NamedTuple):
    order: tuple[int, ...]  # sorts clusters alike on any map
    words: str
    tag_class: int | None = None
    purity: float | None = None


def find_clusters(card: Card, trained: TrainedMap, jets: TrainingJets) -> Clustering:
    rows = trained.scale(jets.features)
    return _clusters(card, trained, jets, rows, trained.som.predict(rows))


def describe_map(card: Card, trained: TrainedMap, jets: TrainingJets) -> tuple[Clustering, MapResult]:
    from sklearn.cluster import KMeans

    som, rows = trained.som, trained.scale(jets.features)
    node = som.predict(rows)
    clustering = _clusters(card, trained, jets, rows, node)
    # Drawn by weight, and so few that each row's chance stays close to proportional to it.
    size = min(SCORED_JETS, max(len(rows) // 2, 1))
    scored = random_stream(card.seed, "scores").choice(
        len(rows), size, replace=False, p=jets.weight / jets.weight.sum()
    )
    subset = rows[scored].astype(np.float64)
    centres = min(len(clustering.clusters), len(np.unique(subset, axis=0)))
    planes = trained.unscale(som.weights_.reshape(-1, rows.shape[1]))
    return clustering, MapResult(
        shape=som.alive_.shape,
        training_jets=jets.counts,
        quantization_error=rounded(som.history_["quantization_error"]),
        topographic_error=rounded(som.history_.get("topographic_error", ())),
        clusters=clustering.clusters,
        scored_jets=size,
        scores=_scores(subset, clustering.node_cluster[node[scored]]),
        k_means_scores=_scores(
            subset, KMeans(centres, n_init=10, random_state=card.seed).fit_predict(subset)
        ),
        node_cluster=clustering.node_cluster.tolist(),
        node_shares=rounded(np.bincount(node, jets.weight, som.alive_.size)),
        u_matrix=rounded(som.u_matrix().ravel()),
        weight_planes={
            name: rounded(plane) for name, plane in zip(trained.feature_names, planes.T, strict=True)
        },
        unborn_nodes=np.flatnonzero(~som.alive_).tolist(),
    )


def _clusters(
    card: Card, trained: TrainedMap, jets: TrainingJets, rows: np.ndarray, node: np.ndarray
) -> Clustering:
    som, names = trained.som, trained.feature_names
    terrain = survey_terrain(som.weights_.reshape(-1, len(names)), som.neighbours(), rows, jets.weight, node)
    labels = segment(terrain, Thresholds(**dict(card.analysis.clusters)))

    label_of_jet = labels[node]
    shares = np.bincount(label_of_jet, jets.weight)
    sums = np.stack([np.bincount(label_of_jet, jets.weight * column) for column in rows.T], axis=1)
    pulls = sums / shares[:, None] - sums.sum(axis=0) / shares.sum()
    contents = [
        _content_by_tags(jets.tags[label_of_jet == label], jets.weight[label_of_jet == label])
        or _Content((1,), _contrast(names, pulls[label], 2) or "all jets")
        for label in range(len(shares))
    ]
    order, clusters = _in_stable_order(contents, shares), []
    for number, label in enumerate(order, start=1):
        content = contents[label]
        twin = next(other for other in order if contents[other].words == content.words)
        difference = _contrast(names, pulls[label] - pulls[twin], 1)
        clusters.append(
            MapCluster(
                number=number,
                content=f"{content.words}; {difference}" if difference else content.words,
                purity=content.purity,
                nodes=np.count_nonzero((labels == label) & som.alive_.ravel()),
                training_share=shares[label],
            )
        )
    return Clustering(np.argsort(order)[labels] + 1, clusters, [contents[label].tag_class for label in order])


def _content_by_tags(category: np.ndarray, weight: np.ndarray) -> _Content | None:
    """None unless most of these jets are of one tag class."""
    if (category < 0).any():
        return None
    shares = np.bincount(category, weight, math.prod(TAG_CATEGORIES)).reshape(TAG_CATEGORIES) / weight.sum()
    by_class = [shares[holds(*np.indices(TAG_CATEGORIES))].sum() for holds in TAG_CLASSES]
    if max(by_class) < MIN_PURITY:
        return None
    b, c, light = (_usual_counts(shares.sum(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    words = f"{_in_words(b, TAG_CATEGORIES[0])} b, {_in_words(c, TAG_CATEGORIES[1])} c"
    words += ", no light" if light == (0, 0) else ""
    return _Content((0, b[0], c[0], -light[1]), words, int(np.argmax(by_class)), min(max(by_class), 1))


def _usual_counts(shares: np.ndarray) -> tuple[int, int]:
    """The narrowest range of counts that holds most of the jets."""
    for width in range(1, len(shares)):
        held = np.convolve(shares, np.ones(width), mode="valid")
        if held.max() >= MIN_PURITY:
            return int(held.argmax()), int(held.argmax()) + width - 1
    return 0, len(shares) - 1


def _in_words(limits: tuple[int, int], categories: int) -> str:
    low, high = limits
    return f"{low}+" if high == categories - 1 else f"{low}" if low == high else f"{low} to {high}"


def _contrast(names: Sequence[str], pulls: np.ndarray, features: int) -> str:
    """The features that differ most, as in "high tau21, low n_light"."""
    furthest = np.argsort(-np.abs(pulls), kind="stable")[:features]
    return ", ".join(
        f"{'high' if pulls[i] > 0 else 'low'} {names[i]}" for i in furthest if abs(pulls[i]) > 1e-6
    )


def _in_stable_order(contents: Sequence[_Content], shares: np.ndarray) -> list[int]:
    """The largest cluster of each tag class, and then the rest by content and size.

    So if all classes are found, their numbers stay whatever further clusters a seed adds.
    """
    by_size = sorted(range(len(contents)), key=lambda index: -shares[index])
    largest = {contents[index].tag_class: index for index in reversed(by_size)}
    first = [largest[tag_class] for tag_class in range(len(TAG_CLASSES)) if tag_class in largest]
    return first + sorted(
        (index for index in by_size if index not in first), key=lambda index: contents[index].order
    )


def _scores(rows: np.ndarray, labels: np.ndarray) -> Scores:
    from sklearn import config_context
    from sklearn.metrics import davies_bouldin_score, silhouette_samples

    if not 1 < len(np.unique(labels)) < len(rows):
        none = Estimate(reason="a score needs two clusters or more, and more jets than clusters")
        return Scores(silhouette=none, davies_bouldin=none)
    with config_context(working_memory=WORKING_MEMORY_MB):
        silhouettes = silhouette_samples(rows, labels)
    return Scores(
        silhouette=Estimate(value=silhouettes.mean(), error=silhouettes.std() / np.sqrt(len(rows))),
        davies_bouldin=Estimate(value=davies_bouldin_score(rows, labels)),
    )
