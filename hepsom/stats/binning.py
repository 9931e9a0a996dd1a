"""Bins of a score, cut where they give the most significance that the simulation can support."""

from collections.abc import Sequence

import numpy as np

from hepsom.stats.histogram import Histogram, effective_events
from hepsom.stats.significance import asimov_significance

SLICES = 200


def slice_edges(score: np.ndarray, signal_weight: np.ndarray) -> np.ndarray:
    """Rising scores that cut the signal into equal slices. Bins are unions of these."""
    order = np.argsort(score)
    passed = np.cumsum(np.abs(signal_weight[order]))
    return np.unique(score[order][np.searchsorted(passed, passed[-1] * np.arange(SLICES) / SLICES)])


def bin_of(score: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Bin i + 1 starts at `edges[i]`."""
    return np.searchsorted(edges, score, side="right")


def best_starts(
    signal: Histogram, background: Histogram, max_bins: int, least_events: float, unseen_weight: float = 0
) -> np.ndarray:
    """The slices at which bins after the first start, for the largest sum of squared Asimov significances.

    Each bin's background has its MC error, with one more event of `unseen_weight`, and rests on
    `least_events` effective events. If even all slices do not, there is one bin.
    """
    s, b = (np.append(0, np.cumsum(histogram.expected)) for histogram in (signal, background))
    corner = np.pad(background.covariance.cumsum(axis=0).cumsum(axis=1), (1, 0))
    # Entry [i, j] of these is for the bin of slices i to j - 1.
    s, b = s - s[:, None], b - b[:, None]
    variance = np.diag(corner) + np.diag(corner)[:, None] - 2 * corner + unseen_weight**2
    allowed = np.triu(effective_events(b, variance) >= least_events, 1) & (b > 1e-9 * b[0, -1])
    worth = np.full(b.shape, -np.inf)
    worth[allowed] = asimov_significance(s[allowed].clip(0), b[allowed], np.sqrt(variance[allowed])) ** 2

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


def common_bins(
    signals: Sequence[Histogram],
    backgrounds: Sequence[Histogram],
    max_bins: int,
    least_events: float,
    unseen_weight: float,
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """For each fold, the bin of each slice; and the signal and the background that the bins expect.

    A fold's histograms are those of the other folds' events, so that no bin is cut to fit a fluctuation of
    the events that it counts. The folds' own bins are then joined by their s/b.
    """
    own_bins, cells = [], []
    for signal, background in zip(signals, backgrounds, strict=True):
        starts = best_starts(signal, background, max_bins, least_events, unseen_weight)
        own_bins.append(bin_of(np.arange(len(signal)), starts))
        s, b = signal.merged(own_bins[-1]), background.merged(own_bins[-1])
        ratio = np.maximum.accumulate(s.expected / np.where(b.expected > 0, b.expected, np.inf))
        cells.append([ratio, s.expected, b.expected, b.products.diagonal()])
    ratio, *sums = np.hstack(cells)
    place = np.argsort(np.argsort(ratio, kind="stable"))
    in_signal, in_background, variance = (np.bincount(place, one / len(signals)) for one in sums)
    joined = Histogram.of(in_signal, 0 * in_signal), Histogram.of(in_background, variance)
    number = bin_of(np.arange(len(place)), best_starts(*joined, max_bins, least_events, unseen_weight))
    of_cells = np.split(number[place], np.cumsum([own.max() + 1 for own in own_bins])[:-1])
    by_fold = [of_cell[own] for of_cell, own in zip(of_cells, own_bins, strict=True)]
    return by_fold, np.bincount(number, in_signal), np.bincount(number, in_background)


def supported_bins(background: Histogram, least_events: float, unseen_weight: float = 0) -> np.ndarray:
    """A new number for each bin, after those on too few events have joined the one below."""
    number = np.arange(len(background.expected))
    while number.max():
        events = background.merged(number).with_unseen_event(unseen_weight).effective_events
        if events.min() >= least_events:
            break
        number -= number >= max(np.flatnonzero(events < least_events)[-1], 1)
    return number


def signal_over_root_background(signal: Histogram, background: Histogram) -> tuple[float, float]:
    """S / sqrt(B) of the bins added in quadrature, and its error from the simulation's size."""
    ratio = signal.expected / background.expected
    value = float(np.sqrt(ratio @ signal.expected))
    variance = 4 * ratio @ signal.covariance @ ratio + ratio**2 @ background.covariance @ ratio**2
    return value, float(np.sqrt(variance)) / (2 * value)
