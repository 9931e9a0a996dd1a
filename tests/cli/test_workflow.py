"""The search from end to end, through the command line, on a few real events."""

import json
import subprocess
import sys

import numpy as np
import pytest

CARD = """
base = "quick"
generation = { multiparton_interactions = false, part_events = 300 }
map = { shape = [8, 9], epochs = 8 }
likelihood = { compare = ["supervised_map"], shape = [8, 9], folds = 2, luminosities = [] }
preselection = { lepton_pt = 100, met = 50 }

[samples]
tw_sm = { events = 600, preselected_jets = 40 }
qcd = { jets = 60 }
tw_hbb = { preselected_jets = 40 }
tw_wcs.enabled = false
tw_hww.enabled = false
tw_hzz.enabled = false
tt_sm.enabled = false
tt_hbb.enabled = false
"""


def hepsom(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "hepsom", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_a_run_reports_resumes_and_follows_its_card(tmp_path):
    card, out = tmp_path / "card.toml", tmp_path / "a run"
    card.write_text(CARD)
    first = hepsom("run", card, "--out", out, "--workers", 2)
    assert "dashboard: http://127.0.0.1:" in first.stderr
    assert "SR-II" in first.stdout
    assert "data:image/png" in (out / "report.html").read_text()

    counts = json.loads(hepsom("cutflow", out, "--json").stdout)
    assert (counts["tw_sm"]["generated"], counts["qcd"]["selected_jets"]) == (600, 60)
    assert counts["tw_sm"]["preselected_stream"]["preselected_jets"] == 40
    assert counts["tw_hbb"]["cross_section_fb"] == pytest.approx(435, rel=0.06)
    hepsom("export", out, "--sample", "tw_sm", "-o", tmp_path / "jets.npz")
    with np.load(tmp_path / "jets.npz") as jets:
        assert len(jets["event"]) == counts["tw_sm"]["selected_jets"]
        assert jets["jet_pt"].min() > 400

    def made(pattern):
        return {path: path.stat().st_mtime_ns for path in out.rglob(pattern)}

    parts, trained = made("*.zip"), made("map.npz")
    again = hepsom("run", card, "--out", out)
    assert again.stdout == first.stdout
    assert (made("*.zip"), made("map.npz")) == (parts, trained)

    assert "stale" in hepsom("analyse", out, "--set", "jets.min_pt=300", status=1).stderr
    changed = hepsom("analyse", out, "--set", "tagging.tagger=table3")
    assert "table3" in changed.stdout
    assert "dashboard" not in changed.stderr
    assert made("*.zip") == parts
    assert made("map.npz") != trained

    # So small a map needs no workers, and comes out the same without them.
    here = (out / "map.npz").read_bytes()
    (out / "map.npz").unlink()
    assert "dashboard" in hepsom("train", out, "--workers", 1).stderr
    assert (out / "map.npz").read_bytes() == here
    assert json.loads((out / "training.json").read_bytes())["cpu_seconds"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quick", "--set", "map.epoch=3"], "unknown key 'epoch'"),
        (["run", "quick", "--set", 'generation.pythia=["Tune:ppp = 5"]'], "'Tune:ppp = 5'"),
        (["generate", "quick", "--sample", "tw_hb", "--events", 5], "unknown sample 'tw_hb'"),
        (["generate", "quick", "--sample", "qcd", "--events", 5, "--jets", 5], "give one size"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, arguments, message):
    assert message in hepsom(*arguments, "--out", tmp_path / "out", status=1).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["train", "analyse", "report", "cutflow"])
def test_a_folder_with_no_run_is_named(tmp_path, command):
    assert "holds no hepsom run" in hepsom(command, tmp_path / "none", status=1).stderr
    assert not (tmp_path / "none").exists()


def test_import_and_help_load_no_heavy_library():
    script = "import sys, hepsom.cli.app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "dask", "numba", "pydantic", "matplotlib"} & set(loaded.split())
