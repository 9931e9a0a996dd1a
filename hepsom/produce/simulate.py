"""What a worker does for one part: generator, detector, jets, store."""

import gzip
import shutil
from collections.abc import Iterable

from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.generators.processes import shower_lhe_file, shower_process
from hepsom.physics.detector import detect
from hepsom.physics.jets import reconstruct
from hepsom.records import DetectedEvents, EventRecords, Jets
from hepsom.store.manifest import Tally


def jets_of_records(batches: Iterable[EventRecords], card: Card, seed: int) -> Jets:
    """The selected jets of showered events, through the card's detector."""
    detected: Iterable[DetectedEvents]
    if card.detector.delphes:
        from hepsom.generators.delphes import run_delphes  # loads uproot, which most runs do not need

        detected = run_delphes(batches, card.detector.delphes, card.jets.hadron_min_pt, seed)
    else:
        detected = (detect(records, card.detector, card.jets.hadron_min_pt, seed) for records in batches)
    found = [reconstruct(events, card.jets) for events in detected]
    return Jets.concatenate(found or [reconstruct(DetectedEvents.empty(), card.jets)])


def simulate(card: Card, name: str, stream: Stream, events: int, seed: int) -> tuple[Jets, Tally]:
    process = card.sample(name).madgraph
    if process is None:
        shower = shower_process(card, name, stream, events, seed)
        return jets_of_records(shower, card, seed), shower.tally()

    from hepsom.generators.madgraph import madgraph_events

    with madgraph_events(process, card.generation.energy, events, seed) as packed:
        plain = packed.with_suffix("")
        with gzip.open(packed) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target)
        shower = shower_lhe_file(card, name, plain, events, seed)
        return jets_of_records(shower, card, seed), shower.tally()
