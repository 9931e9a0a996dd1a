"""False alarms on Pythia jets, whose simulation has weighted tags while the data have their tags drawn.

A stream's jets, with every way of tagging each, are the truth. Each trial draws a simulation of whole jets
from them, and data of single outcomes, so that the null hypothesis holds exactly.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hepsom
from hepsom.analysis.rows import Batch, Reader
from hepsom.analysis.scan import _fill_expected
from hepsom.config.card import Card
from hepsom.records import Jets
from hepsom.stats.cells import find_patches
from hepsom.stats.views import Scanners, Views
from hepsom.store.jets import iter_jets
from hpc.pages import Rows
from hpc.scan.calibration import LEVELS, PSEUDO_EXPERIMENTS, false_alarms

# Simulated jets, data events, and the trials that share a simulation.
SIZES = ((3000, 1_000_000, 5), (30_000, 3000, 25))


def p_values(
    run: hepsom.Run, card: Card, sample: str, size: tuple[int, int, int], trials: int
) -> Iterator[float]:
    (simulated, events, trials_a_simulation), random = size, np.random.default_rng(1)
    manifest, trained = run.manifest(sample, "selected"), run.map
    patches = find_patches(trained.som.weights_, trained.som.neighbours(), card.scan.max_cells)
    views = Views(card.features.names, trained.units.minimum, trained.units.maximum, len(patches.centres))
    reader = Reader.of(card, manifest, trained.placement())
    pool = Batch(reader, Jets.concatenate(list(iter_jets(run.path, manifest)))).held_out.own_jets()
    # As a `preselected` stream has no training split, every jet that is drawn counts.
    reader = Reader(card, sample, "preselected", placement=reader.placement)

    def batch_of(jets: Jets) -> Batch:
        return Batch(reader, jets.with_columns(event=np.arange(len(jets))), factorised=True)

    # Unlikely outcomes are listed by chance, so several copies of each jet make up the truth.
    truth = batch_of(Jets.concatenate([pool] * 10)).tagged(card.tagging)
    bins = views.bins_of(patches.of_node[truth["node"]], truth.features())
    passed = np.cumsum(truth["weight"]) / truth["weight"].sum()
    for trial in range(trials):
        if not trial % trials_a_simulation:
            jets = pool.take(random.integers(len(pool), size=simulated))
            filled = _fill_expected(views, patches.of_node, batch_of(jets))["expected"]
            scanners = Scanners(
                views,
                patches.centres,
                {sample: filled.scaled(events / simulated / pool.columns["weight"].mean())},
                {sample: 0},
                tilt=card.scan.tilt * card.systematics.enabled,
                is_known=not card.systematics.enabled,
                max_cells=card.scan.max_cells,
            )
        counts = np.diff(np.searchsorted(np.sort(random.random(random.poisson(events))), passed), prepend=0)
        seen = np.flatnonzero(counts)
        by_bin = [
            np.bincount(own[seen], counts[seen], size) for own, size in zip(bins, views.bins, strict=True)
        ]
        yield scanners.scan(
            scanners.in_cells(by_bin), PSEUDO_EXPERIMENTS, random
        ).excess.significance.global_p


def tables(trials: int, folder: Path, sample: str = "tw_sm") -> Rows:
    run = hepsom.open_run(folder)
    yield [
        "Simulated jets",
        "Data events",
        "Systematics",
        "Trials",
        *(f"p < {level:g}, %" for level in LEVELS),
    ]
    for size in SIZES:
        for systematics in (True, False):
            card = run.card.with_overrides({"systematics.enabled": systematics})
            alarms = false_alarms(p_values(run, card, sample, size, trials))
            yield [*size[:2], "on" if systematics else "off", *alarms]
