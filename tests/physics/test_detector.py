import numpy as np
import pytest
import pythia8mc

from hepsom.config.detector import Detector
from hepsom.physics import kinematics
from hepsom.physics.detector import _classify, detect
from hepsom.records import EventRecords

SHOTS = 4000


def gun(*particles):
    """SHOTS events that each hold the same (PDG id, pT, eta, phi) particles."""
    pdg_id, pt, eta, phi = np.tile(particles, (SHOTS, 1)).T
    records = EventRecords(
        event=np.arange(SHOTS),
        weight=np.ones(SHOTS),
        offsets=np.arange(SHOTS + 1) * len(particles),
        momentum=kinematics.from_pt_eta_phi_mass(pt, eta, phi),
        pdg_id=pdg_id.astype(np.int32),
        mother=np.full(len(pt), -1, np.int32),
        is_final=np.ones(len(pt), bool),
    )
    return detect(records, Detector(), 5, seed=3)


def test_charges_are_those_of_pythias_particle_table():
    table = pythia8mc.Pythia("", False).particleData
    known = [number for number in range(100, 6000) if table.isHadron(number)] + [11, 13, 22]
    pdg_id = np.array(known + [-number for number in known if table.hasAnti(number)], np.int32)
    kind, charge = np.empty_like(pdg_id), np.empty_like(pdg_id)
    _classify(pdg_id, kind, charge)
    assert list(charge) == [table.charge(number) for number in pdg_id]


@pytest.mark.parametrize(
    ("pdg_id", "eta", "sigma"),
    [
        (22, 1.0, lambda e: 1.64 * np.sqrt((0.008 * e) ** 2 + 0.11**2 * e + 0.16)),
        (22, -2.2, lambda e: (2.16 + 5.6 * 0.04) * np.sqrt((0.008 * e) ** 2 + 0.11**2 * e + 0.16)),
        (2112, 0.5, lambda e: np.sqrt((0.05 * e) ** 2 + 1.5**2 * e)),
        (130, 3.5, lambda e: np.sqrt((0.13 * e) ** 2 + 2.7**2 * e)),
    ],
)
def test_a_neutral_particle_has_the_calorimeters_resolution(pdg_id, eta, sigma):
    seen, energy = gun((pdg_id, 100, eta, 1)).objects.momentum, 100 * np.cosh(eta)
    assert len(seen) == SHOTS
    assert seen[:, 3].mean() == pytest.approx(energy, rel=0.01)
    assert seen[:, 3].std() == pytest.approx(sigma(energy), rel=0.05)
    assert np.abs(kinematics.eta(seen) - eta).max() < 0.18


@pytest.mark.parametrize(
    ("pdg_id", "eta", "efficiency"),
    [(13, 0.3, 0.99 * 0.95), (-13, 2.45, 0), (11, 1.0, 0.99 * 0.95), (-11, -2.0, 0.90 * 0.85)],
)
def test_lepton_efficiency_is_tracking_times_identification(pdg_id, eta, efficiency):
    leptons = gun((pdg_id, 150, eta, 0)).leptons
    # An electron whose track comes out low leaves a neutral object beside it, which spoils its isolation.
    lowest = efficiency * (0.6 if abs(pdg_id) == 11 else 0.98)
    assert lowest <= len(leptons.code) / SHOTS <= efficiency * 1.02
    assert set(leptons.code) <= {pdg_id}


@pytest.mark.parametrize(
    ("photon_pt", "distance", "isolated"), [(40, 0.3, False), (10, 0.3, True), (40, 0.6, True)]
)
def test_isolation(photon_pt, distance, isolated):
    leptons = gun((13, 100, 0, 3.1), (22, photon_pt, 0, 3.1 + distance)).leptons
    assert len(leptons.code) / SHOTS == pytest.approx(0.94 * isolated, abs=0.02)


def test_met_balances_what_is_seen():
    events = gun((22, 80, 0, 0.5), (12, 80, 1, 0.5 - np.pi), (1000022, 50, 0, 0))
    assert events.met.mean(axis=0) == pytest.approx([-80 * np.cos(0.5), -80 * np.sin(0.5)], rel=0.02)


def test_a_hadron_is_not_counted_in_both_tracker_and_calorimeter():
    energy = gun((211, 50, 0.2, 1)).objects.momentum[:, 3].sum() / SHOTS
    assert energy == pytest.approx(50 * np.cosh(0.2), rel=0.08)


def test_events_do_not_depend_on_later_ones(showered_tops):
    records, stop = showered_tops, showered_tops.offsets[20]
    fields = (records.momentum, records.pdg_id, records.mother, records.is_final, records.vertex)
    first = EventRecords(
        records.event[:20], records.weight[:20], records.offsets[:21], *(f[:stop] for f in fields)
    )
    np.testing.assert_array_equal(
        detect(first, Detector(), 5, 1).met, detect(records, Detector(), 5, 1).met[:20]
    )
