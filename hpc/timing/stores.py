"""A store of any size, for timing and for nothing else.

The jets of a finished `paper` run are repeated until each stream has a multiple of the size that the card
asks for. Each copy gets new tags and slightly different taus.
"""

import math

import numpy as np

from hepsom.config.card import load_card
from hepsom.physics.selection import passes_preselection
from hepsom.records import Jets
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.manifest import Tally
from hepsom.store.parts import write_part
from hepsom.store.samples import stored_streams

PART_JETS = 5000


def inflate(source: Folder, target: Folder, scale: float) -> int:
    card, paper, random, stored = source.read_card(), load_card("paper"), np.random.default_rng(0), 0
    for name in card.samples:
        for stream, manifest in stored_streams(source, card, name).items():
            jets, sample = read_jets(source.root, manifest), paper.sample(name)
            if stream == "selected":
                copies = sample.jets / len(jets) if sample.jets else sample.events / manifest.generated
            else:
                copies = sample.preselected_jets / passes_preselection(jets, card.preselection).sum()
            events = manifest.generated // math.ceil(len(jets) / PART_JETS) + 1
            parts = []
            for number in range(max(round(copies * scale * manifest.generated / events), 1)):
                part = smeared(jets, number * events, events, manifest.generated, random)
                weight = manifest.sum_weights * events / manifest.generated
                tally = Tally(
                    generated=events, sum_weights=weight, sum_squared_weights=weight, cross_section_fb=None
                )
                parts.append(
                    write_part(target.root, Folder.part_file(name, stream, str(number)), part, tally)
                )
                stored += len(part)
            target.write_manifest(manifest.model_copy(update={"parts": parts}))
    target.write_card(card.with_overrides(["seed=7"]))
    return stored


def smeared(jets: Jets, first: int, events: int, period: int, random: np.random.Generator) -> Jets:
    """A stretch of events from the sample, repeated endlessly."""
    event = (jets.columns["event"] - first) % period
    rows = np.argsort(event, kind="stable")[: np.sum(event < events)]
    part = jets.with_columns(event=event).take(rows)
    taus = {name: part.columns[name] * random.normal(1, 0.02, len(part)) for name in ("tau21", "tau32")}
    return part.with_columns(**taus)
