import json
import shutil
from unittest import mock

import numpy as np
import pyhf
import pytest

from hepsom import SOMClassifier
from hepsom.analysis import hypotheses
from hepsom.analysis.rows import Reader
from hepsom.errors import ConfigError
from hepsom.store.folder import Folder
from tests.analysis.stores import (
    analyse,
    fit,
    manifest_of,
    normal_table,
    real_jets,
    search_folder,
    small_card,
    store,
    summarise,
    table_folder,
)

MAP_ALONE = ("likelihood.enabled=true", "likelihood.luminosities=[]", "likelihood.compare=[]")
CARD = small_card("likelihood={enabled=true, shape=[12, 12], luminosities=[300]}")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = search_folder(tmp_path_factory.mktemp("likelihood"), CARD)
    return folder, analyse(folder, CARD)


@pytest.fixture
def folder(original, tmp_path):
    return Folder.at(shutil.copytree(original[0].root, tmp_path / "copy"))


def total(bins, name):
    return sum(it.samples[name].value for it in bins)


def test_every_method_shares_out_the_same_events_in_bins_that_rest_on_enough(original):
    _, results = original
    methods = results.likelihood.methods
    assert list(methods) == ["map", "supervised_map", "tag_counts", "k_means", "boosted_trees"]
    for found in methods.values():
        assert min(it.background.effective_events for it in found.bins) >= 20
        assert len(found.edges) == len(found.bins) - 1
        for name, branching in (("tt_sm", 1), ("tw_sm", 1), ("tw_hbb", 5e-4)):
            sample = results.samples[name]
            assert total(found.bins, name) == pytest.approx(total(methods["map"].bins, name))
            expected = sample.produced.value * sample.cut_flow.met.value * branching
            assert total(found.bins, name) == pytest.approx(
                expected, rel=3 / np.sqrt(sample.cut_flow.met.events)
            )
        assert found.with_systematics.significance.value < found.statistical.significance.value
        assert found.with_systematics.limit.value > found.statistical.limit.value
    assert len(methods["supervised_map"].bins) > 1
    low, high = results.likelihood.luminosities
    assert high.statistical.significance.value == pytest.approx(
        low.statistical.significance.value * np.sqrt(10)
    )


def test_the_workspace_and_the_supervised_map_are_saved_and_go_when_the_fit_does(original, folder):
    found = original[1].likelihood
    model = pyhf.Workspace(json.loads(folder.workspace_file.read_bytes())).model()
    expected = [it.signal.value + it.background.value for it in found.methods["map"].bins]
    assert model.expected_actualdata(model.config.suggested_init()) == pytest.approx(expected)
    assert {"mu", "simulation", "normalisation_tt_sm", "b_as_b", "heavy_flavour"} <= set(
        model.config.parameters
    )
    ours, classifier = found.methods["supervised_map"], SOMClassifier.load(folder.supervised_map_file)
    assert (
        np.searchsorted(ours.edges, classifier.node_probabilities_[..., 1], "right").tolist()
        == ours.node_bins
    )

    assert analyse(folder, small_card()).likelihood is None
    assert not folder.workspace_file.exists()
    assert not folder.supervised_map_file.exists()


def test_no_event_trains_its_own_ranking_and_every_event_counts(folder):
    card = small_card(*MAP_ALONE, "likelihood.max_bins=3")
    jets = real_jets("tw_hbb", 4)
    in_first = (
        Reader.of(card, manifest_of("tw_hbb", "preselected")).uniform("fold", jets.columns["event"]) < 0.2
    )
    found, scores = [], []
    for factors in ((1, 1), (4, 1), (1, 4)):
        store(folder, card, "tw_hbb", jets.with_columns(weight=np.where(in_first, *factors)), "preselected")
        with mock.patch.object(hypotheses, "fit_likelihood", wraps=hypotheses.fit_likelihood) as spy:
            found.append(analyse(folder, card).likelihood.methods["map"])
        scores.append([ranking.node_scores for ranking in spy.call_args.args[1]["map"].cross_fit.rankings])
    assert scores[1][0] == pytest.approx(scores[0][0])
    assert scores[1][1] != pytest.approx(scores[0][1])
    ratios = [total(one.bins, "tw_hbb") / total(found[0].bins, "tw_hbb") for one in found]
    assert ratios == pytest.approx([1, 1.6, 3.4], abs=0.15)
    assert ratios[1] + ratios[2] == pytest.approx(5)


def test_the_default_method_keeps_what_cuts_on_a_variable_outside_the_map_gain(tmp_path):
    folder, card = table_folder(tmp_path, 'features.names=["y"]', 'analysis.regions.far=["x > 1"]')
    results = analyse(folder, card)
    ours, cuts = (
        results.likelihood.methods["map"].statistical,
        results.regions["far"].expected.significances[0],
    )
    assert ours.significance.value >= cuts.statistical.value


def test_a_background_with_no_event_is_named_in_the_headline(original):
    assert "This leaves out qcd" in summarise(original[1])


def test_a_tagging_nuisance_is_the_yield_under_the_varied_tagger(folder):
    card = small_card(*MAP_ALONE, 'likelihood.cuts=["n_b >= 2"]', "likelihood.max_bins=1")
    analyse(folder, card)
    samples = json.loads(folder.workspace_file.read_bytes())["channels"][0]["samples"]
    varied = card.with_overrides([f"tagging.taggers.stated.b_as_b={0.7 * 1.03}"])
    fit(folder, varied)
    bins = analyse(folder, varied).likelihood.methods["map"].bins
    for sample in samples:
        (up,) = (it["data"]["hi"] * sample["data"][0] for it in sample["modifiers"] if it["name"] == "b_as_b")
        assert up == pytest.approx(total(bins, sample["name"]), rel=3e-3)
        assert up > 1.02 * sample["data"][0]


def test_the_trigger_efficiency_scales_every_yield(original, folder):
    usual, lower = original[1], analyse(folder, small_card(*MAP_ALONE, "analysis.trigger_efficiency=0.5"))
    for value in (
        lambda it: it.regions["SR-I"].expected.background.value,
        lambda it: it.samples["qcd"].regions["SR-I"].bounds.unconditional,
        lambda it: total(it.likelihood.methods["map"].bins, "tt_sm"),
    ):
        assert value(lower) == pytest.approx(value(usual) / 2)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("likelihood.min_effective_events=1e5", "fewer than 100000 effective events"),
        ('likelihood.cuts=["n_b > 9"]', "too few signal events are left"),
        ("samples.tw_hbb.role=control", "no signal sample"),
    ],
)
def test_too_little_gives_a_reason_and_no_number(folder, setting, reason):
    results = analyse(folder, small_card(*MAP_ALONE, setting))
    assert not results.likelihood.methods
    assert reason in summarise(results).partition("Likelihood: no result")[2]


def test_a_rare_background_with_no_cross_section_is_not_just_left_out(folder):
    card = small_card(*MAP_ALONE, "analysis.may_be_empty=['qcd', 'tt_sm']")
    store(folder, card, "tt_sm", real_jets("tw_sm").take(np.arange(60)), "preselected", cross_section=None)
    results = analyse(folder, card)
    assert results.samples["tt_sm"].factorised
    assert results.likelihood.reason == "sample tt_sm: it has no cross section"


def test_on_a_table_the_methods_come_close_to_the_known_optimum(tmp_path):
    folder, card = table_folder(
        tmp_path, "likelihood.compare=['supervised_map', 'tag_counts', 'k_means', 'boosted_trees']"
    )
    found = analyse(folder, card).likelihood
    assert "tag_counts" not in found.methods
    # For unit normals a distance d apart, the integral of s^2 / b is S^2 / B exp(d^2).
    best = 300 / np.sqrt(30_000) * np.exp(1 / 2)
    for ours in found.methods.values():
        assert 0.9 * best < ours.signal_over_root_background.value < 1.05 * best

    for setting in (
        'likelihood.extra_features=["z"]',
        'likelihood.cuts=["z > 0"]',
        "likelihood.method=tag_counts",
    ):
        with pytest.raises(
            ConfigError, match=f"{setting.partition('=')[0]}: in sample 'usual', unknown column"
        ):
            analyse(folder, card.with_overrides([setting]))
    assert folder.workspace_file.exists()


def test_a_tables_gaps_outside_its_features_do_not_stop_the_fit(tmp_path):
    folder, card = table_folder(tmp_path, "likelihood.compare=['tag_counts', 'k_means']")
    for name, rows, sigma in (("usual", 40_000, 10), ("odd", 6000, 0.1)):
        jets = normal_table(rows, seed=rows)
        gappy = np.where(jets.columns["y"] > 0, 1 + (name == "odd"), np.nan)
        store(
            folder,
            card,
            name,
            jets.with_columns(m_bb=gappy, n_b=gappy, n_c=gappy),
            generated=rows,
            cross_section=sigma,
        )
    fit(folder, card)
    found = analyse(folder, card).likelihood
    assert found.features == ["x", "y", "m_bb"]
    assert sum(it.signal.value for it in found.methods["tag_counts"].bins) == pytest.approx(300, rel=0.1)


def test_a_scale_uncertainty_moves_events_through_cuts_and_between_bins(tmp_path):
    """Its template is the result of a table whose column is really scaled."""
    settings = ['likelihood.cuts=["y > 0.5"]', "likelihood.max_bins=1"]
    folder, card = table_folder(tmp_path, *settings, "systematics.scales.y=0.1")
    analyse(folder, card)
    (sample,) = (
        one
        for one in json.loads(folder.workspace_file.read_bytes())["channels"][0]["samples"]
        if one["name"] == "odd"
    )
    (template,) = (one["data"] for one in sample["modifiers"] if one["name"] == "scale_y")
    jets = normal_table(6000, seed=1, shift=1)
    for key, factor in (("hi", 1.1), ("lo", 0.9)):
        store(
            folder,
            card,
            "odd",
            jets.with_columns(y=jets.columns["y"] * factor),
            generated=6000,
            cross_section=0.1,
        )
        really = total(analyse(folder, card).likelihood.methods["map"].bins, "odd")
        assert template[key] * sample["data"][0] == pytest.approx(really)
        assert template[key] != pytest.approx(1, rel=0.02)
    with pytest.raises(ConfigError, match=r"systematics\.scales: in sample 'usual', unknown column 'z'"):
        analyse(folder, card.with_overrides(["systematics.scales.z=0.1"]))


@pytest.mark.parametrize("placeholder", [-9999, 9.97e36])
def test_a_few_placeholders_change_little(tmp_path, placeholder):
    folder, card = table_folder(
        tmp_path, "likelihood.compare=['supervised_map', 'k_means']", "likelihood.folds=2"
    )
    clean, jets = analyse(folder, card).likelihood.methods, normal_table(40_000, seed=0)
    jets.columns["x"][::2000] = placeholder
    store(folder, card, "usual", jets, generated=40_000, cross_section=10)
    folder.map_file.unlink()  # the part has kept its name
    for method, spoilt in analyse(folder, card).likelihood.methods.items():
        assert spoilt.statistical.significance.value == pytest.approx(
            clean[method].statistical.significance.value, rel=0.05
        )
