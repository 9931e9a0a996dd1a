"""Building particle records from the columns that files hold."""

from collections.abc import Sequence

import numpy as np

from hepsom.physics import kinematics
from hepsom.records import Particles, offsets_of, owners


def four_momenta(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray | float) -> np.ndarray:
    """Rows of (px, py, pz, E), in double precision whatever the file's was."""
    pt, eta, phi, mass = (np.asarray(values, dtype=np.float64) for values in (pt, eta, phi, mass))
    return kinematics.from_pt_eta_phi_mass(pt, eta, phi, mass)


def merge_collections(collections: Sequence[Particles]) -> Particles:
    """Several collections of the same events as one."""
    order = np.argsort(
        np.concatenate([owners(particles.offsets) for particles in collections]), kind="stable"
    )
    return Particles(
        offsets=offsets_of(np.sum([np.diff(particles.offsets) for particles in collections], axis=0)),
        momentum=np.concatenate([particles.momentum for particles in collections])[order],
        code=np.concatenate([particles.code for particles in collections])[order].astype(np.int32),
    )
