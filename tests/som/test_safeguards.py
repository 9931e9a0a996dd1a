"""A map of rows with outliers is usable and reports its true error, or is refused."""

from itertools import product

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy.spatial.distance import cdist

from hepsom import SOM
from hepsom.som.errors import MapError

CLEAN = np.random.default_rng(0).normal(size=(3000, 4))
METHODS = [{}, {"init": "pca"}, {"init": "sample"}, {"batch_size": 500}, {"metric": "mahalanobis"}]


def with_value(value, rows):
    X = CLEAN.copy()
    X[:rows, 2] = value
    return X


def offset_with_zeros():
    return np.vstack([CLEAN + 1.7e9, np.zeros(4)])


@pytest.mark.parametrize("method", [*METHODS, {"spread": 0.7}], ids=str)
@pytest.mark.parametrize(
    "X",
    [with_value(9.97e36, 1), with_value(9.97e36, 1800), offset_with_zeros()],
    ids=["one fill value", "many fill values", "offset"],
)
def test_rows_that_float32_cannot_tell_apart_are_refused(X, method):
    with pytest.raises(MapError, match=r"Column \d of X .* runs from .* Drop such rows"):
        SOM((10, 10), 10, **method).fit(X)


@pytest.mark.parametrize("wrap", [np.float32, zarr.array, lambda X: da.from_array(X, chunks=700)])
def test_a_refusal_names_the_column_and_keeps_the_old_map(wrap):
    som = SOM((4, 4), 10).fit(CLEAN)
    before = som.predict(CLEAN)
    for value in (9.97e36, 1e8):  # refused before training, and after it
        with pytest.raises(MapError, match="Column 2"):
            som.fit(wrap(with_value(value, 1)))
    np.testing.assert_array_equal(som.predict(CLEAN), before)


@pytest.mark.parametrize(
    ("method", "rows"), [*product(METHODS[:-1], [3, 900, 1800]), (METHODS[-1], 3)], ids=str
)
def test_placeholders_leave_a_usable_map(method, rows):
    som = SOM((12, 12), 20, **method).fit(with_value(-999, rows))
    nodes = som.weights_.reshape(-1, 4)[som.predict(CLEAN[rows:])]
    assert len(np.unique(nodes, axis=0)) > 30
    assert np.linalg.norm(nodes - CLEAN[rows:], axis=1).mean() < 1.25  # one node would give 1.88


def test_the_error_is_the_true_one_with_outliers_in_training_and_in_new_rows():
    som = SOM((12, 12), 20).fit(with_value(-999, 3))
    for X in (with_value(-999, 3), with_value(1e12, 5)):
        np.testing.assert_allclose(som.distance(X), cdist(X, som.weights_.reshape(-1, 4)).min(axis=1), 1e-4)


def test_outliers_do_not_decide_the_covariance():
    som = SOM((12, 12), 20, metric="mahalanobis").fit(with_value(-999, 3))
    nodes = som.weights_.reshape(-1, 4)[som.predict(CLEAN)]
    np.testing.assert_allclose(som.distance(CLEAN), np.linalg.norm(CLEAN - nodes, axis=1), rtol=0.05)


def test_rows_of_all_but_one_direction_are_refused_but_multiples_of_one_row_are_not():
    with pytest.raises(MapError, match="nearly one direction"):
        SOM((5, 5), 5, metric="cosine").fit(CLEAN + 1.7e9)
    multiples = np.outer(np.abs(CLEAN[:, 0]), [0.1, 0.7, 3])
    assert SOM((5, 5), 5, metric="cosine").fit(multiples).quantization_error(multiples) < 1e-12


def test_outliers_may_not_stop_growth_or_drag_a_whole_map():
    with pytest.raises(MapError, match="drags the map"):
        SOM((12, 12), 20, spread=0.7).fit(with_value(-99999, 4))
    two_values = with_value(0, 3000)
    two_values[:900, 2] = 2.0**40
    with pytest.raises(MapError, match="Column 2"):
        SOM((4, 4), 10).fit(two_values)


def test_an_outlier_without_weight_is_harmless():
    weight = np.arange(3000) > 0
    maps = [SOM((4, 4), 5).fit(X, sample_weight=weight).weights_ for X in (CLEAN, with_value(9.97e36, 1))]
    np.testing.assert_array_equal(*maps)
