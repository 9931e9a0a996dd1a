"""The model-agnostic search: the data's occupancy of the map against a background's, from one pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.analysis.excess import feature_shifts, nuisance_pulls
from hepsom.analysis.map import TrainedMap, TrainingFill, TrainingJets, training_streams
from hepsom.analysis.rows import Batch, Reader, Rows
from hepsom.analysis.sums import Fill, Pass, Reading, Sums, is_small
from hepsom.analysis.variations import Binning, expected_events, varied_histograms
from hepsom.analysis.yields import Yields, fill_cut_flow
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.random import random_stream
from hepsom.records import Columns, concatenate_columns
from hepsom.results.analysis import Results
from hepsom.results.estimates import Estimate, rounded
from hepsom.results.scan import Power, ScanResult, Separation
from hepsom.stats.cells import find_patches
from hepsom.stats.histogram import Histogram
from hepsom.stats.occupancy import FeatureScales, Occupancy, Spectra
from hepsom.stats.scan import FEWEST_EVENTS, Excess, Scanner, SimulatedNull
from hepsom.stats.sidebands import FEWEST_BINS, SidebandScanner
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.samples import for_yields, stored_samples
from hepsom.variables import MAP_COLUMNS
from hepsom.work import add_up

if TYPE_CHECKING:
    from hepsom.cluster.session import Cluster

# All signal samples together go by the first of these that is not the name of another sample.
SIGNAL, ALL_SIGNALS = "signal", "all signals"
MOST_EVENTS, MOST_ROWS = 1e15, 1e7  # that can be drawn at random: as counts, and one by one
MOST_JETS = 100_000  # of a sample, for the anomaly scores and to inject beside sidebands
FLOATING = 3  # the relative uncertainty that stands for a free rate
POWER_TRIALS, THRESHOLD_TRIALS = 200, 2000
POWER_SIGMAS = (0, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 8)

# Samples that add up to one, each with the events that a unit of its weight stands for.
Mixture = list[tuple[Yields, float]]


@dataclass(frozen=True)
class ScanRequest:
    data: str | None = None  # None: pseudo-data if anything is injected or the card has no data sample
    injected: Mapping[str, float] = field(default_factory=dict)  # events, by sample or of all signals

    @property
    def wants_pseudo_data(self) -> bool:
        """A trial with a signal must not look at the real data unasked."""
        return bool(self.injected) and not self.data

    def data_sample(self, folder: Folder, card: Card) -> str | None:
        """The name of the sample to read as data, if there is one. Refuses what cannot be done."""
        stored, resonance = stored_samples(folder, card), card.scan.resonance
        data = [self.data] if self.data else card.with_role("data")
        data = [] if self.wants_pseudo_data and not resonance else data
        if len(data) > 1:
            raise ConfigError(
                f"the card has several data samples ({', '.join(data)}); choose one with --data"
            )
        if data and card.sample(data[0]).role == "background" and not resonance:
            raise ConfigError(
                f"--data {data[0]} is part of the background, and cannot be compared with itself"
            )
        if not resonance and not card.with_role("background"):
            raise ConfigError(
                'a scan needs a background; give a sample role = "background", or name a variable with '
                "sidebands in scan.resonance"
            )
        if resonance and not data:
            raise ConfigError('scan.resonance needs data; give a sample role = "data", or use --data')
        if resonance in card.features.names:
            raise ConfigError(
                f"scan.resonance: the map must not see {resonance!r}, or its cells would have no sidebands. "
                "Take it out of features.names"
            )
        known = card.with_role("signal") + card.with_role("control")
        known += [_all_signals(card)] if card.with_role("signal") else []
        most = MOST_ROWS if resonance else MOST_EVENTS
        for name, events in self.injected.items():
            if name not in known:
                raise ConfigError(f"--inject: {unknown_name('signal', name, known)}")
            if not 0 <= events <= most:
                raise ConfigError(f"--inject {name}: the events must be from 0 to {most:g}, not {events:g}")
        for name in (*(() if resonance else card.with_role("background")), *data, *self.injected):
            if name in card.samples and name not in stored:
                raise StoreError(
                    f"{folder.root} lacks sample {name!r}; make it, or set samples.{name}.enabled=false"
                )
        return data[0] if data else None


@dataclass(eq=False)
class Search:
    """One scan of a folder."""

    folder: Folder
    card: Card
    trained: TrainedMap
    results: Results
    request: ScanRequest
    cluster: "Cluster"

    def __post_init__(self) -> None:
        card, som = self.card, self.trained.som
        self._data, self._random = (
            self.request.data_sample(self.folder, card),
            random_stream(card.seed, "scan"),
        )
        self._manifests = {name: for_yields(own) for name, own in stored_samples(self.folder, card).items()}
        with threadpool_limits(1):
            self._patches = find_patches(som.weights_, som.neighbours(), card.scan.max_cells)

    def scan(self) -> ScanResult:
        with threadpool_limits(1):  # the last digits depend on the order of sums
            return self._against_sidebands() if self.card.scan.resonance else self._against_simulation()

    def _against_simulation(self) -> ScanResult:
        card, data, random = self.card, self._data, self._random
        empty = self._empty_backgrounds()
        samples, training = self._read_for_simulation(empty)
        background, signals = _mixture(samples, "background"), self._signals(samples)
        if data:
            _check_same_kind(samples[data], [own for own, _ in background])
        scanner = self._scanner(samples, background, samples[data].held_out if data else 1)
        cell_of_patch, predicted = scanner.cell_of_patch, scanner.expected.sum()
        if not data and predicted > MOST_EVENTS:
            raise ConfigError(f"the background expects {predicted:.3g} events; check analysis.luminosity")
        observed: Occupancy | None = samples[data].sums["observed"] if data else None
        counts = observed.in_cells(cell_of_patch) if observed else scanner.pseudo_data(random)
        if not counts.sum():
            raise StoreError(
                f"no event of {data or 'the pseudo-data'} passes the preselection; loosen it, or add events"
            )
        expected = {name: add_up(_occupancies(own).values()) for name, own in signals.items()}
        shares = {name: _shares(own.in_cells(cell_of_patch)) for name, own in expected.items()}
        added = {
            name: random.poisson(events * shares[name]) for name, events in self.request.injected.items()
        }
        with_signal = counts + sum(added.values())
        excess = scanner.scan(with_signal, card.scan.pseudo_experiments, random)

        in_region, usual = excess.cells[cell_of_patch], scanner.background_in(excess)
        seen = (
            observed.spectra.summed(in_region)
            if observed
            else usual.drawn(int(counts[excess.cells].sum()), random)
        )
        for name, events in added.items():
            seen += expected[name].spectra.summed(in_region).drawn(int(events[excess.cells].sum()), random)
        null, power = scanner.fit(counts), {}
        threshold = null.threshold(THRESHOLD_TRIALS, random) if signals else 0
        for name, mixture in signals.items():
            known = all(
                own.events_per_weight and own.sample.role != "control" for own, _ in background + mixture
            )
            due = expected[name].histogram.expected.sum() * (scanner.scale(counts) if data else 1)
            power[name] = _power(null, shares[name], threshold, due if known else None, random)
        return self._result(
            excess,
            cell_of_patch,
            (scanner.everywhere, usual, seen),
            events=with_signal.sum(),
            simulated_events=scanner.effective_events,
            scale=scanner.scale(with_signal),
            notes=list(self._assumptions(empty, background)),
            power=power,
            anomaly_scores=_anomaly_scores(card, self.trained, training, background, signals)
            if training
            else {},
        )

    def _against_sidebands(self) -> ScanResult:
        card, data, random = self.card, self._data, self._random
        assert data
        fills: dict[str, list[Fill]] = {data: [partial(_fill_events, self._unit_weight(data))]}
        for name in self._manifests:
            is_wanted = card.sample(name).role == "signal" and _all_signals(card) in self.request.injected
            if is_wanted or name in self.request.injected:
                fills.setdefault(name, []).append(partial(_fill_injectable, self._thinning(name)))
        samples, _ = self._read(fills, with_training=False)

        def scanner_of(events: Columns) -> SidebandScanner:
            patch = self._patches.of_node[events["node"]]
            scanner = SidebandScanner(self._patches.centres, patch, events["mass"], card.scan.max_cells)
            if not scanner.has_enough_events:
                raise StoreError(
                    f"sample {data!r} has too few preselected events for sidebands ({len(patch):,}), or too "
                    f"few values of {card.scan.resonance}: it needs several hundred, in {FEWEST_BINS} bins"
                )
            return scanner

        events = concatenate_columns(samples[data].sums.pop("events"))
        if self.request.wants_pseudo_data:
            events["mass"] = scanner_of(events).redrawn_masses(random)
        signals = self._signals(samples)
        for name, count in self.request.injected.items():
            signal = _weighted_rows(signals[name], "injectable")
            chosen = random.choice(len(signal["weight"]), random.poisson(count), p=_shares(signal["weight"]))
            events = concatenate_columns([events, {column: signal[column][chosen] for column in events}])
        scanner, rows = scanner_of(events), events["features"]
        excess = scanner.scan(card.scan.pseudo_experiments, random)
        return self._result(
            excess,
            scanner.cell_of_patch,
            (
                Spectra.of(rows),
                scanner.background_in(excess, rows),
                Spectra.of(rows[scanner.in_region(excess)]),
            ),
            events=len(rows),
            simulated_events=0,
            scale=1,
            notes=[],
            power={},
            anomaly_scores={},
        )

    def _result(
        self,
        excess: Excess,
        cell_of_patch: np.ndarray,
        spectra: tuple[Spectra, Spectra, Spectra],
        **others: Any,
    ) -> ScanResult:
        """`spectra` are those of all the background, and of the background and the data in the region."""
        trained, cell_of_node = self.trained, cell_of_patch[self._patches.of_node]
        return ScanResult(
            data=None if self.request.wants_pseudo_data else self._data,
            injected=dict(self.request.injected),
            cells=len(excess.cells),
            regions=excess.regions,
            pseudo_experiments=excess.significance.trials,
            resonance=self.card.scan.resonance,
            window=excess.window,
            nodes=np.flatnonzero(excess.cells[cell_of_node] & trained.som.alive_.ravel()).tolist(),
            observed=excess.observed,
            expected=Estimate(value=excess.expected, error=excess.error),
            z=excess.z,
            local_p=excess.local_p,
            global_p=excess.significance.global_p,
            global_z=excess.significance.global_z,
            pulls=nuisance_pulls(excess),
            features=feature_shifts(trained.feature_names, trained.units, excess, *spectra),
            node_pulls=rounded(excess.cell_z[cell_of_node]),
            largest_z=rounded(np.percentile(excess.significance.largest_z, range(101))),
            provenance={},
            **others,
        )

    def _read_for_simulation(self, empty: Sequence[str]) -> tuple[dict[str, Yields], TrainingJets | None]:
        card, data, patch_of_node = self.card, self._data, self._patches.of_node
        roles = {name: card.sample(name).role for name in self._manifests if name not in empty}
        has_signal = any(role in ("signal", "control") for name, role in roles.items() if name != data)
        fills: dict[str, list[Fill]] = {}
        if data:
            fills[data] = [partial(_fill_observed, patch_of_node, self._unit_weight(data))]
        for name, role in roles.items():
            if role in ("signal", "background") or (
                role == "control" and (name != data or name in self.request.injected)
            ):
                fills.setdefault(name, []).append(partial(_fill_expected, patch_of_node))
                fills[name] += [partial(_fill_scored, self._thinning(name))] if has_signal else []
        return self._read(fills, with_training=has_signal)

    def _read(
        self, fills: Mapping[str, Sequence[Fill]], *, with_training: bool
    ) -> tuple[dict[str, Yields], TrainingJets | None]:
        """The sums of each sample that has fills, in the card's order, and the map's training jets."""
        card, placement = self.card, self.trained.placement()
        manifests = {name: manifest for name, manifest in self._manifests.items() if name in fills}
        streams: dict[tuple[str, str], tuple[Manifest, list[Fill]]] = {
            (name, own.stream): (own, [fill_cut_flow, *fills[name]]) for name, own in manifests.items()
        }
        training = training_streams(self.folder, card) if with_training else []
        for own in training:
            streams.setdefault((own.sample, "selected"), (own, []))[1].append(TrainingFill.of(card, own))
        readings = {
            key: Reading.fixed(
                own, Reader.of(card, own, placement), wanted, self.results.samples[key[0]].factorised
            )
            for key, (own, wanted) in streams.items()
        }
        one_pass = Pass("scan", self.folder.root, readings)
        self.cluster.run([one_pass], in_process=is_small(self.cluster, [own for own, _ in streams.values()]))
        samples = {
            name: Yields(card, own, one_pass.sums[name, own.stream]) for name, own in manifests.items()
        }
        of_training = {own.sample: one_pass.sums[own.sample, "selected"] for own in training}
        return samples, TrainingJets.of(training, of_training) if training else None

    def _empty_backgrounds(self) -> list[str]:
        """Those with no preselected event. Only simulated data, which lack them too, can do without."""
        backgrounds = self.card.with_role("background")
        empty = [name for name in backgrounds if (self.results.samples[name].cut_flow.met.value or 0) <= 0]
        for name in empty:
            if self._has_real_data or name not in self.card.analysis.may_be_empty or empty == backgrounds:
                raise StoreError(
                    f"background {name!r} has no preselected event (or their weights cancel) among its "
                    f"{self._manifests[name].generated:,}, so any excess could be made of it. Generate or "
                    f"ingest more of it or, if you know it to be negligible, set samples.{name}.role=control"
                )
        return empty

    def _assumptions(self, empty: Sequence[str], background: Mixture) -> Iterator[str]:
        for name in empty:
            yield (
                f"{name} has no preselected event, and is in neither the background nor these simulated data "
                "(analysis.may_be_empty). A scan of real data would need more of it."
            )
        for name in (own.manifest.sample for own, _ in background if own.factorised):
            yield f"{name} has few preselected jets, and takes the shape of all (analysis.may_be_empty)."

    @property
    def _has_real_data(self) -> bool:
        return self._data is not None and self.card.sample(self._data).input is not None

    def _scanner(self, samples: Mapping[str, Yields], background: Mixture, data_share: float) -> Scanner:
        card, settings = self.card, self.card.scan
        # A generated sample that stands for data has a size of its own, and not that of the luminosity.
        has_rate = all(own.events_per_weight for own, _ in background) and (
            self._has_real_data or not self._data
        )
        occupancies, systematics = _occupancies(background), card.systematics
        histograms = expected_events(samples, list(occupancies), lambda sums: sums["expected"].histogram)
        for name, histogram in histograms.items():
            # Cells are too fine to smooth an alternative sample in, so its noise counts as MC statistics.
            noise = [
                histogram.noise[one.name].max(axis=0)
                for one in systematics.sources
                if one.alternative and one.name in histogram.noise
            ]
            extra = Histogram.of(0 * histogram.expected, sum(noise, 0 * histogram.expected))
            occupancies[name] = replace(
                occupancies[name], histogram=histogram + extra if noise else histogram
            )
        floating = {name for names in systematics.floating.values() for name in names if systematics.enabled}
        scanner = Scanner(
            self._patches.centres,
            {name: own.scaled(data_share) for name, own in occupancies.items()},
            {name: FLOATING if name in floating else samples[name].uncertainty for name in occupancies},
            card.features.names,
            tilt=settings.tilt * card.systematics.enabled,
            is_known=has_rate and not card.systematics.enabled,
            max_cells=settings.max_cells,
            least_events=settings.min_effective_events,
        )
        if scanner.effective_events < (needed := max(FEWEST_EVENTS, 2 * settings.min_effective_events)):
            raise StoreError(
                f"the background has {scanner.effective_events:.0f} effective preselected events that did "
                f"not train the map, and a scan needs {needed:g}; add events to {scanner.least_known}"
            )
        if len(scanner.expected) < 2:
            raise StoreError(
                "the background fills only one cell of the map, so there is no shape to compare; check "
                f"features.names, lower scan.min_effective_events, or add events to {scanner.least_known}"
            )
        return scanner

    def _signals(self, samples: Mapping[str, Yields]) -> dict[str, Mixture]:
        """All signal samples together, each control sample, and any other that is injected."""
        injected = self.request.injected
        usable = {name: own for name, own in samples.items() if {"expected", "injectable"} & own.sums.keys()}
        signals = {_all_signals(self.card): together} if (together := _mixture(usable, "signal")) else {}
        for name, sample in usable.items():
            is_control = sample.sample.role == "control" and name not in self.card.alternatives
            wanted = name in injected or (is_control and name != self._data)
            if wanted and sample.counts.preselected.weight > 0:
                signals[name] = [(sample, sample.events_per_weight or 1)]
        if empty := injected.keys() - signals.keys():
            raise StoreError(f"--inject: {', '.join(empty)} has no preselected event; generate more")
        return signals

    def _thinning(self, name: str) -> float:
        own = self.results.samples[name]
        return min(MOST_JETS / max((own.cut_flow.jet if own.factorised else own.cut_flow.met).events, 1), 1)

    def _unit_weight(self, name: str) -> float:
        """The weight at which an event of the scanned sample counts for certain."""
        least, most = self.results.samples[name].weight_range or (1, 1)
        if least < 0:
            raise InputError(f"sample {name!r} has negative weights, so it cannot stand for data")
        if least < most * (1 - 1e-6) and "files" in self._manifests[name].provenance:
            raise InputError(
                f"sample {name!r} has weights from {least:g} to {most:g}, but the scan counts whole events. "
                "If they are data, ingest them with --weight none; weighted events cannot stand for data"
            )
        return most


def _all_signals(card: Card) -> str:
    return ALL_SIGNALS if SIGNAL in card.samples and card.with_role("signal") != [SIGNAL] else SIGNAL


def _check_same_kind(data: Yields, backgrounds: Sequence[Yields]) -> None:
    """A table's columns are taken at their word."""

    def kind(sample: Yields) -> str:
        jets = "an experiment's own" if sample.manifest.provenance.get("kind") == "NanoAOD" else "hepsom's"
        tags = "the card's tagger" if sample.layout.uses_tagger else "its files' scores"
        return f"{jets} jets, with tags from {tags}"

    for background in backgrounds:
        is_table = any(own.manifest.provenance.get("kind") == "table" for own in (data, background))
        if not is_table and kind(data) != kind(background):
            raise ConfigError(
                f"sample {data.manifest.sample!r} has {kind(data)}, but {background.manifest.sample!r} has "
                f"{kind(background)}. That difference would pass for an excess: ingest a background of the "
                "data's kind, or use scan.resonance"
            )


def _scaled_features(rows: Rows) -> np.ndarray:
    assert rows.reader.placement
    return rows.reader.placement.units.of_columns(rows.features())


def _fill_expected(patch_of_node: np.ndarray, batch: Batch) -> Sums:
    """In the sample's own weights."""
    card, placement = batch.card, batch.reader.placement
    rows, patches = batch.tagged(card.tagging), patch_of_node.max() + 1
    patch = patch_of_node[rows["node"]]

    def choose(population: Rows) -> Rows:
        return rows if population is batch.population else population.with_tagging(card.tagging)

    def patch_of(columns: Sequence[np.ndarray]) -> np.ndarray:
        assert placement
        return patch_of_node[placement.locator.nearest(placement.units.of_columns(columns))[0]]

    if batch.reader.role == "background":
        binning = Binning(lambda chosen: patch_of_node[chosen["node"]], patches)
        histogram = varied_histograms(batch, choose, {"patch": binning})["patch"]
        assert placement
        size, units = card.scan.feature_scale * card.systematics.enabled, placement.units
        scales = FeatureScales.of(card.features.names, size, units.minimum, units.maximum)
        histogram = scales.added_to(histogram, rows.features(), rows["weight"], patch_of)
    else:
        histogram = rows.histogram(patch, patches)
    return Sums(
        expected=Occupancy(histogram, Spectra.fill(_scaled_features(rows), rows["weight"], patch, patches))
    )


def _unweighted(rows: Rows, unit_weight: float) -> Rows:
    """Whole events. A generated sample keeps each with a chance that follows the weight of its filters."""
    return rows.take(rows.reader.uniform("unweighting", rows["event"]) * unit_weight < rows["weight"])


def _fill_observed(patch_of_node: np.ndarray, unit_weight: float, batch: Batch) -> Sums:
    rows, patches = _unweighted(batch.population, unit_weight), patch_of_node.max() + 1
    patch, ones = patch_of_node[rows["node"]], np.ones(rows.size)
    spectra = Spectra.fill(_scaled_features(rows), ones, patch, patches)
    return Sums(observed=Occupancy(Histogram.fill(patch, patches, ones), spectra))


def _with_masses(rows: Rows) -> Columns:
    resonance = rows.reader.card.scan.resonance
    assert resonance
    if resonance not in rows or resonance in MAP_COLUMNS:
        known = [name for name in rows if name not in MAP_COLUMNS]
        raise ConfigError(
            f"scan.resonance: in sample {rows.reader.sample!r}, {unknown_name('column', resonance, known)}"
        )
    if not np.isfinite(rows[resonance]).all():
        raise InputError(
            f"scan.resonance: {resonance!r} is NaN or infinite for some jets of {rows.reader.sample!r}; "
            "drop those rows"
        )
    mass = rows[resonance].astype(np.float64)
    return {"node": rows["node"].astype(np.int32), "mass": mass, "features": _scaled_features(rows)}


def _fill_events(unit_weight: float, batch: Batch) -> Sums:
    """Those that trained the map count too: it saw nothing of their masses."""
    return Sums(
        events=[_with_masses(_unweighted(batch.leading.take(batch.leading["preselected"]), unit_weight))]
    )


def _thinned(share: float, batch: Batch) -> Rows:
    return batch.population.take(batch.reader.uniform("design", batch.population["event"]) < share)


def _fill_injectable(share: float, batch: Batch) -> Sums:
    rows = _thinned(share, batch)
    return Sums(injectable=[_with_masses(rows) | {"weight": rows["weight"] / share}])


def _fill_scored(share: float, batch: Batch) -> Sums:
    """A share of the jets, with tags drawn once, for the anomaly scores."""
    rows = _thinned(share, batch)
    return Sums(scored=[{"features": rows.feature_matrix(), "weight": rows["weight"] / share}])


def _shares(events: np.ndarray) -> np.ndarray:
    return events.clip(min=0) / events.clip(min=0).sum()


def _weighted_rows(mixture: Mixture, kept: str) -> Columns:
    return concatenate_columns(
        [batch | {"weight": batch["weight"] * factor} for own, factor in mixture for batch in own.sums[kept]]
    )


def _occupancies(mixture: Mixture) -> dict[str, Occupancy]:
    return {sample.manifest.sample: sample.sums["expected"].scaled(factor) for sample, factor in mixture}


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
        rows = _weighted_rows(mixture, "scored")
        return rows | {name: scorer(trained.scale(rows["features"])) for name, scorer in scorers.items()}

    def record(signal: Mapping[str, np.ndarray], score: str) -> Separation:
        auc, gain = separation(signal[score], signal["weight"], usual[score], usual["weight"])
        too_few = Estimate(reason=f"a sample has under {LEAST_EVENTS} effective events")
        improvement = Estimate(value=gain[0], error=gain[1]) if gain else too_few
        return Separation(auc=Estimate(value=auc[0], error=auc[1]), improvement=improvement)

    usual, of_signals = scored(background), {name: scored(mixture) for name, mixture in signals.items()}
    return {name: {score: record(signal, score) for score in scorers} for name, signal in of_signals.items()}


def _power(
    null: SimulatedNull,
    shares: np.ndarray,
    threshold: float,
    expected: float | None,
    random: np.random.Generator,
) -> Power:
    events = null.events_for(shares, np.array(POWER_SIGMAS))
    power = np.array([null.power(count * shares, threshold, POWER_TRIALS, random) for count in events])
    return Power(
        events=rounded(events),
        found=[Estimate(value=share, error=math.sqrt(share * (1 - share) / POWER_TRIALS)) for share in power],
        events_for_half=np.interp(0.5, np.maximum.accumulate(power), events) if power.max() >= 0.5 else None,
        expected_events=expected,
    )
