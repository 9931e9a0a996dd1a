"""How often the scan cries wolf, on data and simulations that are made of different Pythia events.

Each trial splits the run's background events at random. One share is the simulation. From the others it draws
whole events with drawn tags, in a world where every nuisance has a random value of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from hepsom.analysis.expectation import Expectation, expectations
from threadpoolctl import threadpool_limits

from hepsom.analysis.clusters import best_nodes
from hepsom.analysis.map import TrainedMap, load_map
from hepsom.analysis.rows import feature_matrix
from hepsom.records import Columns, concatenate_columns, offsets_of, owners, rows_of_groups
from hepsom.results.estimates import Estimate
from hepsom.stats.cells import Patches, find_cells, find_patches
from hepsom.stats.histogram import HEAVY_FLAVOUR, VARIED, Spectrum, summed
from hepsom.stats.scan import Scanner
from hpc.pages import Rows
from hpc.search.studies import Bench

TRIALS, CONTROL_TRIALS, PSEUDO_EXPERIMENTS = 1000, 200, 199
SIZES = ((10_000, 0.05), (25_000, 0.01))  # events in the data, and the share of all that is the simulation
LEVELS = (0.01, 0.05, 0.2, 0.5)


@dataclass(frozen=True)
class Pool:
    """One background sample's ways of being tagged, event by event."""

    rows: Columns
    offsets: np.ndarray
    weight: np.ndarray  # of each event
    uncertainty: float

    def simulation(self, events: np.ndarray, patches: int) -> Spectrum:
        chosen = rows_of_groups(self.offsets, np.flatnonzero(events))
        rows = {name: values[chosen] for name, values in self.rows.items()}
        return Spectrum.of(rows, rows["patch"], patches)

    def data(self, rate: np.ndarray, pulls: dict[str, float], random: np.random.Generator) -> np.ndarray:
        """The patch of each event drawn. `rate` multiplies each event's weight."""

        def factor(name: str, rows: np.ndarray) -> np.ndarray:
            return (1 + pulls[name] * (self.rows[name][rows] @ [0.5, -0.5])).clip(min=0)

        means = self.weight * rate * factor(VARIED + HEAVY_FLAVOUR, self.offsets[:-1])
        events = np.repeat(np.arange(len(means)), (means + random.random(len(means))).astype(int))
        rows, offsets = rows_of_groups(self.offsets, events), offsets_of(np.diff(self.offsets)[events])
        chance = self.rows["weight"][rows] * np.prod([factor(name, rows) for name in pulls], axis=0)
        passed = np.append(0, np.cumsum(chance))
        lot = random.uniform(passed[offsets[:-1]], passed[offsets[1:]])
        return self.rows["patch"][rows[np.searchsorted(passed, lot, side="right").clip(max=len(rows)) - 1]]


def pool(sample: Expectation, trained: TrainedMap, patches: Patches) -> Pool:
    def kept(columns: Columns) -> Columns:
        return {
            name: values.astype(np.float32) for name, values in columns.items() if name.startswith(VARIED)
        } | {
            "event": columns["event"],
            "weight": columns["weight"] * sample.events_per_weight,
            "patch": patches.of_node[best_nodes(trained, feature_matrix(columns, sample.card))],
        }

    rows = concatenate_columns([kept(columns) for columns in sample.batches(varied=True)])
    offsets = offsets_of(np.unique(rows["event"], return_counts=True)[1])
    return Pool(rows, offsets, np.bincount(owners(offsets), rows["weight"]), sample.uncertainty)


def study(bench: Bench) -> dict[str, Rows]:
    card = bench.trained(1)
    trained, settings, random = load_map(bench.folder, card), card.scan, np.random.default_rng(0)
    patches = find_patches(trained.som.weights_, trained.som.neighbours(), settings.max_cells)
    pools = {
        name: pool(sample, trained, patches)
        for name, sample in expectations(bench.folder, card, trained).items()
        if sample.yields.sample.role == "background" and sample.events_per_weight
    }
    total = sum(it.weight.sum() for it in pools.values())
    nuisances = [name for name in next(iter(pools.values())).rows if name.startswith(VARIED)]

    def trial(events: int, share: float, with_controls: bool) -> list[float]:
        pulls, spectra, seen = (
            dict(zip(nuisances, random.standard_normal(len(nuisances)), strict=True)),
            {},
            [],
        )
        for name, it in pools.items():
            simulated = random.random(len(it.weight)) < share
            spectra[name] = it.simulation(simulated, len(patches.centres))
            rate = events / total / (1 - share) * (1 + it.uncertainty) ** random.standard_normal()
            seen.append(it.data(rate * ~simulated, pulls, random))
        cells = find_cells(
            patches, summed(list(spectra.values())), settings.max_cells, settings.min_effective_events
        )
        counts = np.bincount(cells.of_patch[np.concatenate(seen)], minlength=cells.regions.shape[1]).astype(
            float
        )

        spectra = {name: spectrum.merged(cells.of_patch) for name, spectrum in spectra.items()}
        errors = {name: it.uncertainty for name, it in pools.items()}
        models = [(spectra, errors)]
        if with_controls:
            models.append(
                ({name: replace(it, covariance=0 * it.covariance) for name, it in spectra.items()}, errors)
            )
            models.append(
                ({name: replace(it, varied={}) for name, it in spectra.items()}, dict.fromkeys(errors, 0))
            )
        scanners = (Scanner(*model, cells.regions, counts.sum()) for model in models)
        return [scanner.scan(counts, PSEUDO_EXPERIMENTS, random).global_p for scanner in scanners]

    def shares(p_values: list[float]) -> list[Estimate]:
        below = (np.array(p_values)[:, None] <= LEVELS).mean(axis=0)
        return [Estimate(value=100 * p, error=100 * np.sqrt(p * (1 - p) / len(p_values))) for p in below]

    rows: Rows = [
        [
            "Data events",
            "Simulated jets",
            "The scan allows for",
            "Trials",
            *(f"p <= {level:g}, %" for level in LEVELS),
        ]
    ]
    for events, share in SIZES:
        with threadpool_limits(1):
            found = [trial(events, share, number < CONTROL_TRIALS) for number in range(TRIALS)]
        sizes = events, int(round(share * sum(len(it.weight) for it in pools.values()), -2))
        rows.append([*sizes, "Everything", TRIALS, *shares([one[0] for one in found])])
        for index, words in ((1, "No error of the simulation"), (2, "No systematics")):
            rows.append(
                ["", "", words, CONTROL_TRIALS, *shares([one[index] for one in found[:CONTROL_TRIALS]])]
            )
    return {"calibration": rows}
