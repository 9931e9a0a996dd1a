"""What an analysis finds: the records of results.json. Errors are those of the simulation's size alone."""

from collections.abc import Sized
from typing import Any, Self

from pydantic import Field, model_validator

from hepsom.config.samples import Role, Stream
from hepsom.config.searches import Method
from hepsom.results.estimates import RESULTS_FORMAT, Count, Estimate, Record


def _for_paper_tables(**default: Any) -> Any:
    """A field that only `analysis.paper_tables` fills. Other results do not have the key."""
    return Field(**default, exclude_if=lambda value: value is None or value in ([], {}) or value is False)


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
    """Events, with every efficiency. A signal's are with the parameter of interest at 1."""
    expected_by_cluster: list[Count]
    paper_convention: Count | None = _for_paper_tables(default=None)
    """Cross section x the paper's branching ratios x luminosity x `share`."""
    paper_convention_by_cluster: dict[str, Count] = _for_paper_tables(default_factory=dict)
    """By the paper's names of the clusters."""
    m_bb: list[Count]
    """Shares in the bins of `Results.m_bb_edges`, without the cut on m_bb. Empty if there is no such cut."""
    bounds: Bounds | None


class SampleProjection(Record):
    population: str
    """Which of the sample's jets were projected."""
    jets: int
    cluster_shares: list[Count]
    paper_cluster_shares: dict[str, Count] = _for_paper_tables(default_factory=dict)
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
    lepton_flavours: int | None = _for_paper_tables(default=None)
    assignments: int | None = _for_paper_tables(default=None)
    paper_branching_ratio: float | None = _for_paper_tables(default=None)
    """What multiplies the cross section for one lepton flavour and one assignment."""
    produced: Estimate
    """Cross section x all branching ratios x luminosity."""
    produced_paper_convention: Estimate | None = _for_paper_tables(default=None)
    """With one lepton flavour and one assignment."""
    cut_flow: CutFlow
    weight_range: tuple[float, float] | None = None
    """The least and the greatest weight of its preselected events."""
    factorised: bool
    """Too few events pass the preselection, so its efficiency multiplies the regions' shares of all jets."""
    regions: dict[str, SampleRegion]
    projection: SampleProjection
    blind: bool = False
    """These data's `regions` are hidden, and their projection is that of the visible events."""


class Significance(Record):
    branching: float
    statistical: Estimate
    with_systematic: Estimate
    with_bounds: Estimate
    """No systematic, and each factorised background at its `independent_jet` limit."""


class Totals(Record):
    signal: Count
    """With the parameter of interest at 1."""
    background: Count
    significances: list[Significance]
    """The first is for the card's `signal_branching`."""


class RegionResult(Record):
    cuts: list[str]
    expected: Totals
    paper_convention: Totals | None = _for_paper_tables(default=None)


class Step(Record):
    """One line of the walk from the paper's convention to the headline. Each includes those before it."""

    change: str
    signal: Estimate
    """For the card's `signal_branching`."""
    background: Estimate
    significance: Estimate


class MapCluster(Record):
    number: int
    content: str
    paper_name: str | None = _for_paper_tables(default=None)
    purity: float | None
    """Share of its training jets that have the tags by which it is described."""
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
    clusters: list[MapCluster]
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


class Bin(Record):
    signal: Count
    """At the card's value of the parameter of interest."""
    background: Count
    samples: dict[str, Count]
    heavy_flavour_share: float | None
    """Of the background, in jets with two or more true b subjets."""


class Sensitivity(Record):
    significance: Estimate = Estimate()
    """Median, at the card's value of the parameter of interest."""
    limit: Estimate = Estimate()
    """Median 95% CLs upper limit on that parameter, if there is no signal."""
    bands: list[float] = Field(default_factory=list)
    """The limit at -2, -1, 0, 1 and 2 sigma. Empty if the last has no bound."""
    pseudo_experiments: int = 0
    """From which the limit comes. At 0 it is from the asymptotic formulae."""


class MethodResult(Record):
    reason: str | None = None
    """Why there are no numbers, if there are none."""
    bins: list[Bin] = Field(default_factory=list)
    """In rising s/b."""
    edges: list[float] = Field(default_factory=list)
    """The scores at which the bins after the first start, in the first fold."""
    signal_over_root_background: Estimate = Estimate()
    """Of the bins, added in quadrature."""
    gain: Estimate = Estimate()
    """That over `LikelihoodResult.reference`."""
    statistical: Sensitivity = Sensitivity()
    without_mc_statistics: Sensitivity = Sensitivity()
    """With systematics, as if the simulation were endless."""
    with_systematics: Sensitivity = Sensitivity()
    """With the MC statistics too."""
    node_bins: list[list[int]] = Field(default_factory=list)
    """Of a map: each node's bin in the first fold, by row and column."""
    relevance: list[float] = Field(default_factory=list)
    """Of the supervised map: how much each feature counts."""


class Reach(Record):
    luminosity: float
    least_background: float
    """Expected events in the emptiest bin."""
    statistical: Sensitivity
    without_mc_statistics: Sensitivity = Sensitivity()
    with_systematics: Sensitivity


class Yield(Record):
    """Of one bin, before or after a fit."""

    samples: dict[str, float]
    background_error: float


class FittedBin(Record):
    data: int
    prefit: Yield
    postfit: Yield


class FittedParameter(Record):
    """A nuisance's pull, in its own standard deviations, or a floating background's factor."""

    name: str
    value: float
    error: float
    is_free: bool
    impact: tuple[float, float] | None = None
    """On the strength, of holding this parameter one fitted error higher, and lower."""


class FitToData(Record):
    samples: list[str]
    bins: list[FittedBin]
    goodness_of_fit_p: float | None
    """Against the saturated model. Null if there are no more bins than free factors."""
    parameters: list[FittedParameter]
    """By falling impact or, with no signal, by falling pull."""
    pseudo_experiments: int
    """From which the p-values come. At 0 they are from the asymptotic formulae."""


class Observed(FitToData):
    strength: Estimate
    """The best fit, which cannot be negative. At 1 the parameter of interest has the card's value."""
    strength_interval: tuple[float, float | None]
    """At 68%, from the profile likelihood."""
    significance: Estimate
    """Local, and 0 for a deficit."""
    limit: Estimate
    """95% CLs upper limit on the parameter of interest."""
    bands: list[float]
    """The limit expected at -2, -1, 0, 1 and 2 sigma, from the background as it fits the data."""


class LikelihoodResult(Record):
    method: Method
    """The one that `luminosities` and workspace.json are for."""
    reason: str | None = None
    """Why there are no numbers, if there are none."""
    cuts: list[str] = Field(default_factory=list)
    features: list[str] = Field(default_factory=list)
    """Of the supervised map, k-means and the trees."""
    reference: Estimate = Estimate()
    """S / sqrt(B) of the cuts of the headline region."""
    methods: dict[Method, MethodResult] = Field(default_factory=dict)
    luminosities: list[Reach] = Field(default_factory=list)
    folds: int | None = None
    left_out: list[str] = Field(default_factory=list)
    """Backgrounds of `analysis.may_be_empty` of which no event passed the preselection."""
    enlarge: dict[str, float] = Field(default_factory=dict)
    """Factors on backgrounds' simulated events with which the MC statistics would cost a tenth of Z."""
    visible_fit: FitToData | None = None
    """Of the background alone, to the data in the bins that are not blinded."""
    observed: Observed | None = None
    """Only with `--unblind`."""


class PointResult(Record):
    """The signals at one point, as a hypothesis of their own."""

    point: dict[str, float]
    samples: list[str]
    cross_section_fb: float | None
    """Of those signals with all their branching factors, and the parameter of interest at 1."""
    regions: dict[str, Totals]
    likelihood: LikelihoodResult | None = None


class Spectrum(Record):
    """Data and background in the bins of one variable. The end bins hold all beyond them."""

    edges: list[float]
    data: list[int]
    backgrounds: dict[str, list[float]]
    error: list[float]
    """Of the background: its MC statistics and every systematic, before any fit."""


class DataComparison(Record):
    """Of the events that are not blinded."""

    samples: list[str]
    variables: dict[str, Spectrum]
    clusters: Spectrum
    blocks: Spectrum
    """Squares of `block_side` nodes a side, along the map's rows."""
    block_side: int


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
    comparable_with_paper: bool = _for_paper_tables(default=False)
    """Whether the cuts, luminosity and roles are the paper's, so that its numbers can stand beside these."""
    headline_region: str | None
    regions: dict[str, RegionResult]
    walk: list[Step] = _for_paper_tables(default_factory=list)
    likelihood: LikelihoodResult | None = None
    points: list[PointResult] = Field(default_factory=list)
    """If the signals have several points. `regions` and `likelihood` above are then those of the first."""
    unblinded: bool = False
    data: DataComparison | None = None
    m_bb_edges: list[float]
    samples: dict[str, SampleResult]
    map: MapResult
    provenance: dict[str, Any]
    """The card, versions, inputs and times. Nothing else differs between two runs of one card."""
