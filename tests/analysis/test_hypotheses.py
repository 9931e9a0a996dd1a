"""The card's own systematics, and signals at several points."""

import json
from unittest import mock

import numpy as np
import pyhf
import pytest
from scipy.stats import norm

import hepsom
from hepsom import pipeline
from hepsom.config.card import load_card
from hepsom.errors import ConfigError
from hepsom.store.samples import physics_settings
from tests.analysis.searches import B, S, analysed, background, card, headline, sample, signal

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """One bin, x > 1, in which each source's effect is a plain count."""
    path, random = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    columns = background(random, 200_000)
    columns |= {
        "weight": np.full(200_000, 2.0),
        "w_up": 2 + 0.4 * (columns["y"] > 0),
        "sf": np.full(200_000, 0.9),
    }
    wider = {name: 1.2 * values for name, values in background(random, 100_000).items()}
    settings = card(
        path,
        usual=sample(path, "usual", "background", columns, B),
        wide=sample(path, "wide", "control", wider, B),
    )
    settings["likelihood"] |= {"max_bins": 1, "cuts": ["x > 1"]}
    settings["systematics"] = {
        "luminosity": 0.02,
        "sources": [
            {"name": "theory", "samples": "usual", "weight": "w_up"},
            {"name": "efficiency", "samples": ["usual"], "factor": "sf"},
            {"name": "efficiency", "samples": ["odd"], "rate": -0.2},
            {"name": "offset", "shift": {"x": 0.1}},
            {"name": "stretch", "scale": {"x": 0.25}},
            {"name": "shower", "samples": "usual", "alternative": "wide"},
        ],
    }
    run = analysed(path, settings)
    return run.path, pyhf.Workspace(json.loads((run.path / "workspace.json").read_bytes())).model()


def tail(x):
    return norm.sf(x) / norm.sf(1)


@pytest.mark.parametrize(
    ("nuisance", "name", "up", "down"),
    [
        ("luminosity", "usual", 1.02, 1 / 1.02),
        ("luminosity", "odd", 1.02, 1 / 1.02),
        ("theory", "usual", 1.1, 0.9),
        ("theory", "odd", 1, 1),
        ("efficiency", "usual", 0.9, 1.1),
        ("efficiency", "odd", 0.8, 1.25),
        ("offset", "usual", tail(0.9), tail(1.1)),
        ("stretch", "usual", tail(1 / 1.25), tail(1 / 0.75)),
        ("shower", "usual", tail(1 / 1.2), 2 - tail(1 / 1.2)),
    ],
)
def test_a_source_changes_its_samples_by_what_it_says(varied, nuisance, name, up, down):
    _, model = varied

    def events(pull):
        parameters = model.config.suggested_init()
        parameters[model.config.par_names.index(nuisance)] = pull
        by_sample = model.main_model.expected_data(np.array(parameters), return_by_sample=True)
        return by_sample[model.config.samples.index(name), 0]

    noise = 0.03 if nuisance == "shower" else 0.01
    assert [events(1) / events(0), events(-1) / events(0)] == pytest.approx([up, down], abs=noise)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"name": "a"}, "needs just one of"),
        ({"name": "a", "rate": 0.1, "factor": "sf"}, "needs just one of"),
        ({"name": "mu", "rate": 0.1}, "the name 'mu' is taken"),
        ({"name": "a", "rate": 0.1, "samples": "usul"}, "did you mean 'usual'"),
        ({"name": "a", "rate": 0.1, "samples": "wide"}, "wide has the role control"),
        ({"name": "a", "alternative": "wide"}, "name the one that `alternative` replaces"),
        ({"name": "a", "weight": "w_up"}, "sources, a: in sample 'odd', unknown column 'w_up'"),
    ],
)
def test_a_wrong_source_is_refused_by_name(varied, source, message):
    with pytest.raises(ConfigError, match=message):
        hepsom.analyse(varied[0], {"systematics.sources": [source]})


def test_a_floating_background_takes_its_rate_from_the_data(tmp_path):
    seen = sample(tmp_path, "seen", "data", background(np.random.default_rng(5), 2 * B))
    settings = card(tmp_path, seen=seen) | {"systematics": {"floating": {"k": ["usual"]}, "normalisation": 0}}
    observed = hepsom.analyse(analysed(tmp_path, settings).path, unblind=True).results.likelihood.observed
    (k,) = (one for one in observed.parameters if one.is_free)
    assert (k.name, k.value) == ("k", pytest.approx(2, abs=0.03))
    assert observed.significance.value < 3


def test_each_point_gives_what_it_gives_alone(tmp_path):
    random = np.random.default_rng(0)
    signals = {
        name: sample(tmp_path, name, "signal", signal(random, 4000, centre), S, point={"mass": centre})
        for name, centre in (("odd", 1), ("far", 2.5), ("far_too", 2.5))
    }
    run = analysed(tmp_path, card(tmp_path, rows=30_000, **signals))
    together = run.results
    assert [point.samples for point in together.points] == [["odd"], ["far", "far_too"]]
    assert together.points[1].cross_section_fb == pytest.approx(0.2)
    assert together.likelihood == together.points[0].likelihood
    assert together.regions["window"].expected == together.points[0].regions["window"]
    assert list(json.loads((run.path / "point_workspaces.json").read_bytes())) == ["mass = 1", "mass = 2.5"]
    assert (hepsom.report(run.path).path / "figures" / "point_limits.pdf").exists()

    alone = hepsom.analyse(run.path, {"samples.odd.enabled": False}).results
    assert not alone.points
    assert not (run.path / "point_workspaces.json").exists()
    assert headline(alone) == headline(together.points[1])
    assert alone.regions["window"].expected == together.points[1].regions["window"]


SWEPT = {"process": "pythia", "role": "signal", "label": "S, {mass} GeV", "events": 10}


def test_a_sweep_is_its_samples_written_out():
    settings = ["HiggsSM:all = on", "25:m0 = {mass}", "Init:list = {1,2}"]
    swept = load_card(
        {
            "samples": {"s": SWEPT | {"pythia": settings, "sweep": {"mass": [60, 80.5]}}},
            "systematics": {"sources": [{"name": "a", "samples": "s", "rate": 0.1}]},
        }
    )
    assert swept.systematics.sources[0].samples == tuple(swept.samples) == ("s_60", "s_80p5")
    assert [hypothesis.point for hypothesis in swept.hypotheses] == [{"mass": 60}, {"mass": 80.5}]
    assert swept.samples["s_60"].label == "S, 60 GeV"
    written = load_card(
        {"samples": {"s_80p5": SWEPT | {"pythia": [settings[0], "25:m0 = 80.5", settings[2]]}}}
    )
    assert physics_settings(swept, "s_80p5") == physics_settings(written, "s_80p5")
    assert swept.with_overrides([]) == swept


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"m": [1]}, "no setting of the sample holds {m}"),
        ({"mass": 3}, "list of numbers"),
        ({"mass": list(range(2000))}, "1,000 points"),
    ],
)
def test_a_wrong_sweep_is_refused(sweep, message):
    with pytest.raises(ConfigError, match=message):
        load_card({"samples": {"s": SWEPT | {"pythia": ["25:m0 = {mass}"], "sweep": sweep}}})


def test_the_scan_shares_the_sources(tmp_path):
    """The data are the alternative sample's distribution, whose bump no smooth nuisance covers."""
    random = np.random.default_rng(3)

    def bumpy(rows):
        parts = background(random, rows - rows // 16), signal(random, rows // 16)
        return {name: np.concatenate([part[name] for part in parts]) for name in "xyz"}

    others = {
        "seen": sample(tmp_path, "seen", "data", bumpy(B)),
        "other": sample(tmp_path, "other", "control", bumpy(100_000), B),
    }
    path = analysed(tmp_path, card(tmp_path, **others) | {"likelihood": {"enabled": False}}).path
    source = {"name": "shower", "samples": "usual", "alternative": "other"}
    with mock.patch.object(pipeline, "_report"):
        without, covered = (
            hepsom.scan(path, {"systematics.sources": one}).scan.global_z for one in ([], [source])
        )
    assert without > 5
    assert covered < 2.5
