"""The real Delphes as the detector, fed HepMC through a pipe."""

import contextlib
import dataclasses
import itertools
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hepsom.config.inputs import DelphesProgram
from hepsom.errors import ConfigError
from hepsom.generators.programs import end_of_log, environment_for, find_program, require_trust
from hepsom.physics.truth import heavy_hadrons
from hepsom.readers.delphes import TREE, DelphesTree
from hepsom.readers.root import open_root
from hepsom.records import DetectedEvents, EventRecords, Particles

# Delphes is restarted after this many events, which bounds its output file at about 300 MB.
RUN_EVENTS = 5000

HEPMC_START = "HepMC::Version 2.06.09\nHepMC::IO_GenEvent-START_EVENT_LISTING\n"
HEPMC_END = "HepMC::IO_GenEvent-END_EVENT_LISTING\n"
HEPMC_EVENT = "E %d -1 -1 -1 -1 0 0 %d 0 0 0 1 1\nU GEV MM\n"
HEPMC_PARTICLE = "V -%d 0 %.7g %.7g %.7g 0 0 1 0\nP %d %d %.12g %.12g %.12g %.12g %.7g 1 0 0 0 0\n"

# Follows the card's own text, since some stock cards fix a seed.
STEERING = "\nset RandomSeed {seed}\nset MaxEvents 0\nset SkipEvents 0\n"


def find_delphes(program: DelphesProgram) -> tuple[Path, Path]:
    """The executable and the detector card. Raises ConfigError if either is missing, or not to run."""
    executable = find_program("DelphesHepMC2", "HEPSOM_DELPHES", "Delphes 3.5")
    home = executable.resolve().parent
    # An absolute path stays as it is under `/`.
    stock = home / "cards", home.parent / "cards", home.parent / "share" / "Delphes" / "cards"
    for card in filter(Path.is_file, (folder / program.card for folder in stock)):
        if not any(card.resolve().is_relative_to(folder.resolve()) for folder in stock):
            require_trust(card, "is a Delphes card, which is a Tcl program")
        return executable, card
    raise ConfigError(
        f"detector.delphes.card: {program.card} is neither a file nor one of the cards of {executable}"
    )


def run_delphes(
    batches: Iterable[EventRecords], program: DelphesProgram, hadron_min_pt: float, seed: int
) -> Iterator[DetectedEvents]:
    """What Delphes sees of the events, in their order, with their numbers and weights."""
    executable, card = find_delphes(program)
    remaining = (records for records in batches if len(records.event))
    seeds = np.random.default_rng(seed)
    for first in remaining:
        with tempfile.TemporaryDirectory(prefix="hepsom-delphes-") as scratch:
            # A seed of 0 would mean the clock.
            command = _prepare(Path(scratch), executable, card, int(seeds.integers(1, 2**31)))
            sent = _simulate(command, card, itertools.chain([first], remaining), hadron_min_pt)
            yield from _read_output(command[-1], card, sent)


@dataclasses.dataclass(frozen=True)
class _Truth:
    """What bypasses Delphes, which keeps weights in single precision."""

    event: np.ndarray
    weight: np.ndarray
    hadrons: Particles


def _prepare(scratch: Path, executable: Path, card: Path, seed: int) -> list[Path]:
    """The command line. Delphes looks for sourced files beside its card, so our copy has links to them."""
    copy = scratch / "cards" / card.name
    copy.parent.mkdir()
    copy.write_bytes(card.read_bytes() + STEERING.format(seed=seed).encode())
    for neighbour in card.parent.iterdir():
        if neighbour != card:
            (copy.parent / neighbour.name).symlink_to(neighbour)
    return [executable, copy, scratch / "events.root"]


def _simulate(
    command: list[Path], card: Path, batches: Iterator[EventRecords], hadron_min_pt: float
) -> list[_Truth]:
    """Pipe batches to one run of Delphes until it has had its share."""
    sent: list[_Truth] = []
    log = command[-1].with_suffix(".log")
    with log.open("wb") as output:
        delphes = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=card.parent,  # pile-up files are named relative to it
            env=environment_for(command[0]),
            text=True,
        )
    assert delphes.stdin
    try:
        # If Delphes stops reading, its exit status and log say why.
        with contextlib.suppress(BrokenPipeError), delphes.stdin as pipe:
            pipe.write(HEPMC_START)
            for records in batches:
                sent.append(_Truth(records.event, records.weight, heavy_hadrons(records, hadron_min_pt)))
                pipe.writelines(_hepmc_events(records))
                if sum(len(truth.event) for truth in sent) >= RUN_EVENTS:
                    break
            pipe.write(HEPMC_END)
        status = delphes.wait()
    finally:
        delphes.kill()
        delphes.wait()
    if status:
        raise ConfigError(f"Delphes failed (status {status}) with the card {card}:\n{end_of_log(log)}")
    return sent


def _hepmc_events(records: EventRecords) -> Iterator[str]:
    """Only final particles, each at its own vertex: no other reaches the detector."""
    for number, (start, stop) in enumerate(itertools.pairwise(records.offsets)):
        rows = start + np.flatnonzero(records.is_final[start:stop])
        momentum = records.momentum[rows]
        vertex = np.zeros((len(rows), 3)) if records.vertex is None else records.vertex[rows]
        mass = np.sqrt(np.maximum(momentum[:, 3] ** 2 - (momentum[:, :3] ** 2).sum(axis=1), 0))
        barcode = np.arange(1, len(rows) + 1)
        values = np.column_stack([barcode, vertex, barcode, records.pdg_id[rows], momentum, mass])
        yield HEPMC_EVENT % (number, len(rows)) + HEPMC_PARTICLE * len(rows) % tuple(values.ravel().tolist())


def _read_output(output: Path, card: Path, sent: list[_Truth]) -> Iterator[DetectedEvents]:
    with open_root(str(output)) as directory:
        tree = DelphesTree(directory[TREE], f"the output of Delphes with the card {card}")
        expected = sum(len(truth.event) for truth in sent)
        if tree.entries != expected:
            raise ConfigError(
                f"Delphes wrote {tree.entries} of {expected} events with the card {card}:\n"
                + end_of_log(output.with_suffix(".log"))
            )
        start = 0
        for truth in sent:
            stop = start + len(truth.event)
            yield dataclasses.replace(
                tree.read(start, stop), event=truth.event, weight=truth.weight, hadrons=truth.hadrons
            )
            start = stop
