"""Unweighted 2 -> 2 events: a top, and the W- or antitop against which it recoils."""

import math
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np
import pythia8mc

from hepsom.errors import ConfigError
from hepsom.generators.tops.constants import (
    BOTTOM_QUARK,
    FB_GEV_SQUARED,
    GLUON,
    TOP_MASS,
    W_MASS,
    WEAK_COUPLING_SQUARED,
)
from hepsom.generators.tops.partons import PartonTable
from hepsom.physics.kinematics import dot

TopProcess = Literal["tw", "ttbar"]
QUARKS = (1, 2, 3, 4, 5)
INTEGRATION_POINTS = 2**15
ENVELOPE_MARGIN = 1.15  # over the largest weight met in the integration; the weight is smooth


@dataclass(frozen=True)
class Collisions:
    """Arrays with one row a collision. The top takes its colour from `first`, a gluon or a quark."""

    first: np.ndarray
    second: np.ndarray
    first_id: np.ndarray
    top: np.ndarray
    recoil: np.ndarray
    scale: np.ndarray
    alpha_s: np.ndarray

    def take(self, rows: np.ndarray) -> "Collisions":
        return Collisions(*(getattr(self, field.name)[rows] for field in fields(self)))


def tw_matrix_element(s: np.ndarray, t: np.ndarray) -> np.ndarray:
    """|M|^2 / (gs^2 g^2) of g b -> t W, averaged over spins and colours, with t = -2 p(gluon).p(top)."""
    ratio, gap = TOP_MASS**2 / W_MASS**2, TOP_MASS**2 - W_MASS**2
    mass_terms = 2 * gap * (s + t + gap + TOP_MASS**2 * s / t) / (s * t)
    return (-(2 + ratio) * (s / t + t / s + mass_terms) - 2 * ratio) / 24


def ttbar_matrix_elements(s: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """|M|^2 / gs^4 of q qbar -> ttbar, and of g g -> ttbar with the top's colour from the first gluon."""
    near, far, rho = -t / s, 1 + t / s, 4 * TOP_MASS**2 / s
    squares = near**2 + far**2
    gluons = (1 / (6 * near * far) - 3 / 8) * (squares + rho - rho**2 / (4 * near * far))
    return 4 / 9 * (squares + rho / 2), gluons * far**2 / squares


class Production:
    """The process above a least top pT, with both scales at half the sum of the transverse masses."""

    def __init__(self, pythia: pythia8mc.Pythia, process: TopProcess, energy: float, min_pt: float) -> None:
        self.process = process
        self._energy, self._min_pt = energy, min_pt
        self._recoil_mass = W_MASS if process == "tw" else TOP_MASS
        self._first_ids = np.array([GLUON] if process == "tw" else [GLUON, *QUARKS])
        flavours = (
            (GLUON, BOTTOM_QUARK) if process == "tw" else (GLUON, *QUARKS, *(-quark for quark in QUARKS))
        )
        min_scale = (math.hypot(min_pt, TOP_MASS) + math.hypot(min_pt, self._recoil_mass)) / 2
        if min_scale > 0.4 * energy:
            raise ConfigError(f"min_pt = {min_pt:g} GeV is out of reach at {energy:g} GeV; lower it")
        self._partons = PartonTable(pythia, flavours, min_scale, energy)
        weights = self._weigh(_even_points(INTEGRATION_POINTS))[1].sum(axis=0)
        self.cross_section_fb = float(weights.mean())
        self._envelope = ENVELOPE_MARGIN * weights.max()

    def sample(self, rng: np.random.Generator, trials: int) -> Collisions:
        """The collisions that pass out of `trials`: a share of about `cross_section_fb` over the envelope."""
        (x_first, x_second, top, recoil, scale), weights = self._weigh(rng.random((3, trials)))
        # One draw both accepts the point and picks its channel.
        channel = (rng.random(trials) * self._envelope > weights.cumsum(axis=0)).sum(axis=0)
        rows = np.flatnonzero(channel < len(weights))
        beam = self._energy / 2 * np.array([0, 0, 1, 1.0])
        first, second = x_first[rows, None] * beam, x_second[rows, None] * beam * [1, 1, -1, 1]
        azimuth, side = 2 * np.pi * rng.random(len(rows)), rng.choice([-1.0, 1.0], len(rows))
        top, recoil = top[rows], recoil[rows]
        for p in (first, second, top, recoil):
            p[:, 0], p[:, 1], p[:, 2] = p[:, 0] * np.cos(azimuth), p[:, 0] * np.sin(azimuth), p[:, 2] * side
        first_id, scale = self._first_ids[channel[rows]], scale[rows]
        return Collisions(first, second, first_id, top, recoil, scale, self._partons.alpha_s(scale))

    def _weigh(self, points: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Map (3, n) points of the unit cube to momenta, and to weights in fb of shape (channels, n)."""
        # The top's mT^2 is drawn as 1/mT^6, and both rapidities from triangles that fill what is allowed.
        least = self._min_pt**2 + TOP_MASS**2
        largest = ((self._energy**2 + TOP_MASS**2 - self._recoil_mass**2) / (2 * self._energy)) ** 2
        reach = least**-1.5 - largest**-1.5
        mt_squared = (least**-1.5 - points[0] * reach) ** (-1 / 1.5)
        jacobian = reach * mt_squared**2.5 / 1.5
        pt = np.sqrt(mt_squared - TOP_MASS**2)
        top_mt, recoil_mt = np.sqrt(mt_squared), np.hypot(pt, self._recoil_mass)

        max_gap = np.arccosh(
            np.maximum((self._energy**2 - mt_squared - recoil_mt**2) / (2 * top_mt * recoil_mt), 1)
        )
        gap, gap_jacobian = _triangle(points[1], max_gap)
        plus, minus = top_mt * np.exp(gap) + recoil_mt, top_mt * np.exp(-gap) + recoil_mt
        s = plus * minus
        boost, boost_jacobian = _triangle(points[2], np.log(self._energy / np.sqrt(s)))
        x_first, x_second = (
            np.minimum(np.sqrt(s) / self._energy * np.exp(y), 1 - 1e-9) for y in (boost, -boost)
        )
        recoil_y = boost - np.log(plus / minus) / 2
        zero = np.zeros_like(pt)
        top = np.stack([pt, zero, top_mt * np.sinh(recoil_y + gap), top_mt * np.cosh(recoil_y + gap)], axis=1)
        recoil = np.stack([-pt, zero, recoil_mt * np.sinh(recoil_y), recoil_mt * np.cosh(recoil_y)], axis=1)

        scale = (top_mt + recoil_mt) / 2
        t = -x_first * self._energy * dot(np.array([0, 0, 1, 1.0]), top)
        flux = jacobian * gap_jacobian * boost_jacobian * FB_GEV_SQUARED / (16 * np.pi * s**2)
        # Either proton can give the first parton.
        weights = 2 * flux * self._channels(s, t, x_first, x_second, scale)
        return (x_first, x_second, top, recoil, scale), weights

    def _channels(
        self, s: np.ndarray, t: np.ndarray, x_first: np.ndarray, x_second: np.ndarray, scale: np.ndarray
    ) -> np.ndarray:
        """x1 f1 x2 f2 |M|^2 for each kind of first parton."""
        first, second = (self._partons.momentum_densities(x, scale) for x in (x_first, x_second))
        strong = 4 * np.pi * self._partons.alpha_s(scale)
        if self.process == "tw":
            both_charges = 2 * first[GLUON] * second[BOTTOM_QUARK]
            return np.array([both_charges * strong * WEAK_COUPLING_SQUARED * tw_matrix_element(s, t)])
        quarks, gluons = ttbar_matrix_elements(s, t)
        channels = [first[GLUON] * second[GLUON] * gluons, *(first[q] * second[-q] * quarks for q in QUARKS)]
        return strong**2 * np.array(channels)


def _triangle(uniform: np.ndarray, half_width: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values from a triangular distribution about 0, and one over its density there."""
    height = np.sqrt(np.maximum(1 - np.abs(2 * uniform - 1), 1e-16))
    return np.copysign(half_width * (1 - height), uniform - 0.5), half_width / height


def _even_points(count: int) -> np.ndarray:
    """(3, count) points that fill the unit cube evenly, in steps of powers of the root of x^4 = x + 1."""
    steps = 1.2207440846057596 ** -np.arange(1, 4)
    return (0.5 + steps[:, None] * np.arange(1, count + 1)) % 1
