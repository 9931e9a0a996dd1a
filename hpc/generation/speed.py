"""Effective jets a CPU second: the whole `hepsom generate` command beside the paper's chain.

python -m hpc.generation.speed NEW_DIR [tw_sm qcd tt_sm]        (needs Linux, MadGraph and Delphes)
"""

import contextlib
import ctypes
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyhepmc
import uproot

from hepsom.config.card import load_card
from hepsom.config.inputs import FileInput
from hepsom.generators.delphes import find_delphes
from hepsom.generators.madgraph import madgraph_events
from hepsom.generators.processes import shower_lhe, shower_process
from hepsom.generators.programs import environment_for
from hepsom.physics import kinematics
from hepsom.physics.jets import reconstruct
from hepsom.produce.simulate import jets_of_records
from hepsom.readers.delphes import DelphesTree
from hepsom.readers.lhe import survey_lhe
from hepsom.records import EventRecords
from hepsom.store.parts import write_part
from hepsom.work import cpu_seconds

CHAIN = load_card(str(Path(__file__).parents[2] / "configs" / "paper_chain.toml"))
REQUESTS = {
    "tw_sm": ["--events", "88000"],
    "qcd": ["--events", "168000"],
    "tt_sm": ["--jets", "1300", "--preselected"],
}
# The chain is charged only the difference between two sizes, so that none of its start-up counts.
CHAIN_EVENTS = (50, 850)
PR_SET_CHILD_SUBREAPER = 36


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._last = cpu_seconds()

    def charge(self, step: str) -> None:
        self.seconds[step] += cpu_seconds() - self._last
        self._last = cpu_seconds()


def write_hepmc(writer: pyhepmc.io.WriterAscii, records: EventRecords) -> None:
    """The whole record, as Pythia's own HepMC interface writes it."""
    mass, event = kinematics.mass(records.momentum), pyhepmc.GenEvent()
    for number, start, stop in zip(records.event, records.offsets[:-1], records.offsets[1:], strict=True):
        rows = slice(start + 1, stop)
        status = np.where(records.is_final[rows], 1, np.where(records.mother[rows] < 0, 4, 2))
        parents = np.repeat(np.maximum(records.mother[rows], 0)[:, None], 2, axis=1)
        columns = (*records.momentum[rows].T, mass[rows], records.pdg_id[rows], status)
        event.from_hepevt(
            number, *columns, parents, None, *records.vertex[rows].T, np.zeros(stop - start - 1)
        )
        event.weights = [1.0]
        writer.write_event(event)


def run_chain(name: str, events: int, scratch: Path) -> Counter[str]:
    lhe, hepmc, root = (scratch / f"{events}.{suffix}" for suffix in ("lhe", "hepmc", "root"))
    watch = Stopwatch()
    with madgraph_events(CHAIN.sample(name).madgraph, 13000, events, seed=1) as packed:
        lhe.write_bytes(gzip.decompress(packed.read_bytes()))
    watch.charge("MadGraph")
    survey = survey_lhe(str(lhe), CHAIN, FileInput(files=(str(lhe),)))
    with pyhepmc.io.WriterAscii(str(hepmc)) as writer:
        for records in shower_lhe(CHAIN, name, survey, survey.slices[0]._replace(stop=events), seed=1):
            watch.charge("Pythia")
            write_hepmc(writer, records)
            watch.charge("HepMC")
    executable, card = find_delphes(CHAIN.detector.delphes)
    command = [executable.with_name("DelphesHepMC3"), card, root, hepmc]
    subprocess.run(command, check=True, capture_output=True, env=environment_for(executable))
    watch.charge("Delphes")
    with uproot.open(root) as file:
        tree = DelphesTree(file["Delphes"], "the chain")
        assert tree.entries == events
        reconstruct(tree.read(0, events, CHAIN.jets.hadron_min_pt), CHAIN.jets)
    watch.charge("FastJet")
    return watch.seconds


def run_hepsom(name: str, out: Path) -> tuple[dict, float]:
    out.mkdir(parents=True)  # a folder that exists would be resumed
    command = [sys.executable, "-m", "hepsom"]
    # Adopt the processes that outlive their parents, or their time would go uncounted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    start = cpu_seconds()
    subprocess.run(
        [*command, "generate", "paper", "--sample", name, "--out", out, *REQUESTS[name]],
        check=True,
        capture_output=True,
    )
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    seconds = cpu_seconds() - start
    counts = json.loads(subprocess.check_output([*command, "cutflow", out, "--json"]))[name]
    assert seconds > counts["cpu_seconds"], "the workers' time was not counted"
    return counts, seconds


def share_after_pythia(name: str, scratch: Path, events: int = 800) -> float:
    """Everything after Pythia over Pythia's own time, on the same unfiltered events."""
    card = load_card("paper", ["generation.filters=false"])
    bare, whole = (shower_process(card, name, "selected", events, seed=1) for _ in range(2))
    jets_of_records(
        shower_process(card, name, "selected", 20, seed=2), card, seed=2
    )  # loads the compiled code
    watch = Stopwatch()
    for _ in range(events):
        bare._pythia.next()
    watch.charge("bare")
    write_part(scratch, "part", jets_of_records(whole, card, seed=1), whole.tally())
    watch.charge("whole")
    return watch.seconds["whole"] / watch.seconds["bare"] - 1


def main(out: Path, names: list[str]) -> None:
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            scratch = Path(directory)
            with madgraph_events(CHAIN.sample(name).madgraph, 13000, 10, seed=1):
                pass  # builds the gridpack, if this is its first use
            share = share_after_pythia(name, scratch)
            few, many = (run_chain(name, events, scratch) for events in CHAIN_EVENTS)
            counts, seconds = run_hepsom(name, out / name)
        steps = {step: 1000 * (many[step] - few[step]) / (CHAIN_EVENTS[1] - CHAIN_EVENTS[0]) for step in many}
        stream = counts["stream"]
        # The chain's few events would measure its efficiency poorly, and the two detectors agree.
        jets_an_event = counts[f"{stream}_weight"] / counts["sum_weights"]
        chain, ours = 1000 * jets_an_event / sum(steps.values()), counts[f"{stream}_effective_jets"] / seconds
        print(f"{name}: chain, ms an event: " + ", ".join(f"{step} {ms:.1f}" for step, ms in steps.items()))
        print(f"  hepsom: {counts[f'{stream}_jets']} jets of {counts['generated']} events in {seconds:.1f} s")
        print(
            f"  effective jets a CPU second: chain {chain:.3g}, hepsom {ours:.3g}, ratio {ours / chain:.1f}"
        )
        print(f"  after Pythia: {share:.0%} of Pythia's time", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(REQUESTS))
