"""Time `hepsom analyse`, training included, and `hepsom report` on a store of the paper's size.

    python -m hpc.reproduction.paper_size RUN SCRATCH

The jets of the finished RUN are repeated until each stream has the size that the `paper` card asks for.
Each copy gets new tags and slightly different taus. The result is good for timing and for nothing else.
"""

import argparse
import math
import resource
import subprocess
import sys
import time

import numpy as np

from hepsom.config.card import load_card
from hepsom.physics.selection import passes_preselection
from hepsom.records import Jets
from hepsom.stages.samples import stored_streams
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.manifest import Tally
from hepsom.store.parts import write_part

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
            for number in range(round(copies * scale * manifest.generated / events)):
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
    target.write_card(card)
    return stored


def smeared(jets: Jets, first: int, events: int, period: int, random: np.random.Generator) -> Jets:
    """A stretch of events from the sample, repeated endlessly."""
    event = (jets.columns["event"] - first) % period
    rows = np.argsort(event, kind="stable")[: np.sum(event < events)]
    part = jets.with_columns(event=event).take(rows)
    taus = {name: part.columns[name] * random.normal(1, 0.02, len(part)) for name in ("tau21", "tau32")}
    return part.with_columns(**taus)


def timed(*arguments: str) -> None:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-m", "hepsom", *arguments], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    wall, peak = time.perf_counter() - started, after.ru_maxrss / 2**10
    print(f"{arguments[0]}: {wall:.0f} s wall, {cpu:.0f} s CPU, largest process so far {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Folder.at)
    parser.add_argument("scratch", type=Folder.at, help="a folder that does not exist yet")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the paper's sizes")
    options = parser.parse_args()
    options.scratch.root.mkdir(parents=True)
    print(f"{inflate(options.run, options.scratch, options.scale):,} stored jets")
    timed("analyse", str(options.scratch.root), "--workers", "2")
    timed("report", str(options.scratch.root))
