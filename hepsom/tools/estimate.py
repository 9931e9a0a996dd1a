"""CPU time and disk space for a card, from a few events of each stream made on real workers."""

from functools import partial

from pydantic import BaseModel

from hepsom.cluster.session import Cluster
from hepsom.config.card import Card
from hepsom.physics.selection import passes_preselection
from hepsom.produce.partition import Partition
from hepsom.records import Jets
from hepsom.store.samples import requested_streams

PILOT_EVENTS = 250  # showered ones: some twenty jets of the least efficient streams
PART_OVERHEAD_BYTES = 4096


class Pilot(BaseModel):
    events: int
    counted_jets: int  # towards the stream's size
    stored_bytes: int  # before compression
    seconds_an_event: float
    seconds_a_part: float


class StreamEstimate(BaseModel):
    sample: str
    stream: str
    events: int
    parts: int
    cpu_seconds: float
    disk_bytes: int
    longest_part_seconds: float
    pilot_jets: int | None
    """What the number of events rests on; None if the card states it."""


def estimate(card: Card, cluster: Cluster) -> list[StreamEstimate]:
    streams = [
        Partition(card, name, stream)
        for name, sample in card.samples.items()
        if not sample.input
        for stream in requested_streams(card, name)
    ]
    pilots = cluster.map("pilot", [partial(measure_stream, partition, PILOT_EVENTS) for partition in streams])
    return [extrapolate(partition, pilot) for partition, pilot in zip(streams, pilots, strict=True)]


def extrapolate(partition: Partition, pilot: Pilot) -> StreamEstimate:
    sample, selected = partition.card.sample(partition.sample), partition.stream == "selected"
    stated = sample.events if selected else None
    jets = (sample.jets if selected else sample.preselected_jets) or 0
    events = stated or round(jets * pilot.events / max(pilot.counted_jets, 1))
    parts = covered = 0
    while covered < events:
        covered += partition.size(parts)
        parts += 1
    longest = min(events, partition.size(max(parts - 1, 0)))
    return StreamEstimate(
        sample=partition.sample,
        stream=partition.stream,
        events=events,
        parts=parts,
        cpu_seconds=events * pilot.seconds_an_event + parts * pilot.seconds_a_part,
        disk_bytes=round(events * pilot.stored_bytes / pilot.events) + parts * PART_OVERHEAD_BYTES,
        longest_part_seconds=longest * pilot.seconds_an_event + pilot.seconds_a_part,
        pilot_jets=None if stated else pilot.counted_jets,
    )


def measure_stream(partition: Partition, showered_events: int) -> Pilot:
    from hepsom.produce.simulate import simulate
    from hepsom.work import cpu_seconds

    def timed(events: int) -> tuple[float, Jets]:
        start = cpu_seconds()
        jets, _ = simulate(partition.card, partition.sample, partition.stream, events, partition.seed(0))
        return cpu_seconds() - start, jets

    few, many = 5 * partition.dilution, showered_events * partition.dilution
    timed(few)  # loads and compiles what a run loads once a worker
    (short, _), (long, jets) = timed(few), timed(many)
    seconds_an_event = max(long - short, 0) / (many - few)
    selected = partition.stream == "selected"
    return Pilot(
        events=many,
        counted_jets=len(jets) if selected else passes_preselection(jets, partition.card.preselection).sum(),
        stored_bytes=8 * sum(column.size for column in [*jets.columns.values(), *jets.subjets.values()]),
        seconds_an_event=seconds_an_event,
        seconds_a_part=max(short - few * seconds_an_event, 0),
    )
