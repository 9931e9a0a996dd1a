"""Helices in the solenoid."""

import math

import numpy as np
from numba import float64, int32

from hepsom.config.detector import Detector
from hepsom.jit import helper, kernel, reads, writes
from hepsom.physics import kinematics

GEV_PER_TESLA_METRE = 0.299792458


def exit_points(
    momentum: np.ndarray, vertex: np.ndarray, charge: np.ndarray, detector: Detector
) -> tuple[np.ndarray, np.ndarray]:
    """eta and phi, seen from the origin, of where each particle leaves the tracking volume.

    Every particle must have some pT and start inside it. `vertex` is (rows, 3), in metres.
    """
    position = np.empty_like(vertex)
    _propagate(momentum, vertex, charge, detector.field, detector.radius, detector.half_length, position)
    x, y, z = position.T
    return np.arcsinh(z / np.sqrt(x * x + y * y)), np.arctan2(y, x)


def momentum_at_perigee(
    momentum: np.ndarray, vertex: np.ndarray, charge: np.ndarray, field: float
) -> np.ndarray:
    """The momentum where each helix passes nearest the beam, which is what a tracker reports.

    It differs from the initial one for particles made away from the beam, such as a K0S's pions.
    """
    # At the perigee the momentum is perpendicular to the line from the beam to the circle's centre.
    strength = GEV_PER_TESLA_METRE * field * charge
    turned = momentum.copy()
    turned[:, 0] -= strength * vertex[:, 1]
    turned[:, 1] += strength * vertex[:, 0]
    turned[:, :2] *= (kinematics.pt(momentum) / kinematics.pt(turned))[:, None]
    return turned


@helper
def _straight_path(x: float, y: float, along_x: float, along_y: float, radius: float) -> float:
    """Transverse path length to the barrel along a unit vector."""
    outward = x * along_x + y * along_y
    return math.sqrt(outward**2 + radius**2 - x * x - y * y) - outward


@helper
def _turn_to_barrel(
    x: float, y: float, centre_x: float, centre_y: float, bend: float, radius: float
) -> float:
    """Angle through which a particle turns before it meets the barrel. `bend` > 0 turns clockwise."""
    centre = math.sqrt(centre_x**2 + centre_y**2)
    if centre + abs(bend) <= radius:
        return math.inf
    at_exit = math.acos(max(-1.0, (radius**2 - centre**2 - bend**2) / (2 * centre * abs(bend))))
    # Both angles are measured at the circle's centre, from its point farthest from the beam.
    arm_x, arm_y = x - centre_x, y - centre_y
    cross = centre_x * arm_y - centre_y * arm_x
    at_start = math.atan2(cross if bend > 0 else -cross, centre_x * arm_x + centre_y * arm_y)
    return at_start % (2 * math.pi) - at_exit


@kernel(reads(float64, 2), reads(float64, 2), reads(int32), float64, float64, float64, writes(float64, 2))
def _propagate(
    momentum: np.ndarray,
    vertex: np.ndarray,
    charge: np.ndarray,
    field: float,
    radius: float,
    half_length: float,
    position: np.ndarray,
) -> None:
    for i in range(len(charge)):
        x, y, z = vertex[i, 0], vertex[i, 1], vertex[i, 2]
        pt = math.sqrt(momentum[i, 0] ** 2 + momentum[i, 1] ** 2)
        along_x, along_y, slope = momentum[i, 0] / pt, momentum[i, 1] / pt, momentum[i, 2] / pt
        to_endcap = (math.copysign(half_length, slope) - z) / slope
        if charge[i] == 0 or field == 0:
            path = min(to_endcap, _straight_path(x, y, along_x, along_y, radius))
            ahead, right = path, 0.0
        else:
            bend = pt / (GEV_PER_TESLA_METRE * field * charge[i])
            turn = _turn_to_barrel(x, y, x + bend * along_y, y - bend * along_x, bend, radius)
            path = min(to_endcap, turn * abs(bend))
            if path == math.inf:  # it circles for ever; put it on the endcap, outside the acceptance
                path, z = 1.0, half_length
            ahead, right = bend * math.sin(path / bend), bend * (1 - math.cos(path / bend))
        position[i, 0] = x + ahead * along_x + right * along_y
        position[i, 1] = y + ahead * along_y - right * along_x
        position[i, 2] = z + path * slope
