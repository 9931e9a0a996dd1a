"""Reading a sample batch by batch, and adding up its cut flow, its regions and its place on the map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepsom.analysis.clusters import Clustering, best_nodes, find_clusters
from hepsom.analysis.map import TrainedMap
from hepsom.analysis.rows import (
    describe,
    feature_matrix,
    is_training,
    tag_outcomes,
    training_share,
    uses_tagger,
)
from hepsom.analysis.yields import RegionSums, SampleSums, Yields, efficiency
from hepsom.config.analysis import CLUSTER, Comparison, Multiplicity
from hepsom.config.card import Card
from hepsom.physics.selection import passes_lepton_cut, passes_preselection
from hepsom.records import Columns, Jets
from hepsom.results.analysis import Projection
from hepsom.results.estimates import Count, rounded
from hepsom.stats.counting import Events, Histogram, Sums, passes_cuts, share
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.samples import cross_section_fb

M_BB_EDGES = np.linspace(0, 200, 21)
BATCH_JETS = 20_000
FITTED_TAGGER = "table3"


def held_out_jets(folder: Folder, card: Card, manifest: Manifest) -> Iterator[Jets]:
    """Batches of the leading jets that did not train the map."""
    for jets in iter_jets(folder.root, manifest, BATCH_JETS):
        yield jets.take((jets.columns["rank"] == 0) & ~is_training(jets, card, manifest))


@dataclass(frozen=True)
class Counter:
    folder: Folder
    card: Card
    trained: TrainedMap

    @cached_property
    def clustering(self) -> Clustering:
        return find_clusters(self.folder, self.card, self.trained)

    def yields(self, manifest: Manifest, selected: Manifest | None, regions: list[str]) -> Yields:
        """From `manifest`. `selected` is the sample's stream of that name, if it has one."""
        settings, sample = self.card.analysis, self.card.sample(manifest.sample)
        sums = self._sums(manifest, regions, factorised=False)
        too_few = sums.preselected.effective_events < settings.min_effective_events
        if too_few and sample.role == "background" and manifest.sample in settings.may_be_empty:
            sums = self._sums(manifest, regions, factorised=True)
        built_in = Multiplicity(lepton_flavours=sample.lepton_flavours, assignments=sample.assignments)
        return Yields(
            sample,
            settings.included.get(manifest.sample, built_in),
            sums,
            jet_efficiency=self._jet_efficiency(manifest, sums, selected),
            generated_weight=self._held_out_weight(manifest),
            heaviest_event=max(sums.largest_weight, self._filtered_weight(manifest)),
            luminosity=settings.luminosity,
            trigger_efficiency=settings.trigger_efficiency,
            cross_section_fb=cross_section_fb(self.card, manifest),
        )

    def projection(self, manifest: Manifest) -> Projection:
        """Where the jets land, with tags drawn once. A `preselected` stream gives its preselected ones."""
        names = self.clustering.paper_names
        nodes = np.zeros(len(self.clustering.node_cluster))
        whole, by_cluster, by_name = Sums(), Histogram(), Histogram()
        for jets in held_out_jets(self.folder, self.card, manifest):
            if manifest.stream == "preselected":
                jets = jets.take(passes_preselection(jets, self.card.preselection))
            columns = describe(jets, self.card, manifest)
            node = best_nodes(self.trained, feature_matrix(columns, self.card))
            events = Events(columns["event"], columns["weight"])
            nodes += np.bincount(node, columns["weight"], len(nodes))
            whole += events.count()
            ours, papers = self.clustering.histograms(events, self.clustering.node_cluster[node])
            by_cluster, by_name = by_cluster + ours, by_name + papers
        return Projection(
            population=("held-out " if training_share(self.card, manifest) else "") + manifest.stream,
            jets=whole.events,
            cluster_shares=[share(part, whole) for part in by_cluster],
            paper_cluster_shares={
                name: share(part, whole) for name, part in zip(names, by_name, strict=True)
            },
            node_shares=rounded(nodes / whole.weight if whole.weight > 0 else nodes * 0),
        )

    def _jet_efficiency(self, manifest: Manifest, sums: SampleSums, selected: Manifest | None) -> Count:
        if not manifest.lepton_filter:
            return efficiency(sums.jet, self._held_out_weight(manifest))
        # Most jets fail the lepton cut. The filter keeps so few of those, at such weights, that both their
        # sum and its error usually come out too low.
        if selected is None:
            return Count(reason="its jet efficiency needs a `selected` stream; set its `events`")
        return efficiency(self._sums(selected, [], factorised=False).jet, self._held_out_weight(selected))

    def _held_out_weight(self, manifest: Manifest) -> float:
        return manifest.sum_weights * (1 - training_share(self.card, manifest))

    def _sums(self, manifest: Manifest, regions: list[str], factorised: bool) -> SampleSums:
        cuts = self.card.preselection
        sums = SampleSums(factorised=factorised, regions={region: RegionSums() for region in regions})
        for jets in held_out_jets(self.folder, self.card, manifest):
            events = Events(jets.columns["event"], jets.columns["weight"])
            preselected = passes_preselection(jets, cuts)
            sums.jet += events.count()
            sums.lepton += events.count(passes_lepton_cut(jets, cuts))
            sums.met_alone += events.count(
                passes_preselection(jets, cuts.model_copy(update={"lepton_pt": 0}))
            )
            sums.preselected += events.count(preselected)
            sums.largest_weight = max(sums.largest_weight, float(jets.columns["weight"].max(initial=0)))
            if regions:
                self._add_regions(sums.regions, jets if factorised else jets.take(preselected), manifest)
        return sums

    def _add_regions(self, regions: dict[str, RegionSums], jets: Jets, manifest: Manifest) -> None:
        tagging = self.card.tagging
        cuts = {region: self.card.analysis.comparisons(region) for region in regions}
        for columns in tag_outcomes(jets, self.card, manifest, tagging):
            events, passing = self._select(columns, cuts, with_clusters=True)
            for region, sums in regions.items():
                sums.total += events.count(passing[region])
                ours, papers = self.clustering.histograms(events, columns[CLUSTER], passing[region])
                sums.by_cluster += ours
                sums.by_paper_cluster += papers
                others = [cut for cut in cuts[region] if cut.variable != "m_bb"]
                if len(others) < len(cuts[region]):
                    rows = passes_cuts(columns, others)
                    bins = np.searchsorted(M_BB_EDGES, columns["m_bb"], side="right") - 1
                    sums.m_bb += events.histogram(bins, len(M_BB_EDGES) - 1, rows)
        for columns in tag_outcomes(
            jets, self.card, manifest, tagging.model_copy(update={"weighted": False})
        ):
            events, passing = self._select(columns, cuts)
            for region, sums in regions.items():
                sums.drawn += events.count(passing[region])
        if uses_tagger(jets) and tagging.tagger != FITTED_TAGGER and FITTED_TAGGER in tagging.taggers:
            fitted = tagging.model_copy(update={"tagger": FITTED_TAGGER})
            for columns in tag_outcomes(jets, self.card, manifest, fitted):
                events, passing = self._select(columns, cuts)
                for region, sums in regions.items():
                    sums.fitted_tagger = (sums.fitted_tagger or Sums()) + events.count(passing[region])

    def _select(
        self, columns: Columns, cuts: dict[str, list[Comparison]], with_clusters: bool = False
    ) -> tuple[Events, dict[str, np.ndarray]]:
        """Which rows pass each region. Adds the column `cluster`, 0 for rows that need none."""
        needed = np.zeros(len(columns["event"]), dtype=bool)
        for comparisons in cuts.values():
            if any(cut.variable == CLUSTER for cut in comparisons):
                needed[:] = True
            elif with_clusters:
                needed |= passes_cuts(columns, comparisons)
        chosen = {name: columns[name][needed] for name in self.card.features.names if name in columns}
        columns[CLUSTER] = np.zeros(len(needed), dtype=np.int64)
        node = best_nodes(self.trained, feature_matrix(chosen, self.card))
        columns[CLUSTER][needed] = self.clustering.node_cluster[node]
        passing = {region: passes_cuts(columns, comparisons) for region, comparisons in cuts.items()}
        return Events(columns["event"], columns["weight"]), passing

    def _filtered_weight(self, manifest: Manifest) -> float:
        """The weight of an average event that the card's filters all but dropped."""
        generation = self.card.generation
        weight = abs(manifest.sum_weights) / max(manifest.generated, 1)
        weight /= generation.keep_after_shower_veto if self.card.filters_jets(manifest.sample) else 1
        weight /= generation.keep_after_lepton_veto if manifest.lepton_filter else 1
        return weight
