"""What an event counts for, from any reader or generator: its weight, and its sample's cross section."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hepsom.errors import InputError

FB_PER_PB = 1000
# Two estimates of one cross section agree within this, plus their statistical errors.
TOLERANCE = 0.05
# Losses are refused if they pass both. A few heavy events, such as filters make, are chance.
MOST_LOST_WEIGHT, MOST_LOST_EVENTS = 0.02, 0.002
# A merged cross section comes from the share of events that survive, so it needs enough of them.
LEAST_MERGED_EVENTS, MOST_MERGED_ERROR = 100, 0.2
# With fewer events, a particle may be in all of one file's and none of another's by chance.
LEAST_EVENTS_TO_COMPARE = 4
NO_CROSS_SECTION = "The files state no cross section; yields need `cross_section_fb` (--cross-section-fb)."

NO_WEIGHT = "none"
NAMES_SHOWN = 12
# In order of preference. MadGraph's shower writes the weight after merging beside the one before it.
MERGED_WEIGHT = r"weight_merging=0*\.?0*[1-9].*"
NOMINAL_NAMES = (MERGED_WEIGHT, "weight", "weight_merging.*", "default", "nominal", "0", "")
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
        # Of several merging scales, only the central one comes with variations.
        varied = {name.rpartition("=")[2] for name in matching("(?!weight_merging).*merging=.*")}
        candidates = [name for name in candidates if {name.rpartition("=")[2]} == varied] or candidates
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


def stated_fb(picobarns: float, error: float | None) -> float | None:
    """Where they know no cross section, programs write 0, -1, or 1 with an error of 1 or none."""
    is_placeholder = picobarns == 1 and error in (1, None)
    return float(picobarns) * FB_PER_PB if 0 < picobarns < math.inf and not is_placeholder else None


def lhe_cross_section_fb(
    stated: float | None, weights: Sequence[float], trials: int, *, in_picobarns: bool
) -> float | None:
    """The header's, unless it has none or the weights contradict it.

    `in_picobarns` says that the file declares its weights' mean over `trials` to be the cross section.
    """
    total, squares = math.fsum(weights), math.fsum(weight**2 for weight in weights)
    if not in_picobarns or total <= 0 or all(abs(weight) == 1 for weight in weights):
        return stated
    mean = FB_PER_PB * total / trials
    error = FB_PER_PB * math.sqrt(max(squares - total**2 / trials, 0)) / trials
    # Some programs declare that, and then make the weights' sum the cross section.
    if stated and any(abs(mean * n - stated) <= TOLERANCE * stated + 4 * error * n for n in (1, trials)):
        return stated
    return mean


def merged_cross_section_fb(stated: float | None, sum_weights: float, has_vetoed: bool) -> float | None:
    """For MadGraph's shower, whose weights add up to it. What it states counts its vetoed events too."""
    for fb_a_unit in (FB_PER_PB, FB_PER_PB * 1e9):  # it writes pb or mb
        if stated and 0.01 < sum_weights * fb_a_unit / stated < 1 + TOLERANCE:
            return sum_weights * fb_a_unit
    return None if has_vetoed else stated


@dataclass(frozen=True)
class StatedProcess:
    """What a file tells of its process before its events are read."""

    source: str
    events: int
    cross_section_fb: float | None
    content: Mapping[int, float]  # by PDG id, the share of hard events that hold the particle


def require_one_process(files: Sequence[StatedProcess]) -> None:
    """Refuse files that cannot be runs of one process, since the user has not said how they combine."""
    remedy = "Set `combine` (--combine) to sum if they are different processes, or to mean if they are one"
    stated = [(file.cross_section_fb, file.events, file.source) for file in files if file.cross_section_fb]
    mean = mean_by_events([(value, events) for value, events, _ in stated])
    if mean and any(abs(value / mean - 1) > TOLERANCE + events**-0.5 for value, events, _ in stated):
        (least, _, lowest), (most, _, highest) = min(stated), max(stated)
        raise InputError(f"{lowest} states {least:.4g} fb, but {highest} states {most:.4g} fb. {remedy}")
    comparable = [file for file in files if file.content and file.events >= LEAST_EVENTS_TO_COMPARE]
    for pdg_id in sorted({pdg_id for file in comparable for pdg_id in file.content}):
        sources = {file.content.get(pdg_id, 0): file.source for file in comparable}
        if 0 in sources and 1 in sources:
            raise InputError(
                f"the events of {sources[1]} hold a particle (PDG id {pdg_id}) that those of {sources[0]} "
                f"lack. {remedy}"
            )


def mean_by_events(estimates: Sequence[tuple[float | None, int]]) -> float | None:
    """Of the runs that state a cross section, each given with its number of events."""
    stated = [(value, events) for value, events in estimates if value is not None]
    events = sum(events for _, events in stated)
    return sum(value * events for value, events in stated) / events if events else None


@dataclass(frozen=True)
class FileTotals:
    """The events of a file, or of a generated stream, once they are read."""

    source: str
    events: int
    sum_weights: float
    sum_squared_weights: float
    cross_section_fb: float | None  # after any merging
    lost_events: int = 0  # that Pythia gave up on
    lost_weight: float = 0
    lost_reason: str = ""
    merging: str = ""
    unmerged_cross_section_fb: float | None = None


@dataclass(frozen=True)
class Normalisation:
    cross_section_fb: float | None
    weight_scales: list[float]  # one a file
    notes: list[str] = field(default_factory=list)


def combine_files(files: Sequence[FileTotals], combine: Literal["mean", "sum"] | None) -> Normalisation:
    """Runs of one process average their cross sections by events. Different processes add theirs."""
    notes = _check_merging(files, combine == "sum")
    stated = [file for file in files if file.cross_section_fb]
    scales = [1.0] * len(files)
    if combine == "sum":
        if lacking := [file.source for file in files if not file.cross_section_fb]:
            raise InputError(f"{lacking[0]} states no cross section to sum; make it a sample of its own")
        shares = [file.cross_section_fb or 0 for file in files]
        cross_section_fb: float | None = sum(shares)
        scales = _scales(files, shares)
        notes.append(f"The cross section is the sum of {len(files)} files, each weighted to its own.")
    else:
        cross_section_fb = mean_by_events([(file.cross_section_fb, file.events) for file in stated])
        if len(stated) > 1:
            notes.append(f"The cross section is the mean of {len(stated)} files, as runs of one process.")
        if stated and len(files) > 1 and not _share_a_footing(files):
            scales = _scales(files, [file.events for file in files])
            notes.append("The files' weights were on different scales, and were brought to the first's.")
    return Normalisation(cross_section_fb, scales, notes + _check_losses(files, scales))


def _check_merging(files: Sequence[FileTotals], summed: bool) -> list[str]:
    merged = [file for file in files if file.merging]
    if not merged:
        return []
    events = sum(file.events for file in merged)
    # Each file enters by its cross section if they are summed, and by its events if they are averaged.
    shares = [1 if summed else file.events / events for file in merged]
    before = after = variance = 0.0
    for file, share in zip(merged, shares, strict=True):
        before += share * (file.unmerged_cross_section_fb or 0)
        if file.cross_section_fb and file.sum_weights > 0:
            after += share * file.cross_section_fb
            spread = max(file.sum_squared_weights / file.sum_weights**2 - 1 / file.events, 0)
            variance += (share * file.cross_section_fb) ** 2 * spread
    if not before:
        return [f"The events went through {merged[0].merging}."]
    if events < LEAST_MERGED_EVENTS or math.sqrt(variance) >= MOST_MERGED_ERROR * after:
        raise InputError(
            f"{merged[0].source} needs {merged[0].merging}, and too few of its {events:,} events survive "
            f"to tell the merged cross section. Give at least {LEAST_MERGED_EVENTS} events, and check the "
            "merging scale"
        )
    return [
        f"{merged[0].merging} leaves {after:.4g} ± {math.sqrt(variance):.2g} fb of the {before:.4g} fb "
        "before it."
    ]


def _check_losses(files: Sequence[FileTotals], scales: Sequence[float]) -> list[str]:
    """Pythia's failures are seldom random: they take a whole subprocess or corner of phase space."""
    lossy = [file for file in files if file.lost_events]
    if not lossy:
        return []
    lost, total = (
        sum(getattr(file, name) * scale for file, scale in zip(files, scales, strict=True))
        for name in ("lost_weight", "sum_weights")
    )
    events, share = sum(file.events for file in files), lost / max(abs(total), lost) if lost else 0
    count = sum(file.lost_events for file in lossy)
    loss = f"{count:,} of {events:,} events, {share:.2%} of the weight"
    if share > MOST_LOST_WEIGHT and count > 1 + MOST_LOST_EVENTS * events:
        raise InputError(
            f"{lossy[0].source}: Pythia failed on {loss}: {lossy[0].lost_reason}. Declare any new particles "
            "and their decays, in the file's header or in the sample's `pythia` settings"
        )
    return [f"Pythia failed on {loss}: {lossy[0].lost_reason}."]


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
