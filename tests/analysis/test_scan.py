import shutil

import numpy as np
import pytest

from hepsom import open_run
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.store.folder import Folder
from tests.analysis.stores import analyse, normal_table, scan, search_folder, small_card, store, table_folder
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
    assert "Scan of sample seen: global p <= 0.002" in hepsom("scan", folder.root).stdout

    opened = open_run(folder.root)
    found, rows = opened.scan, opened.jets("seen")
    inside = np.isin(rows["node"], found.nodes)
    assert (found.events, found.observed) == (10_000, inside.sum())
    assert inside[:150].mean() > 0.6
    assert found.observed - found.expected.value == pytest.approx(
        inside[:150].sum(), abs=3 * found.expected.error
    )
    assert found.features[0].name == "y"
    assert found.features[0].pull < -1.5
    assert found.features[0].of_data == pytest.approx(rows["y"][inside].mean(), abs=1e-4)
    assert rows["anomaly_distance"] == pytest.approx(
        opened.map.som.distance(opened.map.scale(opened.features("seen")))
    )
    assert "Anomaly scores of single jets" in folder.report_file.read_text()

    analyse(folder, opened.card.with_overrides(["analysis.luminosity=1"]))
    assert "Anomaly scores of single jets" not in folder.report_file.read_text()
    with pytest.raises(StoreError, match="stale"):
        open_run(folder.root).scan  # noqa: B018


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
    assert power.found[0].value == pytest.approx(0.05, abs=0.04)
    assert plain.notes[0] == "qcd is not in the background: none of its events passes the preselection."
    assert "so small a simulation" in plain.notes[1]
    injected = scan(folder, card, injected={"tw_hbb": 3 * power.events_for_half})
    assert injected.global_p < 0.01
    assert next(shift for shift in injected.features if shift.name == "n_b").pull > 0.4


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
