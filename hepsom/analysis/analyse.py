"""From stored samples to the map and the results, in two passes over the parts.

The first pass needs no map. It gives the rows that train the map and the rankings, and the cut flows.
The second puts each row on the map, once, for the yields and the templates.
"""

import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.analysis import cross_fit
from hepsom.analysis.clusters import TAG_CLASSES, Clustering, describe_map
from hepsom.analysis.cut_and_count import CutAndCount
from hepsom.analysis.data import Blinding, ComparisonFill, blinded, fill_examples, fitted_data
from hepsom.analysis.hypotheses import Likelihoods
from hepsom.analysis.map import (
    MapPlacement,
    TrainedMap,
    TrainingFill,
    TrainingJets,
    load_map,
    train_map,
    training_cpu_seconds,
    training_streams,
)
from hepsom.analysis.rows import Reader
from hepsom.analysis.sums import Fill, Pass, Reading, Sums, is_small
from hepsom.analysis.variations import expected_events
from hepsom.analysis.yields import DRAWN, M_BB_EDGES, RegionFill, Yields, fill_cut_flow, fill_projection
from hepsom.config.analysis import Tagging
from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.errors import ConfigError, HepsomError
from hepsom.results.analysis import DataComparison, LikelihoodResult, MapResult, PointResult, Results
from hepsom.results.estimates import Count
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.results import ANALYSIS_VERSION, inputs_key
from hepsom.store.samples import check_comparable, for_yields, stored_samples

if TYPE_CHECKING:
    from hepsom.cluster.session import Cluster

StreamKey = tuple[str, Stream]

LIBRARIES = (
    *("hepsom", "pythia8mc", "fastjet", "numpy", "numba"),
    *("scipy", "scikit-learn", "pyhf", "zarr", "distributed"),
)


@dataclass(eq=False)
class Analyser:
    """One analysis of a folder. New files go to `staging`; the folder's own are left as they are."""

    folder: Folder
    staging: Folder
    card: Card
    cluster: "Cluster"
    other_taggings: Mapping[str, Tagging] = field(default_factory=dict)  # to count each region under, too
    # What a client may go on from, once `analyse` has counted the yields.
    yields: dict[str, Yields] = field(default_factory=dict)
    projected: dict[str, Yields] = field(default_factory=dict)
    clustering: Clustering | None = None
    trained: TrainedMap = field(init=False)

    def __post_init__(self) -> None:
        self._started = time.process_time()
        self._stored = stored_samples(self.folder, self.card)
        self._training = training_streams(self.folder, self.card)
        self._manifests = {
            (name, stream): manifest
            for name in self._stored
            for stream, manifest in self._stored[name].items()
        }
        check_comparable(self.card, list(self._manifests.values()))
        self._in_process = is_small(self.cluster, list(self._manifests.values()))
        self._likelihoods = Likelihoods(self.card, self.staging, self.cluster, self._in_process)
        self._has_data = any(name in self._stored for name in self.card.with_role("data"))

    def train(self) -> None:
        """Unless the stored map fits the card."""
        if not self._stored_map:
            self._first_pass(counting=False, fitting=False)

    def analyse(self, counted: Results | None = None, *, unblind: bool = False) -> Results:
        """`counted` are earlier results of which all but the likelihood still holds."""
        card, likelihoods = self.card, self._likelihoods
        if not self._in_process:
            self.cluster.start()
        fitting = card.likelihood.enabled and bool(card.hypotheses and card.with_role("background"))
        trained, jets, first = self._first_pass(counting=not counted, fitting=fitting)
        binned = {name: own for name, own in self._samples(first).items() if self._is_binned(name)}
        data, no_data = fitted_data(card, binned)
        if unblind and no_data and (fitting or not self._has_data):
            raise ConfigError(f"cannot unblind: {no_data}")
        with threadpool_limits(1):  # the last digits depend on the order of sums
            if counted:
                map_result = counted.map
            else:
                assert jets
                self.clustering, map_result = describe_map(card, trained, jets)
                del jets
            placement = trained.placement(np.array(map_result.node_cluster))
            if fitting:
                likelihoods.rank(binned, trained.som.grid_, placement)
            blinding = Blinding() if unblind else Blinding.of(card, likelihoods.cross_fits)
            comparison = ComparisonFill.of(blinding, binned, data, map_result)
            second = self._second_pass(placement, first, blinding, comparison)
            samples = self._samples(first | second)
            results = counted or self._counted(samples, second, map_result)
            if self._has_data:
                results = self._with_data(
                    results, no_data, self._compared(comparison, data) if comparison else None, unblind
                )
            results = self._with_likelihoods(results, samples, data)
        return results.model_copy(update={"provenance": self._provenance(trained)})

    @cached_property
    def _stored_map(self) -> TrainedMap | None:
        try:
            return load_map(self.folder, self.card)
        except HepsomError:
            return None

    @staticmethod
    def _key(manifest: Manifest) -> StreamKey:
        return manifest.sample, manifest.stream

    def _yields(self, sums: Mapping[StreamKey, Sums], manifest: Manifest) -> Yields:
        return Yields(self.card, manifest, sums[self._key(manifest)])

    def _samples(self, sums: Mapping[StreamKey, Sums]) -> dict[str, Yields]:
        """Those whose stream for the yields has been read."""
        streams = {name: for_yields(streams) for name, streams in self._stored.items()}
        return {name: self._yields(sums, own) for name, own in streams.items() if self._key(own) in sums}

    def _is_binned(self, name: str) -> bool:
        return self.card.sample(name).role != "control" or name in self.card.alternatives

    def _run(self, name: str, readings: Mapping[StreamKey, Reading]) -> dict[StreamKey, Sums]:
        one_pass = Pass(name, self.folder.root, readings)
        self.cluster.run([one_pass], in_process=self._in_process)
        return one_pass.sums

    def _first_pass(
        self, *, counting: bool, fitting: bool
    ) -> tuple[TrainedMap, TrainingJets | None, dict[StreamKey, Sums]]:
        card, trained, readings = self.card, self._stored_map, {}
        training = self._training if counting or not trained else []
        for key, manifest in self._manifests.items():
            name, gives_yields = manifest.sample, manifest is for_yields(self._stored[manifest.sample])
            fills: list[Fill] = [fill_cut_flow]
            if any(key == self._key(trains) for trains in training):
                fills.append(TrainingFill.of(card, manifest, None if trained else self.staging.root))
            role, compares = card.sample(name).role, counting and self._has_data
            if gives_yields and compares and role == "background":
                fills.append(fill_examples)
            if gives_yields and fitting and role in ("signal", "background"):
                finish = partial(self._spool_split, manifest)
                readings[key] = Reading(
                    manifest, Reader.of(card, manifest), partial(_with_split, fills), finish=finish
                )
            elif (
                (gives_yields and (fitting or compares) and self._is_binned(name))
                or len(fills) > 1
                or (counting and gives_yields and (not trained or name in card.analysis.may_be_empty))
            ):
                readings[key] = Reading.fixed(manifest, Reader.of(card, manifest), fills)
        sums = self._run("selection", readings)
        of_training = {manifest.sample: sums[self._key(manifest)] for manifest in training}
        jets = TrainingJets.of(training, of_training) if training else None
        if not trained:
            assert jets
            trained = train_map(self.folder, self.staging, card, jets, of_training, self.cluster)
        self.trained = trained
        return trained, jets, sums

    def _spool_split(self, manifest: Manifest, sums: Sums) -> None:
        self._likelihoods.spool(Yields(self.card, manifest, sums))

    def _second_pass(
        self,
        placement: MapPlacement,
        first: Mapping[StreamKey, Sums],
        blinding: Blinding,
        comparison: ComparisonFill | None,
    ) -> dict[StreamKey, Sums]:
        card, readings = self.card, {}
        for key, manifest in self._manifests.items():
            name, streams = manifest.sample, self._stored[manifest.sample]
            gives_yields, role = (
                manifest is for_yields(streams),
                card.sample(card.alternatives.get(name, name)).role,
            )
            fills: list[Fill] = []
            if self.clustering and manifest is self._projected_stream(name):
                fills.append(partial(fill_projection, shown=blinding.visible if role == "data" else None))
            if self.clustering and gives_yields:
                fills.append(self._region_fill(self.clustering))
            if gives_yields:
                fills += self._likelihoods.fills(name)
            if gives_yields and comparison and role in ("background", "data"):
                fills.append(comparison)
            if fills or (self.clustering and for_yields(streams).lepton_filter):
                factorised = gives_yields and key in first and self._yields(first, manifest).factorised
                reader = Reader.of(card, manifest, placement)
                readings[key] = Reading.fixed(manifest, reader, [fill_cut_flow, *fills], factorised)
        return self._run("yields" if self.clustering else "templates", readings)

    def _region_fill(self, clustering: Clustering) -> RegionFill:
        classes = [
            len(TAG_CLASSES) if tag_class is None else tag_class for tag_class in clustering.tag_classes
        ]
        drawn = self.card.tagging.model_copy(update={"weighted": False})
        return RegionFill(np.array(classes), {DRAWN: drawn, **self.other_taggings})

    def _projected_stream(self, name: str) -> Manifest:
        """A sample that trains the map shows its unseen jets of the same kind."""
        streams = self._stored[name]
        return streams["selected"] if name in self.card.training_samples else for_yields(streams)

    def _counted(
        self, samples: dict[str, Yields], sums: Mapping[StreamKey, Sums], map_result: MapResult
    ) -> Results:
        card, self.yields = self.card, samples
        self.projected = {name: self._yields(sums, self._projected_stream(name)) for name in samples}
        counting, node_cluster = CutAndCount(card, samples), np.array(map_result.node_cluster)
        regions = [
            region
            for region in card.analysis.regions
            if all(region in own.sums["regions"] for own in samples.values())
        ]
        missing, points = [name for name in card.samples if name not in samples], len(card.hypotheses)
        return Results(
            luminosity=card.analysis.luminosity,
            tagger=card.tagging.label if any(own.layout.uses_tagger for own in samples.values()) else "none",
            weighted_tags=card.tagging.weighted,
            background_systematic=card.analysis.background_systematic,
            notes=list(self._notes(missing, regions, map_result)),
            missing_samples=missing,
            headline_region=next(
                (name for name in (card.analysis.headline_region, *regions) if name in regions), None
            ),
            regions={region: counting.region_result(region) for region in regions},
            points=[self._point(number, regions) for number in range(points)] if points > 1 else [],
            m_bb_edges=M_BB_EDGES.tolist(),
            samples={
                name: own.result(
                    regions, self._jet_efficiency(own, sums), self.projected[name].projection(node_cluster)
                )
                for name, own in samples.items()
            },
            map=map_result,
            provenance={},
        )

    def _jet_efficiency(self, sample: Yields, sums: Mapping[StreamKey, Sums]) -> Count:
        if not sample.manifest.lepton_filter:
            return sample.jet_efficiency()
        # Most jets fail the lepton cut. The filter keeps so few of those, at such weights, that both their
        # sum and its error usually come out too low.
        if selected := self._stored[sample.manifest.sample].get("selected"):
            return self._yields(sums, selected).jet_efficiency()
        return Count(reason="its jet efficiency needs a `selected` stream; set its `events`")

    def _point(self, number: int, regions: list[str]) -> PointResult:
        counting, (point, names) = CutAndCount(self.card, self.yields, number), self.card.hypotheses[number]
        produced = [self.yields[name].produced.value if name in self.yields else None for name in names]
        luminosity = self.card.analysis.luminosity
        return PointResult(
            point=point,
            samples=names,
            cross_section_fb=None if None in produced else sum(filter(None, produced)) / luminosity,
            regions={region: counting.region_result(region).expected for region in regions},
        )

    def _compared(self, comparison: ComparisonFill, data: list[str]) -> DataComparison:
        samples = self.yields
        names = [name for name in self.card.with_role("background") if samples[name].events_per_weight]
        return comparison.result(
            {name: samples[name].sums["spectra"] for name in data},
            lambda key: expected_events(samples, names, lambda sums: sums["spectra"][key]),
            {name: samples[name].uncertainty for name in names},
        )

    def _with_data(
        self, results: Results, no_data: str | None, comparison: DataComparison | None, unblind: bool
    ) -> Results:
        samples = {
            name: blinded(own) if own.role == "data" and not unblind else own
            for name, own in results.samples.items()
        }
        notes = (
            [f"The data are neither compared with the background nor fitted: {no_data}."] if no_data else []
        )
        return results.model_copy(
            update={
                "samples": samples,
                "notes": results.notes + notes,
                "data": comparison,
                "unblinded": unblind,
            }
        )

    def _with_likelihoods(self, results: Results, samples: Mapping[str, Yields], data: list[str]) -> Results:
        totals = [point.regions for point in results.points] or [
            {name: region.expected for name, region in results.regions.items()}
        ]
        headlines = [own.get(results.headline_region or "") for own in totals]
        fitted: Sequence[LikelihoodResult | None] = (
            self._likelihoods.fit(samples, headlines, data, results.unblinded)
            if self.card.likelihood.enabled
            else [None] * len(totals)
        )
        points = [
            point.model_copy(update={"likelihood": own})
            for point, own in zip(results.points, fitted, strict=False)
        ]
        return results.model_copy(update={"likelihood": fitted[0], "points": points})

    def _notes(self, missing: list[str], regions: list[str], map_result: MapResult) -> Iterator[str]:
        """What a reader of the results must be told, each thing once."""
        card = self.card
        if missing:
            yield f"The folder lacks these samples of the card: {', '.join(missing)}."
        if len(hypotheses := card.hypotheses) > 1:
            yield f"Of the {len(hypotheses)} signal points, the headline and S are for {hypotheses[0].label}."
        simulated = any("generation" in manifest.physics for manifest in self._manifests.values())
        if simulated and not card.generation.multiparton_interactions:
            yield "Multiparton interactions were off (generation.multiparton_interactions = false)."
        if card.map.metric == "cosine":
            yield "With the cosine distance a node is only a direction, so the weight planes have no units."
        if (clusters := len(map_result.clusters)) < (card.analysis.clusters.count or 0):
            yield f"The jets allow only {clusters} of the card's {card.analysis.clusters.count} clusters."
        samples_by_note: dict[str, list[str]] = {}
        for name, sample in self.yields.items():
            for note in dict.fromkeys(self._sample_notes(name, sample)):
                samples_by_note.setdefault(note, []).append(name)
        yield from (f"{', '.join(names)}: {note}" for note, names in samples_by_note.items())
        for region in [region for region in card.analysis.regions if region not in regions]:
            cuts = card.analysis.comparisons(region)
            lacking = ((name, cut.variable) for name in self.yields for cut in cuts)
            name, variable = next(
                pair for pair in lacking if pair[1] not in self.yields[pair[0]].layout.columns
            )
            yield f"Region {region} is left out: sample {name} has no column {variable}."

    def _sample_notes(self, name: str, sample: Yields) -> Iterator[str]:
        for manifest in self._stored[name].values():
            yield from manifest.notes_for(self.card.sample(name))
        if not sample.counts.jet.events:
            yield "no selected jet is available for the yields."
        if cuts := sample.layout.score_cuts:
            shown = ", ".join(f"{flavour} >= {cut:g}" for flavour, cut in cuts.items())
            yield f"tags are cuts on its own scores ({shown}), not the {self.card.tagging.label} tagger."
        for column, cut in self.card.preselection:
            is_applied = cut and any(column in other.layout.columns for other in self.yields.values())
            if is_applied and column not in sample.layout.columns:
                yield f"it has no column {column}, and is taken to have passed that cut."

    def _provenance(self, trained: TrainedMap) -> dict[str, Any]:
        def made(manifest: Manifest) -> dict[str, Any]:
            sizes = {"generated": manifest.generated, "jets": manifest.rows, "parts": len(manifest.parts)}
            return sizes | {"cpu_seconds": manifest.cpu_seconds} | manifest.provenance

        table, home = self.card.to_table(), self.folder if self._stored_map else self.staging
        return {
            "folder": str(self.folder.root),
            "inputs_key": inputs_key(self.folder, table, home.map_file),
            "analysis_version": ANALYSIS_VERSION,
            "seed": self.card.seed,
            "versions": {"python": platform.python_version()} | {name: _version(name) for name in LIBRARIES},
            "cpu_seconds": {
                "samples": sum(manifest.cpu_seconds for manifest in self._manifests.values()),
                "training": training_cpu_seconds(home, trained),
                "analysis": time.process_time() - self._started + self.cluster.task_seconds,
            },
            "samples": {
                name: {stream: made(manifest) for stream, manifest in streams.items()}
                for name, streams in self._stored.items()
            },
            "card": table,
        }


def _with_split(fills: list[Fill], sums: Sums) -> list[Fill]:
    return [*fills, partial(cross_fit.fill_split, cross_fit.shares_so_far(sums))]


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
