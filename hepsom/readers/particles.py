"""Building particle records from the columns that files hold."""

from collections.abc import Sequence

import numpy as np

from hepsom.records import Particles, offsets_of


def four_momenta(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray | float) -> np.ndarray:
    """Rows of (px, py, pz, E), in double precision whatever the file's was."""
    pt, eta, phi, mass = (np.asarray(values, dtype=np.float64) for values in (pt, eta, phi, mass))
    pz = pt * np.sinh(eta)
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pz, np.sqrt(pt**2 + pz**2 + mass**2)], axis=1)


def owners(offsets: np.ndarray) -> np.ndarray:
    """The event of each row."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def merge_collections(collections: Sequence[Particles]) -> Particles:
    """Several collections of the same events as one."""
    order = np.argsort(np.concatenate([owners(each.offsets) for each in collections]), kind="stable")
    return Particles(
        offsets=offsets_of(np.sum([np.diff(each.offsets) for each in collections], axis=0)),
        momentum=np.concatenate([each.momentum for each in collections])[order],
        code=np.concatenate([each.code for each in collections])[order].astype(np.int32),
    )
