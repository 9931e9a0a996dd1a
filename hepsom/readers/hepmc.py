"""HepMC 2 and 3 in their text forms."""

import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyhepmc

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.normalisation import FB_PER_PB, MERGED_WEIGHT, merged_cross_section_fb, nominal_weight, stated_fb
from hepsom.readers.survey import EVENTS_INSPECTED, FINAL, Slice, Survey, blaming, inspect_showered
from hepsom.readers.text import EventIndex, is_compressed, open_bytes, split_before
from hepsom.records import Columns, EventRecords, concatenate_columns, offsets_of

EVENT = re.compile(rb"\nE ")
LISTING = re.compile(rb"HepMC::(Asciiv3|IO_GenEvent)-START_EVENT_LISTING")
END = b"-END_EVENT_LISTING"
LEAST_EVENTS, MOST_EVENTS, BATCH_EVENTS = 500, 10_000, 100
HEPMC2_EVENT_FIELDS = 13  # on the E line of an event with no random states and no weights
# Each doubles how far back a vertex with no position of its own may find one.
ANCESTRY_DOUBLINGS = 10


def survey_hepmc(source: str, card: Card, settings: FileInput) -> Survey:
    with open_bytes(source) as file:
        pieces = split_before(file, EVENT)
        header = text = next(pieces)
        if not LISTING.search(header):
            raise InputError(
                f"{source} is neither HepMC 3 (Asciiv3) nor HepMC 2 (IO_GenEvent) text; convert it"
            )
        index, first_texts = EventIndex(header), list(itertools.islice(pieces, EVENTS_INSPECTED))
        if not first_texts:
            return Survey(source, "HepMC", index.identity, [])
        if len(first_texts) == 1:
            _require_whole(source, header, first_texts[0], 0)
        (first,) = _parse(source, header, first_texts[:1], 0)
        # HepMC's convention is that the first of unnamed weights is the nominal one.
        names = first.run_info.weight_names or [str(number) for number in range(len(first.weights))]
        name = nominal_weight(source, names, settings.weight, all_are_weights=True)
        column = names.index(name) if name is not None else None
        summed = [
            names.index(own) for own in (name, *names) if own and own.lower().startswith("weight_merging")
        ]
        total, has_vetoed = 0.0, False
        for following in itertools.chain(first_texts, pieces):
            if index.events and END in text[-4096:]:
                raise InputError(f"{source} is several HepMC files joined end to end; give them one by one")
            text = following
            index.add(text)
            if summed and len(words := _weight_words(text)) > summed[0]:
                weight = float(words[summed[0]])
                total, has_vetoed = total + weight, has_vetoed or not weight
    _require_whole(source, header, text, index.events - 1)
    # Generators write a running estimate, so the last is the best.
    (last,) = _parse(source, header, [text], index.events - 1)
    stated = None
    if estimate := last.cross_section:
        own = column if column and estimate.xsec(column) else 0  # HepMC 3 can state one for each weight
        stated = stated_fb(estimate.xsec(own), estimate.xsec_err(own))
    # MadGraph's shower writes a running sum instead, which only the run's last event completes.
    if END not in text and index.events > 1 and math.isclose(total * FB_PER_PB, stated or 0, rel_tol=1e-3):
        stated = None
    elif re.fullmatch(MERGED_WEIGHT, (name or "").lower()):
        stated = merged_cross_section_fb(stated, total, has_vetoed)
    tables = map(_particles, _parse(source, header, first_texts, 0))
    energy, content = inspect_showered(
        source, [(table["pdg_id"], table["status"], table["momentum"][:, 3]) for table in tables]
    )
    return Survey(
        source,
        "HepMC",
        index.identity,
        index.slices(LEAST_EVENTS, MOST_EVENTS),
        stated,
        sequential=is_compressed(source),
        notes=[f"Of the HepMC files' {len(names)} weights, {name} is used."]
        if name and len(names) > 1
        else [],
        energy=energy,
        content=content,
        options={"weight": column} if names and column != 0 else {},
    )


def read_hepmc(survey: Survey, slices: Sequence[Slice]) -> Iterator[tuple[Slice, Iterator[EventRecords]]]:
    """Each of some consecutive slices with its events, in GeV and mm and numbered as in the file."""
    with blaming(survey.source), open_bytes(survey.source) as file:
        header = next(split_before(file, EVENT))
        file.seek(slices[0].offset)
        texts = split_before(file, EVENT)
        for piece in slices:
            yield piece, _batches(survey, header, texts, piece)


def _batches(survey: Survey, header: bytes, texts: Iterator[bytes], piece: Slice) -> Iterator[EventRecords]:
    column = survey.options.get("weight", 0)
    with blaming(survey.source):
        for first in range(piece.start, piece.stop, BATCH_EVENTS):
            batch = list(itertools.islice(texts, min(BATCH_EVENTS, piece.stop - first)))
            weights, tables = [], []
            for event in _parse(survey.source, header, batch, first):
                weights.append(event.weights[column] if event.weights and column is not None else 1.0)
                tables.append(_particles(event))
            particles = concatenate_columns(tables)
            yield EventRecords(
                event=first + np.arange(len(batch)),
                weight=np.array(weights),
                offsets=offsets_of(np.array([len(table["pdg_id"]) for table in tables])),
                is_final=particles.pop("status") == FINAL,
                **particles,
            )


def _weight_words(text: bytes) -> list[bytes]:
    """HepMC 3 gives them a line. In HepMC 2 they end the event's first, after the random states."""
    words = text.lstrip().partition(b"\n")[0].split()
    if len(words) < HEPMC2_EVENT_FIELDS:
        return text.partition(b"\nW ")[2].partition(b"\n")[0].split()
    return words[HEPMC2_EVENT_FIELDS + int(words[HEPMC2_EVENT_FIELDS - 2]) :]


def _require_whole(source: str, header: bytes, text: bytes, number: int) -> None:
    """Without the closing line, the last event must hold all the particles that it announces."""
    if END in text:
        return
    lines = [line.split() for line in text.splitlines() if line.strip()]
    particles, vertices = ([line for line in lines if line[0] == kind] for kind in (b"P", b"V"))
    try:
        if b"Asciiv3" in header:
            is_whole = len(particles) == int(lines[0][3]) and len(lines[-1]) == 10
        else:
            announced = sum(int(vertex[7]) + int(vertex[8]) for vertex in vertices)
            is_whole = (len(vertices), len(particles)) == (int(lines[0][8]), announced) and len(
                lines[-1]
            ) >= 13
    except (IndexError, ValueError):
        is_whole = False
    if not is_whole:
        raise InputError(f"{source} is truncated: it ends within event {number}. Copy or write it again")


def _parse(source: str, header: bytes, texts: list[bytes], first: int) -> Iterator[pyhepmc.GenEvent]:
    (version,) = LISTING.findall(header)
    text = b"".join([header, *texts, b"\nHepMC::", version, END, b"\n"]).replace(b"\r", b"")
    with pyhepmc.open(io.BytesIO(text), format="hepmc3" if version == b"Asciiv3" else "hepmc2") as reader:
        for number in range(first, first + len(texts)):
            if (event := reader.read()) is None:
                raise InputError(f"{source} is damaged: HepMC cannot read event {number}")
            yield event


def _particles(event: pyhepmc.GenEvent) -> Columns:
    """The per-particle fields of EventRecords, with `status` for `is_final`."""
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
    if not (np.isfinite(momentum).all() and np.isfinite(position).all()):
        raise ValueError(f"the event numbered {event.event_number} holds NaN or infinite values")
    return {
        "momentum": momentum,
        "pdg_id": particles["pid"].astype(np.int32),
        "mother": mother,
        "status": particles["status"],
        "vertex": position[origin[placed]],
    }
