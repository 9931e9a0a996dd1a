"""One cross section, and one footing for the weights, from the several files of a sample."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from hepsom.errors import InputError

# Runs of one process agree within this, plus their statistical errors.
TOLERANCE = 0.05

NO_WEIGHT = "none"
NAMES_SHOWN = 12
# In order of preference. MadGraph's shower writes the weight after merging beside the one before it.
NOMINAL_NAMES = (r"weight_merging.*", "weight", "default", "nominal", "0", "")
EVENT_WEIGHT = re.compile(r"(gen|generator|event|evt|ev|mc|mc_?event)[_.]?weight|weight_mc", re.IGNORECASE)
LIKE_A_WEIGHT = re.compile(r"w|wts?|(.*[_. ])?w(gh?t|t)s?([_. \d].*)?|.*(weight(?!ed)|wgt).*", re.IGNORECASE)


def nominal_weight(
    source: str, names: Sequence[str], chosen: str | None, *, all_are_weights: bool
) -> str | None:
    """Which of `names` holds the event weight, or None if every event counts as 1.

    They are a generator's list of weights if `all_are_weights`, and otherwise a table's columns.
    """

    def matching(pattern: str | re.Pattern[str]) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, name.strip().lower())]

    if chosen is not None:
        candidates = [chosen] if chosen in names else matching(re.escape(chosen.lower()))
        if not candidates and chosen.lower() == NO_WEIGHT:
            return None
        if len(candidates) != 1:
            kind = "weight" if all_are_weights else "weight column"
            raise InputError(f"{source} lacks the {kind} {chosen!r}; it has: {_listed(names)}")
        return candidates[0]
    if all_are_weights:
        candidates = next(filter(None, map(matching, NOMINAL_NAMES)), list(names))
    else:
        candidates = ["weight"] if "weight" in names else matching("weight") or matching(EVENT_WEIGHT)
    doubtful = candidates if len(candidates) > 1 else [] if candidates else matching(LIKE_A_WEIGHT)
    if doubtful:
        raise InputError(
            f"{source} does not tell which is its event weight: it has {_listed(doubtful)}. Name it with "
            f"--weight NAME (`input.weight`), or give --weight {NO_WEIGHT} if every event counts as 1"
        )
    return candidates[0] if candidates else None


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more or "none"


@dataclass(frozen=True)
class FileTotals:
    source: str
    events: int
    sum_weights: float
    sum_squared_weights: float
    cross_section_fb: float | None


@dataclass(frozen=True)
class Normalisation:
    cross_section_fb: float | None
    weight_scales: list[float]  # one a file
    notes: list[str] = field(default_factory=list)


def combine_files(files: Sequence[FileTotals], combine: Literal["mean", "sum"] | None) -> Normalisation:
    """Runs of one process average their cross sections by events. Different processes add theirs."""
    stated = [(file.cross_section_fb, file.events) for file in files if file.cross_section_fb]
    if combine == "sum":
        return _summed(files)
    if not stated:
        note = "The files state no cross section; yields need `cross_section_fb` (--cross-section-fb)."
        return Normalisation(None, [1.0] * len(files), [note])
    if len(files) == 1:
        return Normalisation(files[0].cross_section_fb, [1.0])

    mean = sum(value * events for value, events in stated) / sum(events for _, events in stated)
    scales, notes = [1.0] * len(files), []
    if not _share_a_footing(files):
        scales = _scales(files, [file.events for file in files])
        notes.append("The files' weights were on different scales, and were brought to that of the first.")
    if combine is None and any(abs(value / mean - 1) > TOLERANCE + events**-0.5 for value, events in stated):
        least, most = min(stated)[0], max(stated)[0]
        notes.append(
            f"The files state cross sections from {least:.4g} to {most:.4g} fb, so the sample has none. Set "
            "`combine` (--combine) to sum if they are different processes, or to mean if they are one."
        )
        return Normalisation(None, scales, notes)
    notes.append(
        f"The cross section is the mean, by events, of {len(stated)} files, taken as runs of one process."
    )
    return Normalisation(mean, scales, notes)


def _summed(files: Sequence[FileTotals]) -> Normalisation:
    for file in files:
        if not file.cross_section_fb:
            raise InputError(f"{file.source} states no cross section to sum; make it a sample of its own")
    values = [file.cross_section_fb or 0 for file in files]
    note = f"The cross section is the sum of {len(files)} files, each weighted to its own."
    return Normalisation(sum(values), _scales(files, values), [note])


def _share_a_footing(files: Sequence[FileTotals]) -> bool:
    """Whether the mean weights agree. Rescaling such files would only fit their fluctuations."""
    events = sum(file.events for file in files)
    mean = sum(file.sum_weights for file in files) / events
    # The spread within files: that between them is what is being judged.
    variance = sum(file.sum_squared_weights - file.sum_weights**2 / file.events for file in files) / events
    return all(
        abs(file.sum_weights / file.events - mean)
        <= TOLERANCE * abs(mean) + 4 * math.sqrt(max(variance, 0) / file.events)
        for file in files
    )


def _scales(files: Sequence[FileTotals], shares: Sequence[float]) -> list[float]:
    """Factors that put the files' sums of weights in proportion to `shares`, leaving the first as it is."""
    for file in files:
        if file.sum_weights <= 0:
            raise InputError(
                f"the weights of {file.source} sum to {file.sum_weights:g}; it needs more events"
            )
    unit = files[0].sum_weights / shares[0]
    return [unit * share / file.sum_weights for file, share in zip(files, shares, strict=True)]
