import numpy as np
import vector

from hepsom.physics import kinematics


def random_vectors(seed):
    rng = np.random.default_rng(seed)
    values = rng.uniform([1, -4, -np.pi, 1], [900, 4, np.pi, 200], (200, 4)).T
    return kinematics.from_pt_eta_phi_mass(*values), vector.array(
        dict(zip(("pt", "eta", "phi", "mass"), values, strict=True))
    )


def test_agrees_with_the_vector_library():
    (p, p_oracle), (q, q_oracle) = random_vectors(0), random_vectors(1)
    for name in ("pt", "eta", "phi", "mass"):
        np.testing.assert_allclose(getattr(kinematics, name)(p), getattr(p_oracle, name), rtol=1e-7)
    np.testing.assert_allclose(kinematics.delta_r(p, q), p_oracle.deltaR(q_oracle))
    boosted = p_oracle.boost_p4(q_oracle)
    expected = np.column_stack([boosted.px, boosted.py, boosted.pz, boosted.E])
    np.testing.assert_allclose(kinematics.boost_from_rest(p, q), expected, rtol=1e-5)
