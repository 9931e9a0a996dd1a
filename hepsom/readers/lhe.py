"""Les Houches event files (hep-ph/0609017): checked here, and cut into pieces for Pythia."""

import array
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.normalisation import FB_PER_PB, lhe_cross_section_fb, stated_fb
from hepsom.readers.survey import (
    GLUON,
    HardProcess,
    Slice,
    Survey,
    blaming,
    collision_energy,
    particle_content,
)
from hepsom.readers.text import EventIndex, open_bytes, split_before

EVENT = re.compile(rb"<event[\s>]")
INIT = re.compile(rb"<init(?:\s[^>]*)?>(.*?)</init>", re.DOTALL)
START, END = b"<LesHouchesEvents", b"</LesHouchesEvents>"
FORTRAN_EXPONENT = re.compile(rb"(?<=[\d.])[dD](?=[+-]?\d)")
TRIALS = re.compile(rb"\b(?:trials|ntries)\s*=\s*['\"]\s*([^'\"]+)")
RUN_CARD_ENTRY = re.compile(r"^[ \t]*([^\s#!=<]+)[ \t]*=[ \t]*(\w+)[ \t]*(?:[!#].*)?\r?$", re.MULTILINE)
POWHEG_ENTRY = re.compile(r"^[ \t]*(\w+)[ \t]+([-+.\d]\S*)", re.MULTILINE)
PROCESS_LINE = re.compile(r"^\s*(?:generate|add process)\s[^>\n]*>([^,$/@#\[\n]*)", re.MULTILINE)
# Each event of a slice carries its number as this attribute, since Pythia skips some without saying so.
NUMBER_ATTRIBUTE = "hepsom"
INCOMING, OUTGOING = -1, 1
LEAST_EVENTS, MOST_EVENTS, EVENTS_FOR_CONTENT = 200, 10_000, 1000


@dataclass(frozen=True)
class _Init:
    beams: list[bytes]  # IDBMUP, EBMUP, PDFGUP, PDFSUP, IDWTUP, NPRUP
    processes: list[list[bytes]]  # XSECUP, XERRUP, XMAXUP, LPRUP


class _Particle(NamedTuple):
    pdg_id: int
    status: int
    mother: int  # counted from 1


class _Event(NamedTuple):
    weight: float
    trials: int | None
    particles: list[_Particle]


def survey_lhe(source: str, card: Card, settings: FileInput) -> Survey:
    if settings.weight:
        raise InputError(f"{source} is an LHE file, whose events count with their XWGTUP; remove --weight")
    with open_bytes(source) as file:
        pieces = split_before(file, EVENT)
        header, init = _read_header(source, pieces)
        energy = collision_energy(source, [(int(init.beams[i]), float(init.beams[i + 2])) for i in (0, 1)])
        text = header.decode("latin-1")
        run_card = {name.lower(): value.lower() for value, name in RUN_CARD_ENTRY.findall(text)}
        heaviest_light = int(float(run_card.get("maxjetflavor", 5)))
        index, piece, weights = EventIndex(header), header, array.array("d")
        trials, counts_trials, multiplicities, undecayed, first_events = 0, False, set(), set(), []
        for piece in pieces:
            event = _parse_event(source, piece, index.events)
            index.add(piece)
            weights.append(event.weight)
            trials, counts_trials = trials + (event.trials or 1), counts_trials or event.trials is not None
            multiplicities.add(_multiplicity(event.particles, heaviest_light))
            undecayed |= {pdg_id for pdg_id, status, _ in event.particles if status == OUTGOING}
            if index.events <= EVENTS_FOR_CONTENT:
                first_events.append([pdg_id for pdg_id, status, _ in event.particles if status != INCOMING])
    if END not in piece:
        raise InputError(
            f"{source} is truncated: it lacks the closing {END.decode()}. Copy or write it again"
        )
    strategy = abs(int(init.beams[8]))
    if strategy < 3 and len(init.processes) > 1 and len(set(map(abs, weights))) > 1:
        raise InputError(
            f"{source} holds weighted events of several processes with IDWTUP = {strategy}, whose "
            "weights do not give their mixture. Unweight it, or write it with IDWTUP = 4"
        )
    stated = stated_fb(*(sum(float(process[column]) for process in init.processes) for column in (0, 1)))
    in_picobarns = strategy in (1, 4) and run_card.get("event_norm") not in ("sum", "unity")
    cross_section_fb = lhe_cross_section_fb(
        stated, weights, trials, in_picobarns=in_picobarns or (counts_trials and not stated)
    )
    notes = []
    if stated and cross_section_fb != stated:
        notes.append(f"The cross section is the mean LHE weight, not the header's {stated / FB_PER_PB:g} pb.")
    # MadSpin adds a run card to the POWHEG files that it decays.
    is_powheg = ("powheg-box" if "ickkw" in run_card else "powheg") in text.lower()
    slices = index.slices(LEAST_EVENTS, MOST_EVENTS)
    return Survey(
        source,
        "LHE",
        index.identity,
        slices,
        cross_section_fb,
        notes=notes,
        energy=energy,
        content=particle_content(first_events),
        hard_process=HardProcess(
            strategy=strategy,
            run_card=run_card,
            powheg_card=dict(POWHEG_ENTRY.findall(text)) if is_powheg else None,
            multiplicities=frozenset(multiplicities),
            most_jets_asked=max((line.split().count("j") for line in PROCESS_LINE.findall(text)), default=0),
            undecayed=frozenset(undecayed),
        ),
        slice_weights={piece: math.fsum(weights[piece.start : piece.stop]) for piece in slices},
    )


def write_slice(source: str, piece: Slice, copy: Path, unweighted: bool = False) -> list[float]:
    """Write a slice as a plain LHE file of its own, and return the weights that Pythia will give its events.

    Those are their XWGTUP, or only its sign if `unweighted`.
    """
    weights: list[float] = []

    def texts() -> Iterator[bytes]:
        with blaming(source), open_bytes(source) as file:
            header, init = _read_header(source, split_before(file, EVENT))
            # Under IDWTUP 1 and 2 Pythia drops events to unweight them, and under 3 it ignores the weights.
            rows = [[*init.beams[:8], b"-3" if unweighted else b"-4", init.beams[9]], *init.processes]
            *_, block = INIT.finditer(header)
            yield header[header.index(START) : block.start()] + b"<init>\n"
            yield b"".join(b" ".join(row) + b"\n" for row in rows) + b"</init>\n"
            file.seek(piece.offset)
            for event in itertools.islice(split_before(file, EVENT), piece.stop - piece.start):
                body = FORTRAN_EXPONENT.sub(b"E", event[len(b"<event") : event.index(b"</event>")])
                yield f'<event {NUMBER_ATTRIBUTE}="{len(weights)}"'.encode() + body + b"</event>\n"
                weights.append(_parse_event(source, event, piece.start + len(weights)).weight)
        yield END + b"\n"

    with copy.open("wb") as target:
        target.writelines(text.replace(b"\r", b"") for text in texts())
    return [math.copysign(1, weight) for weight in weights] if unweighted else weights


def _read_header(source: str, pieces: Iterator[bytes]) -> tuple[bytes, _Init]:
    header = b""
    # A comment in the header may mention <event>.
    for piece in itertools.islice(pieces, 100):
        header += piece
        if blocks := INIT.findall(header):
            lines = FORTRAN_EXPONENT.sub(b"E", blocks[-1]).splitlines()
            rows = [line.split() for line in lines if line.strip()[:1] not in b"#<"]
            count = int(rows[0][9]) if rows and len(rows[0]) >= 10 else 0
            if count < 1 or sum(len(row) >= 4 for row in rows[1 : 1 + count]) < count:
                raise InputError(f"{source} has an <init> block that lacks its beams or processes")
            return header, _Init(rows[0], rows[1 : 1 + count])
    raise InputError(f"{source} is truncated or not an LHE file: it lacks a whole <init> block")


def _parse_event(source: str, text: bytes, number: int) -> _Event:
    event, closed, after = text.partition(b"</event>")
    if not closed:
        raise InputError(f"{source} is truncated: event {number} lacks its </event>. Copy or write it again")
    if b"<init" in after:
        raise InputError(f"{source} is several LHE files joined end to end; give them one by one")
    if b"eventgroup" in after:
        raise InputError(f"{source} holds fixed-order event groups, which cannot be showered")
    tag, _, body = event.partition(b">")
    first, *lines = body.strip().splitlines() or [b""]
    try:
        count, _, weight, *_ = map(float, FORTRAN_EXPONENT.sub(b"E", first).split())
        rows = [line.split() for line in lines[: int(count)]]
        particles = [_Particle(int(row[0]), int(row[1]), int(row[2])) for row in rows if len(row) >= 13]
        trials = round(float(match[1])) if (match := TRIALS.search(tag)) else None
        whole = (
            math.isfinite(weight)
            and len(particles) == count
            and b"nan" not in b"".join(lines[: len(rows)]).lower()
        )
    except (ValueError, OverflowError):
        whole = False
    if not whole:
        raise InputError(
            f"{source} is damaged: event {number} lacks a finite weight or some of its particles"
        )
    if sum(particle.status == INCOMING for particle in particles) != 2:
        raise InputError(
            f"{source}: event {number} is no collision, since it lacks two incoming partons. Pythia cannot "
            "shower a particle gun's events or lone decays"
        )
    return _Event(weight, trials, particles)


def _multiplicity(particles: list[_Particle], heaviest_light: int) -> tuple[tuple[int, ...], int]:
    """Decay products are left out."""
    incoming = {0} | {row for row, particle in enumerate(particles, 1) if particle.status == INCOMING}
    produced = [pdg_id for pdg_id, status, mother in particles if status > 0 and mother in incoming]
    core = sorted(pdg_id for pdg_id in produced if abs(pdg_id) > heaviest_light and pdg_id != GLUON)
    return tuple(core), len(produced) - len(core)
