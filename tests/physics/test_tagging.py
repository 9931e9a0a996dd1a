import itertools
import math

import numpy as np
import pytest

from hepsom.config.card import load_card
from hepsom.physics.tagging import draw_tags, list_tags, tag_chances, tags_from_scores

TAGGERS = load_card("paper").tagging.taggers


def subjets(pt):
    """A b, a c and a light subjet."""
    return {"px": np.full(3, 0.6 * pt), "py": np.full(3, -0.8 * pt), "flavour": np.array([5, 4, 0])}


def test_the_stated_tagger_tries_c_on_what_b_leaves():
    as_b, as_c = tag_chances(subjets(100), TAGGERS["stated"])
    charm = 0.25 * math.tanh(1.8) / 1.13
    assert as_b == pytest.approx([0.7, charm, 0.0138])
    assert as_c == pytest.approx([0.3 * 0.2, (1 - charm) * 0.4, 0.9862 * 0.01])


def test_the_fitted_tagger():
    as_b, as_c = tag_chances(subjets(300), TAGGERS["table3"])
    assert as_b == pytest.approx([0.935, 0.12, 0])
    assert as_c == pytest.approx([0.065 * 0.86, 0.88 * 0.29, 0.016])


def test_chances_stay_chances_at_any_momentum():
    as_b, as_c = tag_chances(subjets(1e6), TAGGERS["stated"])
    assert (as_c >= 0).all()
    assert (as_b + as_c <= 1).all()


def test_draws_follow_the_chances():
    tags = draw_tags(np.full(1000, 0.7), np.full(1000, 0.06), (np.arange(1000) + 0.5) / 1000)
    assert [np.sum(tags == tag) for tag in (5, 4, 0)] == [700, 60, 240]


def test_scores_are_cut_on_b_first():
    scores = {"b_score": np.array([0.9, 0.1, 0.1, np.nan]), "c_score": np.array([0.9, 0.9, 0.1, np.nan])}
    assert tags_from_scores(scores, 0.5, 0.5).tolist() == [5, 4, 0, 0]
    assert tags_from_scores({"b_score": scores["b_score"]}, 0.05, np.inf).tolist() == [
        5,
        5,
        5,
        0,
    ]


@pytest.mark.parametrize("least", [1e-5, 1e-3, 0.05, 1.0])
@pytest.mark.parametrize(
    ("as_b", "as_c"),
    [([0.7, 0.2, 0.015, 0.012], [0.06, 0.32, 0.01, 0.01]), ([1.0, 0.0, 0.1], [0.0, 0.0, 0.9])],
)
def test_listed_outcomes_are_exact_above_the_limit_and_unbiased_below(as_b, as_c, least):
    copies, size = 400, len(as_b)
    shifts = (np.arange(copies) + 0.37) / copies
    found = list_tags(
        np.arange(copies + 1) * size, np.tile(as_b, copies), np.tile(as_c, copies), shifts, least
    )
    tags = found.tags.reshape(-1, size)
    for outcome in itertools.product((5, 4, 0), repeat=size):
        exact = math.prod(
            {5: b, 4: c, 0: 1 - b - c}[tag] for tag, b, c in zip(outcome, as_b, as_c, strict=True)
        )
        rows = (tags == outcome).all(axis=1)
        assert found.probability[rows].sum() / copies == pytest.approx(exact, abs=least / copies)
        if exact >= least:
            assert found.jet[rows].tolist() == list(range(copies))
            assert found.probability[rows] == pytest.approx(exact)


def test_the_cost_is_bounded_for_any_number_of_subjets():
    found = list_tags(np.array([0, 0, 60]), np.full(60, 0.3), np.full(60, 0.3), np.array([0.5, 0.5]), 0.001)
    assert np.bincount(found.jet).tolist() == [1, 1000]
    assert np.bincount(found.jet, found.probability) == pytest.approx([1, 1])
