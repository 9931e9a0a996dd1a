"""What the likelihood finds: the records under `likelihood` in results.json."""

from pydantic import Field

from hepsom.config.searches import Method
from hepsom.results.estimates import Count, Estimate, Record


class Bin(Record):
    signal: Count
    """For the card's `signal_branching`."""
    background: Count
    samples: dict[str, Count]
    heavy_flavour_share: float | None
    """Of the background, in jets with two or more true b subjets."""


class Sensitivity(Record):
    significance: Estimate = Estimate()
    """Median, for the card's `signal_branching`."""
    limit: Estimate = Estimate()
    """Median 95% CLs upper limit on that branching ratio, if there is no signal."""
    bands: list[float] = Field(default_factory=list)
    """The limit at -2, -1, 0, 1 and 2 sigma."""


class MethodResult(Record):
    reason: str | None = None
    """Why there are no numbers, if there are none."""
    bins: list[Bin] = Field(default_factory=list)
    """In rising s/b."""
    edges: list[float] = Field(default_factory=list)
    """The scores at which the bins after the first start."""
    signal_over_root_background: Estimate = Estimate()
    """Of the bins, added in quadrature."""
    gain: Estimate = Estimate()
    """That over `LikelihoodResult.reference`."""
    statistical: Sensitivity = Sensitivity()
    with_systematics: Sensitivity = Sensitivity()
    """With the simulation's statistics too."""
    node_bins: list[list[int]] = Field(default_factory=list)
    """Of a map: each node's bin, by row and column."""
    relevance: list[float] = Field(default_factory=list)
    """Of the supervised map: how much each feature counts."""


class Reach(Record):
    luminosity: float
    least_background: float
    """Expected events in the emptiest bin."""
    statistical: Sensitivity
    with_systematics: Sensitivity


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
