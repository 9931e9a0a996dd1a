"""How compact and how well separated clusters are, by scikit-learn's scores."""

import numpy as np
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.metrics import davies_bouldin_score, silhouette_samples
from threadpoolctl import threadpool_limits

from hepsom.random import random_stream
from hepsom.results.analysis import Scores
from hepsom.results.estimates import Estimate

WORKING_MEMORY_MB = 64
# The silhouette score takes time as the square of this.
SCORED_JETS = 6000


def scored_rows(weight: np.ndarray, seed: int) -> np.ndarray:
    """A subset drawn by weight, small enough that each row's chance stays close to proportional to it."""
    size = min(SCORED_JETS, max(len(weight) // 2, 1))
    return random_stream(seed, "scores").choice(len(weight), size, replace=False, p=weight / weight.sum())


def cluster_scores(rows: np.ndarray, labels: np.ndarray) -> Scores:
    if not 1 < len(np.unique(labels)) < len(rows):
        none = Estimate(reason="a score needs two clusters or more, and more jets than clusters")
        return Scores(silhouette=none, davies_bouldin=none)
    # One thread, because the last digits depend on the order of sums.
    with threadpool_limits(1), config_context(working_memory=WORKING_MEMORY_MB):
        silhouettes = silhouette_samples(rows, labels)
        return Scores(
            silhouette=Estimate(value=silhouettes.mean(), error=silhouettes.std() / np.sqrt(len(rows))),
            davies_bouldin=Estimate(value=davies_bouldin_score(rows, labels)),
        )


def k_means_labels(rows: np.ndarray, clusters: int, seed: int) -> np.ndarray:
    clusters = min(clusters, len(np.unique(rows, axis=0)))
    with threadpool_limits(1):
        return KMeans(clusters, n_init=10, random_state=seed).fit_predict(rows)
