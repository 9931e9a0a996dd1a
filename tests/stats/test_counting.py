import numpy as np
import pytest
from scipy import stats

from hepsom.config.analysis import parse_cut
from hepsom.stats.counting import Events, Sums, as_count, passes_cuts, share, upper_limit
from hepsom.stats.draws import keyed_uniform


def test_an_events_rows_are_summed_before_they_are_squared():
    events = Events(np.array([3, 3, 3, 8, 9]), np.array([1.0, 2.0, 4.0, -1.0, 5.0]))
    assert events.count() == Sums(3, 11, 75, 75)
    first, second = events.histogram(np.array([0, 0, 1, 0, 7]), 2)
    assert (first, second) == (Sums(2, 2, 10, 22), Sums(1, 4, 16, 28))
    assert events.count(np.zeros(5, bool)) == Sums()
    assert Events(np.zeros(0, int), np.zeros(0)).count() == Sums()


def test_a_share_of_unit_weights_has_the_binomial_error():
    events = Events(np.arange(200), np.ones(200))
    found = share(events.count(np.arange(200) < 50), events.count())
    assert (found.value, found.error, found.events) == pytest.approx((0.25, np.sqrt(0.25 * 0.75 / 200), 50))


def test_errors_match_the_scatter_of_repeated_experiments():
    """Weights vary and some are negative, and each event is split over two rows."""
    random, found = np.random.default_rng(1), []
    for _ in range(1000):
        size = random.poisson(400)
        weight = random.choice([1, 1, 1, 4, -1], size)
        chance = random.uniform(0, 1, size) * np.where(weight > 1, 1, 0.3)
        events = Events(np.repeat(np.arange(size), 2), (weight * np.stack([chance, 1 - chance])).T.ravel())
        part = events.count(np.arange(2 * size) % 2 == 0)
        found.append(
            [(count.value, count.error) for count in (as_count(part, 3), share(part, events.count()))]
        )
    values, errors = np.transpose(found)
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.07)


def test_a_share_of_nothing_has_a_reason_and_no_value():
    assert share(Sums(), Sums()).reason == "there are no such jets"
    assert share(Sums(1, 1, 1, 1), Sums(2, -1, 5, 5)).value is None


@pytest.mark.parametrize("seen", [0, 1, 7])
def test_the_upper_limit_is_poissons(seen):
    limit = upper_limit(Sums(seen, 2.0 * seen), 2.0) / 2
    assert stats.poisson.cdf(seen, limit) == pytest.approx(0.05)


def test_cuts_keep_their_ends_and_fail_nan():
    columns = {"event": np.arange(5), "x": np.array([109, 110, 140, 141, np.nan])}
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
