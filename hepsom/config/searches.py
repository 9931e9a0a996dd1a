"""Card sections for the searches that use the map itself. Nothing here causes a simulation."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from hepsom.config.analysis import Comparison, parse_cut
from hepsom.config.base import Luminosity, Probability, Section, Uncertainty
from hepsom.config.sources import NuisanceName, Source
from hepsom.config.training import Side

Method = Literal["map", "supervised_map", "tag_counts", "k_means", "boosted_trees"]


class TaggingSystematics(Section):
    """Relative uncertainties of the tagger's rates, each the same for all samples and every pT."""

    b_as_b: Probability = 0.03
    c_as_b: Probability = 0.15
    light_as_b: Probability = 0.2
    c_as_c: Probability = 0.1
    b_as_c: Probability = 0.15
    light_as_c: Probability = 0.2


class Systematics(Section):
    enabled: bool = True
    """`false` takes the simulation as exact, its total too, but for its finite size."""
    normalisation: Uncertainty = 0.1
    """Relative uncertainty of the rate of each sample that sets no `uncertainty`. They are independent."""
    heavy_flavour: Probability = 0.3
    """Relative uncertainty of the background jets that hold two or more true b subjets."""
    scales: Annotated[dict[str, Annotated[float, Field(ge=0, lt=1)]], Field(max_length=100)] = Field(
        default_factory=dict
    )
    """Relative uncertainty of the scale of variables, by name. It moves events between bins and past cuts."""
    luminosity: Probability = 0
    """Relative uncertainty of the luminosity, for all simulated samples together."""
    floating: dict[NuisanceName, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """Free factors, by name, each on the rates of the backgrounds that it lists."""
    sources: Annotated[tuple[Source, ...], Field(max_length=1000)] = ()
    """Your own: each a `name`, its `samples`, and a `rate`, `weight`, `factor`, `scale`, `shift` or
    `alternative`."""
    tagging: TaggingSystematics = TaggingSystematics()


class Likelihood(Section):
    enabled: bool = True
    """Fit bins of falling s/b, for an expected significance and limit."""
    method: Method = "map"
    """What ranks the jets: `map`, `supervised_map`, `tag_counts`, `k_means` or `boosted_trees`."""
    compare: tuple[Method, ...] = ()
    """Methods to show beside it."""
    cuts: tuple[str, ...] = ()
    """Only jets that pass these are fitted, which saves time. They are written as a region's."""
    extra_features: tuple[str, ...] = ("m_bb", "jet_mass", "m_b1x", "m_b2x", "m_bx_min", "m_w")
    """What the supervised map, k-means and the trees see besides `features.names`."""
    shape: tuple[Side, Side] = (60, 70)
    """Rows and columns of the supervised map."""
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    """Each event is ranked by a model that was trained on the other folds, so that all of them count."""
    design_fraction: Annotated[float, Field(ge=0.01, le=1)] = 1
    """Share of the events that may train those models. Less saves time."""
    max_bins: Annotated[int, Field(ge=1, le=50)] = 10
    min_effective_events: Annotated[float, Field(ge=1)] = 20
    """Simulated background events on which each bin must rest."""
    luminosities: Annotated[tuple[Luminosity, ...], Field(max_length=50)] = (140, 300, 1000, 3000)
    """In 1/fb, besides `analysis.luminosity`. The bins stay those of that one."""
    data: tuple[str, ...] = ()
    """The data samples to add up and fit. It is needed only if the card has several."""
    blind_above: Probability = 0.05
    """Without `--unblind`, the data are hidden in bins whose expected s/b is above this, and in the best."""
    pseudo_experiments: Annotated[int, Field(ge=100, le=10**6)] = 4000
    """They replace the asymptotic formulae if a bin expects under five background events."""

    @field_validator("cuts")
    @classmethod
    def _check_cuts(cls, cuts: tuple[str, ...]) -> tuple[str, ...]:
        for cut in cuts:
            parse_cut(cut)
        return cuts

    @property
    def comparisons(self) -> list[Comparison]:
        return [comparison for cut in self.cuts for comparison in parse_cut(cut)]


class Scan(Section):
    resonance: str | None = None
    """A variable, such as a mass, whose sidebands in the data give the background. Unset: the simulation."""
    feature_scale: Annotated[float, Field(ge=0, le=0.2)] = 0.02
    """Relative uncertainty of the scale of each of the map's features, in the simulation."""
    tilt: Annotated[float, Field(ge=0, le=0.2)] = 0.02
    """Uncertainty of the slope of each feature's distribution, per standard deviation, and of its width."""
    max_cells: Annotated[int, Field(ge=2, le=1000)] = 1000
    """The map is cut into at most so many cells, from which the regions are built."""
    min_effective_events: Annotated[float, Field(ge=1)] = 25
    """Simulated background events on which each cell must rest. Fewer than 25 count as 25."""
    pseudo_experiments: Annotated[int, Field(ge=100, le=10**7)] = 2000
    """At most so many give the global p-value. They stop once it is known to 7%, however small it is."""
