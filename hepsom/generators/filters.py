"""Early rejection without bias.

A filter keeps an event with a chance that is never 0, and the event then weighs 1 / chance. Every
weighted distribution is therefore right whatever the chances are; they decide only the speed. A chance near
the square root of the event's probability to pass gives the most effective jets for the CPU time.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import float64

from hepsom.config.simulation import JetSelection, Preselection
from hepsom.physics import kinematics
from hepsom.som.compiling import helper, kernel, reads, writes

# Widths over which the chance falls, as shares of the cut. They follow how far the rest of the
# simulation moves each quantity; hpc/generation/filters.py shows what they achieve.
LEPTON_WIDTH, MET_WIDTH = 0.08, 0.15
JET_PT_WIDTH, JET_MASS_WIDTH = 0.04, 0.12


@dataclass(frozen=True)
class LeptonFilter:
    """Judges a hard event by its lepton and neutrino."""

    cuts: Preselection
    least_chance: float

    def chance(self, lepton: np.ndarray, neutrino: np.ndarray) -> np.ndarray:
        chance = np.ones(len(lepton))
        for momentum, cut, width in (
            (lepton, self.cuts.lepton_pt, LEPTON_WIDTH),
            (neutrino, self.cuts.met, MET_WIDTH),
        ):
            if cut:
                chance *= np.exp(-np.maximum(1 - kinematics.pt(momentum) / cut, 0) / width)
        return np.maximum(chance, self.least_chance)


@dataclass(frozen=True)
class JetFilter:
    """Judges an event by rough jets of the partons that the shower has made so far."""

    cuts: JetSelection
    least_chance: float

    def chance(self, partons: np.ndarray) -> float:
        cuts, chance = self.cuts, self.least_chance
        for pt, mass in rough_jets(partons, cuts).tolist():
            pt_gap = max(1 - pt / cuts.min_pt, 0) / JET_PT_WIDTH
            mass_gap = max(1 - mass / cuts.min_mass if cuts.min_mass else 0, mass / cuts.max_mass - 1, 0)
            chance = max(chance, math.exp(-pt_gap - mass_gap / JET_MASS_WIDTH))
        return chance


def rough_jets(partons: np.ndarray, cuts: JetSelection) -> np.ndarray:
    """Rows of pT and mass of the hard, trimmed cone jets of (n, 4) partons.

    This runs once an event on some fifty partons, where the cost of calling FastJet would outweigh the work.
    """
    jets = np.empty((len(partons), 2))
    work = np.empty((len(partons), 4))
    found = _cone_jets(
        partons, cuts.radius, cuts.subjet_radius, cuts.trim_fraction, cuts.min_pt / 2, work, jets
    )
    return jets[:found]


PT, RAPIDITY, PHI, OWNER = range(4)


@helper
def _distance_squared(work: np.ndarray, i: int, rapidity: float, phi: float) -> float:
    turn = abs(work[i, PHI] - phi)
    return (work[i, RAPIDITY] - rapidity) ** 2 + min(turn, 2 * math.pi - turn) ** 2


@helper
def _rapidity(pz: float, energy: float) -> float:
    return 0.5 * math.log((energy + pz + 1e-9) / (energy - pz + 1e-9))


@kernel(reads(float64, 2), float64, float64, float64, float64, writes(float64, 2), writes(float64, 2))
def _cone_jets(
    partons: np.ndarray,
    radius: float,
    subjet_radius: float,
    trim_fraction: float,
    min_pt: float,
    work: np.ndarray,
    jets: np.ndarray,
) -> int:
    """Grow each jet as anti-kT would, by adding the nearest free parton to the hardest one."""
    count, found = len(partons), 0
    for i in range(count):
        work[i, PT] = math.sqrt(partons[i, 0] ** 2 + partons[i, 1] ** 2)
        work[i, RAPIDITY] = _rapidity(partons[i, 2], partons[i, 3])
        work[i, PHI] = math.atan2(partons[i, 1], partons[i, 0])
        work[i, OWNER] = -1
    while True:
        seed, hardest = -1, min_pt / 5
        for i in range(count):
            if work[i, OWNER] < 0 and work[i, PT] > hardest:
                seed, hardest = i, work[i, PT]
        if seed < 0:
            return found
        px = py = pz = energy = 0.0
        nearest = seed
        while nearest >= 0:
            work[nearest, OWNER] = seed
            px, py = px + partons[nearest, 0], py + partons[nearest, 1]
            pz, energy = pz + partons[nearest, 2], energy + partons[nearest, 3]
            rapidity, phi = _rapidity(pz, energy), math.atan2(py, px)
            nearest, least = -1, radius**2
            for i in range(count):
                if work[i, OWNER] < 0 and _distance_squared(work, i, rapidity, phi) < least:
                    nearest, least = i, _distance_squared(work, i, rapidity, phi)
        threshold = trim_fraction * math.sqrt(px * px + py * py)
        for i in range(count):
            if work[i, OWNER] == seed:
                around = 0.0
                for j in range(count):
                    if _distance_squared(work, j, work[i, RAPIDITY], work[i, PHI]) < subjet_radius**2:
                        around += work[j, PT]
                if around < threshold:
                    px, py = px - partons[i, 0], py - partons[i, 1]
                    pz, energy = pz - partons[i, 2], energy - partons[i, 3]
        if px * px + py * py > min_pt**2:
            jets[found, 0] = math.sqrt(px * px + py * py)
            jets[found, 1] = math.sqrt(max(energy**2 - px * px - py * py - pz * pz, 0.0))
            found += 1
