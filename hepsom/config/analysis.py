"""Card sections that are cheap to change: nothing here causes a simulation."""

import math
import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from hepsom.config.base import Count, Luminosity, NonNegative, Positive, Probability, Section, unknown_name

PAPER_FEATURES = (
    *("n_b", "n_c", "n_light", "pt_b", "pt_c", "de_b1", "de_b2", "de_c"),
    *("dx_cj", "dx_bj", "dx_cb", "tau21", "tau32"),
)
PAPER_REGIONS = {
    "SR-I": ("n_subjets >= 3", "n_b >= 2", "110 <= m_bb <= 140"),
    "SR-II": ("n_subjets >= 3", "n_b >= 2", "n_c > 0", "110 <= m_bb <= 140"),
    "SR-III": ("n_subjets >= 3", "n_b > 0", "n_c > 0"),
}
# What a feature or a cut may name for reconstructed jets. A feature table offers its own columns.
JET_VARIABLES = (
    *PAPER_FEATURES,
    *("m_bb", "m_b1x", "m_b2x", "m_bx_min", "m_w"),
    *("jet_pt", "jet_eta", "jet_phi", "jet_mass", "n_subjets"),
    *("n_leptons", "lepton_pt", "lepton_eta", "lepton_phi", "lepton_id", "met", "met_phi"),
)
CLUSTER = "cluster"

COMPARISONS: dict[str, Callable[[Any, float], Any]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}


class Rate(Section):
    """A chance, constant + slope pT + height tanh(rise pT) / (1 + fall pT). A plain number is a constant."""

    constant: Probability = 0
    slope: float = 0
    height: Probability = 0
    rise: NonNegative = 0
    fall: NonNegative = 0

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        return {"constant": value} if isinstance(value, int | float) else value


class Tagger(Section):
    """Chances by true flavour. The c tag is tried on subjets that were not b-tagged."""

    b_as_b: Rate
    c_as_b: Rate
    light_as_b: Rate
    c_as_c: Rate
    b_as_c: Rate
    light_as_c: Rate

    def with_rate_times(self, name: str, factor: float) -> "Tagger":
        rate = getattr(self, name)
        scaled = {term: getattr(rate, term) * factor for term in ("constant", "slope", "height")}
        return self.model_copy(update={name: rate.model_copy(update=scaled)})


def built_in_taggers() -> dict[str, Tagger]:
    stated = Tagger(
        b_as_b=Rate(constant=0.70),
        c_as_b=Rate(height=0.25, rise=0.018, fall=0.0013),
        light_as_b=Rate(constant=0.01, slope=3.8e-5),
        c_as_c=Rate(constant=0.40),
        b_as_c=Rate(constant=0.20),
        light_as_c=Rate(constant=0.01),
    )
    table3 = Tagger(
        b_as_b=Rate(constant=0.935),
        c_as_b=Rate(constant=0.12),
        light_as_b=Rate(),
        c_as_c=Rate(constant=0.29),
        b_as_c=Rate(constant=0.86),
        light_as_c=Rate(constant=0.016),
    )
    return {"stated": stated, "table3": table3}


class Tagging(Section):
    tagger: str = "stated"
    """`stated` (the paper's text), `table3` (fitted to its Table 3) or one that you add to `taggers`."""
    taggers: dict[str, Tagger] = Field(default_factory=built_in_taggers)
    """Efficiencies and mistag rates, by name."""
    weighted: bool = True
    """Yields sum over a jet's possible tags, weighted by their chances. false draws the tags once."""
    min_probability: Annotated[float, Field(ge=1e-5, le=1)] = 0.001
    """Rarer sets of tags are sampled, at a compensating weight, rather than all listed."""
    min_b_score: float = 0.5
    """Where a file gives subjets a b score, this cut replaces the tagger."""
    min_c_score: float = 0.5
    """The same for the c score."""

    @model_validator(mode="after")
    def _check_tagger(self) -> Self:
        if self.tagger not in self.taggers:
            raise ValueError(unknown_name("tagger", self.tagger, self.taggers))
        return self

    @property
    def label(self) -> str:
        """The tagger's name, marked if a built-in one was changed."""
        rates = self.taggers[self.tagger]
        return self.tagger + ("" if built_in_taggers().get(self.tagger, rates) == rates else " (modified)")


class Features(Section):
    names: Annotated[tuple[str, ...], Field(min_length=1, max_length=1000)] = PAPER_FEATURES
    """What the map is trained on."""
    w_mass: Positive = 80.4
    """The light subjet is the one that best fits a W of this mass, in GeV."""
    w_width: Positive = 10
    """Resolution of the W mass in that chi-square."""
    top_mass: Positive = 172.5
    """The top mass in that chi-square."""
    top_width: Positive = 15
    """Resolution of the top mass in that chi-square."""

    @field_validator("names")
    @classmethod
    def _check_distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name!r} is named twice")
        return names


class Comparison(NamedTuple):
    variable: str
    sign: str
    value: float


def parse_cut(text: str) -> list[Comparison]:
    """The comparisons in "n_b >= 2" or "110 <= m_bb <= 140". The text is only split, never evaluated."""
    try:
        match [word.strip() for word in re.split(f"({'|'.join(COMPARISONS)})", text)]:
            case [variable, sign, value]:
                found = [Comparison(variable, sign, float(value))]
            case [low, "<" | "<=" as first, variable, "<" | "<=" as second, high]:
                above = Comparison(variable, first.replace("<", ">"), float(low))
                found = [above, Comparison(variable, second, float(high))]
            case _:
                found = []
    except ValueError:
        found = []
    if not found or not all(name and "=" not in name and math.isfinite(number) for name, _, number in found):
        raise ValueError(f'cannot read the cut {text!r:.80}; write it as "n_b >= 2" or "110 <= m_bb <= 140"')
    if found[0].value > found[-1].value:
        raise ValueError(f"nothing can pass the cut {text!r}; put the lower limit first")
    return found


class Clusters(Section):
    count: Annotated[int, Field(ge=1, le=100)] | None = None
    """How many clusters to cut the map into. If unset, the settings below decide."""
    min_ridge: Positive = 0.3
    """Touching basins of the U-matrix merge if the ridge between them is lower, in features' ranges."""
    min_gap: Positive = 0.29
    """Any two basins merge if the gap between their jets is narrower, in features' ranges."""
    min_share: Probability = 0.0005
    """A cluster with a smaller share of the training jets joins the nearest one."""
    min_jets: Count = 8
    """So does one with fewer training jets."""


class Multiplicity(Section):
    """The factors of a sample's rate that the paper's convention leaves out."""

    lepton_flavours: Annotated[int, Field(ge=1, le=3)] = 1
    assignments: Annotated[int, Field(ge=1, le=2)] = 1


class Analysis(Section):
    luminosity: Luminosity = 3000
    """Integrated luminosity in 1/fb."""
    trigger_efficiency: Annotated[float, Field(gt=0, le=1)] = 1
    """Chance that an event with the preselection's lepton is recorded."""
    regions: Annotated[dict[str, tuple[str, ...]], Field(max_length=100)] = PAPER_REGIONS
    """Each signal region's cuts, applied after the preselection. false drops one of the base card's."""
    headline_region: str | None = None
    """The region that the report leads with. If unset, SR-II, or else the first."""
    signal_branching: Annotated[float, Field(gt=0, le=1)] = 5e-4
    """BR(t -> cH), which multiplies every signal sample. Set 1 for a signal that needs no such factor."""
    other_branchings: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (1e-3, 3e-4)
    """Further values for the table of significances."""
    background_systematic: Probability = 0.05
    """Relative uncertainty on the background, for the second of each pair of significances."""
    min_effective_events: Annotated[float, Field(ge=1)] = 10
    """No significance is given for a signal or background that rests on fewer simulated events."""
    may_be_empty: tuple[str, ...] = ("qcd",)
    """Backgrounds that get an upper bound if no event passes. Any other such one stops the significance."""
    included: dict[str, Multiplicity] = Field(default_factory=dict)
    """By sample that is not built in: the factors that its cross section or `branching` already holds."""
    clusters: Clusters = Clusters()

    @field_validator("regions", mode="before")
    @classmethod
    def _drop_disabled(cls, regions: Any) -> Any:
        if not isinstance(regions, dict):
            return regions
        return {name: cuts for name, cuts in regions.items() if cuts is not False}

    @model_validator(mode="after")
    def _check_regions(self) -> Self:
        for name in self.regions:
            try:
                self.comparisons(name)
            except ValueError as error:
                raise ValueError(f"regions.{name}: {error}") from None
        if self.headline_region is not None and self.headline_region not in self.regions:
            raise ValueError("headline_region: " + unknown_name("region", self.headline_region, self.regions))
        return self

    def comparisons(self, region: str) -> list[Comparison]:
        return [comparison for cut in self.regions[region] for comparison in parse_cut(cut)]
