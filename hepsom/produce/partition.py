"""How a generated stream is cut into parts, and what names and seeds them.

A part is a pure function of its name. The first parts of a stream are the same whatever its size, so
resuming, growing a sample and noticing a changed card all come down to looking for files.
"""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

from hepsom.config.card import Card
from hepsom.config.keys import keyed_settings
from hepsom.config.samples import Stream
from hepsom.store.files import digest
from hepsom.store.folder import Folder
from hepsom.store.outdated import REVISION, SIMULATION_VERSION, why_first_revision_erred
from hepsom.store.samples import physics_settings

# Small first parts keep all workers busy on a small sample; large later ones keep the files few.
PARTS_OF_A_SIZE, MOST_DOUBLINGS = 8, 5
# Where filters drop most events, parts hold more, so that starting Pythia stays a small share of a task.
JET_FILTER_DILUTION = {"tw": 1, "ttbar": 1, "dijet": 3, "pythia": 3}
LEPTON_FILTER_DILUTION = {"tw": 8, "ttbar": 32}


@dataclass(frozen=True)
class Partition:
    card: Card
    sample: str
    stream: Stream

    @cached_property
    def key(self) -> str:
        card, generation = self.card, self.card.generation
        cuts = card.lepton_filter(self.sample, self.stream)
        return digest(
            {
                "physics": physics_settings(card, self.sample),
                "seed": self.seed(0),
                "jet filter": card.filters_jets(self.sample) and generation.keep_after_shower_veto,
                "lepton filter": cuts and [keyed_settings(cuts), generation.keep_after_lepton_veto],
                "versions": [SIMULATION_VERSION, version("pythia8mc")],
                **({"revision": REVISION} if why_first_revision_erred(card, self.sample) else {}),
            }
        )

    @cached_property
    def dilution(self) -> int:
        """Roughly the hard events for each one that is showered."""
        sample = self.card.sample(self.sample)
        if cuts := self.card.lepton_filter(self.sample, self.stream):
            # The factor holds for the paper's cuts. Softer ones, for the top's pT, let more events through.
            lepton = min(cuts.lepton_pt / sample.min_pt / (250 / 350), 1)
            met = min(cuts.met / sample.min_pt / (200 / 350), 1)
            return max(round(LEPTON_FILTER_DILUTION[sample.process] * lepton**2 * met), 1)
        return JET_FILTER_DILUTION[sample.process] if self.card.filters_jets(self.sample) else 1

    @property
    def heaviest_filtered_weight(self) -> float:
        """The most by which the filters weight up an event that they keep."""
        generation, least_share = self.card.generation, 1.0
        if self.card.filters_jets(self.sample):
            least_share *= generation.keep_after_shower_veto
        if self.card.lepton_filter(self.sample, self.stream):
            least_share *= generation.keep_after_lepton_veto
        return 1 / least_share

    def size(self, number: int) -> int:
        """Events in a whole part."""
        return (
            self.card.generation.part_events
            * self.dilution
            * 2 ** min(number // PARTS_OF_A_SIZE, MOST_DOUBLINGS)
        )

    def seed(self, number: int) -> int:
        """Consecutive within a stream, so that they differ even if a program takes only the last digits."""
        return (int(digest([self.card.seed, self.sample, self.stream]), 16) << 64) + number

    def file(self, number: int, events: int) -> str:
        return Folder.part_file(self.sample, self.key, f"{number:06d}-{events}")
