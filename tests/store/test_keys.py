"""The names that format 1 gave to parts and maps. If one changes, users' folders are simulated again."""

import pytest

from hepsom.analysis.map import load_map
from hepsom.config.card import load_card
from hepsom.config.simulation import JetSelection
from hepsom.produce import partition
from hepsom.produce.partition import Partition
from hepsom.store.folder import Folder
from hepsom.store.samples import why_stale
from tests.readers.ingesting import DATA, DELPHES, LHE, ingest

RELEASED = Folder.at(DATA / "store_format_1")


@pytest.fixture(autouse=True)
def released_pythia(monkeypatch):
    monkeypatch.setattr(partition, "version", lambda package: "8.317.2")


@pytest.mark.parametrize(
    ("preset", "sample", "stream", "key"),
    [
        ("paper", "tw_sm", "selected", "1f9114bed166e375"),
        ("paper", "tt_hbb", "preselected", "49b054bb6cee3505"),
        ("paper", "qcd", "selected", "38663ecbfe8b539c"),
        ("reach", "wjets", "preselected", "7fd9375f08ec5070"),
        ("reach", "tt_sm", "preselected", "be4024de933edc94"),
    ],
)
def test_the_presets_keep_their_keys(preset, sample, stream, key):
    assert Partition(load_card(preset), sample, stream).key == key


def test_a_stored_card_still_names_its_parts_and_its_map():
    card = RELEASED.read_card()
    for sample, stream in [("tw_sm", "selected"), ("tw_sm", "preselected"), ("qcd", "selected")]:
        assert Partition(card, sample, stream).key == RELEASED.read_manifest(sample, stream).provenance["key"]
    assert load_map(RELEASED, card).som.weights_.shape == (6, 7, 13)


@pytest.mark.parametrize(
    ("file", "part"),
    [
        (DELPHES, "c118b33531730a41/8db08e1e6795d986-0-12"),
        (LHE, "328fdce7dd592a7a/b9d66b2647394e68-0-12"),
        (DATA / "tw_sm.hepmc3.xz", "7005ecb031f71116/bb712b99338bb745-0-1"),
    ],
)
def test_ingested_files_keep_their_keys(tmp_path, file, part):
    _, manifest = ingest(tmp_path, file)
    assert [stored.file for stored in manifest.parts] == [f"samples/mine/{part}.zarr.zip"]


def test_a_later_setting_changes_keys_only_where_it_is_used():
    class LaterJets(JetSelection):
        margin: float = 0

    card, stored = RELEASED.read_card(), RELEASED.read_manifest("qcd", "selected")
    unused, used = (
        card.model_copy(update={"jets": LaterJets(**dict(card.jets), margin=margin)}) for margin in (0, 20)
    )
    assert Partition(unused, "qcd", "selected").key == stored.provenance["key"]
    assert why_stale(unused, stored) is None
    assert Partition(used, "qcd", "selected").key != stored.provenance["key"]
    assert "jets.margin" in why_stale(used, stored)
    with_margin = stored.physics | {"jets": stored.physics["jets"] | {"margin": 20}}
    assert "jets.margin" in why_stale(unused, stored.model_copy(update={"physics": with_margin}))
