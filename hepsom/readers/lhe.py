"""Les Houches event files (hep-ph/0609017): checked here, and cut into pieces for Pythia."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.readers.survey import Slice, Survey, blaming, stated_fb
from hepsom.readers.text import EventIndex, open_bytes, split_before

EVENT = re.compile(rb"<event[\s>]")
INIT = re.compile(rb"<init(?:\s[^>]*)?>(.*?)</init>", re.DOTALL)
START, END = b"<LesHouchesEvents", b"</LesHouchesEvents>"
MATCHED = re.compile(rb"^\s*[13]\s*=\s*ickkw\b", re.MULTILINE | re.IGNORECASE)
LEAST_EVENTS, MOST_EVENTS = 200, 10_000


@dataclass(frozen=True)
class _Init:
    beams: list[bytes]  # IDBMUP, EBMUP, PDFGUP, PDFSUP, IDWTUP, NPRUP
    processes: list[list[bytes]]  # XSECUP, XERRUP, XMAXUP, LPRUP

    @property
    def strategy(self) -> int:
        return abs(int(self.beams[8]))


def survey_lhe(source: str, card: Card | float, settings: FileInput | None = None) -> Survey:
    energy = card.generation.energy if isinstance(card, Card) else card
    with open_bytes(source) as file:
        pieces = split_before(file, EVENT)
        header, init = _read_header(source, pieces)
        index, event = EventIndex(header), header
        total, least, most = 0.0, math.inf, 0.0
        for event in pieces:
            weight = _checked_weight(source, event, index.events)
            total, least, most = total + weight, min(least, abs(weight)), max(most, abs(weight))
            index.add(event)
    if END not in event:
        raise InputError(
            f"{source} is truncated: it lacks the closing {END.decode()}. Copy or write it again"
        )
    if MATCHED.search(header):
        raise InputError(
            f"{source} was made for jet matching (ickkw), without which its jets would be counted twice. "
            "Shower it with the matching, and ingest the HepMC or Delphes file"
        )
    if init.strategy < 3 and len(init.processes) > 1 and least < most:
        raise InputError(
            f"{source} holds weighted events of several processes with IDWTUP = {init.strategy}, whose "
            "weights do not give their mixture. Unweight it, or write it with IDWTUP = 4"
        )
    stated = stated_fb(sum(float(process[0]) for process in init.processes))
    if stated is None and init.strategy in (1, 4) and index.events:
        stated = stated_fb(total / index.events)
    notes = []
    if not math.isclose(found := 2 * math.sqrt(float(init.beams[2]) * float(init.beams[3])), energy):
        notes.append(f"The LHE events are at {found:g} GeV, not at the card's {energy:g} GeV.")
    slices = index.slices(LEAST_EVENTS, MOST_EVENTS)
    return Survey(source, "LHE", index.identity, slices, stated, notes=notes)


def slice_text(source: str, piece: Slice) -> Iterator[bytes]:
    """A slice as a plain LHE file of its own, in which every event counts with its XWGTUP."""
    with blaming(source), open_bytes(source) as file:
        header, init = _read_header(source, split_before(file, EVENT))
        # Under IDWTUP 1 and 2 Pythia drops events to unweight them, and under 3 it ignores the weights.
        rows = [[*init.beams[:8], b"-4", init.beams[9]], *init.processes]
        *_, block = INIT.finditer(header)
        yield header[header.index(START) : block.start()].replace(b"\r", b"") + b"<init>\n"
        yield from (b" ".join(row) + b"\n" for row in rows)
        yield b"</init>\n"
        file.seek(piece.offset)
        for event in itertools.islice(split_before(file, EVENT), piece.stop - piece.start):
            yield event[: event.index(b"</event>")].replace(b"\r", b"") + b"</event>\n"
        yield END + b"\n"


def _read_header(source: str, pieces: Iterator[bytes]) -> tuple[bytes, _Init]:
    header = b""
    # A comment in the header may mention <event>.
    for piece in itertools.islice(pieces, 100):
        header += piece
        if blocks := INIT.findall(header):
            rows = [line.split() for line in blocks[-1].splitlines() if line.strip()[:1] not in b"#<"]
            count = int(rows[0][9]) if rows and len(rows[0]) >= 10 else 0
            if count < 1 or sum(len(row) >= 4 for row in rows[1 : 1 + count]) < count:
                raise InputError(f"{source} has an <init> block that lacks its beams or processes")
            return header, _Init(rows[0], rows[1 : 1 + count])
    raise InputError(f"{source} is truncated or not an LHE file: it lacks a whole <init> block")


def _checked_weight(source: str, event: bytes, number: int) -> float:
    body, closed, after = event.partition(b"</event>")
    if not closed:
        raise InputError(f"{source} is truncated: event {number} lacks its </event>. Copy or write it again")
    if b"<init" in after:
        raise InputError(f"{source} is several LHE files joined end to end; give them one by one")
    if b"eventgroup" in after:
        raise InputError(f"{source} holds fixed-order event groups, which cannot be showered")
    first, *particles = body.partition(b">")[2].strip().splitlines() or [b""]
    try:
        count, _, weight, *_ = (float(word) for word in first.split())
        whole = math.isfinite(weight) and len(particles[int(count) - 1].split()) >= 13
    except (ValueError, IndexError):
        whole = False
    if not whole:
        raise InputError(
            f"{source} is damaged: event {number} lacks a finite weight or some of its particles"
        )
    return weight
