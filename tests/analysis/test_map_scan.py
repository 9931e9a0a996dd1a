import doctest
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hepsom import HepsomError, MapScan
from hepsom.analysis import map_scan


def jets(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"mass": random.normal(110, 25, rows), "pt": 300 + random.exponential(100, rows)})


def dijets(rows, seed):
    """The first feature drifts with the mass."""
    random = np.random.default_rng(seed)
    m_jj = 2500 * (1 + random.pareto(6, rows))
    return pd.DataFrame(
        {"m_j": m_jj * random.lognormal(-3, 0.4, rows), "m_jj": m_jj, "tau": random.beta(4, 3, rows)}
    )


@pytest.fixture(scope="module")
def model():
    return MapScan((14, 14)).fit(jets(100_000, 0), np.full(100_000, 0.5))


def test_the_example_in_the_docstring_holds():
    assert doctest.testmod(map_scan) == (0, 6)


def test_a_peak_is_found_marked_and_described(model):
    data = jets(50_000, 1)
    data.loc[:1999, "mass"] = np.random.default_rng(2).normal(125, 2, 2000)
    result = pickle.loads(pickle.dumps(model)).test(data[["pt", "mass"]])
    assert result.global_z == pytest.approx(stats.norm.isf(result.global_p))
    assert result.global_z > 3
    assert result.observed == result.in_region.sum() == sum(result.features[0].data)
    assert result.features[0].name == "mass"
    assert 115 < result.limits["mass"][0] < 125 < result.limits["mass"][1] < 135
    assert result.features[0].of_excess.value == pytest.approx(125, abs=4)
    assert result.global_p == model.test(data.to_numpy()).global_p


def test_an_error_of_scale_is_a_pull_and_no_discovery(model):
    data = jets(300_000, 3) * [1, 1.02]
    result = model.test(data)
    assert result.global_p > 0.005
    assert result.pulls["feature_scale_pt"].value == pytest.approx(1, abs=0.3)
    assert MapScan((14, 14), systematics=False).fit(jets(100_000, 0), 3).test(data).global_z > 5


def test_only_an_exact_simulation_knows_its_total(model):
    data = jets(55_000, 4)
    assert model.test(data).global_p > 0.01
    assert MapScan((8, 8), systematics=False).fit(jets(100_000, 0), 0.5).test(data).global_z > 5


def test_sidebands_find_a_resonance_among_features_that_drift():
    data, random = dijets(30_000, 5), np.random.default_rng(6)
    model = MapScan((8, 8), resonance="m_jj").fit(data)
    assert model.test(data).global_p > 0.01
    data.iloc[:150] = random.normal([400, 3500, 0.25], [20, 60, 0.05], (150, 3))
    result = model.test(data)
    assert result.global_z > 5
    assert 3200 < result.window[0] < 3500 < result.window[1] < 3800
    assert result.observed - result.expected.value == pytest.approx(result.in_region[:150].sum(), rel=0.25)


ROWS = jets(1000, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: MapScan().test(ROWS), "Call fit first"),
        (lambda model: model.test(ROWS[:0]), "some of each"),
        (lambda model: model.test(np.ones((5, 3))), "3 columns, but fit had 2"),
        (lambda model: model.test(ROWS.rename(columns={"pt": "eta"})), "has the columns"),
        (lambda model: model.test([[1, 2], [np.nan, 2]]), "Row 1 of X_data"),
        (lambda model: model.test([["a", "b"]]), "real numbers"),
        (lambda model: MapScan().fit(ROWS, np.ones(3)), "sample_weight has shape"),
        (lambda model: MapScan().fit(ROWS, 1, ["a"]), "process has shape"),
        (
            lambda model: MapScan().fit(ROWS, np.arange(1000) > 9, np.where(np.arange(1000) > 9, "a", "b")),
            "of b add up to 0",
        ),
        (lambda model: MapScan().fit(ROWS[:20]), "needs 100 at least"),
        (lambda model: MapScan((4, 4)).fit(ROWS, np.where(np.arange(1000) % 100, 1, 1e4)), "effective rows"),
        (lambda model: MapScan((4, 4)).fit(np.ones((1000, 2))), "one cell"),
        (lambda model: MapScan(shape=3).fit(ROWS), "shape must be"),
        (lambda model: MapScan(resonance="m").fit(ROWS), "one of the columns"),
        (lambda model: MapScan((4, 4), resonance=0).fit(ROWS).test(ROWS[:100]), "too few events"),
    ],
)
def test_bad_input_is_refused(model, call, message):
    with pytest.raises(HepsomError, match=message):
        call(model)
