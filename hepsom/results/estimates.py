"""A number with its error, and what every record of a result shares."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

RESULTS_FORMAT = 1


def rounded(values: Iterable[float]) -> list[float]:
    """Six digits, which is ample for the lists over nodes and keeps the file small."""
    return [float(f"{value:.6g}") for value in values]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Estimate(Record):
    """A number, or null and the reason why there is none."""

    value: float | None = None
    error: float | None = None
    reason: str | None = None


class Count(Estimate):
    """A weighted sum or ratio, with the simulated events that it rests on."""

    events: int = 0
    effective_events: float = 0
    """(sum of weights)^2 / sum of squared weights."""
