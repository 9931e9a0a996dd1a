"""How often the scan cries wolf. Every trial has a new simulation and new data, with no signal.

A pool of events is the truth, and both are drawn from it, so that the null hypothesis holds exactly.
One map serves all the trials of a line, and was trained on other events.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hepsom import MapScan
from hpc.pages import Rows

LEVELS = (0.05, 0.01, 0.001)
POOL, PSEUDO_EXPERIMENTS = 1_000_000, 200
Weights = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def usual_rows(random: np.random.Generator, rows: int) -> np.ndarray:
    return np.column_stack(
        [random.normal(110, 25, rows), 300 + random.exponential(100, rows), random.beta(4, 3, rows)]
    )


def other_rows(random: np.random.Generator, rows: int) -> np.ndarray:
    return np.column_stack(
        [random.normal(160, 12, rows), 300 + random.exponential(160, rows), random.beta(2, 5, rows)]
    )


@dataclass(frozen=True)
class Regime:
    words: str
    rows: int = 10_000
    events: int = 1_000_000
    weights: Weights = lambda random, rows: np.ones(len(rows))
    second: tuple[float, int] = (0, 0)  # another background's share of the yield, and its rows
    oversampling: float = 0  # how strongly high momenta are preferred, with weights that undo it
    scale: Sequence[float] = (1, 1, 1)  # of the data's features
    tilt: Sequence[float] = (0, 0, 0)
    systematics: Sequence[bool] = (True, False)
    trials_a_simulation: int = 1  # more where a simulation takes long to put on the map


def log_normal(sigma: float) -> Weights:
    return lambda random, rows: random.lognormal(0, sigma, len(rows))


WRONG = {"rows": 200_000, "trials_a_simulation": 10, "systematics": (True,)}
REGIMES = (
    Regime("10,000 unweighted rows"),
    Regime("200,000 rows for 2,000 events", 200_000, 2000, trials_a_simulation=25),
    Regime("50,000 rows for 20,000 events", 50_000, 20_000),
    Regime("500 rows for 30,000 events", 500, 30_000),
    Regime("20% negative weights", weights=lambda random, rows: np.sign(random.random(len(rows)) - 0.2)),
    Regime("Log-normal weights, sigma 1", weights=log_normal(1)),
    Regime("Log-normal weights, sigma 1.5", weights=log_normal(1.5)),
    Regime(
        "1% of rows 50 times heavier", weights=lambda random, rows: 1 + 49 * (random.random(len(rows)) < 0.01)
    ),
    Regime("A tail sampled more often", oversampling=0.6),
    Regime("A second background: 5%, 100 rows", second=(0.05, 100)),
    Regime("A second background: 2%, 5 rows", second=(0.02, 5)),
    Regime("The mass scale is 1% off", scale=(1.01, 1, 1), **WRONG),
    Regime("All three scales are 2% off", scale=(1.02, 0.98, 1.02), **WRONG),
    Regime("All three are tilted by 2%", tilt=(0.02, 0.02, -0.02), **WRONG),
)


def p_values(regime: Regime, model: MapScan, trials: int) -> Iterator[float]:
    (share, other_size), random = regime.second, np.random.default_rng(1)
    usual, other = usual_rows(random, POOL), other_rows(random, POOL // 10)
    standard = (usual - usual.mean(axis=0)) / usual.std(axis=0)
    truth = np.concatenate([usual * regime.scale, other])
    bins = model._views.bins_of(model._patch_of(model._units.of_columns(truth.T)), list(truth.T))
    rates = np.append(
        (1 - share) * (1 + standard @ regime.tilt) / len(usual), np.full(len(other), share / len(other))
    )
    # Rows that share their bin in every view are drawn together.
    kinds, kind = np.unique(np.ravel_multi_index(bins, model._views.bins), return_inverse=True)
    bins, rates = list(np.unravel_index(kinds, model._views.bins)), np.bincount(kind, rates * regime.events)
    preference = np.exp(regime.oversampling * standard[:, 1].clip(max=8))
    passed = np.cumsum(preference) / preference.sum()
    for trial in range(trials):
        if not trial % regime.trials_a_simulation:
            chosen = np.searchsorted(passed[:-1], np.sort(random.random(regime.rows)))
            weight = regime.weights(random, chosen) / preference[chosen]
            simulation = {"usual": (usual[chosen], weight * (1 - share) * regime.events / weight.sum())}
            if share:
                weight = np.full(other_size, share * regime.events / other_size)
                simulation["other"] = random.choice(other, other_size), weight
            scanners = model._scanners_of(simulation, is_weighted=True)
        counts = random.poisson(rates)
        by_bin = [np.bincount(own, counts, size) for own, size in zip(bins, model._views.bins, strict=True)]
        yield scanners.scan(
            scanners.in_cells(by_bin), PSEUDO_EXPERIMENTS, random
        ).excess.significance.global_p


def false_alarms(values: Iterator[float]) -> list[str]:
    p = np.fromiter(values, float)
    return [f"{len(p):,}", *(f"{100 * np.mean(p < level):.1f}" for level in LEVELS)]


def tables(trials: int, only: Sequence[int] = ()) -> Rows:
    model = MapScan((20, 20)).fit(usual_rows(np.random.default_rng(0), 250_000))
    yield ["Simulation", "Systematics", "Trials", *(f"p < {level:g}, %" for level in LEVELS)]
    for regime in [REGIMES[index] for index in only] or REGIMES:
        for systematics in regime.systematics:
            alarms = false_alarms(p_values(regime, model.set_params(systematics=systematics), trials))
            yield [regime.words, "on" if systematics else "off", *alarms]
