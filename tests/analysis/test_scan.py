import shutil

import numpy as np
import pytest

from hepsom import open_run
from hepsom.config.card import load_card
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.records import Jets
from hepsom.store.folder import Folder
from tests.analysis.stores import (
    analyse,
    normal_table,
    real_jets,
    scan,
    search_folder,
    small_card,
    store,
    table,
    table_folder,
)
from tests.cli.test_workflow import hepsom

QUICK = ("scan.pseudo_experiments=500", "scan.max_cells=60", "likelihood.enabled=false")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return table_folder(tmp_path_factory.mktemp("scan"), *QUICK)


@pytest.fixture
def run(original, tmp_path):
    return Folder.at(shutil.copytree(original[0].root, tmp_path / "copy")), original[1]


def with_data(folder, card, jets, **provenance):
    card = card.with_overrides(['samples.seen={process="files", role="data", input.files=["seen.csv"]}'])
    store(folder, card, "seen", jets, generated=len(jets), cross_section=None, **provenance)
    folder.write_card(card)
    return card


def test_the_command_finds_a_bump_says_what_it_is_and_reports_it(run):
    folder, card = run
    jets = normal_table(10_000, seed=5)
    jets.columns["y"][:150] = np.random.default_rng(0).normal(-2.2, 0.1, 150)
    jets.columns["x"][:150] *= 0.1
    with_data(folder, card, jets)
    assert "Scan of sample seen: global p = " in hepsom("scan", folder.root).stdout

    opened = open_run(folder.root)
    found, rows = opened.scan, opened.jets("seen")
    inside = rows["in_region"]
    assert found.global_z > 5
    assert (found.events, found.observed) == (10_000, inside.sum())
    assert inside[:150].mean() > 0.6
    assert found.observed - found.expected.value == pytest.approx(
        inside[:150].sum(), abs=3 * found.expected.error
    )
    assert found.features[0].name == "y"
    assert found.features[0].of_excess.value == pytest.approx(-2.2, abs=0.1)
    assert sum(found.features[0].background) == pytest.approx(found.expected.value, rel=1e-4)
    assert found.features[0].of_data == pytest.approx(rows["y"][inside].mean(), abs=1e-4)
    assert rows["anomaly_distance"] == pytest.approx(
        opened.map.som.distance(opened.map.scale(opened.features("seen")))
    )
    assert "Anomaly scores of single jets" in folder.report_file.read_text()
    assert "tilt_x" in folder.report_file.read_text()

    analyse(folder, opened.card.with_overrides(["analysis.luminosity=1"]))
    assert "Anomaly scores of single jets" not in folder.report_file.read_text()
    with pytest.raises(StoreError, match="stale"):
        open_run(folder.root).scan  # noqa: B018
    assert "in_region" not in open_run(folder.root).jets("seen")


def test_a_peak_in_one_feature_is_marked_by_its_limits(run):
    jets = normal_table(10_000, seed=5)
    jets.columns["y"][:300] = np.random.default_rng(0).normal(0.5, 0.03, 300)
    result = scan(run[0], with_data(*run, jets))
    assert 0.3 < result.limits["y"][0] < 0.5 < result.limits["y"][1] < 0.7
    assert open_run(run[0].root).jets("seen")["in_region"].sum() == result.observed


def test_an_injection_leaves_the_data_alone_unless_they_are_named(run):
    folder, card = run[0], with_data(*run, normal_table(10_000, seed=5))
    assert scan(folder, card, injected={"odd": 100}).data is None
    named = scan(folder, card, "seen", {"odd": 100})
    assert (named.data, named.events) == ("seen", pytest.approx(10_100, abs=40))


def test_without_systematics_the_total_counts(run):
    folder, card = run[0], with_data(*run, normal_table(33_000, seed=5))
    assert scan(folder, card).global_p > 0.01
    exact = scan(folder, card.with_overrides(["systematics.enabled=false"]))
    assert (exact.scale, exact.pulls) == (1, {})
    assert exact.global_z > 4


def test_data_alone_are_scanned_against_their_sidebands(tmp_path):
    random = np.random.default_rng(0)
    mass = 1000 * (1 + random.pareto(5, 20_000))
    x, y = random.normal(size=(2, 20_000)) + np.log(mass / 1000)
    x[:150], y[:150], mass[:150] = random.normal([2.5, -1, 1400], [0.2, 0.2, 20], (150, 3)).T
    sample = {"process": "files", "role": "data", "input": {"files": ["seen.csv"]}}
    settings = {"features": {"names": ["x", "y"]}, "map": {"shape": [8, 8]}, "scan": {"resonance": "m_jj"}}
    folder, card = Folder.at(tmp_path), load_card(settings | {"samples": {"seen": sample}})
    store(folder, card, "seen", table(x=x, y=y, m_jj=mass), generated=20_000, cross_section=None, parts=2)
    folder.write_card(card)
    assert " <= m_jj < " in hepsom("scan", folder.root).stdout
    result, inside = open_run(tmp_path).scan, open_run(tmp_path).jets("seen")["in_region"]
    assert (result.events, result.observed) == (20_000, inside.sum())
    assert result.window[0] < 1400 < result.window[1]
    assert result.global_z > 5
    assert inside[:150].mean() > 0.5

    card = card.with_overrides(['samples.peak={process="files", input.files=["peak.csv"]}'])
    x, y, mass = random.normal([-1, 2.5, 1200], [0.2, 0.2, 10], (500, 3)).T
    store(folder, card, "peak", table(x=x, y=y, m_jj=mass), generated=500)
    assert scan(folder, card, injected={"peak": 0}).global_p > 0.01
    low, high = scan(folder, card, injected={"peak": 150}).window
    assert low < 1200 < high
    for variable, message in (("x", "must not see 'x'"), ("mjj", "did you mean 'm_jj'")):
        with pytest.raises(ConfigError, match=message):
            scan(folder, card.with_overrides([f"scan.resonance={variable}"]))


def test_weighted_events_are_unweighted_to_stand_for_data(run):
    folder, card = run
    jets = normal_table(20_000, seed=6, shift=-0.3)
    weight = np.exp(0.3 * jets.columns["x"].clip(max=3))  # undoes the shift
    weight[0], met = 0, np.where(np.arange(len(jets)) > 0, 300.0, 0)
    with_a_heavy_failure = jets.with_columns(weight=np.where(met, weight, 1e4), met=met)
    card = card.with_overrides(["preselection.met=200", "analysis.tables_are_preselected=true"])
    found = scan(folder, with_data(folder, card, with_a_heavy_failure))
    assert found.events == pytest.approx(weight.sum() / weight.max(), rel=0.03)
    assert found.global_p > 0.01
    with pytest.raises(InputError, match="negative weights"):
        scan(folder, with_data(folder, card, jets.with_columns(weight=weight - 0.5)))


def test_an_injected_signal_is_found_at_the_size_that_the_power_promises(tmp_path):
    card = small_card(*QUICK)
    folder = search_folder(tmp_path, card)
    plain = scan(folder, card)
    power = plain.power["signal"]
    assert plain.global_p > 0.01
    assert power.found[0].value < 0.07
    assert [note.split(",")[0] for note in plain.notes] == ["qcd has no preselected event"]
    injected = scan(folder, card, injected={"tw_hbb": 3 * power.events_for_half})
    assert injected.global_p < 0.01
    assert next(shift for shift in injected.features if shift.name == "n_b").pull > 0.4

    with pytest.raises(StoreError, match="'qcd' has no preselected event"):
        scan(folder, card.with_overrides(["analysis.may_be_empty=[]"]))
    jets = real_jets("tw_sm")
    scored = Jets(jets.columns, jets.subjets | {"b_score": 1.0 * (jets.subjets["flavour"] == 5)})
    card = with_data(folder, card.with_overrides(["tagging.min_b_score=0.5"]), scored)
    with pytest.raises(StoreError, match="'qcd' has no preselected event"):
        scan(folder, card)
    with pytest.raises(ConfigError, match="tags from its files' scores"):
        scan(folder, card.with_overrides(["samples.qcd.role=control"]))


@pytest.mark.parametrize(
    ("asked", "setting", "error", "message"),
    [
        ({"data": "usual"}, "seed=1", ConfigError, "is part of the background"),
        ({"data": "none"}, "seed=1", ConfigError, "unknown sample 'none'"),
        ({"injected": {"signl": 1}}, "seed=1", ConfigError, "did you mean 'signal'"),
        ({"injected": {"odd": float("nan")}}, "seed=1", ConfigError, "the events must be from 0"),
        ({}, "samples.usual.role=control", ConfigError, "needs a background"),
        ({}, "scan.min_effective_events=1e5", StoreError, "a scan needs 200000"),
    ],
)
def test_a_scan_that_cannot_be_done_is_refused(run, asked, setting, error, message):
    with pytest.raises(error, match=message):
        scan(run[0], run[1].with_overrides([setting]), **asked)
    assert not run[0].scan_file.exists()


def test_a_file_with_one_heavy_row_is_not_silently_thinned(run):
    jets = normal_table(5000, seed=7)
    jets.columns["weight"][17] = 50
    with pytest.raises(InputError, match="'seen' has weights from 1 to 50"):
        scan(run[0], with_data(*run, jets, files=[]))


def test_a_control_sample_named_signal_does_not_stand_for_all_signals(run):
    folder, card = run
    card = card.with_overrides(['samples.signal={process="files", input.files=["signal.csv"]}'])
    store(folder, card, "signal", normal_table(3000, seed=8, shift=-3), generated=3000)
    scores = scan(folder, card).anomaly_scores
    assert scores.keys() == {"signal", "all signals"}
    assert scores["signal"]["k_means"].auc.value > 0.8 > scores["all signals"]["k_means"].auc.value
