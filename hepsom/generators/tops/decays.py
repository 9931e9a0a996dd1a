"""Decays of the tops and Ws, on shell and to massless fermions."""

from dataclasses import dataclass

import numpy as np

from hepsom.generators.tops.constants import TOP_MASS, W_MASS
from hepsom.generators.tops.production import Collisions, TopProcess, tw_matrix_element
from hepsom.generators.tops.spin import ttbar_weight, tw_weight
from hepsom.physics.kinematics import boost_from_rest, dot

REFLECT = np.array([-1, -1, -1, 1.0])


@dataclass(frozen=True)
class WDecay:
    analyser: np.ndarray  # (n, 4): the charged lepton or the down-type quark
    partner: np.ndarray  # (n, 4): the neutrino or the up-type quark


def leptonic_decay(rng: np.random.Generator, process: TopProcess, collisions: Collisions) -> WDecay:
    """Decay the recoil, summed over the hadronic top's spin."""
    if process == "ttbar":  # at leading order neither top is polarised by itself
        return _boosted(_top_decay_at_rest(rng, len(collisions.top)), collisions.recoil)
    lepton = np.empty_like(collisions.recoil)
    waiting = np.arange(len(lepton))
    while len(waiting):
        undecided = collisions.take(waiting)
        lepton[waiting] = boost_from_rest(_isotropic(rng, len(waiting)) * W_MASS / 2, undecided.recoil)
        share = tw_spin_share(undecided, lepton[waiting])
        waiting = waiting[rng.random(len(waiting)) >= share]
    return WDecay(lepton, collisions.recoil - lepton)


def tw_spin_share(collisions: Collisions, lepton: np.ndarray) -> np.ndarray:
    """Share of the rate with the W polarisation that `lepton` stands for: at most 1, on average 1/3."""
    along_beam = np.array([0, 0, 1, 1.0])
    analysers = [boost_from_rest(axis, collisions.top) for axis in (along_beam, along_beam * REFLECT)]
    weight = sum(tw_weight(collisions, analyser, lepton) for analyser in analysers)
    s, t = 2 * dot(collisions.first, collisions.second), -2 * dot(collisions.first, collisions.top)
    return weight / (6 * 32 * W_MASS**2 * TOP_MASS * tw_matrix_element(s, t))


def hadronic_decay(
    rng: np.random.Generator, process: TopProcess, collisions: Collisions, lepton: np.ndarray
) -> WDecay:
    """Decay the top to b W, polarised as the production and the other decay's `lepton` require."""
    at_rest = _top_decay_at_rest(rng, len(lepton))
    weight = tw_weight if process == "tw" else ttbar_weight
    # A decay and its reflection have weights with a fixed sum, so choosing between them needs no rejection.
    drawn, reflected = (
        weight(collisions, boost_from_rest(analyser, collisions.top), lepton)
        for analyser in (at_rest.analyser, at_rest.analyser * REFLECT)
    )
    sign = np.where((rng.random(len(lepton)) * (drawn + reflected) < drawn)[:, None], 1, REFLECT)
    return _boosted(WDecay(at_rest.analyser * sign, at_rest.partner * sign), collisions.top)


def _top_decay_at_rest(rng: np.random.Generator, count: int) -> WDecay:
    """Unpolarised: |M|^2 goes as x (1 - x), with x = 2 E(analyser) / TOP_MASS."""
    w = _isotropic(rng, count) * (TOP_MASS**2 - W_MASS**2) / (2 * TOP_MASS)
    w[:, 3] = TOP_MASS - w[:, 3]
    analyser = np.empty_like(w)
    waiting = np.arange(count)
    while len(waiting):
        analyser[waiting] = boost_from_rest(_isotropic(rng, len(waiting)) * W_MASS / 2, w[waiting])
        x = 2 * analyser[waiting, 3] / TOP_MASS
        waiting = waiting[rng.random(len(waiting)) >= 4 * x * (1 - x)]
    return WDecay(analyser, w - analyser)


def _boosted(decay: WDecay, parent: np.ndarray) -> WDecay:
    return WDecay(boost_from_rest(decay.analyser, parent), boost_from_rest(decay.partner, parent))


def _isotropic(rng: np.random.Generator, count: int) -> np.ndarray:
    """Massless four-vectors of unit energy."""
    cos_theta, azimuth = rng.uniform(-1, 1, count), rng.uniform(0, 2 * np.pi, count)
    sin_theta = np.sqrt(1 - cos_theta**2)
    return np.stack(
        [sin_theta * np.cos(azimuth), sin_theta * np.sin(azimuth), cos_theta, np.ones(count)], axis=1
    )
