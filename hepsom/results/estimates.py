"""A number with its error, and what every record of a result shares."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

RESULTS_FORMAT = 2  # format 1 differs only in its card, and in always having the records for `paper_tables`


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


Scaled = TypeVar("Scaled", bound=Estimate)


def scaled(count: Scaled, factor: float, factor_error: float = 0) -> Scaled:
    """The product with an independent factor."""
    if count.value is None:
        return count
    error = None if count.error is None else math.hypot(count.error * factor, count.value * factor_error)
    return count.model_copy(update={"value": count.value * factor, "error": error})


def total(counts: Sequence[Count]) -> Count:
    """The sum of independent counts. It has no value if one of them has none."""
    for count in counts:
        if count.value is None:
            return Count(reason=count.reason)
    value = math.fsum(count.value or 0 for count in counts)
    error = math.hypot(*(count.error or 0 for count in counts))
    return Count(
        value=value,
        error=error,
        events=sum(count.events for count in counts),
        effective_events=(value / error) ** 2 if value > 0 and error else 0,
    )
