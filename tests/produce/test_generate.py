"""Generation plans on real Pythia events, with the tasks run in this process in a chosen order."""

import numpy as np
import pytest

from hepsom.config.card import load_card
from hepsom.errors import ConfigError, StoreError
from hepsom.physics.selection import passes_preselection
from hepsom.produce import generate
from hepsom.produce.generate import GenerationPlan
from hepsom.produce.partition import Partition
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.samples import stored_streams

CHEAP = ["generation.multiparton_interactions=false", "generation.part_events=40"]


def make(path, *overrides, stream="selected", workers=1):
    """Returns the jets, the manifest and how many tasks ran. The task started last ends first."""
    folder, card = Folder.at(path), load_card("paper", [*CHEAP, *overrides])
    plan, running, ran = GenerationPlan(folder, card, "tw_sm", stream), [], 0
    while True:
        while len(running) < workers and (task := plan.next_task()):
            running.append(task)
        if not running:
            break
        task = running.pop()
        plan.record(task, task.call())
        ran += 1
    plan.finish()
    manifest = folder.read_manifest("tw_sm", stream)
    return read_jets(folder.root, manifest), manifest, ran


def test_resume_growth_and_a_changed_card_redo_only_what_they_must(tmp_path):
    small, manifest, ran = make(tmp_path, "samples.tw_sm.events=60")
    assert (manifest.generated, manifest.sum_weights, ran) == (60, 60, 2)
    cheap_changes = [
        "tagging.tagger=table3",
        "preselection.met=50",
        "samples.tw_sm.branching.w_to_lepton=0.1",
    ]
    assert make(tmp_path, "samples.tw_sm.events=60", *cheap_changes)[2] == 0

    grown, _, ran = make(tmp_path, "samples.tw_sm.events=120")
    assert ran == 2  # the half-filled second part, and the third
    np.testing.assert_equal(grown.take(grown.columns["event"] < 60).columns, small.columns)
    assert len(set(grown.columns["jet_pt"])) == len(grown)

    (tmp_path / manifest.parts[0].file).write_bytes(b"damaged")
    repaired, _, ran = make(tmp_path, "samples.tw_sm.events=120")
    assert ran == 1
    np.testing.assert_equal(repaired.columns, grown.columns)
    assert make(tmp_path, "samples.tw_sm.events=40", "jets.min_pt=420")[2] == 1


def test_a_number_of_jets_is_the_same_jets_for_any_number_of_workers(tmp_path):
    one, manifest, _ = make(tmp_path / "one", "samples.tw_sm.jets=25")
    many, other, _ = make(tmp_path / "many", "samples.tw_sm.jets=25", workers=5)
    assert len(one) == 25
    np.testing.assert_equal((one.columns, one.subjets), (many.columns, many.subjets))
    assert manifest.generated == other.generated == manifest.sum_weights == one.columns["event"][-1] + 1


def test_a_preselected_stream_supports_tighter_cuts_and_refuses_looser_ones(tmp_path):
    jets, _, _ = make(tmp_path, "samples.tw_sm.preselected_jets=4", stream="preselected")
    folder, card = Folder.at(tmp_path), load_card("paper", CHEAP)
    assert passes_preselection(jets, card.preselection).sum() == 4
    assert list(stored_streams(folder, card.with_overrides(["preselection.met=300"]), "tw_sm")) == [
        "preselected"
    ]
    for change in ("preselection.met=150", "jets.min_pt=350", "samples.tw_sm.min_pt=300", "detector.field=2"):
        with pytest.raises(StoreError, match=f"stale.*{change.split('=')[0]}"):
            stored_streams(folder, card.with_overrides([change]), "tw_sm")


def test_cuts_that_no_jet_passes_end_in_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "BARREN_EVENTS", 80)
    with pytest.raises(ConfigError, match="gave none of the jets asked for"):
        make(tmp_path, "samples.tw_sm.jets=5", "jets.min_pt=5000")


def test_no_two_parts_have_one_seed():
    cards = [load_card("paper", [f"seed={seed}"]) for seed in (1, 2)]
    partitions = [
        Partition(c, name, s) for c in cards for name in c.samples for s in ("selected", "preselected")
    ]
    seeds = [partition.seed(number) for partition in partitions for number in range(200)]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    ("overrides", "events"),
    [([], 32_000), (["preselection.lepton_pt=30"], 1000), (["generation.filters=false"], 1000)],
)
def test_parts_are_large_only_where_the_filter_drops_most_events(overrides, events):
    assert Partition(load_card("paper", overrides), "tt_sm", "preselected").size(0) == events
