import numpy as np
import pytest

from hepsom.som.outliers import MARGIN, clipped, usual_range

CLEAN = {
    "gaussian": lambda random, n: random.normal(size=n),
    "exponential": lambda random, n: random.exponential(size=n),
    "uniform": lambda random, n: random.random(n),
    "counts": lambda random, n: random.choice(5, n, p=[0.5, 0.3, 0.15, 0.002, 0.048]).astype(float),
    "rare flag": lambda random, n: (np.arange(n) % 1000 == 999).astype(float),
    "mostly zero": lambda random, n: np.where(random.random(n) < 0.95, 0, random.uniform(30, 900, n)),
    "two peaks": lambda random, n: random.normal(size=n) + 100 * (random.random(n) < 0.3),
}


def ends(column, weight=None):
    return tuple(end.item() for end in usual_range(np.asarray(column)[:, None], weight))


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("n", [1, 2, 200, 3000, 100_000])
def test_a_clean_feature_keeps_its_minimum_and_maximum(kind, n):
    column = CLEAN[kind](np.random.default_rng(n), n)
    assert ends(column) == (column.min(), column.max())


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("share", [0.001, 0.3, 0.6, 0.95])
@pytest.mark.parametrize("placeholders", [[-9999], [-9999, 99999], [9.97e36, -1.7e308]])
def test_placeholders_are_outside_however_many_rows_hold_them(kind, share, placeholders):
    real = CLEAN[kind](np.random.default_rng(0), 3000)
    column = np.append(real, np.resize(placeholders, round(3000 * share / (1 - share))))
    assert ends(column) == (real.min(), real.max())


def test_scattered_outliers_and_the_far_end_of_a_power_law_are_outside():
    random = np.random.default_rng(0)
    real = random.normal(size=5000)
    assert ends(np.append(real, random.uniform(1e3, 1e6, 300))) == (real.min(), real.max())
    tail = random.pareto(1, 100_000)
    low, high = ends(tail)
    assert low == tail.min() and high < tail.max() / 100 and (tail > high).mean() < 0.01


def test_weight_makes_a_small_group_usual_but_not_one_value():
    random = np.random.default_rng(0)
    column = np.concatenate([random.random(5000), 50 + random.random(50), [-999, 30]])
    weight = np.concatenate([np.ones(5000), np.full(50, 100), [5000, 0]])
    assert ends(column)[1] < 1
    assert ends(column, weight) == (column[:5000].min(), column[:-2].max())


def test_clipping_keeps_usual_values_and_the_order_of_the_others():
    column = np.array([-1e30, -9999, -999, 0, 0.3, 2, 2.001, 50, 9.97e36], np.float32)
    pulled = clipped(column[:, None], np.zeros(1), np.full(1, 2.0))[:, 0]
    assert pulled.dtype == np.float32 and (np.diff(pulled) > 0).all()
    np.testing.assert_array_equal(pulled[3:6], column[3:6])
    assert pulled[6] == pytest.approx(2.001, abs=1e-5)
    assert -2 * MARGIN < pulled[0] < pulled[2] < -MARGIN and pulled[-1] < 2 + 2 * MARGIN


def test_clipping_hides_no_nan_or_infinity_and_keeps_a_constant_constant():
    pulled = clipped(np.array([[np.nan, np.inf, 7]]), np.zeros(3), np.array([1.0, 1, 0]))
    np.testing.assert_array_equal(pulled, [[np.nan, np.inf, 0]])


def test_a_common_placeholder_is_outside_even_beside_a_long_tail():
    momenta = 300 + np.random.default_rng(0).exponential(100, 30_000)
    assert ends(np.append(momenta, np.full(9000, -999))) == (momenta.min(), momenta.max())
