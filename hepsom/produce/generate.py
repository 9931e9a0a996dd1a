"""Which parts of a generated sample to make, and when it is complete."""

import functools
import logging
import math
from importlib.metadata import version
from pathlib import Path

import numpy as np

from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.errors import ConfigError
from hepsom.normalisation import combine_files, mean_by_events
from hepsom.physics.selection import passes_preselection
from hepsom.produce.partition import Partition
from hepsom.records import Jets
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest, PartRecord, file_totals
from hepsom.store.outdated import REVISION, SIMULATION_VERSION
from hepsom.store.parts import find_part, read_part, write_part
from hepsom.store.samples import physics_settings
from hepsom.work import Progress, Task, cpu_seconds

log = logging.getLogger(__name__)

# A request for jets is given up if this many showered events yield none.
BARREN_EVENTS = 20_000


class GenerationPlan:
    """One stream, to the size that the card asks for.

    A number of jets means the first so many in the order of the parts. Which tasks ran, and when, is
    therefore of no account.
    """

    def __init__(self, folder: Folder, card: Card, name: str, stream: Stream) -> None:
        sample = card.sample(name)
        self._folder, self._partition = folder, Partition(card, name, stream)
        self._wanted_events = sample.events if stream == "selected" else None
        self._wanted_jets = (sample.jets if stream == "selected" else sample.preselected_jets) or 0
        self._label = name if stream == "selected" else f"{name}-preselected"
        self._done: dict[int, tuple[PartRecord, int]] = {}
        self._started_parts = self._started_events = self._done_events = self._done_jets = 0

    def next_task(self) -> Task | None:
        while events := self._events_of_next_part():
            number = self._started_parts
            self._started_parts += 1
            self._started_events += events
            stored = find_part(self._folder.root, self._partition.file(number, events))
            if stored is None:
                call = functools.partial(_make_part, self._folder.root, self._partition, number, events)
                return Task(f"generate-{self._label}", number, call)
            self._note(number, stored[1], len(_counted_rows(stored[0], self._partition)))
            if self._started_parts % 2000 == 0:  # verifying that many takes some seconds
                log.info("%s: checking stored parts, %d so far", self._label, self._started_parts)
        return None

    def record(self, task: Task, result: tuple[PartRecord, int]) -> None:
        self._note(task.number, *result)

    def progress(self) -> Progress:
        if self._wanted_events:
            return Progress(self._label, self._done_events, self._wanted_events, "events")
        return Progress(self._label, min(self._done_jets, self._wanted_jets), self._wanted_jets, "jets")

    def finish(self) -> None:
        card, name, stream = self._partition.card, self._partition.sample, self._partition.stream
        parts, missing = [], self._wanted_jets or math.inf
        for _, (part, jets) in sorted(self._done.items()):
            if jets >= missing:
                parts.append(self._first_jets(part, int(missing)))
                break
            parts.append(part)
            missing -= jets
        whole = [part for _, (part, _) in sorted(self._done.items())][: len(parts)]
        notes = combine_files([file_totals(f"sample {self._label!r}", whole)], None).notes
        # A gridpack or a Pythia setting may fix other beams than the card's.
        energy = next((part.tally.energy for part in parts if part.tally.energy), card.generation.energy)
        self._folder.write_manifest(
            Manifest(
                sample=name,
                stream=stream,
                physics=physics_settings(card, name),
                lepton_filter=card.lepton_filter(name, stream),
                cross_section_fb=mean_by_events(
                    [(part.tally.cross_section_fb, part.tally.generated) for part in parts]
                ),
                parts=parts,
                notes=notes,
                provenance={
                    "seed": card.seed,
                    "key": self._partition.key,
                    "filters": card.filters_jets(name),
                    "heaviest_filtered_weight": self._partition.heaviest_filtered_weight,
                    "energy": energy,
                    "revision": REVISION,
                    "simulation_version": SIMULATION_VERSION,
                    **{package: version(package) for package in ("pythia8mc", "fastjet")},
                },
            )
        )

    def _events_of_next_part(self) -> int:
        size = self._partition.size(self._started_parts)
        if self._wanted_events:
            return min(size, self._wanted_events - self._started_events)
        if self._done_jets == 0 and self._done_events >= BARREN_EVENTS * self._partition.dilution:
            raise ConfigError(
                f"sample {self._label!r} gave none of the jets asked for in {self._done_events:,} events; "
                "loosen the cuts, or ask for a number of `events`"
            )
        # Guess high at what the running parts will give, so that a part is seldom made and not needed.
        rate = 1 / self._partition.dilution
        if self._done_events:
            rate = (self._done_jets + math.sqrt(self._done_jets) + 1) / self._done_events
        expected = self._done_jets + rate * (self._started_events - self._done_events)
        return size if expected < self._wanted_jets else 0

    def _note(self, number: int, part: PartRecord, jets: int) -> None:
        self._done[number] = part, jets
        self._done_events += part.tally.generated
        self._done_jets += jets

    def _first_jets(self, part: PartRecord, count: int) -> PartRecord:
        """The part as if generation had stopped at the event of the last jet wanted."""
        jets, _ = read_part(self._folder.root, part.file)
        last = int(_counted_rows(jets, self._partition)[count - 1])
        tally, events = part.tally, int(jets.columns["event"][last]) + 1
        shortened = {
            "generated": events,
            "sum_weights": tally.sum_weights * events / tally.generated,
            "sum_squared_weights": tally.sum_squared_weights * events / tally.generated,
        }
        return part.model_copy(update={"rows": last + 1, "tally": tally.model_copy(update=shortened)})


def _make_part(root: Path, partition: Partition, number: int, events: int) -> tuple[PartRecord, int]:
    from hepsom.produce.simulate import simulate  # Pythia and FastJet are for the workers alone

    start = cpu_seconds()
    jets, tally = simulate(partition.card, partition.sample, partition.stream, events, partition.seed(number))
    tally = tally.model_copy(update={"cpu_seconds": cpu_seconds() - start})
    return write_part(root, partition.file(number, events), jets, tally), len(_counted_rows(jets, partition))


def _counted_rows(jets: Jets, partition: Partition) -> np.ndarray:
    """The jets that count towards the stream's size."""
    if partition.stream == "selected":
        return np.arange(len(jets))
    return np.flatnonzero(passes_preselection(jets, partition.card.preselection))
