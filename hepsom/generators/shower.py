"""Running Pythia, and getting its events out as arrays."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import awkward as ak
import numpy as np
import pythia8mc

from hepsom.config.samples import TopDecay
from hepsom.errors import ConfigError
from hepsom.generators.filters import ShowerFilter
from hepsom.generators.hooks import Attempt, AttemptLog, HardEventFeed, PowhegVeto, TopDecayVeto
from hepsom.generators.matching import Matching
from hepsom.generators.pythia import Console, configured_pythia, initialise
from hepsom.records import EventRecords
from hepsom.store.manifest import Tally

BATCH_EVENTS = 200
MAX_FAILED_SHARE = 0.2
FB_A_MB = 1e12


class Shower:
    """`events` hard events, showered and hadronised. Iterate once, then ask for the `tally`.

    They come from `feed` if there is one, and otherwise from the process that the settings turn on.
    """

    def __init__(
        self,
        settings: Sequence[str],
        events: int,
        seed: int,
        feed: HardEventFeed | None = None,
        shower_filter: ShowerFilter | None = None,
        top_decay: TopDecay | None = None,
    ) -> None:
        self._events, self._feed, self._filtered = events, feed, shower_filter is not None
        self._failed: list[Attempt] = []
        self._console = Console()
        extra = ["Beams:frameType = 5"] if feed else []
        # Each call of `next` is then one hard event, vetoed or not.
        extra += ["Check:abortIfVeto = on"] if shower_filter else []
        self._pythia = configured_pythia([*settings, *extra], self._console)
        if self._pythia.mode("Beams:frameType") > 3 and self._pythia.settings.hasHardProc():
            raise ConfigError(
                'the Pythia settings turn on a process beside the sample\'s own; only process = "pythia" can'
            )
        decay_veto = TopDecayVeto(top_decay, seed) if top_decay else None
        self._log = AttemptLog(self._pythia, feed, shower_filter, decay_veto, seed)
        self._hooks = [hook for hook in (self._log, decay_veto, self._matching_hook()) if hook]
        for hook in self._hooks:
            self._pythia.addUserHooksPtr(hook)
        if feed:
            self._pythia.setLHAupPtr(feed)
        initialise(self._pythia, seed, self._console)
        self._energy = round(self._pythia.infoPython().eCM())
        if decay_veto:
            decay_veto.open_channel(self._pythia)

    def __iter__(self) -> Iterator[EventRecords]:
        try:
            while remaining := self._remaining():
                if records := self._next_batch(min(BATCH_EVENTS, remaining)):
                    yield records
        finally:
            # Pythia and its hooks hold each other, partly in C++, where the garbage collector cannot look.
            for hook in self._hooks:
                if hasattr(hook, "pythia"):
                    hook.pythia = None

    def tally(self) -> Tally:
        """Events that Pythia gave up on leave the sums, as they leave its cross section."""
        weights = np.array([attempt.generator_weight for attempt in self._log.attempts])
        sums = np.full(2, float(self._events)) if self._feed else np.array([weights.sum(), weights @ weights])
        for attempt in self._failed:
            sums -= attempt.filter_weight * attempt.generator_weight ** np.array([1, 2])
        lost = [attempt.filter_weight * attempt.generator_weight for attempt in self._failed]
        return self._tally(sums[0], sums[1], self._cross_section_fb(), lost)

    def _tally(
        self, total: float, squares: float, cross_section_fb: float | None, lost: Sequence[float]
    ) -> Tally:
        decay_weights = [attempt.decay_weight for attempt in self._log.attempts]
        return Tally(
            generated=self._events,
            sum_weights=total,
            sum_squared_weights=squares,
            cross_section_fb=cross_section_fb,
            energy=self._energy,
            decay_weight=np.mean(decay_weights or 1),
            lost_events=len(lost),
            lost_weight=sum(map(abs, lost)),
            lost_reason=self._console.complaints if len(lost) else "",
        )

    def _matching_hook(self) -> pythia8mc.UserHooks | None:
        return None

    def _is_kept(self, attempt: Attempt) -> bool:
        return True

    def _remaining(self) -> int:
        return self._feed.remaining if self._feed else self._events - len(self._log.attempts)

    def _cross_section_fb(self) -> float | None:
        if self._feed:
            return self._feed.xSec(0) * 1000
        info = self._pythia.infoPython()
        if not info.nAccepted():
            return None
        # Pythia lowers its cross section by the share of vetoed events. Here the weights make up for those.
        return info.sigmaGen() * FB_A_MB * (info.nSelected() / info.nAccepted() if self._filtered else 1)

    def _next_batch(self, size: int) -> EventRecords | None:
        before = len(self._log.attempts)
        with self._console.catching():
            batch = self._pythia.nextBatch(size, "none")
        complete = ~ak.to_numpy(ak.is_none(batch))
        attempts = self._log.attempts[before : before + len(complete)]
        # A feed runs dry early if Pythia could not decay one of its events and took the next instead.
        if len(complete) < size and not (self._feed and self._feed.remaining == 0):
            raise ConfigError(
                f"Pythia stopped after {before + len(complete)} events: {self._console.complaints}"
            )
        self._failed += [
            attempt for attempt, ok in zip(attempts, complete, strict=True) if not (ok or attempt.vetoed)
        ]
        showered = sum(not attempt.vetoed for attempt in self._log.attempts) if self._failed else 0
        if self._failed and len(self._failed) > max(MAX_FAILED_SHARE * showered, min(5, showered - 1)):
            raise ConfigError(
                f"Pythia failed on {len(self._failed)} of {showered} events; check the sample's settings and "
                f"input: {self._console.complaints}"
            )
        kept = [attempt for attempt, ok in zip(attempts, complete, strict=True) if ok]
        rows = [row for row, attempt in enumerate(kept) if self._is_kept(attempt)]
        if not rows:
            return None
        particles = batch.layout.content["prt"]
        if len(rows) < len(kept):
            particles = ak.to_packed(ak.Array(particles)[rows]).layout
        return _records(particles, [kept[row] for row in rows])


class LheShower(Shower):
    """The events of a file from `write_slice`, which have these `weights`."""

    def __init__(
        self,
        settings: Sequence[str],
        path: Path,
        weights: Sequence[float],
        cross_section_fb: float | None,
        matching: Matching | None,
        top_decay: TopDecay | None,
        seed: int,
    ) -> None:
        self._weights, self._stated_fb = np.array(weights), cross_section_fb
        self._matching, self._merging = matching, matching.merging if matching else ""
        settings = (
            # Otherwise the decay table in the file's header would silently replace the card's decays.
            "SLHA:allowUserOverride = on",
            *(matching.settings if matching else ()),
            *settings,
            "Check:abortIfVeto = on",
            "Beams:frameType = 4",
            f"Beams:LHEF = {path}",
        )
        super().__init__(settings, len(weights), seed, top_decay=top_decay)

    def __iter__(self) -> Iterator[EventRecords]:
        yield from super().__iter__()
        with self._console.catching():  # the MLM hook prints a summary when it is destroyed
            del self._pythia, self._hooks

    def open_share(self, pdg_id: int) -> float:
        """The branching ratio of the particle's decays that the settings leave open."""
        return self._pythia.particleData.resOpenFrac(pdg_id)

    def tally(self) -> Tally:
        """Events that Pythia skipped or gave up on stay in the sums: the file's cross section holds them."""
        failed = set(map(id, self._failed))
        settled = [attempt for attempt in self._log.attempts if id(attempt) not in failed]
        numbers = [attempt.event for attempt in settled]
        weights, cross_section_fb, before = self._weights.copy(), self._stated_fb, self._weights.sum()
        if self._merging:
            weights[numbers] = [0 if attempt.vetoed else attempt.generator_weight for attempt in settled]
            cross_section_fb = cross_section_fb and cross_section_fb * weights.sum() / (before or 1)
        lost = np.delete(self._weights, numbers).tolist()
        tally = self._tally(weights.sum(), weights @ weights, cross_section_fb, lost)
        merged = {"unmerged_sum_weights": float(before), "unmerged_cross_section_fb": self._stated_fb}
        return tally.model_copy(update=merged | {"merging": self._merging}) if self._merging else tally

    def _matching_hook(self) -> pythia8mc.UserHooks | None:
        scheme = self._matching.scheme if self._matching else None
        if scheme == "MLM":
            return pythia8mc.JetMatchingMadgraph()
        if scheme == "CKKW-L":
            return pythia8mc.amcnlo_unitarised_interface()  # tells each event's hard process
        return PowhegVeto(self._pythia) if scheme == "POWHEG" and self._pythia.mode("POWHEG:veto") else None

    def _is_kept(self, attempt: Attempt) -> bool:
        """CKKW-L hands over the events that it rejects, unshowered and with no weight."""
        return attempt.generator_weight != 0 or not self._merging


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
        weight=np.array([a.generator_weight * a.filter_weight * a.decay_weight for a in attempts]),
        offsets=particles.offsets.data,
        momentum=np.column_stack([fields["p"][name].data for name in ("px", "py", "pz", "e")]),
        pdg_id=fields["id"].data,
        mother=np.where(mother > 0, mother, -1),  # row 0 stands for the whole event
        is_final=fields["status"].data > 0,
        vertex=vertex,
    )
