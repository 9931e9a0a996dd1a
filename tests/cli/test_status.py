import subprocess
import sys

import pytest
from typer.testing import CliRunner

from hepsom.cli.app import app
from hepsom.cluster.state import RunState, write_state
from hepsom.config.card import load_card
from hepsom.produce.partition import Partition
from hepsom.store.folder import Folder
from hepsom.store.lock import exclusive
from hepsom.store.manifest import Manifest, PartRecord, Tally
from hepsom.store.samples import physics_settings


@pytest.fixture
def folder(tmp_path):
    """One finished part of qcd. Status reads no jets, so the part is an empty file."""
    folder, card = Folder.at(tmp_path), load_card("quick")
    file = Partition(card, "qcd", "selected").file(0, 500)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).touch()
    tally = Tally(generated=500, sum_weights=500, sum_squared_weights=500, cross_section_fb=1)
    parts = [PartRecord(file=file, checksum="", rows=40, tally=tally)]
    physics = physics_settings(card, "qcd")
    folder.write_card(card)
    folder.write_manifest(
        Manifest(sample="qcd", stream="selected", physics=physics, cross_section_fb=1, parts=parts)
    )
    return folder


def status(folder):
    result = CliRunner().invoke(app, ["status", str(folder.root)], catch_exceptions=False)
    return " ".join(result.stdout.split())


def test_finished_and_unstarted_samples_are_told_apart(folder):
    assert "qcd selected 1 0 40 jets from 500 events" in status(folder)
    assert "tw_hbb preselected 0 0 not started" in status(folder)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("jets.min_pt=300", "stale: it was made with another jets.min_pt"),
        ("seed=2", "made with another seed"),
    ],
)
def test_a_changed_card_makes_parts_stale(folder, change, said):
    folder.write_card(folder.read_card().with_overrides([change]))
    assert f"qcd selected 0 1 {said}" in status(folder)


def test_a_live_run_shows_its_failures_and_the_tunnel_to_its_node(folder):
    state = RunState(
        host="node7", dashboard="http://127.0.0.1:4321/status", failed={"generate-qcd 3": "it hung"}
    )
    write_state(folder, state)
    with exclusive(folder):
        shown = status(folder)
    assert "generate-qcd 3: it hung" in shown
    assert "ssh -N -L 4321:127.0.0.1:4321 -J" in shown
    assert "Run: killed" in status(folder)
    assert "ssh" not in status(folder)


def test_a_folder_with_no_run_is_named(tmp_path):
    assert "holds no hepsom run" in str(CliRunner().invoke(app, ["status", str(tmp_path)]).exception)


def test_status_loads_no_heavy_library():
    script = "import sys, hepsom.tools.status; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "zarr", "dask"} & set(loaded.split())
