"""Running Pythia, and getting its events out as arrays."""

from collections.abc import Iterator, Sequence

import awkward as ak
import numpy as np

from hepsom.errors import ConfigError
from hepsom.generators.filters import ShowerFilter
from hepsom.generators.hooks import Attempt, HardEventFeed, Referee
from hepsom.generators.pythia import Console, configured_pythia, initialise
from hepsom.records import EventRecords
from hepsom.store.manifest import Tally

BATCH_EVENTS = 200
MAX_FAILED_SHARE = 0.2
FB_A_MB = 1e12


class Shower:
    """`events` hard events, showered and hadronised. Iterate once, then ask for the `tally`.

    They come from `feed` if there is one, and otherwise from what the settings ask for: an internal process,
    or an LHE file that holds at least that many.
    """

    def __init__(
        self,
        settings: Sequence[str],
        events: int,
        seed: int,
        feed: HardEventFeed | None = None,
        shower_filter: ShowerFilter | None = None,
    ) -> None:
        self._events, self._feed, self._filtered = events, feed, shower_filter is not None
        self._failed: list[Attempt] = []
        self._console = Console()
        extra = ["Beams:frameType = 5"] if feed else []
        # Each call of `next` is then one hard event, vetoed or not.
        extra += ["Check:abortIfVeto = on"] if shower_filter else []
        self._pythia = configured_pythia([*settings, *extra], self._console)
        self._referee = Referee(self._pythia, feed, shower_filter, seed)
        self._pythia.setUserHooksPtr(self._referee)
        if feed:
            self._pythia.setLHAupPtr(feed)
        initialise(self._pythia, seed, self._console)

    def __iter__(self) -> Iterator[EventRecords]:
        try:
            while remaining := self._remaining():
                if records := self._next_batch(min(BATCH_EVENTS, remaining)):
                    yield records
        finally:
            # Pythia and its hook hold each other, partly in C++, where the garbage collector cannot look.
            self._referee.pythia = None

    def tally(self) -> Tally:
        """Events that Pythia gave up on are left out of the sums, so that they lower no efficiency."""
        weights = np.array([attempt.generator_weight for attempt in self._referee.attempts])
        sums = np.full(2, float(self._events)) if self._feed else np.array([weights.sum(), weights @ weights])
        for attempt in self._failed:
            sums -= attempt.filter_weight * attempt.generator_weight ** np.array([1, 2])
        return Tally(
            generated=self._events,
            sum_weights=sums[0],
            sum_squared_weights=sums[1],
            cross_section_fb=self._cross_section_fb(),
        )

    def _remaining(self) -> int:
        return self._feed.remaining if self._feed else self._events - len(self._referee.attempts)

    def _cross_section_fb(self) -> float | None:
        if self._feed:
            return self._feed.xSec(0) * 1000
        info = self._pythia.infoPython()
        if not info.nAccepted():
            return None
        # Pythia lowers its cross section by the share of vetoed events. Here the weights make up for those.
        return info.sigmaGen() * FB_A_MB * (info.nSelected() / info.nAccepted() if self._filtered else 1)

    def _next_batch(self, size: int) -> EventRecords | None:
        before = len(self._referee.attempts)
        with self._console.catching():
            batch = self._pythia.nextBatch(size, "none")
        complete = ~ak.to_numpy(ak.is_none(batch))
        attempts = self._referee.attempts[before : before + len(complete)]
        # A feed runs dry early if Pythia could not decay one of its events and took the next instead.
        if len(complete) < size and not (self._feed and self._feed.remaining == 0):
            raise ConfigError(
                f"Pythia stopped after {before + len(complete)} events: {self._console.complaints}"
            )
        self._failed += [
            attempt for attempt, ok in zip(attempts, complete, strict=True) if not (ok or attempt.vetoed)
        ]
        showered = sum(not attempt.vetoed for attempt in self._referee.attempts) if self._failed else 0
        if self._failed and len(self._failed) > max(MAX_FAILED_SHARE * showered, min(5, showered - 1)):
            raise ConfigError(
                f"Pythia failed on {len(self._failed)} of {showered} events; check the sample's settings and "
                f"input: {self._console.complaints}"
            )
        kept = [attempt for attempt, ok in zip(attempts, complete, strict=True) if ok]
        return _records(batch.layout.content["prt"], kept) if kept else None


def _records(particles: ak.contents.ListOffsetArray, attempts: list[Attempt]) -> EventRecords:
    fields = particles.content
    vertices = fields["vProd"]
    displaced = np.flatnonzero(vertices.index.data >= 0)
    vertex = np.zeros((fields.length, 3))
    for axis, name in enumerate(("px", "py", "pz")):
        vertex[displaced, axis] = vertices.content[name].data[vertices.index.data[displaced]]
    mother = fields["mother1"].data
    return EventRecords(
        event=np.array([attempt.event for attempt in attempts]),
        weight=np.array([attempt.generator_weight * attempt.filter_weight for attempt in attempts]),
        offsets=particles.offsets.data,
        momentum=np.column_stack([fields["p"][name].data for name in ("px", "py", "pz", "e")]),
        pdg_id=fields["id"].data,
        mother=np.where(mother > 0, mother, -1),  # row 0 stands for the whole event
        is_final=fields["status"].data > 0,
        vertex=vertex,
    )
