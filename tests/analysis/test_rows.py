import numpy as np
import pytest

from hepsom.analysis.rows import Reader
from hepsom.errors import ConfigError, InputError
from hepsom.records import Jets, concatenate_columns
from tests.analysis.stores import describe, manifest_of, real_jets, small_card, table

CARD = small_card()
TW = manifest_of("tw_sm")


def test_tags_and_the_split_do_not_depend_on_batching():
    jets = real_jets("tw_sm")
    halves = [jets.take(np.arange(300)), jets.take(np.arange(0)), jets.take(np.arange(300, len(jets)))]
    for columns_of in (
        lambda some: describe(some, CARD, TW),
        lambda some: dict(Reader.of(CARD, TW).rows(some).with_tagging(CARD.tagging)),
    ):
        np.testing.assert_equal(concatenate_columns([columns_of(half) for half in halves]), columns_of(jets))


def test_tags_are_new_for_each_seed_sample_stream_and_rank():
    jets = real_jets("tw_sm")
    first = describe(jets, CARD, TW)["n_b"]
    for arguments in (
        (jets, small_card("seed=2"), TW),
        (jets, CARD, manifest_of("tt_sm")),
        (jets, CARD, manifest_of("tw_sm", "preselected")),
        (jets.with_columns(rank=jets.columns["rank"] + 1), CARD, TW),
    ):
        assert np.mean(describe(*arguments)["n_b"] != first) > 0.3


def test_only_whole_events_of_a_training_samples_selected_stream_train():
    jets = table(x=np.zeros(20_000)).with_columns(event=np.arange(20_000) // 2, rank=np.arange(20_000) % 2)
    training = describe(jets, CARD, TW)["training"]
    assert training.mean() == pytest.approx(0.8, abs=0.015)
    assert (training[::2] == training[1::2]).all()
    assert not describe(jets, CARD, manifest_of("tw_sm", "preselected"))["training"].any()
    assert not describe(jets, CARD, manifest_of("tt_sm"))["training"].any()


def test_scores_replace_the_tagger_and_are_not_weighted():
    jets = real_jets("tw_hbb")
    is_b = jets.subjets["flavour"] == 5
    scored = Jets(jets.columns, jets.subjets | {"b_score": is_b * 1.0, "flavour": np.full(len(is_b), -1)})
    card = small_card("tagging.min_b_score=0.5")
    outcomes = Reader.of(card, TW).rows(scored).with_tagging(card.tagging)
    assert outcomes["n_b"].tolist() == np.add.reduceat(is_b, jets.subjet_offsets[:-1]).tolist()
    assert not outcomes["n_c"].any()


def test_subjets_with_no_truth_and_no_score_are_refused_not_called_light():
    jets = real_jets("qcd")
    with pytest.raises(InputError, match="'tw_sm' has subjets with neither"):
        describe(Jets(jets.columns, jets.subjets | {"flavour": jets.subjets["flavour"] * 0 - 1}), CARD, TW)


def test_features_are_matched_by_name():
    card = small_card('features.names=["tau32", "met"]')

    def feature_matrix(columns, card):
        return Reader.of(card, TW).rows(table(**columns)).feature_matrix()

    assert feature_matrix({"met": np.array([1]), "tau32": np.array([2.0])}, card).tolist() == [[2, 1]]
    with pytest.raises(ConfigError, match="unknown column 'met'"):
        feature_matrix({"tau32": np.ones(1)}, card)
    with pytest.raises(InputError, match="'met' is NaN"):
        feature_matrix({"tau32": np.ones(1), "met": np.array([np.nan])}, card)
