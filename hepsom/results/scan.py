"""What a scan finds: the records of scan.json."""

from statistics import NormalDist
from typing import Any

from pydantic import Field, model_validator

from hepsom.results.estimates import RESULTS_FORMAT, Estimate, Record


class FeatureShift(Record):
    """Means in the feature's own units."""

    name: str
    everywhere: float
    in_region: float
    """Of the background."""
    of_data: float | None
    """In the region. None if it holds no event."""
    of_excess: Estimate | None = None
    """Of the region's data less its background. None if the excess is under two standard errors."""
    pull: float
    """`of_excess`, or else `in_region`, less `everywhere`, in the background's standard deviations."""
    edges: list[float] = Field(default_factory=list)
    """Of the bins of `data` and `background`. The first and last bin also hold what lies beyond."""
    data: list[float] = Field(default_factory=list)
    background: list[float] = Field(default_factory=list)
    """Events in the region."""


class Power(Record):
    events: list[float]
    """Signal events added after the preselection."""
    found: list[Estimate]
    """The share of pseudo-experiments with a global p-value below 0.05."""
    events_for_half: float | None
    expected_events: float | None
    """What the card expects in data of this size."""


class Separation(Record):
    auc: Estimate
    improvement: Estimate
    """The largest signal efficiency / sqrt(background efficiency) of a cut on the score."""


class ScanResult(Record):
    format: int = RESULTS_FORMAT
    data: str | None
    """The sample that was scanned, or None for pseudo-data drawn from the background."""
    injected: dict[str, float]
    events: int
    simulated_events: float
    """Effective events of the background. 0 if it came from sidebands."""
    scale: float
    """By which the background was multiplied to match the data's total."""
    notes: list[str]
    cells: int
    regions: int
    pseudo_experiments: int
    resonance: str | None = None
    window: tuple[float, float] | None = None
    """The region's range in `resonance`: from the first value up to, but without, the second."""
    drifts: dict[str, list[list[float]]] = Field(default_factory=dict)
    """By feature: values of `resonance`, and the shift and factor at each with which it went on the map."""
    nodes: list[int]
    """Of the most significant region. If that has `limits`, they are the nodes that lie within those."""
    limits: dict[str, tuple[float | None, float | None]] = Field(default_factory=dict)
    """If the region is a range of one feature: that feature, and its ends as for `window`. None is no end."""
    observed: int
    expected: Estimate
    """Fitted to the data outside the region. The error is that of the difference from `observed`."""
    z: float
    local_p: float
    global_p: float
    global_z: float
    """The same in standard deviations, one-sided. It holds even where `global_p` stops, at 1e-300."""
    pulls: dict[str, Estimate] = Field(default_factory=dict)
    """Each nuisance after that fit, in units of its stated uncertainty, the largest first."""
    features: list[FeatureShift]
    """The largest pull first."""
    node_pulls: list[float]
    """The z of each node's cell."""
    largest_z: list[float]
    """Percentiles 0 to 100 of the pseudo-experiments' largest z."""
    power: dict[str, Power]
    anomaly_scores: dict[str, dict[str, Separation]]
    """By signal, and then by score."""
    provenance: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _add_global_z(cls, fields: Any) -> Any:
        """Earlier scans stored only the p-value."""
        if isinstance(fields, dict) and "global_z" not in fields and "global_p" in fields:
            return fields | {"global_z": -NormalDist().inv_cdf(min(fields["global_p"], 1 - 1e-9))}
        return fields
