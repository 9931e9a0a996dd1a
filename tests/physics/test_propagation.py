import numpy as np
import pytest
from scipy.integrate import solve_ivp

from hepsom.config.detector import Detector
from hepsom.physics import kinematics
from hepsom.physics.propagation import exit_points, momentum_at_perigee


def integrated_exit(momentum, vertex, charge, detector):
    """Steps the Lorentz force along the path."""
    size = np.linalg.norm(momentum[:3])
    curvature = 0.299792458 * charge * detector.field / size

    def motion(_, state):
        return [*state[3:], curvature * state[4], -curvature * state[3], 0]

    def barrel(_, state):
        return np.hypot(*state[:2]) - detector.radius

    def endcap(_, state):
        return abs(state[2]) - detector.half_length

    barrel.terminal = endcap.terminal = True
    start = [*vertex, *momentum[:3] / size]
    x, y, z = solve_ivp(
        motion, (0, 500), start, "DOP853", events=[barrel, endcap], rtol=1e-9, atol=1e-9, max_step=0.2
    ).y[:3, -1]
    return np.arcsinh(z / np.hypot(x, y)), np.arctan2(y, x)


def test_exit_points_follow_the_lorentz_force():
    rng, count = np.random.default_rng(1), 120
    eta = rng.uniform(0.2, 3, count) * rng.choice([-1, 1], count)
    momentum = kinematics.from_pt_eta_phi_mass(
        10 ** rng.uniform(-0.8, 3, count), eta, rng.uniform(-3, 3, count)
    )
    vertex = rng.uniform(-0.8, 0.8, (count, 3)) * (rng.random((count, 1)) < 0.6)
    charge = rng.integers(-1, 2, count).astype(np.int32)
    expected = [
        integrated_exit(*particle, Detector()) for particle in zip(momentum, vertex, charge, strict=True)
    ]
    np.testing.assert_allclose(
        np.transpose(exit_points(momentum, vertex, charge, Detector())), expected, atol=1e-5
    )


@pytest.mark.parametrize("charge", [1, -1])
def test_a_point_on_a_helix_from_the_origin_leads_back_to_its_first_momentum(charge):
    first, turn, radius = np.array([[2.0, 0, 1, 3]]), 0.4, 2 / (0.299792458 * 3.8)
    vertex = np.array([[radius * np.sin(turn), -charge * radius * (1 - np.cos(turn)), 0.3]])
    later = np.array([[2 * np.cos(turn), -charge * 2 * np.sin(turn), 1, 3]])
    np.testing.assert_allclose(momentum_at_perigee(later, vertex, np.array([charge]), 3.8), first, atol=1e-12)
