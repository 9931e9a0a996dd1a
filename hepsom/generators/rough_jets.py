"""Rough jets of a few dozen partons. Once an event, the cost of calling FastJet would outweigh the work."""

import math

import numpy as np
from numba import float64

from hepsom.jit import helper, kernel, reads, writes

PT, RAPIDITY, PHI, OWNER = range(4)


def rough_jets(
    partons: np.ndarray, radius: float, subjet_radius: float, trim_fraction: float, min_pt: float
) -> np.ndarray:
    """Rows of pT and mass of the trimmed jets of (n, 4) partons."""
    jets, work = np.empty((len(partons), 2)), np.empty((len(partons), 4))
    return jets[: _cone_jets(partons, radius, subjet_radius, trim_fraction, min_pt, work, jets)]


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
    count, n_jets = len(partons), 0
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
            return n_jets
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
            jets[n_jets, 0] = math.sqrt(px * px + py * py)
            jets[n_jets, 1] = math.sqrt(max(energy**2 - px * px - py * py - pz * pz, 0.0))
            n_jets += 1
