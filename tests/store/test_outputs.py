"""An output folder that holds the user's own files too, and commands that are refused or killed."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import hepsom
from hepsom import pipeline
from hepsom.errors import ConfigError, StoreError
from hepsom.store.folder import Folder
from hepsom.store.outputs import LEDGER
from tests.analysis.stores import table_folder
from tests.readers.ingesting import DATA, contents


@pytest.fixture(scope="module", autouse=True)
def no_drawing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hepsom.report.page.draw", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def original(tmp_path_factory, no_drawing):
    folder, _ = table_folder(
        tmp_path_factory.mktemp("outputs"), 'analysis.regions.far=["x > 1"]', "map.epochs=5"
    )
    hepsom.report(hepsom.analyse(folder.root))
    return folder.root


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def card(tmp_path):
    (tmp_path / "rows.csv").write_text("x\n" + "".join(f"{n % 97}\n" for n in range(500)))
    sample = {"process": "files", "role": "background", "input": {"files": [tmp_path / "rows.csv"]}}
    return {"features": {"names": ["x"]}, "map": {"shape": (3, 3)}, "samples": {"rows": sample}}


@pytest.mark.parametrize(
    "name",
    [
        *(
            "features.zarr/mine",
            "map.npz",
            "results.json",
            "workspace.json",
            "report.html",
            "tables/yields.csv",
        ),
        *(
            "figures/scan.pdf",
            "logs/state.json",
            "logs/performance.html",
            "samples/rows/selected.json",
            ".owner",
        ),
    ],
)
def test_a_file_of_the_users_is_never_replaced(tmp_path, card, name):
    (mine := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(StoreError, match="is in the way, and hepsom did not write it"):
        hepsom.run(card, tmp_path / "out")
    assert mine.read_text() == "mine"


def test_the_users_other_files_outlast_every_command(out):
    names = [
        "tables/table6.tex",
        "figures/mine.pdf",
        "map-mine.checkpoint",
        "logs/.run-mine/a",
        f".{'x' * 32}.partial",
    ]
    for name in names:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    (out / "tables/yields.tex").write_text("edited")
    hepsom.analyse(hepsom.train(out, ["map.epochs=3"]), ["analysis.regions.far=false"])
    hepsom.report(out)
    assert [(out / name).read_text() for name in names] == ["mine"] * len(names)
    assert (out / "tables/yields.edited-1.tex").read_text() == "edited"
    assert not (out / "tables/yields.csv").exists()


@pytest.mark.parametrize("name", ["tables", "logs", "logs/workers.log", "features.zarr"])
def test_nothing_is_written_or_removed_through_a_link(out, tmp_path, name):
    (out / name).touch()
    (out / name).rename(elsewhere := tmp_path / "elsewhere")
    (out / name).symlink_to(elsewhere)
    before = contents(elsewhere)
    if name == "features.zarr":
        hepsom.analyse(out, ["map.epochs=3"])
    else:
        with pytest.raises(StoreError, match="leads through a link"):
            hepsom.analyse(out, ["map.epochs=3"])
    assert contents(elsewhere) == before


def test_a_refusal_changes_nothing(out):
    before = contents(out)
    for mistake in ('analysis.regions.far=["z > 1"]', 'likelihood.cuts=["z > 1"]', 'features.names=["z"]'):
        with pytest.raises(ConfigError, match="unknown column 'z'"):
            hepsom.analyse(out, ["map.epochs=3", mistake])
    with pytest.raises(StoreError, match="a scan needs"):
        hepsom.scan(out, ["map.epochs=3", "scan.min_effective_events=1e9"])
    assert contents(out) == before


def test_a_run_that_is_refused_late_puts_back_the_card_and_the_results(tmp_path, card):
    out = hepsom.run(card, tmp_path / "out").path
    before = contents(out)
    with pytest.raises(ConfigError, match="unknown column 'z'"):
        hepsom.run(card, out, {"map.epochs": 3, "analysis.regions.far": ["z > 1"]})
    changed = {path for path, content in contents(out).items() if before.get(path) != content}
    assert all(path.parent.name == "logs" for path in changed)
    assert "1 clusters" in hepsom.open_run(out).summary


def test_a_new_map_takes_the_old_results_away(out):
    hepsom.train(out, ["map.epochs=3"])
    assert not [name for name in ("report.html", "results.json", "workspace.json") if (out / name).exists()]
    assert not list(out.glob("tables/*"))
    status = str(hepsom.status(out))
    assert "Results: stale" in status
    assert "finished" not in status
    assert "finished" in str(hepsom.status(hepsom.analyse(out)))


def test_a_killed_analysis_leaves_the_last_one_whole_and_says_that_it_was_killed(out):
    script = (
        "import os, sys, hepsom, hepsom.analysis.analyse as analyse\n"
        "analyse.describe_map = lambda *_: os.kill(os.getpid(), 9)\n"
        "hepsom.analyse(sys.argv[1], ['map.epochs=3'])"
    )
    before = hepsom.open_run(out).results
    assert subprocess.run([sys.executable, "-c", script, out]).returncode == -signal.SIGKILL
    assert hepsom.open_run(out).results == before
    assert "Run: killed" in str(hepsom.status(out))
    hepsom.analyse(out, ["map.epochs=3"])
    assert not list(out.glob(".pending*")) + list(out.glob("*.checkpoint"))


def test_a_sample_that_arrives_while_a_command_starts_is_kept(out, monkeypatch):
    hold, folder = pipeline.exclusive, Folder.at(out)

    def hold_after_an_ingest(held):
        folder.write_card(
            folder.read_card().with_overrides(['samples.new={process="files", input.files=["new.csv"]}'])
        )
        return hold(held)

    monkeypatch.setattr(pipeline, "exclusive", hold_after_an_ingest)
    assert "new" in hepsom.train(out, ["map.epochs=3"]).card.samples


def test_a_folder_that_another_user_trained_in_is_refused_by_name(out, monkeypatch):
    user = os.getuid()
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "features.zarr")
    monkeypatch.setattr(os, "getuid", lambda: user + 1)
    with pytest.raises(
        StoreError, match=rf"features\.zarr: Permission denied\. It belongs to {out.owner()}.*g\+w"
    ):
        hepsom.train(out, ["map.epochs=3"])


def test_without_its_ledger_a_folder_still_knows_its_own_files(out, tmp_path):
    (out / LEDGER).unlink()
    hepsom.analyse(out, ["map.epochs=3", "analysis.regions.far=false"])
    assert not list(out.rglob("*edited*")) + list(out.glob("tables/yields.*"))
    released = shutil.copytree(DATA / "store_format_1", tmp_path / "released")
    assert hepsom.train(released, ["map.epochs=3"]).map.som.epochs == 3
