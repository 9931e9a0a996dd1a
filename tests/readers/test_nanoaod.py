"""Small files with NanoAOD's branches, and values chosen so that the answer can be read off."""

import awkward as ak
import numpy as np
import pytest
import uproot

from hepsom.errors import InputError
from tests.analysis.stores import describe
from tests.readers.ingesting import card_for, ingest

COLLECTIONS = {
    "FatJet": {
        "pt": [[450, 600], [], [399, 500, 700]],
        "eta": [[0.5, -1], [], [0, 0.2, 1]],
        "phi": [[1, -2], [], [0, 3, 2]],
        "msoftdrop": [[140, 175], [], [170, 180, 90]],
        "tau1": [[0.4, 0.5], [], [1, 0, 1]],
        "tau2": [[0.2, 0.125], [], [1, 0, 1]],
        "tau3": [[0.15, 0.0625], [], [1, 0, 1]],
        "subJetIdx1": [[2, 0], [], [0, -1, 0]],
        "subJetIdx2": [[-1, 1], [], [-1, -1, -1]],
    },
    "SubJet": {
        "pt": [[200, 400, 450], [], [100]],
        "eta": [[-1, -1.25, 0.5], [], [0]],
        "phi": [[-2, -2.25, 1], [], [0]],
        "mass": [[10, 80, 140], [], [5]],
        "btagDeepB": [[0.9, 0.1, 0.2], [], [0]],
        "btagCSVV2": [[0, 0, 0], [], [0]],
        "charm": [[0.9, 0.8, 0.1], [], [0]],
        "hadronFlavour": [[5, 4, 0], [], [0]],
    },
    "Muon": {
        "pt": [[900, 800, 300], [50], []],
        "eta": [[0, 0, 1], [0], []],
        "phi": [[0, 0, 2], [0], []],
        "charge": [[1, 1, 1], [1], []],
        "tightId": [[False, True, True], [True], []],
        "pfRelIso04_all": [[0, 0.5, 0.01], [0], []],
    },
    "Electron": {
        "pt": [[100], [], [70, 60]],
        "eta": [[0], [], [0, 0]],
        "phi": [[0], [], [0, 0]],
        "charge": [[1], [], [1, -1]],
        "cutBased": [[4], [], [3, 4]],
    },
}


def nanoaod(path, without=(), runs=None, events=3, **changes):
    branches = {
        "MET_pt": np.array([250.0, 0, 10]),
        "MET_phi": np.zeros(3),
        "genWeight": np.array([2.0, 4, -1]),
    }
    branches |= {name: np.array(values) for name, values in changes.items() if name not in COLLECTIONS}
    branches = {name: values[:events] for name, values in branches.items() if name not in without}
    for name, fields in COLLECTIONS.items():
        kept = {key: values for key, values in (fields | changes.get(name, {})).items() if key not in without}
        if name not in without:
            branches[name] = ak.zip(kept)[:events]
    with uproot.recreate(path) as file:
        tree = file.mktree("Events", {name: ak.type(values).content for name, values in branches.items()})
        if events:
            tree.extend(branches)
        if runs:
            names = "genEventCount", "genEventSumw", "genEventSumw2"
            file.mktree("Runs", {name: np.array([value]) for name, value in zip(names, runs, strict=True)})
    return path


def test_jets_subjets_and_scores_are_taken_as_given(tmp_path):
    path = nanoaod(tmp_path / "nano.root", runs=(3, 5.0, 21.0))
    jets, manifest = ingest(tmp_path / "out", path, c_score="SubJet_charm")
    columns = describe(jets, card_for(path, "tagging={min_b_score=0.5, min_c_score=0.5}"), manifest)
    expected = {
        "event": [0, 0, 2],
        "rank": [0, 1, 0],
        "weight": [2, 2, -1],
        "jet_pt": [600, 450, 500],
        "jet_mass": [175, 140, 180],
        "n_subjets": [2, 1, 0],
        "tau21": [0.25, 0.5, 0],
        "tau32": [0.5, 0.75, 0],
        "n_leptons": [2, 2, 1],
        "lepton_pt": [300, 300, 60],
        "lepton_id": [-13, -13, 11],
        "preselected": [True, True, False],
        "pt_b": [200, 0, 0],
        "pt_c": [400, 0, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(columns[name], values, err_msg=name)
    assert list(jets.subjets["flavour"]) == [4, 5, 0]
    assert (manifest.generated, manifest.sum_weights, manifest.cross_section_fb) == (3, 5, None)
    assert "R = 0.8" in manifest.notes[0]
    assert manifest.provenance["scores"] == {"b": "SubJet_btagDeepB", "c": "SubJet_charm"}


def test_real_data_has_unit_weights_and_is_tagged_by_score(tmp_path):
    path = nanoaod(tmp_path / "data.root", without=("genWeight", "hadronFlavour"))
    jets, manifest = ingest(tmp_path / "out", path)
    assert (list(jets.columns["weight"]), manifest.sum_weights) == ([1, 1, 1], 3)
    assert list(
        describe(jets, card_for(path, "tagging={min_b_score=0.5, min_c_score=0.5}"), manifest)["n_b"]
    ) == [1, 0, 0]


def test_skims_are_normalised_to_all_generated_events_even_if_empty(tmp_path):
    files = [
        nanoaod(tmp_path / "some.root", runs=(100, 150.0, 400.0)),
        nanoaod(tmp_path / "none.root", runs=(50, 70.0, 200.0), events=0),
    ]
    _, manifest = ingest(tmp_path / "out", files)
    assert (manifest.generated, manifest.sum_weights) == (3, 220)


@pytest.mark.parametrize(
    ("without", "cause"),
    [
        (("msoftdrop", "subJetIdx2"), "lacks the branches FatJet_msoftdrop, FatJet_subJetIdx2"),
        (("btagDeepB", "btagCSVV2", "hadronFlavour"), "lacks a subjet b score"),
    ],
)
def test_what_is_missing_is_named(tmp_path, without, cause):
    with pytest.raises(InputError, match=f"nano.root {cause}"):
        ingest(tmp_path / "out", nanoaod(tmp_path / "nano.root", without))


@pytest.mark.parametrize(("weight", "total"), [("Generator_weight", 150), ("scaled", 1500), ("none", 100)])
def test_a_skim_is_one_whichever_weight_is_chosen(tmp_path, weight, total):
    weights = {"Generator_weight": [2.0, 4, -1], "scaled": [20.0, 40, -10]}
    path = nanoaod(tmp_path / "skim.root", runs=(100, 150.0, 400.0), **weights)
    assert ingest(tmp_path / "out", path, weight=weight)[1].sum_weights == pytest.approx(total)


@pytest.mark.parametrize(
    ("without", "run", "kept"), [(("genWeight",), 316_000, 4), (("genWeight",), 1, 6), ((), 316_000, 6)]
)
def test_a_real_event_counts_once(tmp_path, without, run, kept):
    files = [
        nanoaod(
            tmp_path / f"{name}.root", without, run=[run] * 3, luminosityBlock=blocks, event=[2**40, 8, 9]
        )
        for name, blocks in (("muon", [1, 1, 1]), ("met", [1, 1, 2]))
    ]
    jets, manifest = ingest(tmp_path / "out", files)
    assert len(jets) == manifest.rows == kept
    assert len(jets.subjets["px"]) == jets.columns["n_subjets"].sum()
    if kept == 4:
        assert (list(jets.columns["event"]), list(jets.columns["cms_block"])) == ([0, 0, 2, 4], [1, 1, 1, 2])
        assert (manifest.generated, manifest.sum_weights) == (5, 5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"SubJet": {"pt": [[200, np.nan, 450], [], [100]]}}, "SubJet_pt .* entry 0"),
        ({"FatJet": {"msoftdrop": [[140, 175], [], [170, np.nan, 90]]}}, "FatJet_msoftdrop .* entry 2"),
        ({"Muon": {"eta": [[0, 0, np.inf], [0], []]}}, "Muon_eta .* entry 0"),
        ({"MET_pt": [1, 1, np.nan]}, "MET_pt .* entry 2"),
        ({"genWeight": [1, np.nan, 1]}, "genWeight .* entry 1"),
    ],
)
def test_a_nan_is_named_with_its_entry(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"nano.root: {cause}"):
        ingest(tmp_path / "out", nanoaod(tmp_path / "nano.root", **changes))


def test_a_nan_in_an_event_with_no_selected_jet_does_no_harm(tmp_path):
    assert len(ingest(tmp_path / "out", nanoaod(tmp_path / "nano.root", MET_pt=[1, np.nan, 1]))[0]) == 3


def test_jets_need_no_subjets_but_a_samples_files_must_be_alike(tmp_path):
    bare = nanoaod(tmp_path / "bare.root", ("SubJet", "subJetIdx1", "subJetIdx2"), luminosityBlock=[1] * 3)
    jets, manifest = ingest(tmp_path / "out", bare)
    assert (list(jets.columns["jet_mass"]), jets.subjets) == ([175, 140, 180], {})
    assert "scores" not in manifest.provenance
    files = [nanoaod(tmp_path / "deep.root"), nanoaod(tmp_path / "csv.root", ("btagDeepB",))]
    with pytest.raises(InputError, match="different taggers"):
        ingest(tmp_path / "out", files)
