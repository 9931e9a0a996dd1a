"""Four-vectors as arrays whose last axis is (px, py, pz, E)."""

import numpy as np


def pt(p: np.ndarray) -> np.ndarray:
    return np.sqrt(p[..., 0] ** 2 + p[..., 1] ** 2)


def phi(p: np.ndarray) -> np.ndarray:
    return np.arctan2(p[..., 1], p[..., 0])


def eta(p: np.ndarray) -> np.ndarray:
    """Pseudorapidity: 0 for a null vector, and large but finite along the beam."""
    return np.arcsinh(p[..., 2] / np.maximum(pt(p), 1e-30))


def dot(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    return p[..., 3] * q[..., 3] - p[..., 0] * q[..., 0] - p[..., 1] * q[..., 1] - p[..., 2] * q[..., 2]


def mass(p: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(dot(p, p), 0))


def delta_r(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    delta_phi = (phi(p) - phi(q) + np.pi) % (2 * np.pi) - np.pi
    return np.hypot(eta(p) - eta(q), delta_phi)


def from_pt_eta_phi_mass(
    pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray | float = 0
) -> np.ndarray:
    pz = pt * np.sinh(eta)
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pz, np.sqrt(pt**2 + pz**2 + mass**2)], axis=-1)


def boost_from_rest(p: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """`p`, given in the rest frame of the massive vector `frame`, in the frame in which `frame` is given."""
    frame_mass = mass(frame)
    energy = (p * frame).sum(axis=-1) / frame_mass
    boosted = p + frame * ((p[..., 3] + energy) / (frame[..., 3] + frame_mass))[..., None]
    boosted[..., 3] = energy
    return boosted
