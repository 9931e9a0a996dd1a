"""The scan on the benchmark of Letizia et al., EPJC 82 (2022) 879, its far tail, and its sidebands."""

import time
from collections.abc import Iterator

import numpy as np
from scipy.stats import norm

from hepsom import MapScan
from hepsom.stats.sidebands import SidebandScanner
from hpc.pages import Rows
from hpc.scan.calibration import LEVELS, false_alarms

SIMULATED, EVENTS, TRIALS_A_MAP = 200_000, 2000, 25
# Expected events, their distribution, and the published median significance of the kernel method.
SIGNALS = {
    "10 events, Gaussian at 0.8, width 0.02": (10, lambda random, n: random.normal(0.8, 0.02, n), "2.43"),
    "90 events, Gaussian at 0.2, width 0.02": (90, lambda random, n: random.normal(0.2, 0.02, n), "2.82"),
    "90 events, x² exp(-8x)": (90, lambda random, n: random.gamma(3, 1 / 8, n), "3.04"),
    "25 events, Gaussian at 0.5, width 0.03": (25, lambda random, n: random.normal(0.5, 0.03, n), ""),
    "20 events, Gaussian at 0.4, width 0.003": (20, lambda random, n: random.normal(0.4, 0.003, n), ""),
    "130 events, exp(-50x)": (130, lambda random, n: random.exponential(1 / 50, n), ""),
}


def falling_model(random: np.random.Generator, seed: int) -> MapScan:
    simulated = random.exponential(1 / 8, SIMULATED)
    return MapScan(systematics=False, random_state=seed).fit(simulated, EVENTS / SIMULATED)


def benchmark(trials: int) -> Rows:
    random, sigmas = np.random.default_rng(2022), {name: [] for name in SIGNALS}
    for seed in range(trials // TRIALS_A_MAP):
        model = falling_model(random, seed)
        for name, (events, draw, _) in [*SIGNALS.items()] * TRIALS_A_MAP:
            data = random.exponential(1 / 8, random.poisson(EVENTS)), draw(random, random.poisson(events))
            sigmas[name].append(model.test(np.concatenate(data)).global_z)
    yield ["Signal", "NPLM, published", "`MapScan`"]
    for name, values in sigmas.items():
        error = np.median(random.choice(values, (500, len(values))), axis=1).std()
        yield [name, SIGNALS[name][2], f"{np.median(values):.2f} ± {error:.2f}"]


def far_tail(trials: int) -> Rows:
    """Against plain counting, of Poisson data drawn from a simulation that is taken as exact."""
    random = np.random.default_rng(0)
    model = MapScan((5, 5), systematics=False).fit(random.exponential(1 / 8, 2_000_000), 1e-4)
    scanner = model._scanners.of_map
    null = scanner.fit(scanner.expected)

    def evidence(size: int) -> np.ndarray:
        counts = random.poisson(scanner.expected[:, None], (len(scanner.expected), size))
        return null.evidence(null.z(null.residuals(counts - null.fitted[:, None])))

    counted = np.sort(np.concatenate([evidence(500) for _ in range(trials // 500)]))[::-1]
    yield ["Trials that reach it", "Their share", "The scan's p-value", "In sigma", "CPU seconds"]
    for rank in (trials // 100, trials // 1000, trials // 10_000, 30):
        started, result = time.process_time(), null.significance(counted[rank - 1], 2000, random)
        sigmas = f"{norm.isf(rank / trials):.2f} and {result.global_z:.2f}"
        yield [
            rank,
            f"{rank / trials:.1e}",
            f"{result.global_p:.1e}",
            sigmas,
            f"{time.process_time() - started:.2f}",
        ]


DRIFTS = {
    "None": lambda random, s: [random.normal(size=len(s)), random.exponential(size=len(s))],
    "Jet masses that grow with it": lambda random, s: [
        s * random.lognormal(5, 0.5, len(s)),
        s * random.gamma(2, 60, len(s)),
        random.beta(4, 3, len(s)) ** s**0.3,
    ],
    "A mean that moves by 4 sigma, and a width": lambda random, s: [
        random.normal(4 * np.log(s)),
        random.normal(0, s),
    ],
    "A sharp edge that moves with it": lambda random, s: [
        s * random.random(len(s)),
        random.normal(size=len(s)),
    ],
}


def sideband_p_values(drift: str, trials: int, events: int = 100_000) -> Iterator[float]:
    random = np.random.default_rng(0)

    def table() -> np.ndarray:
        mass = 2500 * (1 + random.pareto(6, events))
        return np.column_stack([mass, *DRIFTS[drift](random, mass / 3000)])

    model = MapScan((7, 7), resonance=0).fit(table())
    for _ in range(trials):
        rows = table()
        scaled = model._units.of_columns(rows[:, 1:].T)
        scanner = SidebandScanner(model._patches.centres, model._patch_of, scaled, rows[:, 0], 1000)
        yield scanner.scan(100, random).significance.global_p


def sidebands(trials: int) -> Rows:
    yield ["Drift of the features with the mass", "Trials", *(f"p < {level:g}, %" for level in LEVELS)]
    for drift in DRIFTS:
        yield [drift, *false_alarms(sideband_p_values(drift, trials))]
