"""The model-agnostic search: data against the background's occupancy of the map, from one pass."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.analysis.map import TrainedMap, TrainingFill, TrainingJets, training_streams
from hepsom.analysis.rows import Batch, Reader, Rows
from hepsom.analysis.sums import Fill, Pass, Reading, Sums, is_small
from hepsom.analysis.variations import Binning, varied_histograms
from hepsom.analysis.yields import Yields, fill_cut_flow
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.config.searches import CALIBRATED_EVENTS
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.random import random_stream
from hepsom.records import concatenate_columns
from hepsom.results.analysis import Results, SampleResult
from hepsom.results.estimates import Estimate, rounded
from hepsom.results.scan import FeatureShift, Power, ScanResult, Separation
from hepsom.stats.histogram import Histogram
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.samples import for_yields, stored_samples
from hepsom.work import add_up

if TYPE_CHECKING:  # workers only fill, and need no scikit-learn
    from hepsom.cluster.session import Cluster
    from hepsom.stats.scan import Excess, Scanner

log = logging.getLogger(__name__)

# All signal samples together go by the first of these that is not the name of another sample.
SIGNAL, ALL_SIGNALS = "signal", "all signals"
MOST_EVENTS = 1e15  # that can be drawn at random
MOST_JETS = 100_000  # of a sample, for the anomaly scores
POWER_TRIALS = 500
POWER_SIGMAS = (0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8)
LEAST_CELLS = 2
SMALL_SIMULATION = 10_000  # effective events; see the calibration in docs/reach.md

# Samples that add up to one, each with the events that a unit of its weight stands for.
Mixture = list[tuple[Yields, float]]


@dataclass(frozen=True)
class ScanRequest:
    data: str | None = None  # None: the card's data sample, or else pseudo-data
    injected: Mapping[str, float] = field(default_factory=dict)  # events, by sample or of all signals

    def data_sample(self, folder: Folder, card: Card) -> str | None:
        """The name of the sample to scan, or None for pseudo-data. Refuses what cannot be done."""
        stored = stored_samples(folder, card)
        data = [self.data] if self.data else card.with_role("data")
        if len(data) > 1:
            raise ConfigError(
                f"the card has several data samples ({', '.join(data)}); choose one with --data"
            )
        if data and card.sample(data[0]).role == "background":
            raise ConfigError(
                f"--data {data[0]} is part of the background, and cannot be compared with itself"
            )
        if not card.with_role("background"):
            raise ConfigError('a scan needs a background; give a sample role = "background"')
        known = card.with_role("signal") + card.with_role("control")
        known += [_all_signals(card)] if card.with_role("signal") else []
        for name, events in self.injected.items():
            if name not in known:
                raise ConfigError(f"--inject: {unknown_name('signal', name, known)}")
            if not 0 <= events <= MOST_EVENTS:
                raise ConfigError(
                    f"--inject {name}: the events must be from 0 to {MOST_EVENTS:g}, not {events:g}"
                )
        for name in (*card.with_role("background"), *data, *self.injected):
            if name in card.samples and name not in stored:
                raise StoreError(
                    f"{folder.root} lacks sample {name!r}; make it, or set samples.{name}.enabled=false"
                )
        return data[0] if data else None


@dataclass(frozen=True)
class Occupancy:
    histogram: Histogram  # by patch of the map
    moments: np.ndarray  # (2, patches, features): weighted sums of the scaled features, and of their squares

    def __add__(self, other: "Occupancy") -> "Occupancy":
        return Occupancy(self.histogram + other.histogram, self.moments + other.moments)

    def scaled(self, factor: float) -> "Occupancy":
        return Occupancy(self.histogram.scaled(factor), self.moments * factor)

    def means(self, patches: np.ndarray) -> np.ndarray:
        """(2, features): of the features and their squares, over the patches that the mask marks."""
        return self.moments[:, patches].sum(axis=1) / self.histogram.expected[patches].sum()


def scan(
    folder: Folder,
    card: Card,
    trained: TrainedMap,
    results: Results,
    request: ScanRequest,
    cluster: "Cluster",
) -> ScanResult:
    from hepsom.stats.cells import find_cells, find_patches
    from hepsom.stats.scan import Scanner

    data, settings = request.data_sample(folder, card), card.scan
    with threadpool_limits(1):  # the last digits depend on the order of sums
        patches = find_patches(trained.som.weights_, trained.som.neighbours(), settings.max_cells)
        samples, training = _fill(folder, card, trained, results, data, request, patches.of_node, cluster)
        background, signals = _mixture(samples, "background"), _signals(card, samples, request, data)
        by_sample = _occupancies(background)
        whole = add_up(by_sample.values()) if by_sample else None
        simulated, least = (
            whole.histogram.content().effective_events if whole else 0,
            settings.min_effective_events,
        )
        if not whole or simulated < LEAST_CELLS * least:
            raise StoreError(
                f"the background has {simulated:.0f} effective preselected events that did not train the "
                f"map, and a scan needs {LEAST_CELLS * least:g}; add events"
            )
        cells, predicted = (
            find_cells(patches, whole.histogram, settings.max_cells, least),
            whole.histogram.expected.sum(),
        )
        if not data and predicted > MOST_EVENTS:
            raise ConfigError(f"the background expects {predicted:.3g} events; check analysis.luminosity")

        def in_cells(occupancy: Occupancy) -> Histogram:
            return occupancy.histogram.merged(cells.of_patch)

        scanner_for = partial(
            Scanner,
            {name: in_cells(occupancy) for name, occupancy in by_sample.items()},
            {name: samples[name].uncertainty for name in by_sample},
            cells.regions,
        )
        observed: Occupancy | None = samples[data].sums["observed"] if data else None
        expected = {
            name: in_cells(add_up(_occupancies(own).values())).expected for name, own in signals.items()
        }
        shares = {name: events.clip(min=0) / events.clip(min=0).sum() for name, events in expected.items()}
        regions, random = cells.regions, random_stream(card.seed, "scan")
        log.info(
            "scanning %s regions in %s pseudo-experiments",
            f"{regions.shape[0]:,}",
            f"{settings.pseudo_experiments:,}",
        )
        counts = in_cells(observed).expected if observed else scanner_for(predicted).pseudo_data(random)
        if not counts.sum():
            raise StoreError(
                f"no event of {data or 'the pseudo-data'} passes the preselection; loosen it, or add events"
            )
        size = counts.sum() / predicted if data else 1
        counts = counts + sum(
            random.poisson(events * shares[name]) for name, events in request.injected.items()
        )
        scanner = scanner_for(counts.sum())
        excess, power = scanner.scan(counts, settings.pseudo_experiments, random), {}
        for name, mixture in signals.items():
            known = all(
                own.events_per_weight and own.sample.role != "control" for own, _ in background + mixture
            )
            power[name] = _power(
                scanner, shares[name], excess, expected[name].sum() * size if known else None, random
            )
        scores = _anomaly_scores(card, trained, training, background, signals) if training else {}

    in_region, cell_of_node = regions[[excess.region]].toarray()[0] > 0, cells.of_patch[patches.of_node]
    return ScanResult(
        data=data,
        injected=dict(request.injected),
        events=counts.sum(),
        simulated_events=simulated,
        scale=scanner.scale,
        notes=list(_notes(card, by_sample, simulated, counts.sum())),
        cells=len(counts),
        regions=regions.shape[0],
        pseudo_experiments=settings.pseudo_experiments,
        nodes=np.flatnonzero(in_region[cell_of_node] & trained.som.alive_.ravel()).tolist(),
        observed=counts[in_region].sum(),
        expected=Estimate(value=excess.fitted[in_region].sum(), error=excess.error),
        z=excess.z,
        local_p=excess.local_p,
        global_p=excess.global_p,
        features=_feature_shifts(trained, whole, observed, in_region[cells.of_patch]),
        node_pulls=rounded(scanner.cell_pulls(counts, excess.fitted)[cell_of_node]),
        largest_z=rounded(np.percentile(excess.largest, range(101))),
        power=power,
        anomaly_scores=scores,
        provenance={},
    )


def _all_signals(card: Card) -> str:
    return ALL_SIGNALS if SIGNAL in card.samples and card.with_role("signal") != [SIGNAL] else SIGNAL


def _fill(
    folder: Folder,
    card: Card,
    trained: TrainedMap,
    results: Results,
    data: str | None,
    request: ScanRequest,
    patch_of_node: np.ndarray,
    cluster: "Cluster",
) -> tuple[dict[str, Yields], TrainingJets | None]:
    """Every sample that the scan uses and, if there is a signal to score, the map's training jets."""
    manifests = {name: for_yields(streams) for name, streams in stored_samples(folder, card).items()}
    has_signal = any(card.sample(name).role in ("signal", "control") for name in manifests if name != data)
    fills: dict[tuple[str, str], tuple[Manifest, list[Fill]]] = {}
    for name, manifest in manifests.items():
        own, role = results.samples[name], card.sample(name).role
        wanted: list[Fill] = []
        if name == data:
            wanted.append(partial(_fill_observed, patch_of_node, _unit_weight(name, own, manifest)))
        if role in ("signal", "background") or (
            role == "control" and (name != data or name in request.injected)
        ):
            wanted.append(partial(_fill_expected, patch_of_node))
            events = own.cut_flow.jet.events if own.factorised else own.cut_flow.met.events
            wanted += [partial(_fill_scored, min(MOST_JETS / max(events, 1), 1))] if has_signal else []
        if wanted:
            fills[name, manifest.stream] = manifest, [fill_cut_flow, *wanted]
    training = training_streams(folder, card) if has_signal else []
    for manifest in training:
        fills.setdefault((manifest.sample, "selected"), (manifest, []))[1].append(
            TrainingFill.of(card, manifest)
        )
    placement = trained.placement()
    readings = {
        key: Reading.fixed(
            manifest, Reader.of(card, manifest, placement), wanted, results.samples[key[0]].factorised
        )
        for key, (manifest, wanted) in fills.items()
    }
    one_pass = Pass("scan", folder.root, readings)
    cluster.run([one_pass], in_process=is_small(cluster, [manifest for manifest, _ in fills.values()]))
    samples = {
        name: Yields(card, manifest, sums)
        for name, manifest in manifests.items()
        if "cut_flow" in (sums := one_pass.sums.get((name, manifest.stream), Sums()))
    }
    of_training = {manifest.sample: one_pass.sums[manifest.sample, "selected"] for manifest in training}
    return samples, TrainingJets.of(training, of_training) if training else None


def _unit_weight(name: str, sample: SampleResult, manifest: Manifest) -> float:
    """The weight at which an event of the scanned sample counts for certain."""
    least, most = sample.weight_range or (1, 1)
    if least < 0:
        raise InputError(f"sample {name!r} has negative weights, so it cannot stand for data")
    if least < most * (1 - 1e-6) and "files" in manifest.provenance:
        raise InputError(
            f"sample {name!r} has weights from {least:g} to {most:g}, but the scan counts whole events. "
            "If they are data, ingest them with --weight none; a weighted simulation cannot stand for data"
        )
    return most


def _occupancy(rows: Rows, histogram: Histogram, patch: np.ndarray, weight: np.ndarray) -> Occupancy:
    assert rows.reader.placement
    columns = rows.reader.placement.units.of_columns(rows.features()).T
    moments = [
        [np.bincount(patch, weight * values**power, len(histogram)) for values in columns] for power in (1, 2)
    ]
    return Occupancy(histogram, np.array(moments, float).transpose(0, 2, 1))


def _fill_expected(patch_of_node: np.ndarray, batch: Batch) -> Sums:
    """In the sample's own weights."""
    rows, patches = batch.tagged(batch.card.tagging), patch_of_node.max() + 1
    patch = patch_of_node[rows["node"]]
    if batch.reader.role == "background":

        def choose(population: Rows) -> Rows:
            return rows if population is batch.population else population.with_tagging(batch.card.tagging)

        binning = Binning(lambda chosen: patch_of_node[chosen["node"]], patches)
        histogram = varied_histograms(batch, choose, {"patch": binning})["patch"]
    else:
        histogram = rows.histogram(patch, patches)
    return Sums(expected=_occupancy(rows, histogram, patch, rows["weight"]))


def _fill_observed(patch_of_node: np.ndarray, unit_weight: float, batch: Batch) -> Sums:
    """Whole events. A generated sample keeps each with a chance that follows the weight of its filters."""
    rows = batch.population
    rows = rows.take(batch.reader.uniform("unweighting", rows["event"]) * unit_weight < rows["weight"])
    patch, ones = patch_of_node[rows["node"]], np.ones(rows.size)
    return Sums(observed=_occupancy(rows, Histogram.fill(patch, patch_of_node.max() + 1, ones), patch, ones))


def _fill_scored(share: float, batch: Batch) -> Sums:
    """A share of the jets, with tags drawn once, for the anomaly scores."""
    rows = batch.population.take(batch.reader.uniform("design", batch.population["event"]) < share)
    return Sums(scored=[{"features": rows.feature_matrix(), "weight": rows["weight"] / share}])


def _occupancies(mixture: Mixture) -> dict[str, Occupancy]:
    return {sample.manifest.sample: sample.sums["expected"].scaled(factor) for sample, factor in mixture}


def _notes(
    card: Card, backgrounds: Mapping[str, Occupancy], simulated: float, events: float
) -> Iterator[str]:
    for name in card.with_role("background"):
        if name not in backgrounds:
            yield f"{name} is not in the background: none of its events passes the preselection."
    if card.scan.min_effective_events < CALIBRATED_EVENTS:
        yield f"With scan.min_effective_events below {CALIBRATED_EVENTS}, the p-values may be too low."
    if simulated < min(events, SMALL_SIMULATION):
        yield "With so small a simulation, and more data than that, p-values may be too low by a third."


def _signals(
    card: Card, samples: Mapping[str, Yields], request: ScanRequest, data: str | None
) -> dict[str, Mixture]:
    """All signal samples together, each control sample, and any other that is injected."""
    signals = {_all_signals(card): together} if (together := _mixture(samples, "signal")) else {}
    for name, sample in samples.items():
        wanted = name in request.injected or (sample.sample.role == "control" and name != data)
        if wanted and sample.counts.preselected.weight > 0:
            signals[name] = [(sample, sample.events_per_weight or 1)]
    if empty := request.injected.keys() - signals.keys():
        raise StoreError(f"--inject: {', '.join(empty)} has no preselected event; generate more")
    return signals


def _mixture(samples: Mapping[str, Yields], role: str) -> Mixture:
    """The samples of a role that have preselected events. A lone one needs no cross section."""
    chosen = [
        own for own in samples.values() if own.sample.role == role and own.counts.preselected.weight > 0
    ]
    lacking = [sample.manifest.sample for sample in chosen if sample.events_per_weight is None]
    if lacking and len(chosen) > 1:
        raise ConfigError(f"the {role} samples cannot be added up; set samples.{lacking[0]}.cross_section_fb")
    return [(sample, sample.events_per_weight or 1) for sample in chosen]


def _anomaly_scores(
    card: Card,
    trained: TrainedMap,
    training: TrainingJets,
    background: Mixture,
    signals: Mapping[str, Mixture],
) -> dict[str, dict[str, Separation]]:
    """How well scores of single jets set each signal apart. The map's is the distance to the best node."""
    from hepsom.stats.anomaly import LEAST_EVENTS, rival_scorers, separation

    scorers = {
        "map": trained.som.distance,
        **rival_scorers(trained.scale(training.features), training.weight, card.seed),
    }

    def scored(mixture: Mixture) -> dict[str, np.ndarray]:
        rows = concatenate_columns(
            [
                batch | {"weight": batch["weight"] * factor}
                for own, factor in mixture
                for batch in own.sums["scored"]
            ]
        )
        return rows | {name: scorer(trained.scale(rows["features"])) for name, scorer in scorers.items()}

    def record(signal: Mapping[str, np.ndarray], score: str) -> Separation:
        auc, gain = separation(signal[score], signal["weight"], usual[score], usual["weight"])
        too_few = Estimate(reason=f"a sample has under {LEAST_EVENTS} effective events")
        improvement = Estimate(value=gain[0], error=gain[1]) if gain else too_few
        return Separation(auc=Estimate(value=auc[0], error=auc[1]), improvement=improvement)

    usual, of_signals = scored(background), {name: scored(mixture) for name, mixture in signals.items()}
    return {name: {score: record(signal, score) for score in scorers} for name, signal in of_signals.items()}


def _power(
    scanner: "Scanner",
    shares: np.ndarray,
    excess: "Excess",
    expected: float | None,
    random: np.random.Generator,
) -> Power:
    events = scanner.events_for_one_sigma(shares) * np.array(POWER_SIGMAS)
    power = np.array(
        [scanner.power(count * shares, excess.largest, POWER_TRIALS, random) for count in events]
    )
    return Power(
        events=rounded(events),
        found=[Estimate(value=share, error=math.sqrt(share * (1 - share) / POWER_TRIALS)) for share in power],
        events_for_half=np.interp(0.5, np.maximum.accumulate(power), events) if power.max() >= 0.5 else None,
        expected_events=expected,
    )


def _feature_shifts(
    trained: TrainedMap, background: Occupancy, data: Occupancy | None, in_region: np.ndarray
) -> list[FeatureShift]:
    (everywhere, squares), inside = background.means(np.ones_like(in_region)), background.means(in_region)[0]
    spread = np.sqrt((squares - everywhere**2).clip(min=0))
    pulls = np.divide(inside - everywhere, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    seen = (
        trained.unscale(data.means(in_region)[0])
        if data and data.histogram.expected[in_region].any()
        else None
    )
    return [
        FeatureShift(
            name=trained.feature_names[index],
            everywhere=trained.unscale(everywhere)[index],
            in_region=trained.unscale(inside)[index],
            of_data=None if seen is None else seen[index],
            pull=pulls[index],
        )
        for index in np.argsort(-np.abs(pulls), kind="stable")
    ]
