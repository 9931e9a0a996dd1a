from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ks_2samp

from hepsom.config.card import load_card
from hepsom.config.detector import Detector
from hepsom.config.simulation import Preselection
from hepsom.generators.filters import LeptonFilter
from hepsom.generators.processes import _production
from hepsom.generators.tops.constants import TOP_MASS, W_MASS
from hepsom.generators.tops.decays import _isotropic, tw_spin_share
from hepsom.generators.tops.events import hard_events
from hepsom.physics import kinematics
from hpc.generation.partons import observables

SAMPLES = load_card("paper").samples
MADSPIN = Path(__file__).parent.parent / "data" / "madspin_partons.npz"


def production(name):
    return _production((), SAMPLES[name].process, 13000.0, SAMPLES[name].min_pt)


def draw(name, blocks, lepton_filter=None):
    stream = hard_events(production(name), SAMPLES[name], 1, lepton_filter)
    drawn = [next(stream) for _ in range(blocks)]
    return [
        np.concatenate([getattr(block, key) for block in drawn])
        for key in ("codes", "momenta", "weight", "event")
    ]


@pytest.mark.parametrize(
    ("name", "madgraph", "paper"), [("tw_sm", 442.0, 435), ("tw_hww", 73.5, 72.3), ("tt_sm", 7874, 7879)]
)
def test_cross_sections(name, madgraph, paper):
    assert production(name).cross_section_fb == pytest.approx(madgraph, rel=0.005)
    assert production(name).cross_section_fb == pytest.approx(paper, rel=0.06)


@pytest.mark.parametrize(
    ("process", "energy", "min_pt"), [("tw", 13e3, 20), ("ttbar", 1e5, 100), ("ttbar", 7e3, 1500)]
)
def test_no_weight_passes_the_envelope(process, energy, min_pt):
    sampler = _production((), process, energy, min_pt)
    weights = sampler._weigh(np.random.default_rng(0).random((3, 100_000)))[1].sum(axis=0)
    assert weights.max() < sampler._envelope
    assert weights.mean() == pytest.approx(sampler.cross_section_fb, rel=0.03)


def test_helicity_amplitudes_add_up_to_the_analytic_matrix_element():
    rng = np.random.default_rng(0)
    collisions = production("tw_sm").sample(rng, 2000)
    # Six directions along the axes average any quadratic form exactly.
    axes = [np.append(sign * axis, 1) * W_MASS / 2 for axis in np.eye(3) for sign in (1, -1)]
    shares = [tw_spin_share(collisions, kinematics.boost_from_rest(axis, collisions.recoil)) for axis in axes]
    np.testing.assert_allclose(np.mean(shares, axis=0), 1 / 3, rtol=1e-7)
    lepton = kinematics.boost_from_rest(_isotropic(rng, len(collisions.top)) * W_MASS / 2, collisions.recoil)
    assert tw_spin_share(collisions, lepton).max() <= 1


@pytest.mark.parametrize("name", ["tw_sm", "tw_wcs", "tw_hbb", "tt_sm", "tt_hbb"])
def test_events_conserve_momentum_charge_and_colour(name):
    codes, momenta, _, _ = draw(name, 1)
    pdg_id, status = codes[..., 0], codes[..., 1]
    flow = np.where(status == 2, 0, status)
    np.testing.assert_allclose((flow[..., None] * momenta[..., :4]).sum(axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(kinematics.mass(momenta[..., :4]), momenta[..., 4], atol=0.01)
    thirds = {1: -1, 2: 2, 3: -1, 4: 2, 5: -1, 6: 2, 11: -3, 13: -3, 24: 3}
    charge = np.sign(pdg_id) * np.vectorize(lambda number: thirds.get(number, 0))(abs(pdg_id))
    assert not (flow * charge).sum(axis=1).any()
    for line in range(501, 505):
        assert not (flow * ((codes[..., 4] == line).astype(int) - (codes[..., 5] == line))).sum(axis=1).any()
    assert (momenta[:, 0, 2] > 0).all()
    assert (pdg_id[:, 2] == 6).mean() == pytest.approx(0.5, abs=0.04)
    assert kinematics.pt(momenta[:, 2]).min() > 350
    assert (momenta[:, 2, 4] == TOP_MASS).all()


@pytest.mark.parametrize("name", ["tw_sm", "tt_sm"])
def test_spectra_and_spin_correlations_match_madspin(name):
    codes, momenta, _, _ = draw(name, 10)
    with np.load(MADSPIN) as reference:
        for key, values in observables(codes[..., 0], codes[..., 1], momenta[..., :4]).items():
            assert ks_2samp(values, reference[f"{name}: {key}"]).pvalue > 1e-3, key


def test_the_lepton_filter_biases_nothing_even_where_it_drops_most():
    _, everything, _, _ = draw("tw_hbb", 15)
    _, kept, weight, event = draw(
        "tw_hbb", 45, LeptonFilter(Preselection(lepton_pt=250, met=200), Detector(), 0.02)
    )
    assert len(kept) < 0.6 * event[-1]
    for lepton_cut, neutrino_cut in [(0, 0), (100, 0), (0, 150), (250, 200)]:

        def passes(momenta, lepton_cut=lepton_cut, neutrino_cut=neutrino_cut):
            return (kinematics.pt(momenta[:, 4]) > lepton_cut) & (kinematics.pt(momenta[:, 5]) > neutrino_cut)

        passing = weight[passes(kept)]
        error = np.hypot(
            np.linalg.norm(passing) / event[-1], passes(everything).std() / len(everything) ** 0.5
        )
        assert passing.sum() / event[-1] == pytest.approx(passes(everything).mean(), abs=3.5 * error)
