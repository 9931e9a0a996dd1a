"""Bins of a score, cut where they give the most significance that the simulation can support."""

import numpy as np

from hepsom.stats.histogram import Histogram, effective_events

SLICES = 200


def slice_edges(score: np.ndarray, signal_weight: np.ndarray) -> np.ndarray:
    """Rising scores that cut the signal into equal slices. Bins are unions of these."""
    order = np.argsort(score)
    passed = np.cumsum(np.abs(signal_weight[order]))
    return np.unique(score[order][np.searchsorted(passed, passed[-1] * np.arange(SLICES) / SLICES)])


def bin_of(score: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Bin i + 1 starts at `edges[i]`."""
    return np.searchsorted(edges, score, side="right")


def best_starts(signal: Histogram, background: Histogram, max_bins: int, least_events: float) -> np.ndarray:
    """The slices at which bins after the first start, maximising the sum of s^2 / (b + error of b^2).

    Each bin rests on `least_events` effective background events. If even all slices do not, there is one bin.
    """
    s, b = (np.append(0, np.cumsum(histogram.expected)) for histogram in (signal, background))
    corner = np.pad(background.covariance.cumsum(axis=0).cumsum(axis=1), (1, 0))
    # Entry [i, j] of these is for the bin of slices i to j - 1.
    s, b = s - s[:, None], b - b[:, None]
    variance = np.diag(corner) + np.diag(corner)[:, None] - 2 * corner
    allowed = np.triu(effective_events(b, variance) >= least_events, 1) & (b > 1e-9 * b[0, -1])
    worth = np.where(allowed, s**2 / np.where(allowed, b + variance, 1), -np.inf)

    best, last_starts, totals = worth[0], [], [worth[0, -1]]
    for _ in range(max_bins - 1):
        extended = best[:, None] + worth
        best = extended.max(axis=0)
        last_starts.append(extended.argmax(axis=0))
        totals.append(best[-1])
    starts = [len(worth) - 1]
    for last_start in reversed(last_starts[: int(np.argmax(totals))]):
        starts.append(last_start[starts[-1]])
    return np.array(starts[:0:-1], dtype=int)


def supported_bins(background: Histogram, least_events: float) -> np.ndarray:
    """A new number for each bin, after those on too few events have joined the one below."""
    number = np.arange(len(background.expected))
    while number.max() and len(
        poor := np.flatnonzero(background.merged(number).effective_events < least_events)
    ):
        number -= number >= max(poor[-1], 1)
    return number


def signal_over_root_background(signal: Histogram, background: Histogram) -> tuple[float, float]:
    """S / sqrt(B) of the bins added in quadrature, and its error from the simulation's size."""
    ratio = signal.expected / background.expected
    value = float(np.sqrt(ratio @ signal.expected))
    variance = 4 * ratio @ signal.covariance @ ratio + ratio**2 @ background.covariance @ ratio**2
    return value, float(np.sqrt(variance)) / (2 * value)
