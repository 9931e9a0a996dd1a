"""The analysis as a map-reduce: what it reads, what it redoes, and what only large runs reach."""

import shutil
from collections import Counter

import numpy as np
import pytest

import hepsom
from hepsom.analysis import cross_fit, rankings, rows, scan, sums, variations
from hepsom.analysis import map as run_map
from hepsom.store import jets as stored_jets
from hepsom.store.folder import Folder
from hepsom.variables import VARIABLES, Variable
from tests.analysis import stores
from tests.analysis.stores import analyse, real_jets, search_folder, small_card, store, table_folder
from tests.cli.test_workflow import hepsom as command

TABLE = ('analysis.regions.far=["x > 1"]', "scan={pseudo_experiments=100, max_cells=30}")
JETS = small_card("likelihood={enabled=true, compare=[], luminosities=[]}")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder, card = table_folder(tmp_path_factory.mktemp("sums"), *TABLE, parts=8)
    return folder, card, analyse(folder, card)


@pytest.fixture
def run(original, tmp_path):
    folder = Folder.at(shutil.copytree(original[0].root, tmp_path / "copy"))
    folder.results_file.unlink()
    return folder, original[1]


@pytest.fixture(scope="module")
def of_jets(tmp_path_factory):
    folder = search_folder(tmp_path_factory.mktemp("jets"), JETS, parts=4)
    return folder, analyse(folder, JETS)


@pytest.fixture
def reads(monkeypatch):
    counts, read_part = Counter(), stored_jets.read_part
    monkeypatch.setattr(
        stored_jets, "read_part", lambda root, file: counts.update([file]) or read_part(root, file)
    )
    return counts


def numbers(value):
    if isinstance(value, dict | list | tuple):
        return [
            number
            for item in (value.values() if isinstance(value, dict) else value)
            for number in numbers(item)
        ]
    return [value] if isinstance(value, int | float) else []


def assert_alike(one, other):
    one, other = (numbers(results.model_dump(exclude={"provenance"})) for results in (one, other))
    assert one == pytest.approx(other, rel=1e-5, abs=1e-9)


def test_analyse_reads_a_part_twice_even_when_it_trains_and_scan_once(run, reads):
    folder, card = run
    card = card.with_overrides(["map.epochs=5"])
    analyse(folder, card)
    assert (len(reads), set(reads.values())) == (16, {2})
    reads.clear()
    stores.scan(folder, card.with_overrides(["scan.max_cells=20"]))
    assert (len(reads), set(reads.values())) == (16, {1})


def test_a_change_of_the_likelihood_or_the_scan_redoes_only_that_step(run, reads, monkeypatch):
    folder, card = run
    scanned, changed = stores.scan(folder, card), card.with_overrides(["likelihood.max_bins=2"])
    with monkeypatch.context() as patch:
        patch.setattr("hepsom.analysis.analyse.describe_map", None)
        patch.setattr("hepsom.analysis.analyse.RegionFill", None)
        refitted = analyse(folder, changed)
        assert hepsom.open_run(folder.root).scan == scanned
        reads.clear()
        assert analyse(folder, changed.with_overrides(["scan.max_cells=20"])) == refitted
        assert not reads
        assert not folder.scan_file.exists()
    folder.results_file.unlink()
    assert len(refitted.likelihood.methods["map"].bins) == 2
    assert analyse(folder, changed).model_dump(exclude={"provenance"}) == refitted.model_dump(
        exclude={"provenance"}
    )


def test_workers_give_the_very_same_file(run, original):
    folder, _ = run
    done = command("analyse", folder.root, "--workers", 2)
    assert "dashboard" in done.stderr
    assert "yields: 16 of 16 parts" in done.stderr
    assert "yields_usual" in (folder.root / "logs" / "performance.html").read_text()
    ours, theirs = (
        one.results_file.read_text().partition('"provenance"')[0] for one in (folder, original[0])
    )
    assert ours == theirs


def test_sums_that_arrive_in_any_order_are_added_in_part_order(run, original, monkeypatch):
    monkeypatch.setattr(sums, "TASK_COST", 1)
    monkeypatch.setattr(cross_fit, "DESIGN_VALUES", 2000)
    in_order = analyse(*run)

    def backwards(self, plans, in_process):
        for plan in plans:
            for task in reversed(list(iter(plan.next_task, None))):
                plan.record(task, task.call())

    run[0].results_file.unlink()
    monkeypatch.setattr("hepsom.cluster.session.Cluster.run", backwards)
    assert analyse(*run).model_dump(exclude={"provenance"}) == in_order.model_dump(exclude={"provenance"})


def test_smaller_tasks_and_batches_change_nothing(of_jets, tmp_path, monkeypatch):
    folder = Folder.at(shutil.copytree(of_jets[0].root, tmp_path / "copy"))
    folder.results_file.unlink()
    monkeypatch.setattr(sums, "TASK_COST", 1)
    monkeypatch.setattr(rows, "MAX_OUTCOMES", 20_000)
    assert_alike(analyse(folder, JETS), of_jets[1])


def test_events_beyond_a_full_training_split_still_count(run, original, monkeypatch):
    monkeypatch.setattr(cross_fit, "DESIGN_VALUES", 4000)
    whole, capped = (results.likelihood.methods["map"] for results in (original[2], analyse(*run)))
    for role, events, simulated in (("signal", 300, 6000), ("background", 30_000, 32_000)):
        counts = [getattr(one, role) for one in capped.bins]
        assert sum(count.value for count in counts) == pytest.approx(events, rel=0.02)
        assert sum(count.effective_events for count in counts) == pytest.approx(simulated, rel=0.01)
    assert capped.statistical.significance.value == pytest.approx(
        whole.statistical.significance.value, rel=0.1
    )


def test_thinned_training_jets_give_the_same_clusters(tmp_path, monkeypatch):
    folder, card = Folder.at(tmp_path), small_card("map.shape=[30, 35]")
    store(folder, card, "tw_sm", real_jets("tw_sm", 10))
    store(folder, card, "qcd", real_jets("qcd", 10))
    whole = analyse(folder, card).map
    folder.results_file.unlink()
    monkeypatch.setattr(run_map, "MAX_VALUES", 13 * 4000)
    thinned = analyse(folder, card).map
    assert thinned.training_jets == whole.training_jets
    assert thinned.scored_jets == pytest.approx(4000 / 2, rel=0.05)
    shares = [
        {cluster.paper_name: cluster.training_share for cluster in one.clusters[:5]}
        for one in (thinned, whole)
    ]
    for name in ("C-1", "C-2"):
        assert shares[0][name] == pytest.approx(shares[1][name], abs=0.02)
    assert (
        np.average(
            np.equal(thinned.node_cluster, 1) == np.equal(whole.node_cluster, 1), weights=whole.node_shares
        )
        > 0.98
    )


def test_trees_on_thinned_rows_stay_near_the_optimum(run, monkeypatch):
    monkeypatch.setattr(rankings, "TREE_ROWS", 5000)
    trees = analyse(run[0], run[1].with_overrides(["likelihood.method=boosted_trees"])).likelihood.methods[
        "boosted_trees"
    ]
    # For unit normals a distance d apart, the integral of s^2 / b is S^2 / B exp(d^2).
    assert 0.8 < trees.signal_over_root_background.value / (300 / np.sqrt(30_000) * np.exp(1 / 2)) < 1.05
    assert sum(one.background.value for one in trees.bins) == pytest.approx(30_000, rel=0.03)


def test_anomaly_scores_of_thinned_samples_agree_within_their_error(run, monkeypatch):
    whole = stores.scan(*run).anomaly_scores["signal"]
    monkeypatch.setattr(scan, "MOST_JETS", 1500)
    for score, thinned in stores.scan(*run).anomaly_scores["signal"].items():
        assert thinned.auc.error > 2 * whole[score].auc.error
        assert thinned.auc.value == pytest.approx(whole[score].auc.value, abs=3 * thinned.auc.error)


def test_a_new_variable_and_a_new_systematic_are_one_entry_each(of_jets, tmp_path, monkeypatch):
    """The two entries of docs/architecture.md."""
    monkeypatch.setitem(VARIABLES, "m_bc", Variable("M_{bc}", "GeV", lambda jet: jet.mass(jet.b1, jet.c)))
    entry = variations.Variation(
        0.05, lambda rows: True, reweight=lambda rows, shift: 1 + shift * (rows["jet_pt"] > 600)
    )
    table = variations.variations
    monkeypatch.setattr(variations, "variations", lambda card: table(card) | {"hard_jets": entry})
    folder = Folder.at(shutil.copytree(of_jets[0].root, tmp_path / "copy"))
    card = JETS.with_overrides({"features.names": ["n_b", "m_bc"], "analysis.regions.bc": ["m_bc > 0"]})
    regions = analyse(folder, card.with_overrides({"analysis.regions.tags": ["n_b > 0", "n_c > 0"]})).regions
    assert regions["bc"].expected.background == regions["tags"].expected.background
    assert '"hard_jets"' in folder.workspace_file.read_text()
