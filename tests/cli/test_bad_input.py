"""Every command refuses quickly, by name, and leaves the folder as it was."""

import json
import logging
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hepsom import SOM, SOMClassifier, open_run
from hepsom.cli.app import main
from hepsom.som.errors import MapError
from tests.store.test_released import RELEASED

READERS = [
    ["train"],
    ["analyse"],
    ["scan"],
    ["report"],
    ["cutflow"],
    ["status"],
    ["export", "--sample=qcd", "-o", "x.csv"],
]
WRITERS = [
    ["run", "quick"],
    ["generate", "quick", "--sample=qcd"],
    ["ingest", "t.csv", "--sample=t"],
    ["check"],
    ["scaling"],
]
SETTERS = [
    *([*command, "--out=run"] for command in WRITERS),
    ["submit", "quick", "--dry-run"],
    *([name, "run"] for name in ("train", "analyse", "scan")),
]


@pytest.fixture
def hepsom(tmp_path, monkeypatch):
    """Runs a command in this process, beside a copy of a stored run. Gives the refusal, or None."""
    shutil.copytree(RELEASED, tmp_path / "run")
    (tmp_path / "t.csv").write_text("x,y\n1,2\n")
    monkeypatch.chdir(tmp_path)
    for name, value in (("handlers", []), ("propagate", True), ("level", logging.NOTSET)):
        monkeypatch.setattr(logging.getLogger("hepsom"), name, value)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def files():
        return {
            path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"
        }

    def call(*arguments):
        before = files()
        monkeypatch.setattr(sys, "argv", ["hepsom", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        assert not ended.value.code or files() == before
        return ended.value.code or None

    return call


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**9))


@pytest.mark.parametrize("command", SETTERS, ids=" ".join)
def test_a_wrong_setting(hepsom, command):
    for setting, message in (
        ("analysis.may_be_empty=['tw_ms']", "may_be_empty: unknown sample 'tw_ms'; did you mean 'tw_sm'?"),
        ("likelihood.metod=map", "did you mean 'method'"),
        ("analysis.luminosity=1e300", "analysis.luminosity"),
        ("samples.qcd.cross_section_fb=1e300", "cross_section_fb"),
        ("samples.qcd.filtered=true", "`filtered` is for"),
        ('samples={"../x" = {process = "dijet"}}', "sample name '../x'"),
    ):
        assert message in hepsom(*command, "--set", setting)


@pytest.mark.parametrize(
    "command", [["run", "paper"], ["train", "run"], ["analyse", "run"], ["scan", "run"]], ids=" ".join
)
def test_a_map_that_cannot_be_trained_stops_a_run_before_it_starts(hepsom, command, small_machine):
    assert "map: learning_rate must be" in hepsom(*command, "--set", "map.learning_rate=[5, 1]")
    for key in ("map", "likelihood"):
        assert f"{key}: A map of shape (1000, 1000)" in hepsom(*command, "--set", f"{key}.shape=[1000, 1000]")


@pytest.mark.parametrize("estimator", [SOM, SOMClassifier])
def test_a_map_too_large_for_memory(estimator, small_machine):
    with pytest.raises(MapError, match="this machine has 1 GB"):
        estimator((2000, 2000)).fit(np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize("command", READERS, ids=" ".join)
def test_a_folder_that_cannot_be_read(hepsom, command):
    for name, message in (
        ("t.csv", "holds no hepsom run"),
        ("~nobody0/x", "holds no hepsom run"),
        ("x" * 300, "too long"),
    ):
        assert message in hepsom(*command, name)
    index = Path("run/hepsom.json")
    document = json.loads(index.read_bytes())
    for text, message in (("[1", "is damaged"), (json.dumps(document | {"format": 99}), "upgrade hepsom")):
        index.write_text(text)
        assert message in hepsom(*command, "run")


@pytest.mark.parametrize("command", WRITERS, ids=" ".join)
def test_a_folder_that_cannot_be_written(hepsom, command):
    extra = ['--set=features.names=["x"]'] * (command[0] == "ingest")
    for name in ("t.csv", "t.csv/below", "x" * 300):
        assert name in hepsom(*command, *extra, "--out", name)


def test_a_site_in_the_home_of_nobody(hepsom):
    assert "no file ~nobody0/site.toml" in hepsom("analyse", "run", "--site", "~nobody0/site.toml")


def test_results_that_were_edited(hepsom):
    document = json.loads(Path("run/results.json").read_bytes())
    document["map"]["u_matrix"].pop()
    Path("run/results.json").write_text(json.dumps(document))
    assert "results.json is damaged" in hepsom("report", "run")


def test_odd_names_work_and_stay_text_inside_the_folder(hepsom, tmp_path):
    odd = """a "b" 'c' <i>$(d) %s {e}"""
    Path("run").rename(odd)
    name = json.dumps("../" + odd)
    settings = (
        f"analysis={{regions={{{name}=['110 < m_bb < 140']}}, headline_region={name}}}",
        f"samples.tw_sm.label={name}",
        "likelihood.compare=[]",
        "scan={pseudo_experiments=100, min_effective_events=5}",
        "map={spread=0.1, shape=[12, 12]}",
    )
    assert hepsom("scan", odd, *(f"--set={setting}" for setting in settings)) is None
    assert sorted(path.name for path in tmp_path.iterdir()) == [odd, "t.csv"]
    page = Path(odd, "report.html").read_text(encoding="utf-8")
    assert "<i>" not in page
    assert "&lt;i&gt;$(d) %s {e}" in page
    results = open_run(odd).results
    assert sum(cluster.nodes for cluster in results.map.clusters) == 144 - len(results.map.unborn_nodes) < 144
    assert "a map or table of the run" in hepsom(
        "export", odd, "--sample=qcd", "-o", f"{odd}/supervised_map.npz"
    )
