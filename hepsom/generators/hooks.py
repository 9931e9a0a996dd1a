"""The Python objects that Pythia calls while it makes an event."""

import math
from dataclasses import dataclass

import numpy as np
import pythia8mc

from hepsom.config.samples import TOP_DECAY_CHAINS, TopDecay
from hepsom.errors import ConfigError
from hepsom.generators.filters import Lepton, Partons, ShowerFilter
from hepsom.generators.tops.constants import BOTTOM_QUARK, GLUON, TOP
from hepsom.generators.tops.events import LEPTON_IDS, HardEvents
from hepsom.random import random_stream
from hepsom.readers.lhe import NUMBER_ATTRIBUTE

VETO_SCALE = 5.0  # GeV. Jets have their shape by then, and most of the event's CPU time is still to come.
LAST_PRODUCTION_STEP = 3  # later values of doVetoPT's `iPos` are showers in resonance decays
FIRST_OUTGOING = 5  # in the record of the hard process
UNWEIGHTED_STRATEGY = 3
ALPHA_QED = 1 / 132.507
HIGGS, CHARM_QUARK = 25, 4
EMITTED_BY_INITIAL_STATE = 43
Status = pythia8mc.UserHooks.Status
# How Pythia ends an event that jet matching or merging rejects.
MERGING_VETOES = (
    Status.PROCESSLEVEL_USERVETO,
    Status.MERGING_FAILED,
    Status.PARTONLEVEL_FAILED,
    Status.PARTONLEVEL_USERVETO,
)
# The quarks that end each forced decay, by PDG id.
LAST_PRODUCTS: dict[TopDecay, set[int]] = {
    "bqq": {1, 2, 3, 4, 5},
    "bcs": {3, 4},
    "cbb": {5},
    "cWW": {1, 2, 3, 4, 5},
    "cZZ": {1, 2, 3, 4},
}
MOST_DECAY_TRIES = 100_000


class HardEventFeed(pythia8mc.LHAup):
    """Hands our own hard events to Pythia."""

    def __init__(self, blocks: list[HardEvents], energy: float, cross_section_fb: float) -> None:
        super().__init__(UNWEIGHTED_STRATEGY)
        self.remaining = sum(len(block.event) for block in blocks)
        self.event, self.weight = -1, 1.0  # of the one handed over last
        self._rows = ((block, row) for block in blocks for row in range(len(block.event)))
        self._energy, self._cross_section_pb = energy, cross_section_fb / 1000

    def setInit(self) -> bool:
        self.setBeamA(2212, self._energy / 2)
        self.setBeamB(2212, self._energy / 2)
        self.addProcess(1, self._cross_section_pb, 0.0, 1.0)
        return True

    def setEvent(self, _process: int = 0) -> bool:
        block, row = next(self._rows, (None, 0))
        if block is None:
            return False
        self.remaining -= 1
        self.event, self.weight = int(block.event[row]), float(block.weight[row])
        self.setProcess(1, 1.0, block.scale[row], ALPHA_QED, block.alpha_s[row])
        for codes, momentum in zip(block.codes[row].tolist(), block.momenta[row].tolist(), strict=True):
            self.addParticle(*codes, *momentum)
        return True


@dataclass(frozen=True)
class Attempt:
    """The fate of one call of Pythia's `next`."""

    event: int
    generator_weight: float
    filter_weight: float
    decay_weight: float  # counts the tops that could have had the forced decay
    vetoed: bool


class TopDecayVeto(pythia8mc.UserHooks):
    """Has Pythia decay an event's resonances again, until one top, picked at random, decays as asked.

    Its decay tables stay open, so a second top, a W or a Higgs boson elsewhere in the event decays freely.
    """

    def __init__(self, decay: TopDecay, seed: int) -> None:
        super().__init__()
        # Any of the event's tops could have been the one, but an event in which several decay so counts once.
        self.weight = 1.0
        self._decay, self._chain = decay, TOP_DECAY_CHAINS[decay]
        self._rng = random_stream(seed, "forced top")
        self._pick, self._tries = self._rng.random(), 0

    def open_channel(self, pythia: pythia8mc.Pythia) -> None:
        """Add t -> cH. Before `init`, that would widen the top and change Pythia's cross sections."""
        if HIGGS in self._chain:
            pythia.particleData.findParticle(TOP).addChannel(1, 1.0, 100, CHARM_QUARK, HIGGS)

    def canVetoResonanceDecays(self) -> bool:
        return True

    def doVetoResonanceDecays(self, process: pythia8mc.Event) -> bool:
        given = process.savedSizeValue()  # later rows are Pythia's own decays
        rows = range(FIRST_OUTGOING, process.size())
        tops = [row for row in rows if process[row].idAbs() == TOP and self._is_open(process, row, given, 0)]
        self._tries += 1
        if not tops or self._tries > MOST_DECAY_TRIES:
            raise ConfigError(
                f'top_decay = "{self._decay}" needs, in every event, a top that Pythia can still decay so. '
                "Remove `top_decay`, or leave a top undecayed"
            )
        forced = tops[int(self._pick * len(tops))]
        if not self._decays_as_asked(process, forced, 0):
            return True
        others = [row for row in tops if row != forced and process[row].daughter1() >= given]
        if any(process[row].id() == HIGGS for top in others for row in process[top].daughterList()):
            return True
        self.weight = len(tops) / sum(self._decays_as_asked(process, row, 0) for row in tops)
        self._pick, self._tries = self._rng.random(), 0
        return False

    def _is_open(self, process: pythia8mc.Event, row: int, given: int, step: int) -> bool:
        """Whether the hard process leaves the top, or else its boson, for Pythia to decay."""
        if process[row].daughter1() >= given:
            return True
        bosons = [row for row in process[row].daughterList() if process[row].idAbs() == self._chain[1]]
        return step == 0 and any(self._is_open(process, boson, given, 1) for boson in bosons)

    def _decays_as_asked(self, process: pythia8mc.Event, row: int, step: int) -> bool:
        daughters = process[row].daughterList()
        if step + 1 == len(self._chain):
            products = {process[daughter].idAbs() for daughter in daughters}
            return bool(products) and products <= LAST_PRODUCTS[self._decay]
        bosons = [daughter for daughter in daughters if process[daughter].idAbs() == self._chain[step + 1]]
        is_whole = len(bosons) == (2 if step else 1)
        return is_whole and all(self._decays_as_asked(process, boson, step + 1) for boson in bosons)


class PowhegVeto(pythia8mc.UserHooks):
    """Vetoes the hard system's emissions above SCALUP, where POWHEG has made the only one (arXiv:1003.2384).

    The wheel lacks Pythia's own hook. `POWHEG:pTdef` chooses the measure of hardness, as it does there.
    """

    def __init__(self, pythia: pythia8mc.Pythia) -> None:
        super().__init__()
        self.pythia, self._measure, self._scale = pythia, pythia.mode("POWHEG:pTdef"), math.inf

    def canVetoProcessLevel(self) -> bool:
        return True

    def canVetoISREmission(self) -> bool:
        return True

    def canVetoFSREmission(self) -> bool:
        return True

    def doVetoProcessLevel(self, process: pythia8mc.Event) -> bool:
        self._scale = process.scale()
        return False

    def doVetoISREmission(self, size_before: int, event: pythia8mc.Event, system: int) -> bool:
        if system:
            return False
        new = map(event.__getitem__, range(event.size() - 1, size_before - 1, -1))
        emitted = next(parton for parton in new if parton.status() == EMITTED_BY_INITIAL_STATE)
        return (emitted.scale() if self._measure == 2 else emitted.pT()) > self._scale

    def doVetoFSREmission(
        self, _size_before: int, event: pythia8mc.Event, system: int, _in_decay: bool
    ) -> bool:
        if system:
            return False
        emitted = event[event.size() - 2]  # between the radiator and the recoiler
        if self._measure != 1:
            return (emitted.scale() if self._measure == 2 else emitted.pT()) > self._scale
        systems = self.pythia.partonSystems
        collision = event[systems.getInA(0)].p() + event[systems.getInB(0)].p()
        radiator, emission = event[emitted.mother1()].p(), emitted.p()
        for momentum in (radiator, emission):
            momentum.bst(0, 0, -collision.pz() / collision.e())
        pair = radiator + emission
        return pair.m2Calc() * radiator.e() * emission.e() / pair.e() ** 2 > self._scale**2


class AttemptLog(pythia8mc.UserHooks):
    """Notes each event's number, weights and fate, and applies the filter in mid-shower."""

    def __init__(
        self,
        pythia: pythia8mc.Pythia,
        feed: HardEventFeed | None,
        shower_filter: ShowerFilter | None,
        top_decay: TopDecayVeto | None,
        seed: int,
    ) -> None:
        super().__init__()
        self._top_decay, self._is_running = top_decay, False
        self.attempts: list[Attempt] = []
        self.pythia, self._feed, self._filter = pythia, feed, shower_filter
        self._rng = random_stream(seed, "jet filter")
        self._chance, self._vetoed = 1.0, False

    def canVetoPT(self) -> bool:
        return self._filter is not None

    def scaleVetoPT(self) -> float:
        return VETO_SCALE

    def doVetoPT(self, step: int, event: pythia8mc.Event) -> bool:
        if step > LAST_PRODUCTION_STEP or self._filter is None:
            return False
        chance = self._filter.chance(self._partons(event))
        # Pythia showers an event again if a later step fails, so the chances multiply.
        self._chance *= chance
        self._vetoed = self._rng.random() >= chance
        return self._vetoed

    def onBeginEvent(self) -> None:
        self._is_running = True

    def onEndEvent(self, status: pythia8mc.UserHooks.Status) -> None:
        if not self._is_running:  # Pythia calls twice if it has several hooks
            return
        self._is_running = False
        if self._feed:
            event, generator_weight, weight = self._feed.event, 1.0, self._feed.weight
        else:
            info = self.pythia.infoPython()
            event, generator_weight, weight = len(self.attempts), info.weight(), 1.0
            if number := info.getEventAttribute(NUMBER_ATTRIBUTE):
                event, self._vetoed = int(number), status in MERGING_VETOES
        decay_weight = self._top_decay.weight if self._top_decay else 1.0
        self.attempts.append(
            Attempt(event, generator_weight, weight / self._chance, decay_weight, self._vetoed)
        )
        self._chance, self._vetoed = 1.0, False

    def _partons(self, event: pythia8mc.Event) -> Partons:
        """Resonances are replaced by what they are going to decay to."""
        momenta, lepton, has_decays = [], None, False
        for parton in filter(pythia8mc.Particle.isFinal, event.particles()):
            if parton.idAbs() <= BOTTOM_QUARK or parton.idAbs() == GLUON:
                momenta.append((parton.px(), parton.py(), parton.pz(), parton.e()))
                continue
            for product, moved in self._products(parton):
                if product.isVisible():
                    momenta.append((moved.px(), moved.py(), moved.pz(), moved.e()))
                    has_decays |= product.colType() != 0
                    if product.idAbs() in LEPTON_IDS.values() and parton.isResonance():
                        lepton = Lepton(len(momenta) - 1, product.pT())
        return Partons(np.array(momenta).reshape(-1, 4), lepton, has_decays)

    def _products(self, parton: pythia8mc.Particle) -> list[tuple[pythia8mc.Particle, pythia8mc.Vec4]]:
        """What a particle ends as in the hard process, each with its momentum after the shower's recoil."""
        process = self.pythia.process
        originals = (process[row] for row in range(FIRST_OUTGOING, process.size()))
        identity = parton.id(), parton.m()
        original = next(
            (particle for particle in originals if (particle.id(), particle.m()) == identity), None
        )
        if original is None or original.isFinal():
            return [(parton, parton.p())]
        recoil = pythia8mc.RotBstMatrix()
        recoil.bst(original.p(), parton.p())
        products = map(process.__getitem__, original.daughterListRecursive())
        return [(product, recoil * product.p()) for product in products if product.isFinal()]
