"""The whole simulation, filters on, against jets from MadGraph, Pythia, Delphes and a separate analysis."""

from pathlib import Path

import numpy as np
import pytest

from hepsom.config.card import load_card
from hepsom.produce.simulate import simulate
from hepsom.records import BOTTOM, CHARM
from hpc.generation.overlays import Weighted, ks_test

REFERENCE = Path(__file__).parent.parent / "data" / "delphes_jets.npz"


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("tw_sm", 1500),
        pytest.param("tw_hbb", 4000, marks=pytest.mark.slow),
        pytest.param("qcd", 8000, marks=pytest.mark.slow),
    ],
)
def test_efficiency_and_spectra(name, events):
    card = load_card("paper", ['samples.tw_sm.leptons=["mu"]', 'samples.tw_hbb.leptons=["mu"]'])
    jets, tally = simulate(card, name, "selected", events, seed=1)
    with np.load(REFERENCE) as stored:
        reference = {
            key.removeprefix(f"{name}: "): stored[key] for key in stored if key.startswith(f"{name}: ")
        }
    generated, weight = reference.pop("generated"), jets.columns["weight"]

    found = len(reference["jet_pt"])
    error = np.hypot(np.linalg.norm(weight) / events, found**0.5 / generated)
    assert weight.sum() / tally.sum_weights == pytest.approx(found / generated, abs=3 * error)

    first_subjet = jets.subjet_offsets[:-1]
    ours = jets.columns | {
        "true_b": np.add.reduceat(jets.subjets["flavour"] == BOTTOM, first_subjet, dtype=int),
        "true_c": np.add.reduceat(jets.subjets["flavour"] == CHARM, first_subjet, dtype=int),
    }
    for key, values in reference.items():
        assert ks_test(Weighted(ours[key], weight), Weighted.unit(values))[1] > 1e-3, key
