"""Helicity amplitudes, which correlate the decays with the production.

Spinors are (n, 4) complex arrays in the chiral basis, left-handed components first.
A decaying top's spin points along its charged lepton or down-type quark, the "analyser".
Each function returns a squared amplitude summed over the incoming spins.
"""

import numpy as np

from hepsom.generators.tops.constants import GLUON, TOP_MASS
from hepsom.generators.tops.production import Collisions
from hepsom.physics.kinematics import dot

# Polarisations of a gluon along the beam. The same two vectors span a q qbar pair's current.
TRANSVERSE = (np.array([1, 0, 0, 0.0]), np.array([0, 1, 0, 0.0]))


def tw_weight(collisions: Collisions, analyser: np.ndarray, lepton: np.ndarray) -> np.ndarray:
    """g b -> t W-, with W- -> `lepton` and an antineutrino. Its mean over isotropic decays is

    32 W_MASS^2 (analyser . top) `tw_matrix_element`.
    """
    gluon, bottom, top = collisions.first, collisions.second, collisions.top
    current = _left_current(lepton, collisions.recoil - lepton)
    bottom_spinor, top_spinor = _massless(bottom, left=True), _top_spinor(top, analyser)
    after_w = _slash(current, bottom_spinor)
    through_top = _propagate(top - gluon, TOP_MASS, after_w)
    weight = np.zeros(len(top))
    for polarisation in TRANSVERSE:
        through_bottom = _propagate(bottom + gluon, 0, _slash(polarisation, bottom_spinor))
        chain = _slash(polarisation, through_top) + _slash(current, through_bottom)
        weight += np.abs(_product(top_spinor, chain)) ** 2
    return weight


def ttbar_weight(collisions: Collisions, analyser: np.ndarray, lepton: np.ndarray) -> np.ndarray:
    """ttbar with the antitop's charged `lepton`, up to a factor that depends on neither decay's angles.

    Every colour ordering of g g -> ttbar has the spin structure of two photons.
    """
    top, antitop = collisions.top, collisions.recoil
    top_spinor, lepton_spinor = _top_spinor(top, analyser), _massless(lepton, left=False)
    antitop_spinor = _slash(antitop, lepton_spinor) - TOP_MASS * lepton_spinor
    absorbed = [_slash(polarisation, antitop_spinor) for polarisation in TRANSVERSE]
    from_quarks = sum(np.abs(_product(top_spinor, chain)) ** 2 for chain in absorbed)
    second_absorbed = [_propagate(top - collisions.first, TOP_MASS, chain) for chain in absorbed]
    first_absorbed = [_propagate(top - collisions.second, TOP_MASS, chain) for chain in absorbed]
    from_gluons = sum(
        np.abs(_product(top_spinor, _slash(one, second_absorbed[j]) + _slash(two, first_absorbed[i]))) ** 2
        for i, one in enumerate(TRANSVERSE)
        for j, two in enumerate(TRANSVERSE)
    )
    return np.where(collisions.first_id == GLUON, from_gluons, from_quarks)


def _massless(p: np.ndarray, *, left: bool) -> np.ndarray:
    """The spinor of a massless fermion, up to a phase."""
    transverse, size = p[:, 0] + 1j * p[:, 1], p[:, 3] + np.abs(p[:, 2])
    # Of two equivalent forms, take the one that is not singular on the fermion's side of the beam.
    up, down = np.where(p[:, 2] >= 0, [size, transverse], [transverse.conj(), size]) / np.sqrt(size)
    zero = np.zeros_like(up)
    return np.stack([-down.conj(), up.conj(), zero, zero] if left else [zero, zero, up, down], axis=1)


def _slash(v: np.ndarray, spinor: np.ndarray) -> np.ndarray:
    """gamma^mu v_mu times a spinor."""
    x, y, z, t = np.moveaxis(v, -1, 0)
    plus, minus, up, down = t + z, t - z, x + 1j * y, x - 1j * y
    a, b, c, d = spinor.T
    return np.stack(
        [minus * c - down * d, plus * d - up * c, plus * a + down * b, up * a + minus * b], axis=1
    )


def _propagate(p: np.ndarray, mass: float, spinor: np.ndarray) -> np.ndarray:
    return (_slash(p, spinor) + mass * spinor) / (dot(p, p) - mass**2)[:, None]


def _product(outgoing: np.ndarray, spinor: np.ndarray) -> np.ndarray:
    """The adjoint of `outgoing` times `spinor`."""
    return np.einsum("ni,ni->n", outgoing[:, [2, 3, 0, 1]].conj(), spinor)


def _top_spinor(top: np.ndarray, analyser: np.ndarray) -> np.ndarray:
    spinor = _massless(analyser, left=False)
    return _slash(top, spinor) + TOP_MASS * spinor


def _left_current(fermion: np.ndarray, antifermion: np.ndarray) -> np.ndarray:
    """ubar gamma^mu P_L v, as a complex four-vector."""
    outgoing, incoming = _massless(fermion, left=True), _massless(antifermion, left=True)
    raised_axes = np.diag([-1.0, -1.0, -1.0, 1.0])
    return np.stack([_product(outgoing, _slash(axis, incoming)) for axis in raised_axes], axis=1)
