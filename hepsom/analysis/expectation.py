"""A sample's jets as expected events, for the likelihood and the scan."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hepsom.analysis.counting import Counter, held_out_jets
from hepsom.analysis.map import TrainedMap
from hepsom.analysis.rows import tag_outcomes, uniform_for
from hepsom.analysis.yields import Yields
from hepsom.config.analysis import Comparison
from hepsom.config.card import Card
from hepsom.physics.selection import passes_preselection
from hepsom.records import Columns, take_rows
from hepsom.stats.counting import passes_cuts
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.results import for_yields, stored_samples

SIGNAL_ROWS = 300_000


@dataclass(frozen=True)
class Expectation:
    folder: Folder
    card: Card
    manifest: Manifest
    yields: Yields

    @property
    def events_per_weight(self) -> float | None:
        """None if the sample cannot be normalised. A signal's is for the card's branching ratio."""
        value = self.yields.events_per_weight().value
        is_signal = self.yields.sample.role == "signal"
        return value and value * (self.card.analysis.signal_branching if is_signal else 1)

    @property
    def uncertainty(self) -> float:
        """Of the rate: the card's, and that of the few preselected events of a factorised sample."""
        own, rate = self.yields.sample.uncertainty, self.yields.events_per_weight()
        from_few = rate.error / rate.value if rate.value and rate.error else 0
        return math.hypot(self.card.systematics.normalisation if own is None else own, from_few)

    def lots(self, event: np.ndarray) -> np.ndarray:
        """A number in [0, 1) for each event, by which the sample is split."""
        return uniform_for(self.card, self.manifest, "design", event)

    def batches(
        self, low: float = 0, high: float = 1, cuts: Sequence[Comparison] = (), *, varied: bool = False
    ) -> Iterator[Columns]:
        """The tag outcomes, in the sample's own weights, of the events with lots from `low` to `high`."""
        tagging = self.card.tagging
        if self.yields.sample.role == "signal":
            # A signal's common tags are the ones that matter, so a large sample may skip rare ones.
            least = np.clip(self.yields.sums.population.events / SIGNAL_ROWS, tagging.min_probability, 1)
            tagging = tagging.model_copy(update={"min_probability": float(least)})
        for jets in held_out_jets(self.folder, self.card, self.manifest):
            lot = self.lots(jets.columns["event"])
            wanted = (lot >= low) & (lot < high)
            if not self.yields.sums.factorised:
                wanted &= passes_preselection(jets, self.card.preselection)
            for columns in tag_outcomes(jets.take(wanted), self.card, self.manifest, tagging, varied=varied):
                yield take_rows(columns, passes_cuts(columns, cuts)) if cuts else columns


def expectations(folder: Folder, card: Card, trained: TrainedMap) -> dict[str, Expectation]:
    """Of every stored sample, counted anew."""
    counter = Counter(folder, card, trained)
    manifests = {name: for_yields(streams) for name, streams in stored_samples(folder, card).items()}
    return {
        name: Expectation(folder, card, it, counter.yields(it, None, [])) for name, it in manifests.items()
    }
