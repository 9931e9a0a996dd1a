"""One sample's yields: from sums of weights to events."""

from dataclasses import dataclass, field

from hepsom.config.analysis import Multiplicity
from hepsom.config.samples import Sample
from hepsom.results.analysis import Bounds, CutFlow, SampleRegion
from hepsom.results.estimates import Count, Estimate
from hepsom.stats.counting import Histogram, Sums, as_count, scaled, share, upper_limit

NO_CROSS_SECTION = "it has no cross section"


@dataclass
class RegionSums:
    total: Sums = field(default_factory=Sums)
    by_cluster: Histogram = field(default_factory=Histogram)
    by_paper_cluster: Histogram = field(default_factory=Histogram)
    m_bb: Histogram = field(default_factory=Histogram)
    drawn: Sums = field(default_factory=Sums)  # with tags drawn once
    fitted_tagger: Sums | None = None  # with the tagger fitted to the paper, for the walk


@dataclass
class SampleSums:
    """All are over leading jets that did not train the map."""

    jet: Sums = field(default_factory=Sums)
    lepton: Sums = field(default_factory=Sums)
    met_alone: Sums = field(default_factory=Sums)
    preselected: Sums = field(default_factory=Sums)
    largest_weight: float = 0
    factorised: bool = False  # the regions' sums are then over all jets, not the preselected ones
    regions: dict[str, RegionSums] = field(default_factory=dict)

    @property
    def population(self) -> Sums:
        return self.jet if self.factorised else self.preselected


@dataclass(frozen=True)
class Yields:
    """A sample's sums with their normalisation."""

    sample: Sample
    multiplicity: Multiplicity
    sums: SampleSums
    jet_efficiency: Count  # of the jet cuts alone, which a stream filtered for leptons cannot tell
    generated_weight: float  # of the events that could have been counted
    heaviest_event: float  # the largest weight to allow for an event that was not seen
    luminosity: float
    trigger_efficiency: float
    cross_section_fb: float | None

    @property
    def paper_branching_ratio(self) -> float:
        return self.sample.branching_ratio / self.multiplicity.lepton_flavours / self.multiplicity.assignments

    def produced(self, *, paper_convention: bool = False) -> Estimate:
        if self.cross_section_fb is None:
            return Estimate(reason=NO_CROSS_SECTION)
        ratio = self.paper_branching_ratio if paper_convention else self.sample.branching_ratio
        return Estimate(value=self.luminosity * self.cross_section_fb * ratio)

    def cut_flow(self) -> CutFlow:
        lepton, met = map(self.efficiency, (self.sums.lepton, self.sums.preselected))
        return CutFlow(jet=self.jet_efficiency, lepton=lepton, met=met)

    def efficiency(self, sums: Sums) -> Count:
        """Of cuts that include the lepton's."""
        return scaled(efficiency(sums, self.generated_weight), self.trigger_efficiency)

    def events_per_weight(self) -> Count:
        """What a unit of weight in the `population` stands for. Only a factorised sample's has an error."""
        if not self.sums.factorised:
            return self.expected(Sums(events=1, weight=1, square=1)).model_copy(update={"error": 0})
        preselected = _times(self.efficiency(self.sums.preselected), self.produced())
        return scaled(preselected, 1 / self.sums.jet.weight if self.sums.jet.weight > 0 else 0)

    def expected(self, sums: Sums) -> Count:
        """The events produced x sum of passing weights / sum of generated weights."""
        if not self.sums.factorised:
            return _times(self.efficiency(sums), self.produced())
        preselected = self.efficiency(self.sums.preselected)
        if not preselected.events:
            return _times(preselected, self.produced())
        return _times(_times(preselected, share(sums, self.sums.jet)), self.produced())

    def paper_convention(self, sums: Sums) -> Count:
        """The paper's equation 5, in which every produced event counts as preselected."""
        if self.sums.factorised:
            return Count(reason="too few of its events pass the preselection")
        return _times(share(sums, self.sums.preselected), self.produced(paper_convention=True))

    def in_region(self, name: str, paper_names: list[str]) -> SampleRegion:
        sums, population = self.sums.regions[name], self.sums.population
        return SampleRegion(
            share=share(sums.total, population),
            drawn_share=share(sums.drawn, population),
            expected=self.expected(self.never_certain(sums.total)),
            expected_by_cluster=[self.expected(part) for part in sums.by_cluster],
            paper_convention=self.paper_convention(self.never_certain(sums.total)),
            paper_convention_by_cluster={
                cluster: self.paper_convention(part)
                for cluster, part in zip(paper_names, sums.by_paper_cluster, strict=True)
            },
            m_bb=[share(part, population) for part in sums.m_bb],
            bounds=self.bounds(name),
        )

    def never_certain(self, sums: Sums) -> Sums:
        """An empty count gets the error of one event, so that it cannot pass for a precise zero."""
        return sums if sums.events else Sums(square=self._typical_weight(self.sums.population) ** 2)

    def bounds(self, region: str) -> Bounds | None:
        produced, sums = self.produced().value, self.sums
        if not sums.factorised or produced is None or self.generated_weight <= 0:
            return None
        events_per_weight = produced * self.trigger_efficiency / self.generated_weight
        unconditional = upper_limit(sums.preselected, self.heaviest_event) * events_per_weight
        if sums.jet.weight <= 0:
            return Bounds(
                unconditional=unconditional, independent_jet=unconditional, independent_cuts=unconditional
            )
        in_region = self._share_limit(sums.regions[region].total) * sums.jet.weight * events_per_weight
        independent_jet = min(in_region * self._share_limit(sums.preselected), unconditional)
        both_cuts = in_region * self._share_limit(sums.lepton) * self._share_limit(sums.met_alone)
        return Bounds(
            unconditional=unconditional,
            independent_jet=independent_jet,
            independent_cuts=min(both_cuts, independent_jet),
        )

    def _share_limit(self, sums: Sums) -> float:
        """95% limit on a share of the selected jets."""
        jet = self.sums.jet
        if sums.effective_events < 1:
            return min(upper_limit(sums, self._typical_weight(jet)) / jet.weight, 1)
        equivalent = Sums(events=round(sums.effective_events), weight=sums.weight)
        return min(upper_limit(equivalent, self._typical_weight(sums)) / jet.weight, 1)

    def _typical_weight(self, sums: Sums) -> float:
        return sums.square / sums.weight if sums.weight > 0 else self.heaviest_event


def efficiency(sums: Sums, generated_weight: float) -> Count:
    if generated_weight <= 0:
        return Count(reason="its generated weights add up to 0 or less")
    return as_count(sums, 1 / generated_weight)


def _times(count: Count, factor: Estimate) -> Count:
    if factor.value is None:
        return Count(reason=factor.reason, events=count.events, effective_events=count.effective_events)
    return scaled(count, factor.value, factor.error or 0)
