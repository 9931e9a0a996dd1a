"""Scores of how unlike the background one jet is, and how well a score picks out a signal."""

import math
from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest

from hepsom.random import random_stream
from hepsom.stats.histogram import effective_events

Scorer = Callable[[np.ndarray], np.ndarray]

TRAINING_ROWS, CENTRES = 50_000, 100
# The best cut is sought where both samples keep this many effective events, or chance would choose it.
LEAST_EVENTS = 100


def rival_scorers(rows: np.ndarray, weight: np.ndarray, seed: int) -> dict[str, Scorer]:
    """Trained on the map's training jets."""
    size = min(TRAINING_ROWS, len(rows))
    drawn = rows[random_stream(seed, "anomaly").choice(len(rows), size, p=weight / weight.sum())]
    forest = IsolationForest(random_state=seed).fit(drawn)
    k_means = KMeans(min(CENTRES, len(np.unique(drawn, axis=0))), random_state=seed).fit(drawn)
    return {
        "isolation_forest": lambda others: -forest.score_samples(others),
        "k_means": lambda others: k_means.transform(others).min(axis=1),
    }


def separation(
    signal: np.ndarray, signal_weight: np.ndarray, background: np.ndarray, background_weight: np.ndarray
) -> tuple[tuple[float, float], tuple[float, float] | None]:
    """Of two samples' scores, one an event: the AUC and the significance improvement, each with its error.

    The second is None if a sample has under LEAST_EVENTS effective events.
    """
    levels, level = np.unique(np.append(signal, background), return_inverse=True)
    shares, squares = [], []
    for rows, weight in ((level[: len(signal)], signal_weight), (level[len(signal) :], background_weight)):
        shares.append(np.bincount(rows, weight / weight.sum(), len(levels))[::-1])
        squares.append(np.bincount(rows, (weight / weight.sum()) ** 2, len(levels))[::-1])
    (s, b), (s_squares, b_squares) = np.cumsum(shares, axis=1), np.cumsum(squares, axis=1)

    # Each event's share of the other sample that it outranks, or is outranked by; ties count half (DeLong).
    beaten, beating = 1 - b + shares[1] / 2, s - shares[0] / 2
    area = shares[0] @ beaten
    auc = area, math.sqrt(squares[0] @ (beaten - area) ** 2 + squares[1] @ (beating - area) ** 2)

    usable = np.flatnonzero(
        np.minimum(effective_events(s, s_squares), effective_events(b, b_squares)) >= LEAST_EVENTS
    )
    if not len(usable):
        return auc, None
    cut = usable[(s[usable] / np.sqrt(b[usable])).argmax()]
    value = s[cut] / math.sqrt(b[cut])
    variances = [
        (passing[cut] * (1 - 2 * share[cut]) + share[cut] ** 2 * passing[-1]) / share[cut] ** 2
        for share, passing in ((s, s_squares), (b, b_squares))
    ]
    error = value * math.sqrt(max(variances[0] + variances[1] / 4, 0))
    return auc, (value, error if cut < len(s) - 1 else 0)
