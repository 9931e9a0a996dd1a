import numpy as np
import pytest
from scipy import stats

from hepsom.analysis.cut_flow import passes_cuts
from hepsom.analysis.yields import as_count, share, upper_limit
from hepsom.config.analysis import parse_cut
from hepsom.random import keyed_uniform
from hepsom.stats.histogram import BinContent, Histogram


def test_an_events_rows_are_summed_before_they_are_squared():
    histogram = Histogram.fill(
        np.array([0, 0, 1, 0, 2]), 3, np.array([1.0, 2, 4, -1, 5]), np.array([3, 3, 3, 8, 9])
    )
    assert histogram.content()[1:] == (11, 75, 75)
    assert histogram.contents()[:2] == [BinContent(2, 2, 10, 22), BinContent(1, 4, 16, 28)]
    for event in (None, np.zeros(0, int)):
        assert Histogram.fill(np.zeros(0, int), 2, np.zeros(0), event).content() == BinContent()


def test_a_share_of_unit_weights_has_the_binomial_error():
    histogram = Histogram.fill(np.arange(200) // 50, 4, np.ones(200))
    found = share(histogram.content([0]), histogram.content())
    assert (found.value, found.error, found.events) == pytest.approx((0.25, np.sqrt(0.25 * 0.75 / 200), 50))


def test_errors_match_the_scatter_of_repeated_experiments():
    """Weights vary and some are negative, and each event is split over two rows."""
    random, found = np.random.default_rng(1), []
    for _ in range(1000):
        size = random.poisson(400)
        weight = random.choice([1, 1, 1, 4, -1], size)
        chance = random.uniform(0, 1, size) * np.where(weight > 1, 1, 0.3)
        weights, event = (weight * np.stack([chance, 1 - chance])).T.ravel(), np.arange(2 * size) // 2
        histogram = Histogram.fill(np.arange(2 * size) % 2, 2, weights, event)
        part = histogram.content([0])
        found.append(
            [(count.value, count.error) for count in (as_count(part, 3), share(part, histogram.content()))]
        )
    values, errors = np.transpose(found)
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.07)


def test_a_share_of_nothing_has_a_reason_and_no_value():
    assert share(BinContent(), BinContent()).reason == "there are no such jets"
    assert share(BinContent(1, 1, 1, 1), BinContent(2, -1, 5, 5)).value is None


@pytest.mark.parametrize("seen", [0, 1, 7])
def test_the_upper_limit_is_poissons(seen):
    limit = upper_limit(BinContent(seen, 2.0 * seen), 2.0) / 2
    assert stats.poisson.cdf(seen, limit) == pytest.approx(0.05)


def test_cuts_keep_their_ends_and_fail_nan():
    columns = {"weight": np.ones(5), "x": np.array([109, 110, 140, 141, np.nan])}
    assert passes_cuts(columns, parse_cut("110 <= x <= 140")).tolist() == [False, True, True, False, False]
    assert passes_cuts(columns, parse_cut("x != 110")).tolist() == [True, False, True, True, False]


def test_keyed_numbers_are_uniform_and_independent():
    event, zeros = np.arange(50_000), np.zeros(50_000, int)
    draws = [
        keyed_uniform((1, "a"), event, zeros),
        keyed_uniform((1, "a"), event + 1, zeros),
        keyed_uniform((1, "a"), event, zeros + 1),
        keyed_uniform((1, "a"), zeros, event),
        keyed_uniform((2, "a"), event, zeros),
        keyed_uniform((1, "b"), event, zeros),
    ]
    assert min(stats.kstest(draw, "uniform").pvalue for draw in draws) > 0.001
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 4 / np.sqrt(len(event))
