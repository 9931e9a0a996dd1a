"""HepMC 2 and 3 in their text forms."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyhepmc

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.readers.survey import Slice, Survey, blaming, stated_fb
from hepsom.readers.text import EventIndex, is_compressed, open_bytes, split_before
from hepsom.records import Columns, EventRecords, concatenate_columns, offsets_of

EVENT = re.compile(rb"\nE ")
LISTING = re.compile(rb"HepMC::(Asciiv3|IO_GenEvent)-START_EVENT_LISTING")
END = b"-END_EVENT_LISTING"
LEAST_EVENTS, MOST_EVENTS, BATCH_EVENTS = 500, 10_000, 100
FINAL = 1
# Each doubles how far back a vertex with no position of its own may find one.
ANCESTRY_DOUBLINGS = 10


def survey_hepmc(source: str, card: Card | None = None, settings: FileInput | None = None) -> Survey:
    with open_bytes(source) as file:
        pieces = split_before(file, EVENT)
        header = event = next(pieces)
        if not LISTING.search(header):
            raise InputError(
                f"{source} is neither HepMC 3 (Asciiv3) nor HepMC 2 (IO_GenEvent) text; convert it"
            )
        index = EventIndex(header)
        for following in pieces:
            if index.events and END in event[-4096:]:
                raise InputError(f"{source} is several HepMC files joined end to end; give them one by one")
            event = following
            index.add(event)
    if END not in event:
        raise InputError(
            f"{source} is truncated: it lacks the closing END_EVENT_LISTING. Copy or write it again"
        )
    stated = None
    if index.events:
        # Generators write a running estimate, so the last is the best.
        (last,) = _parse(source, header, [event], index.events - 1)
        stated = stated_fb(last.cross_section.xsec()) if last.cross_section else None
    slices = index.slices(LEAST_EVENTS, MOST_EVENTS)
    return Survey(source, "HepMC", index.identity, slices, stated, sequential=is_compressed(source))


def read_hepmc(source: str, slices: Sequence[Slice]) -> Iterator[tuple[Slice, Iterator[EventRecords]]]:
    """Each of some consecutive slices with its events, in GeV and mm and numbered as in the file."""
    with blaming(source), open_bytes(source) as file:
        header = next(split_before(file, EVENT))
        file.seek(slices[0].offset)
        texts = split_before(file, EVENT)
        for piece in slices:
            yield piece, _batches(source, header, texts, piece)


def _batches(source: str, header: bytes, texts: Iterator[bytes], piece: Slice) -> Iterator[EventRecords]:
    with blaming(source):
        for first in range(piece.start, piece.stop, BATCH_EVENTS):
            batch = list(itertools.islice(texts, min(BATCH_EVENTS, piece.stop - first)))
            weights, tables = zip(*map(_particles, _parse(source, header, batch, first)), strict=True)
            yield EventRecords(
                event=first + np.arange(len(batch)),
                weight=np.array(weights),
                offsets=offsets_of(np.array([len(table["pdg_id"]) for table in tables])),
                **concatenate_columns(tables),
            )


def _parse(source: str, header: bytes, texts: list[bytes], first: int) -> Iterator[pyhepmc.GenEvent]:
    (version,) = LISTING.findall(header)
    text = b"".join([header, *texts, b"\nHepMC::", version, END, b"\n"]).replace(b"\r", b"")
    with pyhepmc.open(io.BytesIO(text), format="hepmc3" if version == b"Asciiv3" else "hepmc2") as reader:
        for number in range(first, first + len(texts)):
            if (event := reader.read()) is None:
                raise InputError(f"{source} is damaged: HepMC cannot read event {number}")
            yield event


def _particles(event: pyhepmc.GenEvent) -> tuple[float, Columns]:
    """The nominal weight, and the per-particle fields of EventRecords."""
    event.set_units(pyhepmc.Units.GEV, pyhepmc.Units.MM)
    data = pyhepmc.GenEventData()
    event.write_data(data)
    particles, vertices, sources, targets = data.particles, data.vertices, data.links1, data.links2

    # A link runs from a particle (id > 0) into a vertex (id < 0), or out of a vertex. Vertex 0 is none.
    # Particles are stored in the order of their ids, but vertices need not be.
    vertex_number = -event.numpy.vertices.id
    entering = sources > 0
    first_incoming = np.full(vertex_number.max(initial=0) + 1, -1, dtype=np.int32)
    entered, link = np.unique(-targets[entering], return_index=True)
    first_incoming[entered] = sources[entering][link] - 1
    origin = np.zeros(len(particles), dtype=np.int64)
    origin[targets[~entering] - 1] = -sources[~entering]
    mother = first_incoming[origin]

    position = np.zeros((len(first_incoming), 3))
    position[vertex_number] = np.stack([vertices[axis] for axis in "xyz"], axis=1)
    inherits = ~position[origin].any(axis=1) & (mother >= 0)
    placed = np.where(inherits, mother, np.arange(len(particles)))
    for _ in range(ANCESTRY_DOUBLINGS):
        placed = placed[placed]

    momentum = np.stack([particles[name] for name in ("px", "py", "pz", "e")], axis=1)
    weight = float(data.weights[0]) if len(data.weights) else 1.0
    if not (np.isfinite(momentum).all() and np.isfinite(position).all()):
        raise ValueError(f"the event numbered {event.event_number} holds NaN or infinite values")
    return weight, {
        "momentum": momentum,
        "pdg_id": particles["pid"].astype(np.int32),
        "mother": mother,
        "is_final": particles["status"] == FINAL,
        "vertex": position[origin[placed]],
    }
