"""Counts and normalisation of what a folder holds."""

from typing import Any

import numpy as np

from hepsom.config.card import Card
from hepsom.physics.selection import passes_preselection
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.samples import cross_section_fb, stored_streams


def cutflow(folder: Folder) -> dict[str, dict[str, Any]]:
    """By sample. Where a sample has both streams, the second is under "preselected_stream"."""
    card = folder.read_card()
    table: dict[str, dict[str, Any]] = {}
    for name in card.samples:
        for manifest in stored_streams(folder, card, name).values():
            counts = stream_counts(folder, card, manifest)
            if name in table:
                table[name]["preselected_stream"] = counts
            else:
                table[name] = counts
    return table


def stream_counts(folder: Folder, card: Card, manifest: Manifest) -> dict[str, Any]:
    # By stage: jets, their weight, their squared weight, and the weight of the events that have one.
    sums = {"selected": np.zeros(4), "preselected": np.zeros(4)}
    for jets in iter_jets(folder.root, manifest):
        for stage, rows in (
            ("selected", slice(None)),
            ("preselected", passes_preselection(jets, card.preselection)),
        ):
            weight, leading = jets.columns["weight"][rows], jets.columns["rank"][rows] == 0
            sums[stage] += np.array([len(weight), weight.sum(), weight @ weight, weight[leading].sum()])
    counts: dict[str, Any] = {"stream": manifest.stream, "generated": manifest.generated}
    for stage, (jets_found, total, squares, events) in sums.items():
        counts[f"{stage}_jets"] = int(jets_found)
        counts[f"{stage}_weight"] = total
        counts[f"{stage}_effective_jets"] = total**2 / squares if squares else 0.0
        counts[f"{stage}_efficiency"] = events / manifest.sum_weights if manifest.sum_weights else None
    if manifest.lepton_filter:  # it keeps too few of the jets that fail the lepton cut to tell
        counts["selected_efficiency"] = None
    return counts | {
        "sum_weights": manifest.sum_weights,
        "cross_section_fb": cross_section_fb(card, manifest),
        "branching_ratio": card.sample(manifest.sample).branching_ratio,
        "cpu_seconds": manifest.cpu_seconds,
        "notes": manifest.notes,
    }
