"""The update rule, schedules, weights, metrics and initial maps, against independent oracles."""

import numpy as np
import pytest
from minisom import MiniSom
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from hepsom.som import data
from hepsom.som.data import Dataset
from hepsom.som.estimator import SOM
from tests.som import twin

SHAPE = (6, 7)


@pytest.fixture
def X():
    random = np.random.default_rng(0)
    return (random.normal(size=(600, 4)) @ random.normal(size=(4, 4)) + 1).astype("f4").astype("f8")


@pytest.fixture
def start(X):
    return X[:42].reshape(*SHAPE, -1) * 0.9


def flat(som):
    return som.weights_.reshape(-1, som.n_features_in_)


@pytest.mark.parametrize(("sigma", "eta"), [(1.0, 1.0), (3.0, 1.0), (2.0, 0.4)])
def test_one_batch_update_matches_minisom(jets, sigma, eta):
    rows = jets[::4].astype(np.float64)
    oracle = MiniSom(*SHAPE, 13, sigma=sigma, learning_rate=eta, random_seed=1)
    oracle.random_weights_init(jets[1::4])
    ours = SOM(SHAPE, 1, sigma=sigma, learning_rate=eta, init=oracle.get_weights().copy()).fit(rows)
    oracle.train_batch_offline(rows, 1)
    np.testing.assert_allclose(ours.weights_, oracle.get_weights(), rtol=1e-10, atol=1e-14)
    assert ours.quantization_error(rows) == pytest.approx(oracle.quantization_error(rows), rel=1e-6)
    assert ours.topographic_error(rows) == pytest.approx(oracle.topographic_error(rows))


@pytest.mark.parametrize("toroidal", [False, True])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize(("schedule", "spaced"), [("linear", np.linspace), ("exponential", np.geomspace)])
def test_weighted_fit_and_its_history_match_the_twin(X, start, schedule, spaced, topology, toroidal):
    weights = np.random.default_rng(1).exponential(size=len(X))
    layout = {"topology": topology, "toroidal": toroidal}
    schedules = {"sigma": (1.5, 0.7), "learning_rate": (0.9, 0.3), "schedule": schedule}
    som = SOM(SHAPE, 4, init=start, track_topographic_error=True, **schedules, **layout)
    som.fit(X, sample_weight=weights)

    nodes, history = start.reshape(42, -1), []
    for sigma, eta in zip(spaced(1.5, 0.7, 4), spaced(0.9, 0.3, 4), strict=True):
        nodes = twin.batch_update(nodes, X, weights, twin.grid_distances(SHAPE, **layout), sigma, eta)
        distances = cdist(X, nodes)
        best, second = distances.argsort(axis=1)[:, :2].T
        errors = [distances.min(axis=1), ~twin.touching(SHAPE, **layout)[best, second]]
        history.append(np.average(errors, axis=1, weights=weights))
    np.testing.assert_allclose(flat(som), nodes, atol=1e-11)
    np.testing.assert_allclose(list(som.history_.values()), np.transpose(history), rtol=1e-6)
    np.testing.assert_array_equal(som.predict(X), best)
    np.testing.assert_allclose(
        [som.quantization_error(X, weights), som.topographic_error(X, weights)], history[-1], rtol=1e-6
    )


def test_mini_batches_follow_the_same_rule_on_the_papers_linear_schedule(X, start):
    som = SOM(SHAPE, 2, random_state=5, batch_size=250, sigma=(2, 0.5), init=start).fit(X)
    drawn = [batch.values for epoch in (0, 1) for batch in data.Batches(Dataset(X), 250, 5)(epoch)]
    assert [len(batch) for batch in drawn] == [250, 250, 100] * 2
    nodes = start.reshape(42, -1)
    for batch, sigma, eta in zip(drawn, np.linspace(2, 0.5, 6), np.linspace(1, 0, 6), strict=True):
        nodes = twin.batch_update(nodes, batch, 1, twin.grid_distances(SHAPE), sigma, eta, floor=350 / 599)
    np.testing.assert_allclose(flat(som), nodes, atol=1e-11)


def test_batches_of_one_row_give_the_online_rule(X, start):
    som = SOM(SHAPE, 1, batch_size=1, sigma=1, learning_rate=0.1, init=start).fit(X)
    nodes, on_grid = start.reshape(42, -1), twin.grid_distances(SHAPE)
    for batch in data.Batches(Dataset(X), 1, 0)(0):
        pull = np.exp(-(on_grid[cdist(batch.values, nodes).argmin()] ** 2) / 2)
        nodes = nodes + 0.1 * pull[:, None] * (batch.values - nodes)
    np.testing.assert_allclose(flat(som), nodes, atol=1e-11)


def test_batches_of_data_beyond_one_window_visit_each_row_once_and_mix(monkeypatch):
    monkeypatch.setattr(data, "_WINDOW_VALUES", 64 * 3 * 10)
    weights = np.where(np.arange(5003) % 7, 1.0, 0.0)
    drawn = [
        batch.values[:, 0] for batch in data.Batches(Dataset(np.arange(5003.0)[:, None], weights), 100, 0)(0)
    ]
    assert {len(batch) for batch in drawn[:-1]} == {100}
    np.testing.assert_array_equal(np.sort(np.concatenate(drawn)), np.flatnonzero(weights))
    assert all(0.2 < np.mean(batch < 2500) < 0.8 for batch in drawn)


def test_mahalanobis_distance_matches_scipy(X, start):
    weights = np.random.default_rng(1).exponential(size=len(X))
    metric = {"metric": "mahalanobis", "VI": np.linalg.inv(np.cov(X.T, aweights=weights, bias=True))}
    som = SOM(SHAPE, 1, sigma=1, init=start, metric="mahalanobis").fit(X, sample_weight=weights)
    nodes = twin.batch_update(start.reshape(42, -1), X, weights, twin.grid_distances(SHAPE), 1, **metric)
    np.testing.assert_allclose(flat(som), nodes, atol=1e-5)
    np.testing.assert_allclose(som.distance(X), cdist(X, nodes, **metric).min(axis=1), rtol=1e-4)
    assert som.history_["quantization_error"][-1] == pytest.approx(som.quantization_error(X, weights))


def test_mahalanobis_ignores_units_constant_columns_and_copies(X):
    som = SOM(SHAPE, 5, init="sample", metric="mahalanobis")
    plain = som.fit(X).distance(X)
    padded = np.column_stack([X * [1e-20, 1, 1e20, 1] + [0, 1e6, 0, 0], np.full(len(X), 0.1), 3 * X[:, 3]])
    np.testing.assert_allclose(som.fit(padded).distance(padded), plain, rtol=1e-3)
    np.testing.assert_allclose(flat(som)[:, 4], 0.1)


def test_cosine_distance_matches_scipy_and_ignores_length(X, start):
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    lengths = 10.0 ** np.random.default_rng(1).uniform(-200, 200, (len(X), 1))
    som = SOM(SHAPE, 1, sigma=1, init=start, metric="cosine").fit(X * lengths)
    nodes = twin.batch_update(
        unit(start.reshape(42, -1)), unit(X), 1, twin.grid_distances(SHAPE), 1, metric="cosine"
    )
    np.testing.assert_allclose(flat(som), unit(nodes), atol=1e-6)
    np.testing.assert_allclose(som.distance(X), cdist(X, nodes, "cosine").min(axis=1), atol=1e-6)
    assert som.history_["quantization_error"][-1] == pytest.approx(som.quantization_error(X))


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-30, 0), (1e-100, 0), (1e30, 0), (1e100, 0), (1, 1e10), (1, -1e10)]
)
def test_data_beyond_float32_give_the_same_map(X, start, scale, offset):
    plain = SOM(SHAPE, 2, init=start).fit(X)
    moved = SOM(SHAPE, 2, init=start * scale + offset).fit(X * scale + offset)
    np.testing.assert_allclose((moved.weights_ - offset) / scale, plain.weights_, atol=1e-4)
    assert moved.quantization_error(X * scale + offset) / scale == pytest.approx(
        plain.quantization_error(X), rel=1e-4
    )
    assert moved.history_["quantization_error"] / scale == pytest.approx(
        plain.history_["quantization_error"], rel=1e-4
    )


def test_one_huge_outlier_leaves_the_other_nodes_precise(X):
    rows = np.vstack([X[:, :1], [[1e12]]])
    som = SOM((1, 3), 1, sigma=0.01, init=np.reshape([-1, 1, 1e12], (1, 3, 1))).fit(rows)
    np.testing.assert_allclose(
        flat(som)[:2, 0], [X[X[:, 0] < 0, 0].mean(), X[X[:, 0] > 0, 0].mean()], rtol=1e-9
    )


def test_whole_weights_equal_repeated_rows(X):
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    rows = np.where(counts[:, None], X, 1e30)  # a row without weight has no say, even in the range
    weighted = SOM(SHAPE, 5).fit(rows, sample_weight=counts)
    np.testing.assert_array_equal(weighted.weights_, SOM(SHAPE, 5).fit(X.repeat(counts, axis=0)).weights_)


@pytest.mark.parametrize("batch_size", [None, 50])
@pytest.mark.parametrize("unit", [1e-200, 3e-7, 1e200])
def test_the_unit_of_the_weights_does_not_matter(X, batch_size, unit):
    weights = np.random.default_rng(1).exponential(size=len(X))
    first, second = (
        SOM(SHAPE, 3, batch_size=batch_size).fit(X, sample_weight=w) for w in (weights, weights * unit)
    )
    np.testing.assert_allclose(first.weights_, second.weights_, atol=1e-9)


def test_weights_too_small_to_resolve_never_throw_a_node_out_of_the_data():
    rows = np.linspace(0, 0.99, 400)[:, None]
    som = SOM((1, 400), 1, sigma=0.01, init=rows[None]).fit(rows, sample_weight=np.geomspace(1, 1e-40, 400))
    np.testing.assert_allclose(flat(som), rows, atol=0.01)


@pytest.mark.parametrize(("policy", "effective"), [("absolute", np.abs), ("drop", lambda w: w.clip(min=0))])
def test_negative_weights_follow_the_policy(X, policy, effective):
    weights = np.random.default_rng(1).normal(1, 1, len(X))
    som = SOM(SHAPE, 3, negative_weights=policy).fit(X, sample_weight=weights)
    expected = SOM(SHAPE, 3).fit(X, sample_weight=effective(weights))
    np.testing.assert_array_equal(som.weights_, expected.weights_)
    assert som.quantization_error(X, weights) == expected.quantization_error(X, effective(weights))


def initial(X, sample_weight=None, **parameters):
    return SOM(SHAPE, 1, learning_rate=0, schedule="linear", **parameters).fit(X, sample_weight=sample_weight)


def test_random_start_fills_the_range_of_the_data(X):
    share = (flat(initial(X)) - X.min(axis=0)) / np.ptp(X, axis=0)
    assert 0 <= share.min() < 0.05 and 0.95 < share.max() <= 1
    assert not np.array_equal(initial(X).weights_, initial(X, random_state=1).weights_)


def test_sample_start_takes_distinct_rows_by_weight(X):
    weights = np.repeat([0, 1e-6, 1], 200)
    distances = cdist(flat(initial(X, weights, init="sample")), X)
    assert not distances.min(axis=1).any()
    assert len(set(distances.argmin(axis=1))) == 42 and distances.argmin(axis=1).min() >= 400


def test_pca_start_spans_the_two_principal_axes(X):
    pca, weights = PCA(2).fit(X), initial(X, init="pca").weights_
    np.testing.assert_allclose(weights.mean(axis=(0, 1)), pca.mean_)
    sides = np.array([weights[0, -1] - weights[0, 0], weights[-1, 0] - weights[0, 0]])
    deviations = np.sqrt(pca.explained_variance_ * (len(X) - 1) / len(X))
    np.testing.assert_allclose(np.abs(sides @ pca.components_.T), np.diag(2 * deviations), atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
@pytest.mark.parametrize("init", ["random", "sample", "pca"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 4)])
@pytest.mark.parametrize("rows", [[[2.0, -1.0]], [[3.0]] * 40], ids=["one row", "one value"])
def test_a_single_point_draws_every_node(rows, shape, init, metric):
    som = SOM(shape, 2, init=init, metric=metric, track_topographic_error=True).fit(rows)
    point = np.array(rows[0]) / (np.linalg.norm(rows[0]) if metric == "cosine" else 1)
    np.testing.assert_allclose(flat(som), np.tile(point, (shape[0] * shape[1], 1)), rtol=1e-6)
    assert som.quantization_error(rows) < 1e-6
    assert som.topographic_error(rows) == som.history_["topographic_error"][-1] == 0


def test_nodes_out_of_every_rows_reach_stay_where_they_are():
    start = np.arange(200.0).reshape(1, 200, 1)
    som = SOM((1, 200), 1, sigma=1, init=start).fit([[0.0], [0.25]])
    np.testing.assert_allclose(som.weights_[0, :20], 0.125)
    np.testing.assert_array_equal(som.weights_[0, 30:], start[0, 30:])


@pytest.mark.parametrize("batch_size", [None, 500])
def test_jets_give_an_ordered_map(jets, batch_size):
    som = SOM((15, 18), 20, batch_size=batch_size).fit(jets)
    assert som.quantization_error(jets) < 0.5 * np.linalg.norm(jets - jets.mean(axis=0), axis=1).mean()
    assert som.topographic_error(jets) < 0.1
