"""What a scan finds: the records of scan.json."""

from typing import Any

from hepsom.results.estimates import RESULTS_FORMAT, Estimate, Record


class FeatureShift(Record):
    """Means in the feature's own units."""

    name: str
    everywhere: float
    in_region: float
    """Of the background."""
    of_data: float | None
    """In the region. None for pseudo-data, which are only counts."""
    pull: float
    """`in_region` less `everywhere`, in the background's standard deviations."""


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
    """Effective events of the background."""
    scale: float
    """By which the background was multiplied to match the data's total."""
    notes: list[str]
    cells: int
    regions: int
    pseudo_experiments: int
    nodes: list[int]
    """Of the most significant region."""
    observed: int
    expected: Estimate
    """After the fit. The error is that of the difference from `observed`."""
    z: float
    local_p: float
    global_p: float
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
