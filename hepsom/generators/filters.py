"""Early rejection without bias.

A filter keeps an event with a chance that is never 0, and the event then weighs 1 / chance. Every weighted
distribution is therefore right whatever the chances are; they decide only the speed. The most effective jets
for the CPU time come from a chance that goes as the square root of the event's probability to pass.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from hepsom.config.detector import Detector
from hepsom.config.simulation import JetSelection, Preselection
from hepsom.generators.rough_jets import rough_jets
from hepsom.physics import kinematics


@dataclass(frozen=True)
class TurnOn:
    """The probability to pass a cut, given an early estimate of the quantity as a multiple of the cut."""

    midpoint: float
    width: float  # negative for an upper cut
    tail: float = 0  # what remains far on the failing side

    def __call__(self, ratio: Any) -> Any:
        return self.tail + expit((ratio - self.midpoint) / self.width)


# These follow unfiltered events under the `paper` card.
HARD_LEPTON, SHOWERED_LEPTON = TurnOn(1.02, 0.075, 3e-4), TurnOn(0.99, 0.02)
ISOLATION = TurnOn(1.0, -0.25, 0.01)
NEUTRINO = TurnOn(1.05, 0.12, 0.01)
JET_PT, JET_MIN_MASS, JET_MAX_MASS = TurnOn(1.035, 0.042), TurnOn(1.05, 0.06), TurnOn(1.052, -0.052)
# A jet can land in the mass window from far outside, above all if its top has yet to radiate.
MASS_TAIL, MASS_TAIL_WITH_DECAYS = 0.001, 0.015
# Partons near a jet's edge or the trimming threshold can end up on either side, so three variants vote.
# Rows of (factor on the radius, factor on the threshold, vote).
JET_VARIANTS = ((0.92, 1.1, 0.24), (1.0, 1.0, 0.48), (1.1, 0.85, 0.21))
ALWAYS_KEPT = 0.52  # an event that is this likely to give a jet
HARD_LEPTON_KEPT = 0.25  # lower, since a second look in mid-shower is cheap and settles the matter


class Lepton(NamedTuple):
    row: int  # among the partons
    hard_pt: float


class Partons(NamedTuple):
    """The visible part of an event in mid-shower."""

    momenta: np.ndarray  # (n, 4)
    lepton: Lepton | None
    has_decays: bool  # whether some are quarks or gluons from a decay, which have yet to radiate


@dataclass(frozen=True)
class LeptonFilter:
    """Judges a hard event by the pT of its lepton and neutrino."""

    cuts: Preselection
    detector: Detector
    least_chance: float

    def chance(self, lepton_pt: np.ndarray, neutrino_pt: np.ndarray) -> np.ndarray:
        for_met = np.sqrt(NEUTRINO(neutrino_pt / self.cuts.met)) if self.cuts.met else np.ones(len(lepton_pt))
        return np.clip(for_met * self._chance_of_hard_lepton(lepton_pt), self.least_chance, 1)

    def revision(self, lepton: Lepton, partons: np.ndarray) -> float:
        """The factor on the chance, now that the lepton has recoiled and has partons around it."""
        if not self.cuts.lepton_pt:
            return 1
        pt, detector = kinematics.pt(partons), self.detector
        # A parton near the cone's edge leaves part of its hadrons outside.
        in_cone = kinematics.delta_r(partons, partons[lepton.row]) < 0.9 * detector.isolation_radius
        allowed = max(detector.electrons.max_isolation, detector.muons.max_isolation, 1e-3) * pt[lepton.row]
        isolated = ISOLATION((pt @ in_cone - pt[lepton.row]) / allowed)
        passes = isolated * SHOWERED_LEPTON(pt[lepton.row] / self.cuts.lepton_pt)
        return math.sqrt(passes) / self._chance_of_hard_lepton(lepton.hard_pt)

    def _chance_of_hard_lepton(self, pt: Any) -> Any:
        if not self.cuts.lepton_pt:
            return 1
        return np.minimum(np.sqrt(HARD_LEPTON(pt / self.cuts.lepton_pt) / HARD_LEPTON_KEPT), 1)


@dataclass(frozen=True)
class ShowerFilter:
    """Judges an event by the partons that the shower has made so far."""

    cuts: JetSelection
    least_chance: float
    lepton_filter: LeptonFilter | None = None

    def chance(self, partons: Partons) -> float:
        chance = min(math.sqrt(self._probability_of_a_jet(partons) / ALWAYS_KEPT), 1)
        if self.lepton_filter and partons.lepton:
            chance *= self.lepton_filter.revision(partons.lepton, partons.momenta)
        return min(max(chance, self.least_chance), 1)

    def _probability_of_a_jet(self, partons: Partons) -> float:
        cuts, probability = self.cuts, 0.0
        tail = MASS_TAIL_WITH_DECAYS if partons.has_decays else MASS_TAIL
        for radius, threshold, vote in JET_VARIANTS:
            shape = radius * cuts.radius, cuts.subjet_radius, threshold * cuts.trim_fraction
            for pt, mass in rough_jets(partons.momenta, *shape, cuts.min_pt / 2).tolist():
                heavy_enough = JET_MIN_MASS(mass / cuts.min_mass) if cuts.min_mass else 1
                probability += (
                    vote
                    * JET_PT(pt / cuts.min_pt)
                    * (tail + heavy_enough * JET_MAX_MASS(mass / cuts.max_mass))
                )
        return probability
