import numpy as np
import pytest

from hepsom import export, open_run
from hepsom.config.analysis import DEFAULT_FEATURES
from hepsom.errors import ConfigError, StoreError
from hepsom.store.folder import Folder
from tests.readers.ingesting import DELPHES, DELPHES_NO_TRUTH, ingest


def test_a_folder_with_no_map_gives_features_and_weights(tmp_path):
    stored, _ = ingest(tmp_path, DELPHES, "samples.mine.branching.h_to_bb=0.5")
    export(tmp_path, "mine", tmp_path / "jets.npz")
    run = open_run(tmp_path)
    with np.load(tmp_path / "jets.npz") as file:
        jets = dict(file)
    np.testing.assert_equal(jets, run.jets("mine"))
    assert jets.keys() >= {*stored.columns, *DEFAULT_FEATURES}
    assert not jets.keys() & {"node", "cluster"}
    np.testing.assert_allclose(jets["weight_fb"], 32.781649 * 0.5 / 12)
    assert run.samples == ["mine"]
    assert run.features("mine")[:, -1].tolist() == jets["tau32"].tolist()
    subjets = run.subjets("mine")
    assert np.bincount(subjets["jet"]).tolist() == jets["n_subjets"].tolist()
    assert (
        np.bincount(subjets["jet"], subjets["tag"] == 5).tolist()
        == jets["n_b"].tolist()
        != [0] * len(jets["n_b"])
    )
    assert subjets["event"].tolist() == jets["event"][subjets["jet"]].tolist()
    with pytest.raises(StoreError, match="no map yet"):
        _ = run.map


def test_jets_that_cannot_be_tagged_are_exported_without_tags(tmp_path):
    ingest(tmp_path, DELPHES_NO_TRUTH)
    jets = open_run(tmp_path).jets("mine")
    assert len(jets["tau21"]) == 16
    assert "n_b" not in jets


def test_streams_names_and_targets(tmp_path):
    source = tmp_path / "rows.csv"
    source.write_text("x\n1\n")
    _, manifest = ingest(tmp_path, source, 'features.names=["x"]')
    folder, target = Folder.at(tmp_path), tmp_path / "jets.csv"
    for name, path, stream, cause in (
        ("mien", target, None, "did you mean 'mine'"),
        ("qcd", target, None, "no stored jets of sample 'qcd'"),
        ("mine", target, "preselected", "no preselected jets"),
        ("mine", source, None, "one of its samples' inputs"),
        ("mine", folder.map_file, None, "a map or table of the run"),
    ):
        with pytest.raises((ConfigError, StoreError), match=cause):
            export(tmp_path, name, path, preselected=bool(stream))
    folder.write_manifest(manifest.model_copy(update={"stream": "preselected"}))
    assert export(tmp_path, "mine", target).stream == "selected"
    folder.manifest_file("mine", "selected").unlink()
    assert export(tmp_path, "mine", target).stream == "preselected"
