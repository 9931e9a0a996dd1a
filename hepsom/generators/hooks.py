"""The Python objects that Pythia calls while it makes an event."""

from dataclasses import dataclass

import numpy as np
import pythia8mc

from hepsom.generators.filters import Lepton, Partons, ShowerFilter
from hepsom.generators.tops.constants import BOTTOM_QUARK, GLUON
from hepsom.generators.tops.events import LEPTON_IDS, HardEvents
from hepsom.random import random_stream

VETO_SCALE = 5.0  # GeV. Jets have their shape by then, and most of the event's CPU time is still to come.
LAST_PRODUCTION_STEP = 3  # later values of doVetoPT's `iPos` are showers in resonance decays
FIRST_OUTGOING = 5  # in the record of the hard process
UNWEIGHTED_STRATEGY = 3
ALPHA_QED = 1 / 132.507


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
    vetoed: bool


class Referee(pythia8mc.UserHooks):
    """Applies the filter in mid-shower, and notes each event's number and weights."""

    def __init__(
        self,
        pythia: pythia8mc.Pythia,
        feed: HardEventFeed | None,
        shower_filter: ShowerFilter | None,
        seed: int,
    ) -> None:
        super().__init__()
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

    def onEndEvent(self, _status: pythia8mc.UserHooks.Status) -> None:
        if self._feed:
            event, generator_weight, weight = self._feed.event, 1.0, self._feed.weight
        else:
            event, generator_weight, weight = len(self.attempts), self.pythia.infoPython().weight(), 1.0
        self.attempts.append(Attempt(event, generator_weight, weight / self._chance, self._vetoed))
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
        original = next((it for it in originals if (it.id(), it.m()) == (parton.id(), parton.m())), None)
        if original is None or original.isFinal():
            return [(parton, parton.p())]
        recoil = pythia8mc.RotBstMatrix()
        recoil.bst(original.p(), parton.p())
        products = map(process.__getitem__, original.daughterListRecursive())
        return [(product, recoil * product.p()) for product in products if product.isFinal()]
