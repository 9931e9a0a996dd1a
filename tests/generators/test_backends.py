"""MadGraph, MadSpin and Delphes. The tests marked `external` run the real programs."""

import dataclasses
import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from hepsom.config.card import load_card
from hepsom.config.inputs import DelphesProgram, MadGraphProcess
from hepsom.config.samples import Sample
from hepsom.errors import ConfigError
from hepsom.generators import delphes
from hepsom.generators.madgraph import find_madgraph, madgraph_events
from hepsom.generators.madgraph_scripts import process_commands
from hepsom.physics import kinematics
from hepsom.physics.jets import reconstruct
from hepsom.produce.preflight import check_samples
from hepsom.produce.simulate import simulate
from hepsom.records import BOTTOM, CHARM, EventRecords
from hepsom.store.samples import physics_settings

CONFIGS = Path(__file__).parent.parent.parent / "configs"
CHAIN = str(CONFIGS / "paper_chain.toml")


def or_skip(find, argument):
    try:
        return find(argument)
    except ConfigError as error:
        pytest.skip(str(error))


@pytest.fixture
def stock_card():
    return or_skip(delphes.find_delphes, DelphesProgram())[1]


@pytest.fixture
def madgraph_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    plain = MadGraphProcess(process_card=str(CONFIGS / "madgraph" / "ttbar.mg5"))
    return or_skip(find_madgraph, plain).resolve().parent.parent


@pytest.mark.parametrize(
    ("card", "named"), [(CHAIN, "HEPSOM_MADGRAPH"), (CONFIGS / "paper_delphes.toml", "HEPSOM_DELPHES")]
)
def test_a_missing_program_is_reported_before_any_job(tmp_path, monkeypatch, card, named):
    monkeypatch.delenv(named, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=f"on the PATH.*{named}"):
        check_samples(load_card(str(card)), ["tw_sm"])


def test_paths_follow_the_card_and_edits_make_samples_stale(tmp_path):
    (tmp_path / "ufo").mkdir()
    files = [tmp_path / name for name in ("more.tcl", "process.mg5", "ufo/particles.py", "mine.tcl")]
    for file in files:
        file.write_text("source more.tcl")
    (tmp_path / "card.toml").write_text(
        'base = "paper"\ndetector.delphes.card = "mine.tcl"\n[samples.tw_sm]\nprocess = "madgraph"\n'
        'madgraph = { process_card = "process.mg5", model = "ufo" }\n'
    )

    def settings():
        return physics_settings(load_card(str(tmp_path / "card.toml")), "tw_sm")

    assert settings()["sample"]["madgraph"]["model"] == str(tmp_path / "ufo")
    for file in files:
        before = settings()
        file.write_text("second")
        assert settings() != before
    files[1].unlink()
    with pytest.raises(ConfigError, match=r"process_card: cannot read .*process\.mg5"):
        settings()


def commands(tmp_path, text, **settings):
    (tmp_path / "sm").mkdir(exist_ok=True)
    (tmp_path / "card.mg5").write_text(text)
    return process_commands(MadGraphProcess(process_card=str(tmp_path / "card.mg5"), **settings), tmp_path)


def test_a_process_card_is_read_up_to_its_output(tmp_path):
    text = (
        "set auto_update 7\nimport model sm-x # five\ndefine a = t\\\n t~; generate p p > a\noutput o\nlaunch"
    )
    assert commands(tmp_path, text) == ["import model sm-x", "define a = t t~", "generate p p > a"]
    (tmp_path / "restrict_x.dat").touch()
    assert commands(tmp_path, text, model=str(tmp_path))[0] == "import model hepsom_user_model-x"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import model absent\ngenerate p p > t t~", "'absent' is not a model"),
        ("generate p p > t t~ [QCD]", "beyond tree level"),
        ("install pythia8", "is not one of"),
        ("import model sm", "no `generate`"),
    ],
)
def test_a_process_card_that_would_download_or_do_nothing_is_refused(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        commands(tmp_path, text)


@pytest.mark.external
def test_delphes_keeps_numbers_and_weights_and_follows_its_seed(stock_card, showered_tops, monkeypatch):
    monkeypatch.setattr(delphes, "RUN_EVENTS", 200)
    records = dataclasses.replace(showered_tops, event=np.arange(200) * 3, weight=np.linspace(-1, 1, 200))
    first, second = delphes.run_delphes([records, records], DelphesProgram(), 5, seed=1)
    (again,) = delphes.run_delphes([records], DelphesProgram(), 5, seed=1)
    np.testing.assert_equal(
        (first.event, first.weight, again.met), (records.event, records.weight, first.met)
    )
    assert not np.array_equal(first.met, second.met)
    jets = reconstruct(first, load_card("paper").jets)
    assert 40 < len(jets) < 80  # 29% in the paper's chain
    assert np.count_nonzero(jets.subjets["flavour"] == BOTTOM) > 0.8 * len(jets)


@pytest.mark.external
def test_delphes_takes_a_users_card_and_production_vertices(stock_card, tmp_path, monkeypatch):
    monkeypatch.setenv("HEPSOM_TRUSTED", str(tmp_path))
    shutil.copy(stock_card, tmp_path / "base.tcl")
    (tmp_path / "my card.tcl").write_text("source base.tcl\n")
    # Muons, from the centre and from outside the tracker.
    vertex = np.repeat([[0.0, 0, 0], [2000, 0, 0]], 20, axis=0)
    momentum, ones = np.tile([60.0, 80, 0, 100.001], (40, 1)), np.ones(40, dtype=np.int32)
    records = EventRecords(np.arange(40), ones, np.arange(41), momentum, 13 * ones, -ones, ones > 0, vertex)
    (seen,) = delphes.run_delphes([records], DelphesProgram(card=str(tmp_path / "my card.tcl")), 5, seed=1)
    inside, outside = np.diff(seen.leptons.offsets).reshape(2, 20).sum(axis=1)
    assert (inside >= 15, outside) == (True, 0)
    np.testing.assert_allclose(kinematics.pt(seen.leptons.momentum), 100, rtol=0.1)

    (tmp_path / "my card.tcl").write_text("nonsense\n")
    with pytest.raises(ConfigError, match='invalid command name "nonsense"'):
        list(delphes.run_delphes([records], DelphesProgram(card=str(tmp_path / "my card.tcl")), 5, seed=1))


@pytest.mark.external
def test_the_papers_chain_makes_its_signal(stock_card, madgraph_home):
    jets, tally = simulate(load_card(CHAIN), "tw_hbb", "selected", 200, seed=1)
    # The paper's 435 fb, times W -> e or mu.
    assert (tally.generated, tally.cross_section_fb) == (200, pytest.approx(435 * 2 / 9, rel=0.06))
    assert 30 < len(jets) < 80
    flavours = jets.subjets["flavour"]
    assert np.count_nonzero(flavours == BOTTOM) > 1.4 * len(jets)
    assert np.count_nonzero(flavours == CHARM) > 0.3 * len(jets)


def lhe_events(process, seed):
    with madgraph_events(process, 13000, 30, seed) as path:
        text = gzip.decompress(path.read_bytes()).decode().partition("</init>")[2]
    assert text.count("<event>") == 30
    return np.array([line.split() for line in text.splitlines() if len(line.split()) == 13], dtype=float)


@pytest.mark.external
def test_a_users_model_parameters_and_gridpack(madgraph_home, tmp_path, monkeypatch):
    monkeypatch.setenv("HEPSOM_TRUSTED", str(tmp_path))
    model = shutil.copytree(madgraph_home / "models" / "sm", tmp_path / "my-model 2")
    (tmp_path / "pair.mg5").write_text("generate u u~ > t t~ QED=0\n")
    before = sorted(model.rglob("*"))
    card = {"process_card": str(tmp_path / "pair.mg5")}
    process = MadGraphProcess(**card, model=str(model), settings={"mt": 250}, decays=("t > w+ b",))
    first = lhe_events(process, seed=1)
    # Left to itself, MadSpin 3.5.7 would give the decayed top the model's default of 173 GeV.
    assert np.median(first[first[:, 0] == 6, 10]) == pytest.approx(250, abs=5)
    np.testing.assert_equal(lhe_events(process, seed=1), first)
    assert not set(lhe_events(process, seed=2)[:, 9]) & set(first[:, 9])
    assert sorted(model.rglob("*")) == before

    (gridpack,) = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.tar.gz")
    undecayed = lhe_events(MadGraphProcess(gridpack=str(gridpack)), seed=1)
    assert set(undecayed[np.abs(undecayed[:, 0]) == 6, 10]) == {250}

    with pytest.raises(ConfigError, match="invalid set command ptjj"):
        lhe_events(MadGraphProcess(**card, settings={"ptjj": 3}), seed=1)


@pytest.mark.external
def test_madgraphs_jet_multiplicities_are_merged(madgraph_home, tmp_path):
    (tmp_path / "pair.mg5").write_text("generate u u~ > t t~\nadd process u u~ > t t~ g\n")
    sample = Sample(process="madgraph", madgraph=MadGraphProcess(process_card=str(tmp_path / "pair.mg5")))
    card = load_card("paper", ["generation.multiparton_interactions=false"], {"pair": sample})
    _, tally = simulate(card, "pair", "selected", 400, seed=1)
    # MadGraph gives 18,289 fb for the pair alone. Jets from incoming gluons have no matrix element here.
    assert tally.unmerged_cross_section_fb == pytest.approx(23_288, rel=0.05)
    assert (tally.merging, tally.cross_section_fb) == (
        "MLM merging at 45 GeV",
        pytest.approx(18_289, rel=0.25),
    )
