"""A jet's subjets in their roles under one set of tags: what the table of variables is written in."""

from functools import cached_property

import numpy as np
from numba import float64, int8, int64, types

from hepsom.config.analysis import Features
from hepsom.jit import helper, kernel, reads, writes
from hepsom.physics.tagging import TagOutcomes
from hepsom.records import BOTTOM, CHARM, LIGHT, Jets

ABSENT = -1
N_B, N_C, N_LIGHT, B1, B2, C, THIRD = range(7)

Masses = tuple[float, float, float, float]  # of the W and its width, and of the top and its width
_OUTCOMES = reads(int64), reads(int64), reads(int64), reads(int8)  # subjet offsets, jet, first tag, tags


class TaggedJets:
    """One row for each tag outcome. A role is a row of `jets.subjets`, or ABSENT, which makes a result 0.

    `b1`, `b2` and `c` are the leading b-tagged, second b-tagged and leading c-tagged subjets. `third` is `c`,
    or else the leading one besides `b1` and `b2`.
    """

    def __init__(self, jets: Jets, outcomes: TagOutcomes, settings: Features) -> None:
        self._jets, self._jet, self._offsets = jets, outcomes.jet, jets.subjet_offsets
        self._outcomes = self._offsets, outcomes.jet, outcomes.first_tag, outcomes.tags
        self._masses = tuple(
            map(float, (settings.w_mass, settings.w_width, settings.top_mass, settings.top_width))
        )
        self._momentum = np.stack(
            [jets.subjets[name] for name in ("px", "py", "pz", "energy")], 1, dtype=float
        )
        roles = np.empty((7, len(outcomes.jet)), np.int64)
        _assign_roles(*self._outcomes, roles)
        self.n_b, self.n_c, self.n_light, self.b1, self.b2, self.c, self.third = roles

    @cached_property
    def light(self) -> np.ndarray:
        """The untagged subjet that best completes a top decay."""
        role = np.empty(len(self._jet), np.int64)
        _choose_light(self._momentum, *self._outcomes, self.b1, self.c, self._masses, role)
        return role

    def column(self, name: str) -> np.ndarray:
        """A stored column of the jet."""
        return self._jets.columns[name][self._jet]

    def pt(self, role: np.ndarray) -> np.ndarray:
        return _or_zero(np.sqrt(self._momentum[:, 0] ** 2 + self._momentum[:, 1] ** 2), role)

    def energy_share(self, role: np.ndarray) -> np.ndarray:
        pt, eta, mass = (self._jets.columns[name] for name in ("jet_pt", "jet_eta", "jet_mass"))
        jet_energy = np.repeat(np.hypot(pt * np.cosh(eta), mass), np.diff(self._offsets))
        return _or_zero(self._momentum[:, 3] / jet_energy, role)

    def mass(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        masses = np.empty(len(one))
        _pair_masses(self._momentum, one, other, masses)
        return masses

    def mass_drop(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """1 - M(pair) / M(jet)."""
        jet_mass = self.column("jet_mass")
        defined = (one != ABSENT) & (other != ABSENT) & (jet_mass > 0)
        return 1 - np.divide(self.mass(one, other), jet_mass, out=np.ones(len(one)), where=defined)

    def lesser_b_mass(self, role: np.ndarray) -> np.ndarray:
        """Of the masses of `role` with `b1` and with `b2`, the lesser of those there are."""
        with_b1 = self.mass(self.b1, role)
        return np.where(self.b2 == ABSENT, with_b1, np.minimum(with_b1, self.mass(self.b2, role)))

    def pair_mass_nearest_w(self) -> np.ndarray:
        masses = np.zeros(len(self._jets))
        _nearest_pair_masses(self._momentum, self._offsets, self._masses[0], masses)
        return masses[self._jet]


def _or_zero(by_subjet: np.ndarray, role: np.ndarray) -> np.ndarray:
    return np.append(by_subjet, 0)[role]  # ABSENT picks the last


@kernel(*_OUTCOMES, writes(int64, 2))
def _assign_roles(
    offsets: np.ndarray, jets: np.ndarray, first_tags: np.ndarray, tags: np.ndarray, roles: np.ndarray
) -> None:
    for row, jet in enumerate(jets):
        first, end = offsets[jet], offsets[jet + 1]
        n_b = n_c = 0
        b1 = b2 = c = other = ABSENT
        for subjet in range(first, end):
            tag = tags[first_tags[row] + subjet - first]
            if tag == BOTTOM and n_b == 0:
                b1 = subjet
            elif tag == BOTTOM and n_b == 1:
                b2 = subjet
            elif tag == CHARM and n_c == 0:
                c = subjet
            elif other == ABSENT:
                other = subjet
            n_b, n_c = n_b + (tag == BOTTOM), n_c + (tag == CHARM)
        roles[N_B, row], roles[N_C, row], roles[N_LIGHT, row] = n_b, n_c, end - first - n_b - n_c
        roles[B1, row], roles[B2, row], roles[C, row] = b1, b2, c
        roles[THIRD, row] = other if c == ABSENT else c


@kernel(reads(float64, 2), *_OUTCOMES, reads(int64), reads(int64), types.UniTuple(float64, 4), writes(int64))
def _choose_light(
    momentum: np.ndarray,
    offsets: np.ndarray,
    jets: np.ndarray,
    first_tags: np.ndarray,
    tags: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    masses: Masses,
    role: np.ndarray,
) -> None:
    for row, jet in enumerate(jets):
        first, end = offsets[jet], offsets[jet + 1]
        role[row] = _light_subjet(momentum, tags, first_tags[row] - first, first, end, b[row], c[row], masses)


@kernel(reads(float64, 2), reads(int64), reads(int64), writes(float64))
def _pair_masses(momentum: np.ndarray, one: np.ndarray, other: np.ndarray, masses: np.ndarray) -> None:
    for row in range(len(one)):
        absent = one[row] == ABSENT or other[row] == ABSENT
        masses[row] = 0.0 if absent else _mass(momentum, one[row], other[row], ABSENT)


@kernel(reads(float64, 2), reads(int64), float64, writes(float64))
def _nearest_pair_masses(
    momentum: np.ndarray, offsets: np.ndarray, target: float, masses: np.ndarray
) -> None:
    for jet in range(len(masses)):
        gap = np.inf
        for j in range(offsets[jet], offsets[jet + 1]):
            for k in range(j + 1, offsets[jet + 1]):
                mass = _mass(momentum, j, k, ABSENT)
                if abs(mass - target) < gap:
                    masses[jet], gap = mass, abs(mass - target)


@helper
def _light_subjet(
    momentum: np.ndarray, tags: np.ndarray, shift: int, first: int, end: int, b: int, c: int, masses: Masses
) -> int:
    """The light subjet that best completes t -> bW: with the c tag if there is one, else in a light pair."""
    best, least = ABSENT, np.inf
    if b == ABSENT and c == ABSENT:
        return best
    for j in range(first, end):
        if tags[j + shift] != LIGHT:
            continue
        if best == ABSENT:
            best = j
        if c != ABSENT:
            chi_square = _chi_square(momentum, j, c, b, masses)
            if chi_square < least:
                best, least = j, chi_square
            continue
        for softer in range(j + 1, end):
            if tags[softer + shift] == LIGHT:
                chi_square = _chi_square(momentum, j, softer, b, masses)
                if chi_square < least:
                    best, least = j, chi_square
    return best


@helper
def _chi_square(momentum: np.ndarray, j: int, k: int, b: int, masses: Masses) -> float:
    w_mass, w_width, top_mass, top_width = masses
    w_term = ((_mass(momentum, j, k, ABSENT) - w_mass) / w_width) ** 2
    return w_term if b == ABSENT else w_term + ((_mass(momentum, j, k, b) - top_mass) / top_width) ** 2


@helper
def _mass(momentum: np.ndarray, i: int, j: int, k: int) -> float:
    """Invariant mass of subjets i, j and, unless it is absent, k."""
    square = 0.0
    for axis in range(4):
        total = momentum[i, axis] + momentum[j, axis] + (0.0 if k == ABSENT else momentum[k, axis])
        square += total**2 if axis == 3 else -(total**2)
    return np.sqrt(max(square, 0.0))
