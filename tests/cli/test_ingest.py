"""Users' files and processes through the commands. Tasks run in this process, but for one whole run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from hepsom import open_run
from hepsom.cli.app import app
from hepsom.cluster.session import Cluster
from hepsom.config.card import load_card
from hepsom.errors import ConfigError, InputError
from hepsom.store.folder import Folder
from tests.readers.ingesting import DATA, DELPHES, contents, run_plan

CONFIGS = Path(__file__).parent.parent.parent / "configs"


@pytest.fixture
def hepsom(monkeypatch):
    monkeypatch.setattr(Cluster, "run", lambda _, plans: [run_plan(plan) for plan in plans])
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_ingest_replaces_a_cards_sample_and_keeps_only_its_role_and_label(tmp_path, hepsom, monkeypatch):
    out, folder = tmp_path / "out", Folder.at(tmp_path / "out")
    monkeypatch.chdir(DATA)
    hepsom("ingest", DELPHES.name, "--sample", "tw_hbb", "--out", out, "--card", "quick")
    generated = folder.read_manifest("tw_hbb", "selected").model_copy(update={"stream": "preselected"})
    folder.write_manifest(generated)
    hepsom("ingest", DELPHES.name, "--sample", "tw_hbb", "--out", out)
    options = "--role", "background", "--cross-section-fb", 7, "--branching", 0.5
    hepsom("ingest", DELPHES.name, "--sample", "new", "--out", out, *options)

    counts, card = json.loads(hepsom("cutflow", out, "--json")), folder.read_card()
    assert "preselected_stream" not in counts["tw_hbb"]
    found = {
        name: (row["generated"], row["cross_section_fb"], row["branching_ratio"])
        for name, row in counts.items()
    }
    assert found == {"tw_hbb": (12, pytest.approx(32.78165), 1), "new": (12, 7, 0.5)}
    sample = card.samples["tw_hbb"]
    assert (sample.role, sample.label, sample.top_decay) == ("signal", "tW, H -> bb (2A)", None)
    assert (sample.input.files, card.samples["new"].role) == ((str(DELPHES),), "background")
    assert card.samples["qcd"] == load_card("quick").samples["qcd"]

    before = contents(out)
    with pytest.raises(InputError, match="absent"):
        hepsom("ingest", "absent.root", "--sample", "new", "--out", out, "--set", "jets.min_pt=300")
    for words in (
        ("--sample", "../up"),
        ("--sample", "a", "--role", "sig"),
        ("--sample", "a", "--combine", "add"),
    ):
        with pytest.raises(ConfigError):
            hepsom("ingest", DELPHES, "--out", out, *words)
    assert contents(out) == before


def test_feature_tables_go_through_the_whole_search(tmp_path):
    rng = np.random.default_rng(0)
    background = {
        "mass": rng.uniform(50, 250, 4000),
        "pt": rng.exponential(80, 4000),
        "width": rng.random(4000),
    }
    signal = {"width": rng.random(500), "mass": rng.normal(125, 8, 500), "pt": rng.exponential(200, 500)}
    (tmp_path / "tables").mkdir()
    pq.write_table(pa.table(background), tmp_path / "tables" / "background.parquet")
    rows = np.column_stack(list(signal.values()))
    np.savetxt(tmp_path / "tables" / "signal.csv", rows, delimiter=",", header=",".join(signal))
    card, out = shutil.copy(CONFIGS / "feature_tables.toml", tmp_path), tmp_path / "out"
    command = (
        sys.executable,
        "-m",
        "hepsom",
        "run",
        card,
        "--out",
        out,
        "--workers",
        "1",
        "--set",
        "map.epochs=5",
    )
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    run = open_run(out)
    expected = run.results.regions["window"].expected
    assert expected.signal.value == pytest.approx(140 * 10 * np.mean(np.abs(signal["mass"] - 125) <= 10))
    jets = run.jets("background")
    held_out = np.abs(background["mass"][~jets["training"]] - 125) <= 10
    assert expected.background.value == pytest.approx(140 * 5000 * held_out.mean(), rel=0.05)

    scaled, nodes = run.map.scale(run.features("background")), run.map.som.weights_.reshape(400, 3)
    distance = np.linalg.norm(scaled[:, None] - nodes, axis=2)
    np.testing.assert_allclose(distance[np.arange(4000), jets["node"]], distance.min(axis=1), atol=1e-6)
    assert list(jets["cluster"]) == list(run.clusters.ravel()[jets["node"]])

    Folder.at(out).write_card(run.card.with_overrides(["map.epochs=6"]))
    assert "node" not in open_run(out).jets("signal")  # the map is stale


def test_a_process_of_ones_own_comes_from_the_card_alone(tmp_path, hepsom):
    quicker = "--set", "generation.multiparton_interactions=false"
    hepsom(
        "generate",
        CONFIGS / "own_process.toml",
        "--sample",
        "zprime",
        "--events",
        60,
        "--out",
        tmp_path,
        *quicker,
    )
    run = open_run(tmp_path)
    assert run.manifest("zprime").generated == 60
    assert run.features("zprime").shape[1] == 6
    # Tops from a 2 TeV resonance have a pT of up to 1 TeV; those of the built-in samples peak near 450 GeV.
    assert 650 < np.median(run.jets("zprime")["jet_pt"]) < 1050


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.name)
def test_each_example_card_loads(path):
    assert load_card(str(path)).samples
