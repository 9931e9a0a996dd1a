"""The array reconstruction against a literal, one-event-at-a-time twin on FastJet's classic interface."""

from dataclasses import replace

import fastjet
import numpy as np
import pytest
import pythia8mc

from hepsom.config.detector import Detector
from hepsom.config.simulation import JetSelection
from hepsom.physics import kinematics
from hepsom.physics.detector import detect
from hepsom.physics.jets import reconstruct
from hepsom.physics.truth import heavy_hadrons
from hepsom.records import DetectedEvents


@pytest.fixture(scope="module")
def events(showered_tops):
    return detect(showered_tops, Detector(), 5, seed=1)


def of_event(particles, event):
    rows = slice(*particles.offsets[event : event + 2])
    return particles.momentum[rows], particles.code[rows]


def literal_jets(events, cuts):
    for event in range(len(events.event)):
        objects = [
            fastjet.PseudoJet(*p)
            for p, code in zip(*of_event(events.objects, event), strict=True)
            if not (cuts.remove_leptons and code)
        ]
        large = fastjet.ClusterSequence(objects, fastjet.JetDefinition(fastjet.antikt_algorithm, cuts.radius))
        found = []
        for jet in large.inclusive_jets(50):
            definition = fastjet.JetDefinition(fastjet.kt_algorithm, cuts.subjet_radius)
            small = fastjet.ClusterSequence(list(jet.constituents()), definition)
            kept = fastjet.sorted_by_pt(small.inclusive_jets(cuts.trim_fraction * jet.pt()))
            subjets = np.array([[s.px(), s.py(), s.pz(), s.e()] for s in kept]).reshape(-1, 4)
            total = fastjet.PseudoJet(*subjets.sum(axis=0))
            in_window = total.pt() > cuts.min_pt and cuts.min_mass <= total.m() <= cuts.max_mass
            if in_window and abs(total.eta()) <= (cuts.max_eta or np.inf):
                flavour = np.zeros(len(subjets), int)
                for hadron, code in zip(*of_event(events.hadrons, event), strict=True):
                    distance = kinematics.delta_r(subjets, hadron)
                    if distance.min() < cuts.subjet_radius:
                        flavour[distance.argmin()] = max(flavour[distance.argmin()], code)
                found.append((total.pt(), total.m(), subjets, flavour))
        for rank, jet in enumerate(sorted(found, key=lambda jet: -jet[0])):
            yield events.event[event], rank, *jet


@pytest.mark.parametrize(
    "cuts",
    [
        JetSelection(),
        JetSelection(radius=0.8, subjet_radius=0.2, trim_fraction=0.05, min_pt=100, min_mass=5, max_eta=1.5),
        JetSelection(min_pt=150, min_mass=5, remove_leptons=True),
    ],
)
def test_jets_subjets_and_flavours_match_the_twin(events, cuts):
    jets = reconstruct(events, cuts)
    event, rank, pt, mass, subjets, flavour = zip(*literal_jets(events, cuts), strict=True)
    assert len(event) > 30
    np.testing.assert_array_equal([jets.columns["event"], jets.columns["rank"]], [event, rank])
    np.testing.assert_allclose([jets.columns["jet_pt"], jets.columns["jet_mass"]], [pt, mass], rtol=1e-7)
    found = np.column_stack([jets.subjets[name] for name in ("px", "py", "pz", "energy")])
    np.testing.assert_allclose(found, np.concatenate(subjets), atol=1e-8)
    np.testing.assert_array_equal(jets.subjets["flavour"], np.concatenate(flavour))


def test_each_jet_carries_its_events_leading_lepton_and_met(events):
    columns = reconstruct(events, JetSelection()).columns
    rows = np.searchsorted(events.event, columns["event"])
    leading = [kinematics.pt(of_event(events.leptons, row)[0]).max(initial=0) for row in rows]
    np.testing.assert_allclose(columns["lepton_pt"], leading)
    np.testing.assert_allclose(columns["met"], np.hypot(*events.met[rows].T))


def test_no_events_no_jets_and_no_truth(events):
    full = reconstruct(replace(events, hadrons=None), JetSelection())
    assert set(full.subjets["flavour"]) == {-1}
    for none in (
        reconstruct(DetectedEvents.empty(), JetSelection()),
        reconstruct(events, JetSelection(min_pt=5000)),
    ):
        assert len(none) == 0
        assert list(none.columns) == list(full.columns)


def test_heavy_hadrons_match_a_walk_through_the_record(showered_tops):
    table, records = pythia8mc.Pythia("", False).particleData, showered_tops
    found = heavy_hadrons(records, 5)
    for event in range(60):
        rows = slice(*records.offsets[event : event + 2])
        mother, momentum = records.mother[rows], records.momentum[rows]
        flavour = [abs(table.heaviestQuark(i)) * table.isHadron(i) for i in records.pdg_id[rows].tolist()]

        def ancestors(row, mother=mother):
            while (row := mother[row]) >= 0:
                yield row

        expected = [
            row
            for row, own in enumerate(flavour)
            if own in (4, 5)
            and kinematics.pt(momentum[row]) > 5
            and not any(flavour[daughter] == own for daughter in np.flatnonzero(mother == row))
            and not (own == 4 and any(flavour[ancestor] == 5 for ancestor in ancestors(row)))
        ]
        np.testing.assert_equal(
            of_event(found, event), (momentum[expected], [flavour[row] for row in expected])
        )
