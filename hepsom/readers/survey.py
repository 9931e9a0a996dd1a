"""What is learnt about a file before its events are read."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from hepsom.errors import HepsomError, InputError

Kind = Literal["Delphes", "NanoAOD", "LHE", "HepMC", "table"]

SLICES_A_FILE = 16
# So many of a showered file's events are enough to tell its beams and its process.
EVENTS_INSPECTED = 20
PROTON, TOP, GLUON = 2212, 6, 21
# HepMC's status codes, and those that generators give to the particles of the hard process.
FINAL, BEAM, HARD = 1, 4, (3, 22, 23)


class Slice(NamedTuple):
    """What becomes one part: events start:stop, or bytes of a CSV file."""

    start: int
    stop: int
    offset: int = 0  # of event `start` in a text file, once decompressed


@dataclass(frozen=True)
class HardProcess:
    """What decides how an LHE file is showered."""

    strategy: int  # |IDWTUP|
    run_card: dict[str, str]  # MadGraph's, if it made the file
    powheg_card: dict[str, str] | None
    # For each kind of event: the PDG ids of what is produced beside light partons, and how many those are.
    multiplicities: frozenset[tuple[tuple[int, ...], int]]
    most_jets_asked: int  # of MadGraph; a small file may hold no such event
    undecayed: frozenset[int]


@dataclass(frozen=True)
class Survey:
    source: str
    kind: Kind
    identity: str  # the same for copies of a file
    slices: list[Slice]
    cross_section_fb: float | None = None
    sequential: bool = False  # reaching a slice means reading all that precedes it
    taggable: bool = True  # its subjets have a true flavour or a score
    notes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # the file's name for each column to be stored
    table_format: str | None = None
    energy: float | None = None  # of the collisions, in GeV
    content: dict[int, float] = field(default_factory=dict)  # see `particle_content`
    options: dict[str, Any] = field(default_factory=dict)  # how it is read, where that is not the usual way
    hard_process: HardProcess | None = None
    slice_weights: dict[Slice, float] = field(default_factory=dict)  # of an LHE file: each slice's sum


def slices_of(entries: int, least: int, most: int) -> list[Slice]:
    """Small enough to share a small file among workers. Sizes are multiples of `least`."""
    size = min(most, least * math.ceil(entries / SLICES_A_FILE / least)) or least
    return [Slice(start, min(start + size, entries)) for start in range(0, entries, size)]


def collision_energy(source: str, beams: Sequence[tuple[int, float]]) -> float | None:
    """From each beam's PDG id and energy, if the file names two. They must be protons or antiprotons."""
    if len(beams) != 2:
        return None
    (first_id, first), (second_id, second) = beams
    if {abs(first_id), abs(second_id)} != {PROTON}:
        raise InputError(
            f"{source} has beams with the PDG ids {first_id} and {second_id}; hepsom's detector and jets are "
            "for proton collisions"
        )
    return float(round(2 * math.sqrt(first * second))) or None


def particle_content(events: Sequence[Iterable[int]]) -> dict[int, float]:
    """The share of hard events that hold each particle, by PDG id. Light partons are left out."""
    counts = Counter(pdg_id for event in events for pdg_id in set(event))
    return {
        pdg_id: count / len(events)
        for pdg_id, count in counts.items()
        if abs(pdg_id) >= TOP and pdg_id != GLUON
    }


def inspect_showered(
    source: str, events: Sequence[Sequence[np.ndarray]]
) -> tuple[float | None, dict[int, float]]:
    """The collision energy and particle content, from some events' arrays of PDG id, status and energy."""
    bare, hard = 0, []
    for pdg_id, status, _ in events:
        is_parton = ((abs(pdg_id) <= TOP) & (pdg_id != 0)) | (pdg_id == GLUON)
        bare += (is_parton & (status == FINAL)).any()
        hard.append(pdg_id[np.isin(status, HARD) | (abs(pdg_id) == TOP)].tolist())
    if 2 * bare > len(events):
        raise InputError(
            f"{source} holds events that are not hadronised: they end in quarks or gluons. Ingest their LHE "
            "file instead, or run the generator with hadronisation"
        )
    pdg_id, status, energy = events[0]
    beams = zip(pdg_id[status == BEAM].tolist(), energy[status == BEAM].tolist(), strict=True)
    return collision_energy(source, list(beams)), particle_content(hard)


@contextlib.contextmanager
def blaming(source: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into an error that names the file."""
    try:
        yield
    except (HepsomError, ImportError, MemoryError):
        raise
    except EOFError as error:
        raise InputError(f"{source} is truncated; copy or write it again") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {source}: {error.strerror}") from error
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{source} is damaged or truncated: {reason}") from error
