"""The model-agnostic search: the data's occupancy of the map against a background's, from one pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.analysis.data import difference_in_kind
from hepsom.analysis.excess import feature_limits, feature_shifts, nuisance_pulls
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
from hepsom.stats.occupancy import Occupancy, Spectra
from hepsom.stats.scan import FEWEST_EVENTS, Excess
from hepsom.stats.sidebands import FEWEST_BINS, SidebandScanner
from hepsom.stats.views import MAP, Finding, Occupancies, Scanners, Views, drawn, shares_of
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
POWER_TRIALS = 200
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
        units = self.trained.units
        self._views = Views(card.features.names, units.minimum, units.maximum, len(self._patches.centres))

    def scan(self) -> ScanResult:
        with threadpool_limits(1):  # the last digits depend on the order of sums
            return self._against_sidebands() if self.card.scan.resonance else self._against_simulation()

    def _against_simulation(self) -> ScanResult:
        card, data, random = self.card, self._data, self._random
        empty = self._empty_backgrounds()
        samples, training = self._read_for_simulation(empty)
        background, signals = _mixture(samples, "background"), self._signals(samples)
        if data and (difference := difference_in_kind(samples[data], [own for own, _ in background])):
            raise ConfigError(f"{difference}, or use scan.resonance")
        scanners = self._scanners(samples, background, samples[data].held_out if data else 1)
        of_map = scanners.of_map
        if not data and (predicted := of_map.expected.sum()) > MOST_EVENTS:
            raise ConfigError(f"the background expects {predicted:.3g} events; check analysis.luminosity")
        observed: Occupancies | None = samples[data].sums["observed"] if data else None
        counts = scanners.counts(observed) if observed else scanners.pseudo_data(random)
        if not counts[MAP].sum():
            raise StoreError(
                f"no event of {data or 'the pseudo-data'} passes the preselection; loosen it, or add events"
            )
        filled = {name: add_up(_occupancies(own).values()) for name, own in signals.items()}
        expected = {name: scanners.counts(own) for name, own in filled.items()}
        added = {
            name: drawn(random.poisson(mean), expected[name], random)
            for name, mean in self.request.injected.items()
        }
        with_signal = {
            view: own + sum(events[view] for events in added.values()) for view, own in counts.items()
        }
        finding = scanners.scan(with_signal, card.scan.pseudo_experiments, random)

        excess, view = finding.excess, finding.view
        usual, in_region = scanners.by_view[view].background_in(excess), int(counts[view][excess.cells].sum())
        seen = (
            observed.views[view].spectra.summed(finding.bins) if observed else usual.drawn(in_region, random)
        )
        for name, events in added.items():
            spectra = filled[name].views[view].spectra.summed(finding.bins)
            seen += spectra.drawn(int(events[view][excess.cells].sum()), random)
        power = {}
        for name, mixture in signals.items():
            known = all(
                own.events_per_weight and own.sample.role != "control" for own, _ in background + mixture
            )
            due = expected[name][MAP].sum() * (of_map.scale(counts[MAP]) if data else 1)
            curve = scanners.power(counts, expected[name], np.array(POWER_SIGMAS), POWER_TRIALS, random)
            power[name] = _power(*curve, due if known else None)
        cell_of_node = of_map.cell_of_patch[self._patches.of_node]
        return self._result(
            excess,
            self._nodes_in(finding),
            finding.map_z[cell_of_node],
            (of_map.everywhere, usual, seen),
            limits=feature_limits(card.features.names, finding),
            cells=len(counts[MAP]),
            events=with_signal[MAP].sum(),
            simulated_events=of_map.effective_events,
            scale=of_map.scale(with_signal[MAP]),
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

        def patch_of(rows: np.ndarray) -> np.ndarray:
            return self._patches.of_node[self.trained.som.predict(rows)]

        def scanner_of(events: Columns) -> SidebandScanner:
            rows, mass = events["features"], events["mass"]
            scanner = SidebandScanner(self._patches.centres, patch_of, rows, mass, card.scan.max_cells)
            if not scanner.has_enough_events:
                raise StoreError(
                    f"sample {data!r} has too few preselected events for sidebands ({len(mass):,}), or too "
                    f"few values of {card.scan.resonance}: it needs several hundred, in {FEWEST_BINS} bins"
                )
            return scanner

        events = concatenate_columns(samples[data].sums.pop("events"))
        if self.request.wants_pseudo_data:
            events["features"], events["mass"] = scanner_of(events).pseudo_data(random)
        signals = self._signals(samples)
        for name, count in self.request.injected.items():
            signal = _weighted_rows(signals[name], "injectable")
            chosen = random.choice(
                len(signal["weight"]), random.poisson(count), p=shares_of(signal["weight"])
            )
            events = concatenate_columns([events, {column: signal[column][chosen] for column in events}])
        scanner, rows = scanner_of(events), events["features"]
        excess = scanner.scan(card.scan.pseudo_experiments, random)
        cell_of_node = scanner.cell_of_patch[self._patches.of_node]
        return self._result(
            excess,
            excess.cells[cell_of_node],
            excess.cell_z[cell_of_node],
            (
                Spectra.of(rows),
                scanner.background_in(excess),
                Spectra.of(rows[scanner.in_region(excess)]),
            ),
            cells=len(excess.cells),
            events=len(rows),
            drifts={card.features.names[feature]: own.tolist() for feature, own in scanner.drifts.items()},
            simulated_events=0,
            scale=1,
            notes=[],
            power={},
            anomaly_scores={},
        )

    def _nodes_in(self, finding: Finding) -> np.ndarray:
        if finding.view == MAP:
            return finding.bins[self._patches.of_node]
        values = self.trained.unscale(self.trained.som.weights_)[..., finding.view - 1]
        return finding.bins[self._views.slice_of(finding.view, values.ravel())]

    def _result(
        self,
        excess: Excess,
        nodes: np.ndarray,
        node_z: np.ndarray,
        spectra: tuple[Spectra, Spectra, Spectra],
        **others: Any,
    ) -> ScanResult:
        """`spectra` are those of all the background, and of the background and the data in the region."""
        trained = self.trained
        return ScanResult(
            data=None if self.request.wants_pseudo_data else self._data,
            injected=dict(self.request.injected),
            regions=excess.regions,
            pseudo_experiments=excess.significance.trials,
            resonance=self.card.scan.resonance,
            window=excess.window,
            nodes=np.flatnonzero(nodes & trained.som.alive_.ravel()).tolist(),
            observed=excess.observed,
            expected=Estimate(value=excess.expected, error=excess.error),
            z=excess.z,
            local_p=excess.local_p,
            global_p=excess.significance.global_p,
            global_z=excess.significance.global_z,
            pulls=nuisance_pulls(excess),
            features=feature_shifts(trained.feature_names, trained.units, excess, *spectra),
            node_pulls=rounded(node_z),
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
            fills[data] = [partial(_fill_observed, self._views, patch_of_node, self._unit_weight(data))]
        for name, role in roles.items():
            if role in ("signal", "background") or (
                role == "control" and (name != data or name in self.request.injected)
            ):
                fills.setdefault(name, []).append(partial(_fill_expected, self._views, patch_of_node))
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

    def _scanners(self, samples: Mapping[str, Yields], background: Mixture, data_share: float) -> Scanners:
        card, settings = self.card, self.card.scan
        # A generated sample that stands for data has a size of its own, and not that of the luminosity.
        has_rate = all(own.events_per_weight for own, _ in background) and (
            self._has_real_data or not self._data
        )
        occupancies, systematics = _occupancies(background), card.systematics

        def in_view(view: int) -> Iterator[Occupancy]:
            histograms = expected_events(
                samples, list(occupancies), lambda sums: sums["expected"].views[view].histogram
            )
            for name, histogram in histograms.items():
                # Cells are too fine to smooth an alternative sample in, so its noise counts as MC statistics.
                noise = [
                    histogram.noise[one.name].max(axis=0)
                    for one in systematics.sources
                    if one.alternative and one.name in histogram.noise
                ]
                extra = Histogram.of(0 * histogram.expected, sum(noise, 0 * histogram.expected))
                yield Occupancy(
                    histogram + extra if noise else histogram, occupancies[name].views[view].spectra
                )

        by_sample = zip(*map(in_view, range(len(self._views.bins))), strict=True)
        floating = {name for names in systematics.floating.values() for name in names if systematics.enabled}
        scanners = Scanners(
            self._views,
            self._patches.centres,
            {
                name: Occupancies(own).scaled(data_share)
                for name, own in zip(occupancies, by_sample, strict=True)
            },
            {name: FLOATING if name in floating else samples[name].uncertainty for name in occupancies},
            tilt=settings.tilt * card.systematics.enabled,
            is_known=has_rate and not card.systematics.enabled,
            max_cells=settings.max_cells,
            least_events=settings.min_effective_events,
        )
        scanner = scanners.of_map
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
        return scanners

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


def _scaled_features(rows: Rows) -> np.ndarray:
    assert rows.reader.placement
    return rows.reader.placement.units.of_columns(rows.features())


def _fill_expected(views: Views, patch_of_node: np.ndarray, batch: Batch) -> Sums:
    """In the sample's own weights."""
    card, placement, rows = batch.card, batch.reader.placement, batch.tagged(batch.card.tagging)

    def choose(population: Rows) -> Rows:
        return rows if population is batch.population else population.with_tagging(card.tagging)

    def bin_of(view: int, chosen: Rows) -> np.ndarray:
        if chosen is rows:
            return bins[view]
        return (
            patch_of_node[chosen["node"]]
            if view == MAP
            else views.slice_of(view, chosen[views.names[view - 1]])
        )

    def patch_of(columns: Sequence[np.ndarray]) -> np.ndarray:
        assert placement
        return patch_of_node[placement.locator.nearest(placement.units.of_columns(columns))[0]]

    bins, weight = views.bins_of(patch_of_node[rows["node"]], rows.features()), rows["weight"]
    if batch.reader.role != "background":
        return Sums(expected=views.fill(bins, _scaled_features(rows), weight))
    binnings = {str(view): Binning(partial(bin_of, view), size) for view, size in enumerate(views.bins)}
    filled = views.fill(
        bins, _scaled_features(rows), weight, list(varied_histograms(batch, choose, binnings).values())
    )
    size = card.scan.feature_scale * card.systematics.enabled
    return Sums(expected=views.with_scales(filled, rows.features(), weight, patch_of, size))


def _unweighted(rows: Rows, unit_weight: float) -> Rows:
    """Whole events. A generated sample keeps each with a chance that follows the weight of its filters."""
    return rows.take(rows.reader.uniform("unweighting", rows["event"]) * unit_weight < rows["weight"])


def _fill_observed(views: Views, patch_of_node: np.ndarray, unit_weight: float, batch: Batch) -> Sums:
    rows = _unweighted(batch.population, unit_weight)
    bins = views.bins_of(patch_of_node[rows["node"]], rows.features())
    return Sums(observed=views.fill(bins, _scaled_features(rows), np.ones(rows.size)))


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
    return {"mass": mass, "features": _scaled_features(rows)}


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


def _weighted_rows(mixture: Mixture, kept: str) -> Columns:
    return concatenate_columns(
        [batch | {"weight": batch["weight"] * factor} for own, factor in mixture for batch in own.sums[kept]]
    )


def _occupancies(mixture: Mixture) -> dict[str, Occupancies]:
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


def _power(events: np.ndarray, power: np.ndarray, expected: float | None) -> Power:
    return Power(
        events=rounded(events),
        found=[Estimate(value=share, error=math.sqrt(share * (1 - share) / POWER_TRIALS)) for share in power],
        events_for_half=np.interp(0.5, np.maximum.accumulate(power), events) if power.max() >= 0.5 else None,
        expected_events=expected,
    )
