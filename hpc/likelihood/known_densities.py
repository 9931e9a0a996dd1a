"""The likelihood on tables whose densities are known: its power, and its bias with a thin background.

    python -m hpc.likelihood.known_densities power | bias [--trials N]

It rewrites its table in docs/searches.md. The true Z of a result is that of its own bins on fresh events.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import multivariate_normal as normal

import hepsom
from hepsom import pipeline
from hepsom.analysis import hypotheses
from hepsom.analysis.rows import Reader
from hepsom.cluster.session import Cluster
from hepsom.records import Jets
from hepsom.report.likelihood import METHOD_NAMES
from hpc.pages import Rows, rewrite

B, S, FRESH = 100_000, 100, 400_000
USUAL, SECOND = normal([0, 0, 0]), normal([0.7, 0.3, 0], [1.2, 1, 1])
SIGNALS = {
    "Shifted by 1.4 sigma": normal([1, 1, 0]),
    "Narrow, in the bulk": normal([0.8, 0.5, 0], [0.05, 0.1, 1]),
    "Narrow, in the tail": normal([2, 1, 0.5], [0.25, 0.5, 0.6]),
    "Along a diagonal": normal([0.5, 0.5, 0], [[0.6, 0.57, 0], [0.57, 0.6, 0], [0, 0, 0.5]]),
}
METHODS = ["map", "supervised_map", "boosted_trees"]


def fitted(samples: dict, methods: list[str], seed: int) -> Iterator[tuple[hepsom.Run, dict]]:
    """`samples` give each one's density, rows and expected events. Also gives the bins by method."""
    random, run = np.random.default_rng(seed), Cluster.run
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.object(pipeline, "_report"),
        mock.patch.object(Cluster, "run", lambda cluster, plans, in_process=False: run(cluster, plans, True)),
        mock.patch.object(hypotheses, "fit_likelihood", wraps=hypotheses.fit_likelihood) as spy,
    ):
        card = {
            "seed": seed,
            "features": {"names": list("xyz")},
            "map": {"shape": [20, 20], "epochs": 10, "samples": ["usual"], "training_fraction": 0.1},
            "analysis": {"luminosity": 1},
            "likelihood": {"compare": methods, "luminosities": []},
            "samples": {},
        }
        for name, (density, rows, events) in samples.items():
            np.savez(
                file := f"{home}/{name}.npz", **dict(zip("xyz", density.rvs(rows, random).T, strict=True))
            )
            role = "signal" if name == "signal" else "background"
            card["samples"][name] = {
                "process": "files",
                "role": role,
                "input": {"files": [file]},
                "cross_section_fb": events,
            }
        yield hepsom.run(card, Path(home) / "run"), spy.call_args.args[1]


def true_z(run: hepsom.Run, binned, samples: dict) -> float:
    events = {}
    for name, (density, _, expected) in samples.items():
        columns = dict(zip("xyz", density.rvs(FRESH, 1).T, strict=True))
        jets = Jets(
            columns | {"event": np.arange(FRESH), "rank": np.zeros(FRESH, int), "weight": np.ones(FRESH)}
        )
        bins = binned.number[
            binned.cross_fit.bin_of(Reader(run.card, name, "selected", {}, run._placement).rows(jets))
        ]
        events[name] = np.bincount(bins, minlength=binned.number.max() + 1) * expected / FRESH
    return float(np.linalg.norm(hepsom.asimov_significance(events.pop("signal"), sum(events.values()))))


def power(trials: int) -> Rows:
    yield "Signal", "Optimum Z", *(f"{METHOD_NAMES[method].capitalize()}, %" for method in METHODS)
    for label, density in SIGNALS.items():
        rows = density.rvs(2_000_000, 0)
        ratio = S * density.pdf(rows) / (B * USUAL.pdf(rows))
        best = np.sqrt(2 * S * np.mean((1 + 1 / ratio) * np.log1p(ratio) - 1))
        samples = {"usual": (USUAL, 100_000, B), "signal": (density, 20_000, S)}
        shares = [
            [true_z(run, binned[method], samples) / best for method in METHODS]
            for seed in range(trials)
            for run, binned in fitted(samples, METHODS, seed)
        ]
        yield label, round(best, 2), *(round(100 * share, 1) for share in np.mean(shares, axis=0))


def bias(trials: int) -> Rows:
    yield "Rows of the second background", "Trials", "Z / true Z", "Within its error, %"
    for rows in (50_000, 200, 40):
        signal = SIGNALS["Narrow, in the tail"]
        samples = {
            "usual": (USUAL, 50_000, B / 2),
            "second": (SECOND, rows, B / 2),
            "signal": (signal, 5000, S),
        }
        outcomes = []
        for seed in range(trials):
            for run, binned in fitted(samples, ["map"], seed):
                z = run.results.likelihood.methods["map"].statistical.significance
                outcomes.append((z.value, z.error, true_z(run, binned["map"], samples)))
        z, error, truth = np.transpose(outcomes)
        ratio = f"{np.mean(z / truth):.3f} ± {np.std(z / truth) / np.sqrt(trials):.3f}"
        yield rows, trials, ratio, round(100 * np.mean(np.abs(z - truth) < error))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("power", "bias"))
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    table = power(options.trials or 3) if options.study == "power" else bias(options.trials or 50)
    rewrite("searches.md", {options.study: table})
