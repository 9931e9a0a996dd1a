"""The fixtures are real Delphes output. Their .expected.csv come from a separate fastjet analysis."""

import importlib

import awkward as ak
import fsspec
import numpy as np
import pytest
import uproot
from fsspec.implementations.local import LocalFileSystem

from hepsom.errors import ConfigError, InputError
from hepsom.readers import delphes
from hepsom.readers.survey import Slice
from hepsom.records import BOTTOM, UNKNOWN_FLAVOUR
from tests.readers.ingesting import DELPHES, DELPHES_NO_TRUTH, ingest, survey_of


def leaves_of(path):
    with uproot.open(path) as file:
        return {leaf.name: leaf.array() for leaf in file["Delphes"].itervalues() if "." in leaf.name}


def write_leaves(path, leaves):
    with uproot.recreate(path) as file:
        file.mktree("Delphes", leaves)
    return path


def assert_expected(jets, path):
    expected = np.genfromtxt(path.with_suffix(".expected.csv"), delimiter=",", names=True)
    for name in expected.dtype.names:
        digits = 5 if name.startswith("tau") else 3
        np.testing.assert_allclose(jets.columns[name], expected[name], rtol=0, atol=0.51 * 10**-digits)


@pytest.mark.parametrize(
    ("path", "events", "sigma"), [(DELPHES, 12, 32.78165), (DELPHES_NO_TRUTH, 60, 49.11068)]
)
def test_the_expected_jets_however_the_file_is_cut(tmp_path, monkeypatch, path, events, sigma):
    monkeypatch.setattr(delphes, "LEAST_EVENTS", 25)
    monkeypatch.setattr(delphes, "BATCH_EVENTS", 10)
    jets, manifest = ingest(tmp_path, path)
    assert_expected(jets, path)
    assert (manifest.generated, len(manifest.parts)) == (events, -(-events // 25))
    assert manifest.cross_section_fb == pytest.approx(sigma)
    assert manifest.sum_weights == pytest.approx(events * sigma / 1000)
    if path == DELPHES:
        has_b = np.maximum.reduceat(jets.subjets["flavour"], jets.subjet_offsets[:-1]) == BOTTOM
        assert has_b.all()  # each is a top
    else:
        assert set(jets.subjets["flavour"]) == {UNKNOWN_FLAVOUR}
        assert "cannot be tagged" in manifest.notes[0]


def test_leptons_and_met_are_the_files():
    leaves = leaves_of(DELPHES_NO_TRUTH)
    (events,) = delphes.read_delphes(survey_of(DELPHES_NO_TRUTH), Slice(0, 60), 5)
    muons = np.abs(events.leptons.code) == 13
    np.testing.assert_allclose(np.hypot(*events.leptons.momentum[muons, :2].T), ak.flatten(leaves["Muon.PT"]))
    assert list(events.leptons.code[muons]) == list(-13 * ak.flatten(leaves["Muon.Charge"]))
    np.testing.assert_allclose(np.hypot(*events.met.T), leaves["MissingET.MET"][:, 0])
    # Delphes knows which tracks are muons; the reader goes by direction alone.
    tracks = ak.flatten(leaves["EFlowTrack.PT"][abs(leaves["EFlowTrack.PID"]) == 13]).to_numpy()
    marked = np.hypot(*events.objects.momentum[np.abs(events.objects.code) == 13, :2].T)
    assert len(marked) == muons.sum() > 40
    assert np.isin(marked.astype(np.float32), tracks).all()


def test_the_branches_of_other_stock_cards(tmp_path):
    leaves = {name.replace("Muon.", "MuonTight."): values for name, values in leaves_of(DELPHES).items()}
    for leaf, neutral in (("PT", "ET"), ("Eta", "Eta"), ("Phi", "Phi"), ("Mass", "ET")):
        others = [
            leaves[f"{kind}.{neutral}"] * (leaf != "Mass") for kind in ("EFlowPhoton", "EFlowNeutralHadron")
        ]
        leaves[f"ParticleFlowCandidate.{leaf}"] = ak.concatenate(
            [leaves[f"EFlowTrack.{leaf}"], *others], axis=1
        )
    merged = {name: values for name, values in leaves.items() if not name.startswith("EFlow")}
    jets, _ = ingest(tmp_path / "out", write_leaves(tmp_path / "merged.root", merged))
    assert_expected(jets, DELPHES)
    assert jets.columns["lepton_pt"].any()


@pytest.mark.parametrize(("dropped", "named"), [("EFlowPhoton", "EFlowPhoton."), ("Muon.Phi", "Muon.Phi.")])
def test_a_missing_branch_is_named(tmp_path, dropped, named):
    leaves = {name: values for name, values in leaves_of(DELPHES).items() if not name.startswith(dropped)}
    with pytest.raises(InputError, match=f"slim.root lacks the branches {named} Add them"):
        ingest(tmp_path / "out", write_leaves(tmp_path / "slim.root", leaves))


def test_a_root_address_goes_through_uproot(tmp_path, monkeypatch):
    class NoNetwork(LocalFileSystem):
        protocol = ("root", "file")

        @classmethod
        def _strip_protocol(cls, path):
            return str(DELPHES)

    def absent(protocol):
        raise ImportError

    address = "root://storage.invalid//store/tw.root"
    with monkeypatch.context() as patch:
        patch.setattr(fsspec, "get_filesystem_class", absent)
        with pytest.raises(ConfigError, match=r"hepsom\[xrootd\]"):
            ingest(tmp_path, address)
    monkeypatch.setitem(importlib.import_module("fsspec.registry")._registry, "root", NoNetwork)
    jets, manifest = ingest(tmp_path, address)
    assert_expected(jets, DELPHES)
    assert manifest.provenance["files"][0]["path"] == address


def one_an_event(values):
    return ak.unflatten(np.array(values, dtype=np.float32), 1)


def test_the_default_of_delphes_lhe_reader_is_no_cross_section(tmp_path):
    leaves = leaves_of(DELPHES) | {"Event.CrossSection": one_an_event([1] * 12)}
    leaves.pop("Event.CrossSectionError", None)
    assert survey_of(write_leaves(tmp_path / "default.root", leaves)).cross_section_fb is None


def test_beams_and_hadronisation_are_checked(tmp_path):
    leaves = leaves_of(DELPHES)
    place = ak.local_index(leaves["Particle.PID"])
    leaves |= {"Particle.Status": ak.where(place < 2, 4, 2), "Particle.E": ak.full_like(place, 4000)}
    assert survey_of(write_leaves(tmp_path / "lower.root", leaves)).energy == 8000
    leaves["Particle.Status"] = ak.where(place < 2, 4, 1)
    with pytest.raises(InputError, match=r"partons\.root holds events that are not hadronised"):
        survey_of(write_leaves(tmp_path / "partons.root", leaves))


def test_the_nominal_weight_is_the_one_that_madgraphs_shower_adds_up(tmp_path):
    nominal, variation = np.linspace(1, 2, 12), np.linspace(3, 1, 12)

    def file(name, listed):
        weights = ak.from_regular(np.column_stack(listed).astype(np.float32))
        changes = {
            "Event.Weight": one_an_event(listed[0]),
            "Event.CrossSection": one_an_event(nominal.cumsum()),
        }
        return write_leaves(tmp_path / name, leaves_of(DELPHES) | changes | {"Weight.Weight": weights})

    jets, manifest = ingest(tmp_path / "out", file("sorted.root", [variation, nominal]))
    np.testing.assert_allclose(jets.columns["weight"], nominal[jets.columns["event"]], rtol=1e-6)
    assert manifest.cross_section_fb == pytest.approx(18_000)

    merged = file("merged.root", [variation, nominal * (np.arange(12) % 2)])
    with pytest.raises(InputError, match=r"jet merging.*--weight NUMBER"):
        survey_of(merged)
    _, manifest = ingest(tmp_path / "out", merged, weight="1")
    assert (manifest.sum_weights, manifest.cross_section_fb) == (pytest.approx(nominal[1::2].sum()), None)
