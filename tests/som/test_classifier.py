from unittest.mock import Mock

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit, ndtr
from sklearn.datasets import load_wine
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from hepsom import SOM, SOMClassifier
from hepsom.som.classifier import soft_loss
from hepsom.som.errors import MapError

SHIFT = 1.5


def two_normals(rows, seed, share=0.5):
    """The classes differ in the first of ten features alone. Its unit is the smallest."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < share).astype(int)
    X = random.normal(size=(rows, 10))
    X[:, 0] += SHIFT * y
    return X * np.logspace(0, 6, 10), y


@pytest.fixture(scope="module")
def fitted():
    return SOMClassifier((15, 15)).fit(*two_normals(40_000, 0, share=0.1))


def test_passes_scikit_learns_checks():
    reason = {"check_sample_weight_equivalence_on_dense_data": "a heavy row is less evidence than its copies"}
    results = check_estimator(SOMClassifier((5, 6), 6), on_skip=None, expected_failed_checks=reason)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_it_finds_the_feature_that_matters_and_comes_close_to_the_best_possible(fitted):
    X, y = two_normals(20_000, 1)
    assert fitted.relevance_[0] > 2 * fitted.relevance_[1:].max()
    assert roc_auc_score(y, fitted.predict_proba(X)[:, 1]) > ndtr(SHIFT / np.sqrt(2)) - 0.01
    plain = SOMClassifier((15, 15), learn_relevance=False).fit(*two_normals(40_000, 0, share=0.1))
    assert roc_auc_score(y, plain.predict_proba(X)[:, 1]) < ndtr(SHIFT / np.sqrt(2)) - 0.02


def test_probabilities_are_those_of_bayes_rule_at_the_training_shares(fitted):
    X, _ = two_normals(20_000, 1, share=0.1)
    true = expit(SHIFT * X[:, 0] - SHIFT**2 / 2 + np.log(1 / 9))
    assert np.abs(fitted.predict_proba(X)[:, 1] - true).mean() < 0.015


def test_weights_set_the_shares():
    X, y = two_normals(20_000, 0)
    weighted = SOMClassifier((10, 10)).fit(X, y, np.where(y, 1e-9, 9e-9))
    assert weighted.predict_proba(two_normals(20_000, 1, share=0.1)[0])[:, 1].mean() == pytest.approx(
        0.1, abs=0.01
    )


def test_classes_that_no_single_feature_tells_apart():
    X = np.random.default_rng(0).uniform(-1, 1, (6000, 6))
    y = np.where(X[:, 2] * X[:, 4] > 0, "same", "opposite")
    assert SOMClassifier((15, 15)).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.93


def test_three_classes_and_far_fewer_rows_than_nodes():
    assert cross_val_score(SOMClassifier(), *load_wine(return_X_y=True), cv=3).mean() > 0.9


def test_the_gradient_is_that_of_the_loss():
    random = np.random.default_rng(0)
    given = (
        random.normal(size=(50, 4)),
        random.dirichlet(np.ones(50)),
        random.normal(size=(7, 4)),
        random.random((50, 7)),
    )
    scales = random.random(4)
    numerical = approx_fprime(scales, lambda x: soft_loss(x, *given)[0], 1e-7)
    assert soft_loss(scales, *given)[1] == pytest.approx(numerical, abs=1e-5)


def test_a_file_and_more_threads_give_the_same_probabilities(fitted, tmp_path):
    X, y = two_normals(40_000, 0, share=0.1)
    SOMClassifier((15, 15), n_jobs=2).fit(X, y).save(tmp_path / "classifier")
    loaded = SOMClassifier.load(tmp_path / "classifier")
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    assert loaded.get_params() == fitted.get_params() | {"n_jobs": 2}

    SOM((2, 2), 1).fit(X).save(tmp_path / "map")
    with pytest.raises(MapError, match="is a plain map"):
        SOMClassifier.load(tmp_path / "map")


@pytest.mark.parametrize(
    ("X", "y", "weight", "message"),
    [
        ([[0.0], [np.nan]], [0, 1], None, "NaN at row 1, column 0"),
        ([[0.0], [1.0]], [1, 1], None, "1 class"),
        ([[0.0], [1.0]], [0, 1], [1, 0], "1 class"),
        ([[0.0], [1.0]], [0, 1], [1, -1], "negative_weights"),
        ([[0.0], [1.0]], [0.5, 1.7], None, "continuous"),
    ],
)
def test_bad_input_is_named(X, y, weight, message):
    with pytest.raises(MapError, match=message):
        SOMClassifier((2, 2)).fit(X, y, weight)


def spoilt(X, share, values, columns=(0,)):
    random, X = np.random.default_rng(1), X.copy()
    for column in columns:
        for value in values:
            X[random.random(len(X)) < share, column] = value
    return X


NORMAL = np.random.default_rng(0).normal(size=(6000, 4))


@pytest.mark.parametrize(
    ("clean", "share", "values", "columns"),
    [
        (NORMAL, 0.0013, [-999], [0]),
        (NORMAL, 0.3, [-999], [0, 1, 2, 3]),
        (NORMAL, 0.6, [-999], [0]),
        (NORMAL, 0.2, [-999, 9999], [0, 1]),
        (NORMAL, 0.002, [9.97e36, -1e308], [0, 1]),
        (NORMAL + 1.7e9, 0.002, [0], [0, 1]),
        (300 - 100 * np.log(ndtr(NORMAL)), 0.3, [-999], [0, 1]),
        (NORMAL, 0.3, [-9], [0, 1]),
        (1 / ndtr(NORMAL), 0, [], []),
    ],
    ids=["few", "every feature", "most rows", "two kinds", "huge", "offset", "near", "nearer", "power law"],
)
def test_placeholders_and_heavy_tails_cost_little_accuracy(clean, share, values, columns):
    X, y = spoilt(clean, share, values, columns), clean[:, 0] > np.median(clean[:, 0])
    right = SOMClassifier((15, 15)).fit(X[:3000], y[:3000]).predict(X[3000:]) == y[3000:]
    assert right[X[3000:, 0] == clean[3000:, 0]].mean() > 0.97


def test_a_placeholder_can_itself_tell_the_classes_apart():
    X = spoilt(NORMAL, 0.05, [-999])
    assert SOMClassifier((10, 10)).fit(X[:3000], X[:3000, 0] == -999).score(X, X[:, 0] == -999) > 0.998


def test_an_outlier_in_a_new_row_leaves_its_other_features_to_decide(fitted):
    X, y = two_normals(5000, 1)
    X[:, 3] = np.resize([-9e9, 9.97e36], len(X))
    assert roc_auc_score(y, fitted.predict_proba(X)[:, 1]) > ndtr(SHIFT / np.sqrt(2)) - 0.03


def test_a_refit_that_is_refused_or_interrupted_leaves_the_old_classifier(monkeypatch):
    X, y = NORMAL[:500], NORMAL[:500, 0] > 0
    classifier = SOMClassifier((4, 4), 3).fit(X, y)
    before = classifier.predict_proba(X), classifier.predict(X)
    with pytest.raises(MapError, match="1 class"):
        classifier.fit(X[:, :2], np.full(len(X), "one"))
    monkeypatch.setattr(SOM, "fit_with", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(X * 50 + 7, np.where(y, "b", "a"))
    np.testing.assert_equal((classifier.predict_proba(X), classifier.predict(X)), before)


def test_masked_entries_are_not_read_as_numbers(fitted):
    X = np.ma.masked_equal(np.eye(10), 1)
    for method in (fitted.predict, lambda X: SOMClassifier().fit(X, np.arange(10) % 2)):
        with pytest.raises(MapError, match="masked"):
            method(X)


def test_the_trend_comes_near_the_true_probability_and_is_saved(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(12_000, 4))
    truth = 1 / (1 + np.exp(2 - 2 * X[:, 0] - 0.5 * X[:, 1] * X[:, 2] - 0.4 * X[:, 3]))
    y = random.random(len(X)) < truth
    plain, trended = (SOMClassifier((12, 12), trend=on).fit(X[:10_000], y[:10_000]) for on in (False, True))
    errors = [np.abs(one.predict_proba(X[10_000:])[:, 1] - truth[10_000:]).mean() for one in (plain, trended)]
    assert errors[1] < min(0.025, errors[0] / 2)
    trended.save(tmp_path / "map.npz")
    assert (
        SOMClassifier.load(tmp_path / "map.npz").predict_proba(X).tolist()
        == trended.predict_proba(X).tolist()
    )
    with pytest.raises(ValueError, match="two classes"):
        SOMClassifier((3, 3), trend=True).fit(X, np.arange(len(X)) % 3)
