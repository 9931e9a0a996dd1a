"""The scan beside pyBumpHunter and a classifier two-sample test, in 5 and 13 dimensions.

Each method gives a statistic, and its threshold is that which 5% of the same signal-free trials pass.
"""

import contextlib
import io
import time
from collections.abc import Callable

import numpy as np
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier

from hepsom import MapScan
from hepsom.stats.look_elsewhere import excess_z
from hpc.pages import Rows

EVENTS, SIMULATED, SIGNAL_TRIALS = 10_000, 100_000, 11
Statistic = Callable[[np.ndarray], float]

# Each changes standard normal rows, from which the features are then made.
SIGNALS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "A cluster in all features": lambda u: 0.3 * u + np.resize([1.0, -1.0, 0.5], u.shape[1]),
    "A peak in three": lambda u: np.column_stack([0.25 * u[:, :3] + [1.5, 1, -1], u[:, 3:]]),
    "A peak in one": lambda u: np.column_stack([0.15 * u[:, 0] + 1.5, u[:, 1:]]),
    "A broad shift": lambda u: u + 2 / np.sqrt(u.shape[1]),
}


def features(normal: np.ndarray) -> np.ndarray:
    """Correlated with their neighbours, and in turn bell-shaped, falling and bounded."""
    rows = 0.9 * normal + np.sqrt(1 - 0.9**2) * np.roll(normal, -1, axis=1)
    rows[:, 1::3], rows[:, 2::3] = -norm.logsf(rows[:, 1::3]), 1 / (1 + np.exp(-rows[:, 2::3]))
    return rows


def map_scan(simulated: np.ndarray) -> Statistic:
    model = MapScan(systematics=False).fit(simulated, EVENTS / SIMULATED)
    return lambda data: model.test(data).global_z


def bump_hunter(simulated: np.ndarray) -> Statistic:
    """The least local p-value in any feature's histogram of 40 bins."""
    from pyBumpHunter import BumpHunter1D

    histograms = [np.histogram(column, 40) for column in simulated.T]

    def statistic(data: np.ndarray) -> float:
        least = 1.0
        for column, (counts, edges) in zip(data.T, histograms, strict=True):
            hunter = BumpHunter1D(width_min=1, width_max=20, npe=1, nworker=1, bins=edges)
            seen = np.histogram(column.clip(edges[0], edges[-1]), edges)[0]
            with contextlib.redirect_stdout(io.StringIO()):
                hunter.bump_scan(seen, counts.clip(min=1) * EVENTS / SIMULATED, is_hist=True, do_pseudo=False)
            least = min(least, hunter.min_Pval_ar[0])
        return -np.log(max(least, 1e-300))

    return statistic


def classifier(simulated: np.ndarray) -> Statistic:
    """Boosted trees learn from half of the data. The other half is counted above the best of five cuts."""
    training, reference = simulated[:20_000], simulated[20_000:60_000]
    kept = np.array([0.5, 0.1, 0.03, 0.01, 0.002])

    def statistic(data: np.ndarray) -> float:
        rows = np.concatenate([data[::2], training])
        trees = HistGradientBoostingClassifier(
            max_iter=50, max_leaf_nodes=8, early_stopping=False, random_state=0
        )
        trees.fit(rows, np.arange(len(rows)) < len(data[::2]))
        usual, scores = trees.decision_function(reference), trees.decision_function(data[1::2])
        cuts = np.quantile(usual, 1 - kept)[:, None]
        return excess_z((scores >= cuts).sum(axis=1), (usual >= cuts).mean(axis=1) * EVENTS / 2).max()

    return statistic


def trial(
    statistic: Statistic, dimensions: int, number: int, signal: str | None = None, events: float = 0
) -> float:
    random = np.random.default_rng([dimensions, number])
    normal = random.standard_normal((random.poisson(EVENTS), dimensions))
    if signal:
        normal = np.concatenate(
            [normal, SIGNALS[signal](random.standard_normal((random.poisson(events), dimensions)))]
        )
    return statistic(features(normal))


def events_to_find(
    statistic: Statistic, dimensions: int, signal: str, threshold: float, events: float
) -> float:
    """At which the median statistic reaches the threshold. The search starts from `events`."""
    medians: dict[float, float] = {}
    while not medians or not min(medians.values()) <= threshold < max(medians.values()):
        values = [trial(statistic, dimensions, number, signal, events) for number in range(SIGNAL_TRIALS)]
        medians[events] = float(np.median(values))
        events *= 1.5 if medians[events] <= threshold else 1 / 1.5
    last_two = sorted(list(medians.items())[-2:])
    return float(np.interp(threshold, [median for _, median in last_two], [events for events, _ in last_two]))


def tables(null_trials: int) -> Rows:
    yield ["Features", "Method", *SIGNALS, "CPU seconds for a p-value"]
    for dimensions in (5, 13):
        simulated = features(np.random.default_rng(0).standard_normal((SIMULATED, dimensions)))
        needed = [100.0] * len(SIGNALS)
        for name, method in (
            ("`MapScan`", map_scan),
            ("pyBumpHunter", bump_hunter),
            ("Classifier", classifier),
        ):
            started = time.process_time()
            statistic = method(simulated)
            prepared = time.process_time()
            null = [trial(statistic, dimensions, number) for number in range(null_trials)]
            # The scan brings its own p-value. The others need all the signal-free trials for one.
            seconds = (
                prepared
                - started
                + (time.process_time() - prepared) / (null_trials if method is map_scan else 1)
            )
            needed = [
                events_to_find(statistic, dimensions, signal, np.quantile(null, 0.95), start)
                for signal, start in zip(SIGNALS, needed, strict=True)
            ]
            yield [dimensions, name, *(round(events) for events in needed), f"{seconds:.1f}"]
