"""Card sections that are cheap to change: nothing here causes a simulation."""

import math
import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from hepsom.config.base import Count, Luminosity, NonNegative, Positive, Probability, Section, unknown_name

Factor = Annotated[float, Field(gt=0, le=1e18)]
DEFAULT_FEATURES = (
    *("n_b", "n_c", "n_light", "pt_b", "pt_c", "de_b1", "de_b2", "de_c"),
    *("dx_cj", "dx_bj", "dx_cb", "tau21", "tau32"),
)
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
    return {"stated": stated}


class Tagging(Section):
    tagger: str = "stated"
    """`stated` (70% of b and 40% of c subjets), or one that you add to `taggers`."""
    taggers: dict[str, Tagger] = Field(default_factory=built_in_taggers)
    """Efficiencies and mistag rates, by name."""
    weighted: bool = True
    """Yields sum over a jet's possible tags, weighted by their chances. false draws the tags once."""
    min_probability: Annotated[float, Field(ge=1e-5, le=1)] = 0.001
    """Rarer sets of tags are sampled, at a compensating weight, rather than all listed."""
    min_b_score: float | None = None
    """Where a file gives subjets a b score, this cut replaces the tagger. Unset: its medium working point."""
    min_c_score: float | None = None
    """The same for a c score, which has no default."""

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
    names: Annotated[tuple[str, ...], Field(min_length=1, max_length=1000)] = DEFAULT_FEATURES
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
                comparisons = [Comparison(variable, sign, float(value))]
            case [low, "<" | "<=" as first, variable, "<" | "<=" as second, high]:
                above = Comparison(variable, first.replace("<", ">"), float(low))
                comparisons = [above, Comparison(variable, second, float(high))]
            case _:
                comparisons = []
    except ValueError:
        comparisons = []
    if not comparisons or not all(
        name and "=" not in name and math.isfinite(number) for name, _, number in comparisons
    ):
        raise ValueError(f'cannot read the cut {text!r:.80}; write it as "n_b >= 2" or "110 <= m_bb <= 140"')
    if comparisons[0].value > comparisons[-1].value:
        raise ValueError(f"nothing can pass the cut {text!r}; put the lower limit first")
    return comparisons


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
    """How many lepton flavours, and how many choices of the hadronic top, a sample's rate counts."""

    lepton_flavours: Annotated[int, Field(ge=1, le=3)] = 1
    assignments: Annotated[int, Field(ge=1, le=2)] = 1


class Analysis(Section):
    luminosity: Luminosity = 3000
    """Integrated luminosity in 1/fb."""
    trigger_efficiency: Annotated[float, Field(gt=0, le=1)] = 1
    """Chance that an event with the preselection's lepton is recorded."""
    tables_are_preselected: bool = False
    """A feature table that lacks a column of the preselection has passed that cut. false refuses it."""
    regions: Annotated[dict[str, tuple[str, ...]], Field(max_length=100)] = Field(default_factory=dict)
    """Each signal region's cuts, applied after the preselection. false drops one of the base card's."""
    headline_region: str | None = None
    """The region that the report leads with. Unset: the first."""
    parameter: Annotated[str, Field(min_length=1, max_length=60)] | None = None
    """Name of the parameter of interest. Unset: the signal strength, or a branching ratio if it is not 1."""
    signal_branching: Factor = 1
    """The parameter's value. It multiplies every signal sample."""
    other_branchings: tuple[Factor, ...] = ()
    """Further values for the table of significances."""
    background_systematic: Probability = 0.05
    """Relative uncertainty on the background, for the second of each pair of significances."""
    min_effective_events: Annotated[float, Field(ge=1)] = 10
    """No significance is given for a signal or background that rests on fewer simulated events."""
    may_be_empty: tuple[str, ...] = ()
    """Backgrounds that get an upper bound if no event passes. Any other such one stops the significance."""
    paper_tables: bool = False
    """Also count as arXiv:2503.09247 does, and show its numbers beside ours."""
    included: dict[str, Multiplicity] = Field(default_factory=dict)
    """For `paper_tables`: the factors that the rate of a sample that is not built in already holds."""
    clusters: Clusters = Clusters()

    @model_validator(mode="before")
    @classmethod
    def _drop_disabled(cls, table: Any) -> Any:
        if not isinstance(table, dict) or not isinstance(regions := table.get("regions"), dict):
            return table
        if regions.get(str(table.get("headline_region"))) is False:
            table = table | {"headline_region": None}
        return table | {"regions": {name: cuts for name, cuts in regions.items() if cuts is not False}}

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

    @property
    def parameter_name(self) -> str:
        return self.parameter or ("signal strength" if self.signal_branching == 1 else "branching ratio")
