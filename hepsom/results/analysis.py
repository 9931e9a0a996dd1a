"""What an analysis finds: the records of results.json. Errors are those of the simulation's size alone."""

from collections.abc import Sized
from typing import Any, Self

from pydantic import Field, model_validator

from hepsom.config.samples import Role, Stream
from hepsom.results.estimates import RESULTS_FORMAT, Count, Estimate, Record
from hepsom.stats.likelihood_results import LikelihoodResult


class CutFlow(Record):
    """Shares of the generated events that pass each cut and all before it."""

    jet: Count
    lepton: Count
    met: Count


class Bounds(Record):
    """95% upper limits on a yield, from no assumption to the strongest."""

    unconditional: float
    """Every preselected event could be in the region."""
    independent_jet: float
    """The preselection does not depend on the jet."""
    independent_cuts: float
    """The lepton and MET cuts do not depend on each other either."""


class SampleRegion(Record):
    share: Count
    """Of the preselected jets; of all selected ones if the sample is `factorised`."""
    drawn_share: Count
    """The same with tags drawn once, as a check."""
    expected: Count
    """Events, with every efficiency. A signal's are for a branching ratio of 1."""
    expected_by_cluster: list[Count]
    paper_convention: Count
    """Cross section x the paper's branching ratios x luminosity x `share`."""
    paper_convention_by_cluster: dict[str, Count]
    """By the paper's names of the clusters."""
    m_bb: list[Count]
    """Shares in the bins of `Results.m_bb_edges`, without the cut on m_bb. Empty if there is no such cut."""
    bounds: Bounds | None


class Projection(Record):
    population: str
    """Which of the sample's jets were projected."""
    jets: int
    cluster_shares: list[Count]
    paper_cluster_shares: dict[str, Count]
    """The same, summed over the clusters that match each of the paper's."""
    node_shares: list[float]


class SampleResult(Record):
    label: str
    role: Role
    stream: Stream
    """The stream that gives the yields."""
    generated: int
    held_out: float
    """Share of those events that did not train the map. Only they are counted."""
    cross_section_fb: float | None
    branching: dict[str, float]
    lepton_flavours: int
    assignments: int
    paper_branching_ratio: float
    """What multiplies the cross section for one lepton flavour and one assignment."""
    produced: Estimate
    """Cross section x all branching ratios x luminosity."""
    produced_paper_convention: Estimate
    """With one lepton flavour and one assignment."""
    cut_flow: CutFlow
    factorised: bool
    """Too few events pass the preselection, so its efficiency multiplies the regions' shares of all jets."""
    regions: dict[str, SampleRegion]
    projection: Projection


class Significance(Record):
    branching: float
    statistical: Estimate
    with_systematic: Estimate
    with_bounds: Estimate
    """No systematic, and each factorised background at its `independent_jet` limit."""


class Totals(Record):
    signal: Count
    """For a branching ratio of 1."""
    background: Count
    significances: list[Significance]
    """The first is for the card's `signal_branching`."""


class RegionResult(Record):
    cuts: list[str]
    expected: Totals
    paper_convention: Totals


class Step(Record):
    """One line of the walk from the paper's convention to the headline. Each includes those before it."""

    change: str
    signal: Estimate
    """For the card's `signal_branching`."""
    background: Estimate
    significance: Estimate


class Cluster(Record):
    number: int
    content: str
    paper_name: str | None
    purity: float | None
    """Share of its training jets whose tags are those of that cluster of the paper."""
    nodes: int
    training_share: float


class Scores(Record):
    silhouette: Estimate
    davies_bouldin: Estimate


class MapResult(Record):
    """Lists over nodes run along the rows: node = row x columns + column."""

    shape: tuple[int, int]
    training_jets: dict[str, int]
    quantization_error: list[float]
    topographic_error: list[float]
    """After each epoch."""
    clusters: list[Cluster]
    scored_jets: int
    scores: Scores
    k_means_scores: Scores
    node_cluster: list[int]
    node_shares: list[float]
    u_matrix: list[float]
    weight_planes: dict[str, list[float]]
    """Each feature in its own units."""
    unborn_nodes: list[int] = Field(default_factory=list)
    """Those that a growing map never used."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        lists: list[Sized] = [
            self.node_cluster,
            self.node_shares,
            self.u_matrix,
            *self.weight_planes.values(),
        ]
        if any(len(values) != self.shape[0] * self.shape[1] for values in lists):
            raise ValueError("a list over nodes does not fit the map's shape")
        return self


class Results(Record):
    format: int = RESULTS_FORMAT
    luminosity: float
    """In 1/fb."""
    tagger: str
    weighted_tags: bool
    background_systematic: float
    notes: list[str]
    """What a reader must know before quoting a number."""
    missing_samples: list[str]
    """Samples of the card that the folder lacks."""
    comparable_with_paper: bool
    """Whether the cuts, luminosity and roles are the paper's, so that its numbers can stand beside these."""
    headline_region: str | None
    regions: dict[str, RegionResult]
    walk: list[Step]
    likelihood: LikelihoodResult | None = None
    m_bb_edges: list[float]
    samples: dict[str, SampleResult]
    map: MapResult
    provenance: dict[str, Any]
    """The card, versions, inputs and times. Nothing else differs between two runs of one card."""
