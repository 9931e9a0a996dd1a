"""What a worker does for one part: generator, detector, jets, store."""

from collections.abc import Iterable

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.config.samples import Stream
from hepsom.errors import ConfigError, InputError
from hepsom.generators.processes import shower_lhe, shower_process
from hepsom.physics.detector import detect
from hepsom.physics.jets import reconstruct
from hepsom.readers.lhe import survey_lhe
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
    jets = [reconstruct(events, card.jets) for events in detected]
    return Jets.concatenate(jets or [reconstruct(DetectedEvents.empty(), card.jets)])


def simulate(card: Card, name: str, stream: Stream, events: int, seed: int) -> tuple[Jets, Tally]:
    process = card.sample(name).madgraph
    if process is None:
        shower = shower_process(card, name, stream, events, seed)
        return jets_of_records(shower, card, seed), shower.tally()

    from hepsom.generators.madgraph import madgraph_events

    with madgraph_events(process, card.generation.energy, events, seed) as packed:
        survey = survey_lhe(str(packed), card, FileInput(files=(str(packed),)))
        if not survey.slices:
            raise ConfigError(f"MadGraph made no events for sample {name!r}; check its process and cuts")
        piece = survey.slices[0]._replace(stop=min(survey.slices[-1].stop, events))
        try:
            shower = shower_lhe(card, name, survey, piece, seed)
        except InputError as error:
            raise ConfigError(str(error).replace(str(packed), f"samples.{name}")) from None
    return jets_of_records(shower, card, seed), shower.tally()
