"""Counts and normalisation of what a folder holds."""

from collections.abc import Iterable
from typing import Any

from hepsom.analysis.cut_flow import CutCounts
from hepsom.config.card import Card
from hepsom.records import take_rows
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.samples import cross_section_fb, stored_streams
from hepsom.work import add_up

COLUMNS = (
    ("stream", "stream", "s"),
    ("generated", "generated", ",d"),
    ("selected", "selected_jets", ",d"),
    ("efficiency", "selected_efficiency", ".4g"),
    ("preselected", "preselected_jets", ",d"),
    ("efficiency", "preselected_efficiency", ".4g"),
    ("sigma [fb]", "cross_section_fb", ".5g"),
    ("BR", "branching_ratio", ".4g"),
)


def cutflow(folder: Folder, samples: Iterable[str] | None = None) -> dict[str, dict[str, Any]]:
    """By sample. Where a sample has both streams, the second is under "preselected_stream"."""
    card = folder.read_card()
    table: dict[str, dict[str, Any]] = {}
    for name in samples or card.samples:
        for manifest in stored_streams(folder, card, name).values():
            counts = _stream_counts(folder, card, manifest)
            if name in table:
                table[name]["preselected_stream"] = counts
            else:
                table[name] = counts
    return table


def as_text(samples: dict[str, dict[str, Any]]) -> str:
    lines, notes = [["sample", *(heading for heading, _, _ in COLUMNS)]], []
    for name, first in samples.items():
        for counts in filter(None, (first, first.get("preselected_stream"))):
            lines.append(
                [
                    name,
                    *("-" if counts[key] is None else format(counts[key], spec) for _, key, spec in COLUMNS),
                ]
            )
            notes += [f"{name}: {note}" for note in counts["notes"]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in lines)
    return "\n".join([*table, *dict.fromkeys(notes)])


def _stream_counts(folder: Folder, card: Card, manifest: Manifest) -> dict[str, Any]:
    of_all, of_leading = [], []
    for jets in iter_jets(folder.root, manifest):
        columns = {
            name: jets.columns[name] for name in ("weight", *dict(card.preselection)) if name in jets.columns
        }
        of_all.append(CutCounts.of(card, manifest.sample, columns))
        of_leading.append(CutCounts.of(card, manifest.sample, take_rows(columns, jets.columns["rank"] == 0)))
    every, leading = add_up(of_all), add_up(of_leading)
    counts: dict[str, Any] = {"stream": manifest.stream, "generated": manifest.generated}
    # The number of tops that could have had a forced decay belongs with its branching ratio.
    all_events = manifest.sum_weights * manifest.decay_weight
    for stage, all_jets, events in (
        ("selected", every.jet, leading.jet),
        ("preselected", every.preselected, leading.preselected),
    ):
        counts[f"{stage}_jets"] = all_jets.events
        counts[f"{stage}_weight"] = all_jets.weight
        counts[f"{stage}_effective_jets"] = all_jets.effective_events
        counts[f"{stage}_efficiency"] = events.weight / all_events if all_events else None
    if manifest.lepton_filter:  # it keeps too few of the jets that fail the lepton cut to tell
        counts["selected_efficiency"] = None
    return counts | {
        "sum_weights": manifest.sum_weights,
        "cross_section_fb": cross_section_fb(card, manifest),
        "branching_ratio": card.sample(manifest.sample).branching_ratio * manifest.decay_weight,
        "cpu_seconds": manifest.cpu_seconds,
        "notes": manifest.notes_for(card.sample(manifest.sample)),
    }
