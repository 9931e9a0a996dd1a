"""One sample's yields: the fills that count its events, and the normalisation from weights to events."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammainccinv

from hepsom.analysis.cut_flow import CutCounts
from hepsom.analysis.rows import Batch, Reader, Rows
from hepsom.analysis.sums import Extremes, Sums
from hepsom.config.analysis import Tagging
from hepsom.config.card import Card
from hepsom.config.samples import Sample
from hepsom.results.analysis import Bounds, CutFlow, SampleProjection, SampleRegion, SampleResult
from hepsom.results.estimates import Count, Estimate, rounded, scaled
from hepsom.stats.histogram import BinContent, Histogram
from hepsom.stats.significance import CONFIDENCE
from hepsom.store.manifest import Manifest
from hepsom.store.samples import cross_section_fb, filtered_weight
from hepsom.variables import VARIABLES

M_BB_EDGES = np.linspace(0, 200, 21)
DRAWN = "drawn"  # the tagging that checks truth tagging


@dataclass(frozen=True)
class Layout:
    """What a stream's rows offer. It is the same for each of its parts."""

    columns: Sequence[str]
    uses_tagger: bool
    score_cuts: Mapping[str, float]  # by flavour, where tags are cuts on a file's scores

    def __add__(self, other: "Layout") -> "Layout":
        return self


def fill_cut_flow(batch: Batch) -> Sums:
    """Gives `layout`, `cut_flow`, and the `weights` of held-out and of preselected jets."""
    rows, card = batch.held_out, batch.card
    for region in card.analysis.regions:
        # A table need not have the variables of a base card's regions. Any other name is a mistake.
        names = [cut.variable for cut in card.analysis.comparisons(region) if cut.variable not in VARIABLES]
        rows.require(f"analysis.regions.{region}", names)
    scores = [flavour for flavour in "bc" if f"{flavour}_score" in rows.jets.subjets]
    return Sums(
        layout=Layout(rows.names, rows.uses_tagger, {name: batch.reader.min_score(name) for name in scores}),
        cut_flow=CutCounts.of(card, batch.reader.sample, rows),
        weights=Extremes.of([rows["weight"], rows["weight"][rows["preselected"]]]),
    )


def fill_projection(batch: Batch, shown: Callable[[Rows], Rows] | None = None) -> Sums:
    """Where the jets land, with tags drawn once. A `preselected` stream gives its preselected ones."""
    rows = batch.held_out
    if batch.reader.stream == "preselected":
        rows = rows.take(rows["preselected"])
    rows = shown(rows) if shown else rows
    assert batch.reader.placement
    return Sums(projection=rows.histogram(rows["node"], len(batch.reader.placement.node_cluster)))


@dataclass(frozen=True)
class RegionFill:
    """Gives `regions`: by name, a `total`, `clusters`, `classes`, `m_bb`, and other taggings' totals."""

    class_of_cluster: np.ndarray  # tag classes, with any cluster that has none in a last one
    other_taggings: Mapping[str, Tagging]

    def __call__(self, batch: Batch) -> Sums:
        card, regions = batch.card, Sums()
        for region in card.analysis.regions:
            cuts = card.analysis.comparisons(region)
            if not all(cut.variable in batch.population for cut in cuts):
                continue
            rows = batch.tagged(card.tagging)
            passing = rows.take(rows.passes(cuts))
            cluster = passing["cluster"] - 1
            sums = regions[region] = Sums(
                total=passing.histogram(0 * cluster, 1, rows),
                clusters=passing.histogram(cluster, len(self.class_of_cluster), rows),
                classes=passing.histogram(
                    self.class_of_cluster[cluster], self.class_of_cluster.max() + 1, rows
                ),
            )
            if len(others := [cut for cut in cuts if cut.variable != "m_bb"]) < len(cuts):
                shown = rows.take(
                    rows.passes(others) & (rows["m_bb"] >= M_BB_EDGES[0]) & (rows["m_bb"] < M_BB_EDGES[-1])
                )
                bins = np.searchsorted(M_BB_EDGES, shown["m_bb"], side="right") - 1
                sums["m_bb"] = shown.histogram(bins, len(M_BB_EDGES) - 1, rows)
            for name, tagging in self.other_taggings.items() if rows.uses_tagger else ():
                other = batch.tagged(tagging)
                passing = other.take(other.passes(cuts))
                sums[name] = passing.histogram(np.zeros(passing.size, np.int64), 1, other)
        return Sums(regions=regions)


def is_factorised(card: Card, name: str, counts: CutCounts) -> bool:
    """Whether a background has so few preselected events that its shapes come from all its jets."""
    too_few = counts.preselected.effective_events < card.analysis.min_effective_events
    return too_few and name in card.analysis.may_be_empty and card.sample(name).role == "background"


@dataclass(frozen=True)
class Yields:
    """The sums of the stream that gives a sample's yields, with their normalisation."""

    card: Card
    manifest: Manifest
    sums: Sums

    @property
    def sample(self) -> Sample:
        return self.card.sample(self.manifest.sample)

    @property
    def counts(self) -> CutCounts:
        return self.sums["cut_flow"]

    @property
    def layout(self) -> Layout:
        return self.sums["layout"]

    @cached_property
    def factorised(self) -> bool:
        return is_factorised(self.card, self.manifest.sample, self.counts)

    @property
    def population(self) -> BinContent:
        return self.counts.jet if self.factorised else self.counts.preselected

    @cached_property
    def held_out(self) -> float:
        """The share of the events that could have been counted."""
        return 1 - Reader.of(self.card, self.manifest).training_share

    @cached_property
    def generated_weight(self) -> float:
        return self.manifest.sum_weights * self.held_out

    @property
    def produced(self) -> Estimate:
        cross_section = cross_section_fb(self.card, self.manifest)
        if cross_section is None:
            return Estimate(reason="it has no cross section")
        return Estimate(value=self.card.analysis.luminosity * cross_section * self.sample.branching_ratio)

    @property
    def events_per_weight(self) -> float | None:
        """What a unit of weight in the `population` stands for, a signal's at the card's parameter value."""
        rate = self._rate.value
        return rate and rate * (self.card.analysis.signal_branching if self.sample.role == "signal" else 1)

    @property
    def uncertainty(self) -> float:
        """Of the rate: the card's, and that of the few preselected events of a factorised sample."""
        own, rate = self.sample.uncertainty, self._rate
        from_few = rate.error / rate.value if rate.value and rate.error else 0
        systematics = self.card.systematics
        stated = systematics.normalisation if own is None else own
        return math.hypot(stated if systematics.enabled else 0, from_few)

    def jet_efficiency(self) -> Count:
        return _efficiency(self.counts.jet, self.generated_weight)

    def efficiency(self, content: BinContent) -> Count:
        """Of cuts that include the lepton's."""
        return scaled(_efficiency(content, self.generated_weight), self.card.analysis.trigger_efficiency)

    def expected(self, content: BinContent) -> Count:
        """The events produced x sum of passing weights / sum of generated weights."""
        if not self.factorised:
            return product(self.efficiency(content), self.produced)
        preselected = self.efficiency(self.counts.preselected)
        if not preselected.events:
            return product(preselected, self.produced)
        return product(product(preselected, share(content, self.counts.jet)), self.produced)

    def in_region(self, region: str, tagging: str = "total") -> BinContent:
        """An empty count gets the error of one event, so that it cannot pass for a precise zero."""
        sums = self.sums["regions"][region]
        content = sums.get(tagging, sums["total"]).content()
        return content if content.events else BinContent(square=self.typical_weight(self.population) ** 2)

    def bounds(self, region: str) -> Bounds | None:
        produced, counts = self.produced.value, self.counts
        if not self.factorised or produced is None or self.generated_weight <= 0:
            return None
        events_per_weight = produced * self.card.analysis.trigger_efficiency / self.generated_weight
        unconditional = upper_limit(counts.preselected, self._heaviest_event) * events_per_weight
        if counts.jet.weight <= 0:
            return Bounds(
                unconditional=unconditional, independent_jet=unconditional, independent_cuts=unconditional
            )
        passing = self.sums["regions"][region]["total"].content()
        in_region = self._share_limit(passing) * counts.jet.weight * events_per_weight
        independent_jet = min(in_region * self._share_limit(counts.preselected), unconditional)
        both_cuts = in_region * self._share_limit(counts.lepton) * self._share_limit(counts.met_alone)
        return Bounds(
            unconditional=unconditional,
            independent_jet=independent_jet,
            independent_cuts=min(both_cuts, independent_jet),
        )

    def result(
        self, regions: Sequence[str], jet_efficiency: Count, projection: SampleProjection
    ) -> SampleResult:
        lepton, met = map(self.efficiency, (self.counts.lepton, self.counts.preselected))
        weights: Extremes = self.sums["weights"]
        return SampleResult(
            label=self.sample.label or self.manifest.sample,
            role=self.sample.role,
            stream=self.manifest.stream,
            generated=self.manifest.generated,
            held_out=self.held_out,
            cross_section_fb=cross_section_fb(self.card, self.manifest),
            branching=self.sample.branching_factors,
            produced=self.produced,
            cut_flow=CutFlow(jet=jet_efficiency, lepton=lepton, met=met),
            weight_range=(weights.low[1], weights.high[1]) if np.isfinite(weights.low[1]) else None,
            factorised=self.factorised,
            regions={region: self._region_result(region) for region in regions},
            projection=projection,
        )

    def projection(self, node_cluster: np.ndarray) -> SampleProjection:
        nodes: Histogram = self.sums["projection"]
        whole = nodes.content()
        return SampleProjection(
            population=("held-out " if self.held_out < 1 else "") + self.manifest.stream,
            jets=whole.events,
            cluster_shares=[share(part, whole) for part in nodes.merged(node_cluster - 1).contents()],
            node_shares=rounded(nodes.expected * (1 / whole.weight if whole.weight > 0 else 0)),
        )

    def _region_result(self, region: str) -> SampleRegion:
        sums, population = self.sums["regions"][region], self.population
        return SampleRegion(
            share=share(sums["total"].content(), population),
            drawn_share=share(sums.get(DRAWN, sums["total"]).content(), population),
            expected=self.expected(self.in_region(region)),
            expected_by_cluster=[self.expected(part) for part in sums["clusters"].contents()],
            m_bb=[share(part, population) for part in sums["m_bb"].contents()] if "m_bb" in sums else [],
            bounds=self.bounds(region),
        )

    @cached_property
    def _rate(self) -> Count:
        """Events for a unit of weight. Only a factorised sample's has an error."""
        if not self.factorised:
            return self.expected(BinContent(events=1, weight=1))
        preselected, weight = (
            product(self.efficiency(self.counts.preselected), self.produced),
            self.counts.jet.weight,
        )
        return scaled(preselected, 1 / weight if weight > 0 else 0)

    @property
    def _heaviest_event(self) -> float:
        """The weight to allow for an unseen event: that of one that the filters all but dropped."""
        manifest, largest = self.manifest, float(self.sums["weights"].high[0])
        mean = abs(manifest.sum_weights) / max(manifest.generated, 1)
        return max(largest, mean * filtered_weight(self.card, manifest))

    def _share_limit(self, content: BinContent) -> float:
        """95% limit on a share of the selected jets."""
        jet = self.counts.jet
        if content.effective_events < 1:
            return min(upper_limit(content, self.typical_weight(jet)) / jet.weight, 1)
        equivalent = BinContent(events=round(content.effective_events), weight=content.weight)
        return min(upper_limit(equivalent, self.typical_weight(content)) / jet.weight, 1)

    def typical_weight(self, content: BinContent) -> float:
        return content.square / content.weight if content.weight > 0 else self._heaviest_event


def as_count(content: BinContent, factor: float) -> Count:
    """`factor` times the sum of weights, with its Poisson error."""
    return Count(
        value=content.weight * factor,
        error=math.sqrt(content.square) * abs(factor),
        events=content.events,
        effective_events=content.effective_events,
    )


def share(part: BinContent, whole: BinContent) -> Count:
    """The ratio r of two sums over the same events. Its variance is sum (x - r w)^2 / (sum w)^2."""
    if whole.weight <= 0:
        return Count(reason="the weights add up to 0 or less" if whole.events else "there are no such jets")
    ratio = part.weight / whole.weight
    spread = part.square - 2 * ratio * part.overlap + ratio**2 * whole.square
    return Count(
        value=ratio,
        error=math.sqrt(max(spread, 0)) / whole.weight,
        events=part.events,
        effective_events=part.effective_events,
    )


def product(count: Count, factor: Estimate) -> Count:
    if factor.value is None:
        return Count(reason=factor.reason, events=count.events, effective_events=count.effective_events)
    return scaled(count, factor.value, factor.error or 0)


def upper_limit(content: BinContent, event_weight: float) -> float:
    """95% Poisson limit on a sum of weights, the events beyond those seen having `event_weight` each."""
    unseen = float(gammainccinv(content.events + 1, 1 - CONFIDENCE)) - content.events
    return max(content.weight, 0) + unseen * event_weight


def _efficiency(content: BinContent, generated_weight: float) -> Count:
    if generated_weight <= 0:
        return Count(reason="its generated weights add up to 0 or less")
    return as_count(content, 1 / generated_weight)
