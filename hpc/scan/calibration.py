"""How often the scan cries wolf. Every trial has a new simulation and new data, with no signal.

A pool of events is the truth, and both are drawn from it, so that the null hypothesis holds exactly.
One map serves all the trials of a line, and was trained on other events.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepsom import MapScan
from hepsom.analysis.map_scan import DEFAULTS
from hepsom.stats.histogram import Histogram
from hepsom.stats.occupancy import FeatureScales, Occupancy, Spectra
from hepsom.stats.scan import Scanner
from hpc.pages import Rows

LEVELS = (0.05, 0.01, 0.001)
POOL, NAMES, PSEUDO_EXPERIMENTS = 2_000_000, ("mass", "momentum", "shape"), 200
Weights = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def usual_rows(random: np.random.Generator, rows: int) -> np.ndarray:
    return np.column_stack(
        [random.normal(110, 25, rows), 300 + random.exponential(100, rows), random.beta(4, 3, rows)]
    )


def other_rows(random: np.random.Generator, rows: int) -> np.ndarray:
    return np.column_stack(
        [random.normal(160, 12, rows), 300 + random.exponential(160, rows), random.beta(2, 5, rows)]
    )


@dataclass
class Pool:
    model: MapScan
    rows: np.ndarray

    def patch_of(self, rows: np.ndarray) -> np.ndarray:
        return self.model._patch_of(self.model._units.of_columns(rows.T))

    def shares(self, patch: np.ndarray, weight: np.ndarray | None = None) -> np.ndarray:
        counts = np.bincount(patch, weight, len(self.model._patches.centres))
        return counts / counts.sum()

    @cached_property
    def patch(self) -> np.ndarray:
        return self.patch_of(self.rows)

    @cached_property
    def scales(self) -> FeatureScales:
        units = self.model._units
        return FeatureScales.of(NAMES, DEFAULTS.feature_scale, units.minimum, units.maximum)

    @cached_property
    def moved(self) -> list[list[np.ndarray]]:
        """By feature, each row's patch after a step up and a step down in scale."""
        steps = np.diag(self.scales.steps)
        return [[self.patch_of(self.rows * (1 + sign * step)) for sign in (1, -1)] for step in steps]

    def simulation(self, chosen: np.ndarray, weight: np.ndarray, systematics: bool) -> Occupancy:
        patch, patches, varied = self.patch[chosen], len(self.model._patches.centres), {}
        histogram = Histogram.fill(patch, patches, weight)
        for name, moved, step in (
            zip(NAMES, self.moved, self.scales.steps, strict=True) if systematics else ()
        ):
            up, down = (np.bincount(patch_of_row[chosen], weight, patches) for patch_of_row in moved)
            varied[name] = self.scales.varied(histogram.expected, up, down, step)
        scaled = self.model._units.of_columns(self.rows[chosen].T)
        return Occupancy(histogram.with_variations(varied), Spectra.fill(scaled, weight, patch, patches))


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


def log_normal(sigma: float) -> Weights:
    return lambda random, rows: random.lognormal(0, sigma, len(rows))


WRONG = {"rows": 200_000, "systematics": (True,)}
REGIMES = (
    Regime("10,000 unweighted rows"),
    Regime("200,000 rows for 2,000 events", 200_000, 2000),
    Regime("200,000 rows for 100,000 events", 200_000, 100_000),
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


def p_values(regime: Regime, pools: Sequence[Pool], systematics: bool, trials: int) -> Iterator[float]:
    (usual, other), (share, other_size), random = pools, regime.second, np.random.default_rng(1)
    standard = (usual.rows - usual.rows.mean(axis=0)) / usual.rows.std(axis=0)
    patch = usual.patch if set(regime.scale) == {1} else usual.patch_of(usual.rows * regime.scale)
    truth = (1 - share) * usual.shares(patch, 1 + standard @ regime.tilt) + share * other.shares(other.patch)
    preference = np.exp(regime.oversampling * standard[:, 1].clip(max=8))
    passed = np.cumsum(preference) / preference.sum()
    for _ in range(trials):
        chosen = np.searchsorted(passed[:-1], np.sort(random.random(regime.rows)))
        weight = regime.weights(random, chosen) / preference[chosen]
        weight *= (1 - share) * regime.events / weight.sum()
        backgrounds = {"usual": usual.simulation(chosen, weight, systematics)}
        if share:
            weight = np.full(other_size, share * regime.events / other_size)
            chosen = random.integers(len(other.rows), size=other_size)
            backgrounds["other"] = other.simulation(chosen, weight, systematics)
        scanner = Scanner(
            usual.model._patches.centres,
            backgrounds,
            dict.fromkeys(backgrounds, 0.1 * systematics),
            NAMES,
            tilt=DEFAULTS.tilt * systematics,
            is_known=not systematics,
            max_cells=DEFAULTS.max_cells,
        )
        yield global_p(scanner, random.poisson(regime.events * truth), random)


def global_p(scanner: Scanner, by_patch: np.ndarray, random: np.random.Generator) -> float:
    """As `Scanner.scan` has it, without the description of the region."""
    counts = np.bincount(scanner.cell_of_patch, by_patch)
    null = scanner.fit(counts)
    evidence = null.evidence(null.z((counts - null.fitted)[:, None]))[0]
    return null.significance(evidence, PSEUDO_EXPERIMENTS, random).global_p


def false_alarms(values: Iterator[float]) -> list[str]:
    p = np.fromiter(values, float)
    return [f"{len(p):,}", *(f"{100 * np.mean(p < level):.1f}" for level in LEVELS)]


def tables(trials: int, only: Sequence[int] = ()) -> Rows:
    random = np.random.default_rng(0)
    model = MapScan((20, 20)).fit(usual_rows(random, 50_000))
    pools = Pool(model, usual_rows(random, POOL)), Pool(model, other_rows(random, POOL // 10))
    yield ["Simulation", "Systematics", "Trials", *(f"p < {level:g}, %" for level in LEVELS)]
    for regime in [REGIMES[index] for index in only] or REGIMES:
        for systematics in regime.systematics:
            alarms = false_alarms(p_values(regime, pools, systematics, trials))
            yield [regime.words, "on" if systematics else "off", *alarms]
