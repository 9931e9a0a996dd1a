"""`SOMClassifier`: a supervised self-organizing map, and how it learns which features count."""

import warnings
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from hepsom.som.archive import PathLike, restored, storable
from hepsom.som.engines import LocalEngine
from hepsom.som.errors import MapError
from hepsom.som.estimator import SOM, as_dataset, refuse_gaps
from hepsom.som.locator import ClassifierLocator, ClassifierUnits, TrendScorer, trend_terms
from hepsom.som.outliers import usual_range
from hepsom.som.settings import check_memory, check_seed, check_settings, check_threads
from hepsom.som.votes import balanced, node_probabilities, node_votes, votes_of_others

MAX_CLASSES = 1000
# Small maps on few rows find the features' scales, in rounds. Beyond these numbers, rows are drawn by weight.
PILOT_ROUNDS, PILOT_SIDE, PILOT_EPOCHS = 3, 20, 12
PILOT_ROWS, SCALE_ROWS, ROWS_A_NODE = 30_000, 10_000, 50
FIRST_SCALE = 0.7
_FLOATS = (np.float64, np.float32)
_STORED = ("classes_", "usual_range_", "mean_", "spread_", "relevance_", "node_probabilities_")
_STORED_WITH_TREND = ("node_log_odds_", "trend_")
RELEVANCE_STEPS = 10
# The trend multiplies only the most relevant features with each other. It is fitted to so many rows.
TREND_FEATURES, TREND_ROWS, TREND_STEPS = 10, 50_000, 10
# The ridge penalty holds the trend's coefficients near 0, and that of the node's log odds far less.
TREND_FREEDOM, TREND_NODE_UNIT = 0.03, 10
_LEAST_EXPONENT = -60  # keeps float32 clear of subnormal numbers, which are slow


class SOMClassifier(ClassifierMixin, BaseEstimator):
    """A map laid out to tell classes apart, whose nodes each hold the class probabilities of their rows.

    Features are standardised, and then stretched by how much they help; they need no scaling beforehand.
    Outliers and placeholders such as -999 decide no scale. Every class gets an equal say in where the nodes
    lie, however rare it is. The rows are held in memory.

    Parameters
    ----------
    shape, epochs, random_state, n_jobs, negative_weights : as for `SOM`.
    learn_relevance : whether to stretch the features. If not, they count equally.
    trend : for two classes, whether to add a quadratic in the features to the node's log odds. It restores
        what a sheet of nodes cannot resolve, and the probability then varies within a node.

    Attributes
    ----------
    classes_ : the labels, in the order of the columns of `predict_proba`.
    som_ : the `SOM`, in the units of (X - mean_) / spread_ * relevance_.
    usual_range_ : (2, features). Values outside it are first pulled to a little beyond it.
    relevance_ : for each feature, the length of one standard deviation in the map's distance.
    node_probabilities_ : (rows, columns, classes).
    """

    def __init__(
        self,
        shape: tuple[int, int] = (60, 70),
        epochs: int = 20,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = 1,
        *,
        learn_relevance: bool = True,
        trend: bool = False,
        negative_weights: str = "refuse",
    ) -> None:
        self.shape = shape
        self.epochs = epochs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.learn_relevance = learn_relevance
        self.trend = trend
        self.negative_weights = negative_weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on rows X with labels y. A fit that is refused or interrupted changes nothing."""
        trained = copy(self)
        trained._train(X, y, sample_weight)
        self.__dict__ = trained.__dict__
        return self

    def _train(self, X: Any, y: Any, sample_weight: Any) -> None:
        grid = check_settings(
            SOM(self.shape, self.epochs, negative_weights=self.negative_weights).get_params()
        ).grid
        random = np.random.default_rng(check_seed(self.random_state))
        rows, labels, given = self._labelled_rows(X, y, sample_weight)
        check_memory(grid, rows.shape[1])
        self.classes_, label = np.unique(labels, return_inverse=True)
        if not 2 <= len(self.classes_) <= MAX_CLASSES:
            raise MapError(
                f"y has {len(self.classes_)} class(es) among the rows with weight, "
                f"but a classifier needs from 2 to {MAX_CLASSES}."
            )
        if self.trend and len(self.classes_) > 2:
            raise MapError(f"trend=True is for two classes, and y has {len(self.classes_)}.")
        weight = balanced(label, given)

        self.usual_range_ = np.array(usual_range(rows, weight))
        drawn, drawn_weight = _drawn(random, weight, PILOT_ROWS)
        self.mean_, self.spread_ = _mean_and_spread(rows[drawn], drawn_weight, *self.usual_range_)
        self.relevance_ = np.full(rows.shape[1], FIRST_SCALE)
        for _ in range(PILOT_ROUNDS if self.learn_relevance else 0):
            self.relevance_ = self._better_relevance(rows, label, weight, random)

        self.som_ = self._map(
            self.shape, self.epochs, rows, *_drawn(random, weight, ROWS_A_NODE * grid.n_nodes)
        )
        node, totals = self._nodes_of(rows), np.bincount(label, given / given.max())
        votes = node_votes(grid, node, label, weight, len(self.classes_))
        if self.trend:
            drawn, drawn_weight = _drawn(random, weight, TREND_ROWS)
            others = votes_of_others(votes, node[drawn], label[drawn], weight[drawn])
            slope, self.trend_ = self._fitted_trend(rows[drawn], others, label[drawn], drawn_weight)
            self.node_log_odds_ = slope * np.log(votes[:, 1] / votes[:, 0]) + np.log(totals[1] / totals[0])
        votes = votes / votes.sum(axis=1, keepdims=True) * totals
        self.node_probabilities_ = (votes / votes.sum(axis=1, keepdims=True)).reshape(
            grid.rows, grid.cols, -1
        )

    def locator(self) -> ClassifierLocator:
        """A small picklable object whose `nearest(rows)` gives nodes and distances without scikit-learn."""
        check_is_fitted(self, "som_")
        return ClassifierLocator(self._units(), self.som_.locator())

    def scorer(self) -> TrendScorer:
        """With `trend`: a small picklable function from rows to the second class' probability."""
        check_is_fitted(self, "trend_")
        return TrendScorer(self.locator(), self.node_log_odds_, self.trend_)

    def predict_node(self, X: Any) -> np.ndarray:
        """Each row's best node, as `row * columns + column`."""
        return self._nodes_of(self._checked(X))

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "node_probabilities_")
        refuse_gaps(X, "X")
        try:
            return validate_data(self, X, reset=False, dtype=_FLOATS, ensure_all_finite=False)
        except ValueError as error:
            raise MapError(str(error)) from None

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), with the classes as common as they were in training, by weight."""
        if self.trend:
            second = self.scorer()(self._checked(X), check_threads(self.n_jobs))
            return np.column_stack([1 - second, second])
        node = self.predict_node(X)
        return self.node_probabilities_.reshape(-1, len(self.classes_))[node]

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def save(self, path: PathLike) -> None:
        """Write it as a map with metadata. Nothing is pickled."""
        check_is_fitted(self, "node_probabilities_")
        stored = {
            name: getattr(self, name)
            for name in (*_STORED, *_STORED_WITH_TREND, "feature_names_in_")
            if hasattr(self, name)
        }
        self.som_.save(path, {"classifier": stored, "parameters": storable(self.get_params())})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        som = SOM.load(path)
        try:
            kept = som.metadata_
            loaded = cls(**restored(kept["parameters"]))
            # A classifier that was saved without a range takes every value as it is.
            stored = {"usual_range_": np.outer([-np.inf, np.inf], np.ones(som.n_features_in_))}
            stored |= kept["classifier"]
            for name in _STORED + _STORED_WITH_TREND * loaded.trend:
                setattr(loaded, name, np.array(stored[name]))
            if "feature_names_in_" in kept["classifier"]:
                loaded.feature_names_in_ = np.array(kept["classifier"]["feature_names_in_"], dtype=object)
        except (KeyError, TypeError):
            raise MapError(f"{path} is a plain map, not a classifier. Open it with SOM.load.") from None
        loaded.som_, loaded.n_features_in_ = som, som.n_features_in_
        return loaded

    def _labelled_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those that have weight."""
        refuse_gaps(X, "X")
        refuse_gaps(y, "y")
        try:
            rows, labels = validate_data(self, X, y, dtype=_FLOATS, ensure_all_finite=False)
            check_classification_targets(labels)
        except ValueError as error:
            raise MapError(str(error)) from None
        weight = as_dataset(rows, sample_weight, self.negative_weights).read((0, len(rows))).weights
        if not weight.any():
            raise MapError("Every sample_weight is zero: no row is left to train on.")
        kept = slice(None) if weight.all() else weight > 0
        return rows[kept], labels[kept], weight[kept]

    def _units(self) -> ClassifierUnits:
        return ClassifierUnits(self.usual_range_, self.mean_, self.spread_, self.relevance_)

    def _nodes_of(self, rows: np.ndarray) -> np.ndarray:
        return self.locator().nearest(rows, check_threads(self.n_jobs))[0]

    def _map(
        self, shape: tuple[int, int], epochs: int, rows: np.ndarray, drawn: np.ndarray, weight: np.ndarray
    ) -> SOM:
        som = SOM(shape, epochs, n_jobs=self.n_jobs, init="pca", sigma=(max(max(shape) / 5, 1), 0.7))
        make_engine = partial(LocalEngine, threads=check_threads(self.n_jobs), cache_bytes=som.cache_mb * 1e6)
        # A feature that counts for nothing is meant to be lost in the rounding.
        return som.fit_with(make_engine, self._units().on_map(rows[drawn]), weight, safeguards=False)

    def _fitted_trend(
        self, rows: np.ndarray, votes: np.ndarray, label: np.ndarray, weight: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The factor on the nodes' log odds, and the quadratic form, from a ridge logistic regression."""
        terms = trend_terms(self._units(), rows)
        is_crossed = np.append(np.argsort(np.argsort(-self.relevance_)) < TREND_FEATURES, True)
        is_used = np.outer(is_crossed, is_crossed) | np.eye(len(is_crossed), dtype=bool)
        is_used[:, -1], is_used[-1, -1] = True, False
        first, second = np.nonzero(np.triu(is_used))
        log_odds = np.log(votes[:, 1] / votes[:, 0])
        table = np.column_stack([TREND_NODE_UNIT * log_odds, terms[:, first] * terms[:, second]])
        with threadpool_limits(1), warnings.catch_warnings():  # the last digits depend on the order of sums
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(
                C=TREND_FREEDOM, solver="newton-cholesky", max_iter=TREND_STEPS, tol=1e-3
            )
            model.fit(table, label, weight / weight.mean())
        form = np.zeros(is_used.shape)
        form[first, second], form[-1, -1] = model.coef_[0, 1:], model.intercept_[0]
        return TREND_NODE_UNIT * model.coef_[0, 0], form

    def _better_relevance(
        self, rows: np.ndarray, label: np.ndarray, weight: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Train a small map, and stretch the features so that rows lie nearer to nodes of their class."""
        side = int(np.clip(np.sqrt(len(rows) / 10), 2, PILOT_SIDE))
        drawn, drawn_weight = _drawn(random, weight, PILOT_ROWS)
        pilot = self._map((side, side), PILOT_EPOCHS, rows, drawn, drawn_weight)
        node = pilot.predict(self._units().on_map(rows[drawn]))
        votes = node_probabilities(pilot.grid_, node, label[drawn], drawn_weight, len(self.classes_))
        # The means of their rows stand for the nodes, as they hold even features that count for nothing.
        used, node = np.unique(node, return_inverse=True)
        sums = [
            np.bincount(node, drawn_weight * column) for column in self._units().standardised(rows[drawn]).T
        ]
        centres = np.stack(sums, axis=1) / np.bincount(node, drawn_weight)[:, None]
        drawn, drawn_weight = _drawn(random, weight, SCALE_ROWS)
        standard = self._units().standardised(rows[drawn])
        return improved_scales(self.relevance_, standard, drawn_weight, centres, votes[used].T[label[drawn]])


def _mean_and_spread(
    rows: np.ndarray, weight: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of each feature's usual values. If these rows show none that differ, the range stands in for them."""
    means, spreads = (low + high) / 2, np.where(high > low, high - low, 1)
    for feature, column in enumerate(rows.T):
        usual = (column >= low[feature]) & (column <= high[feature])
        values = column[usual].astype(np.float64)
        if usual.any() and np.ptp(values) > 0:
            means[feature] = np.average(values, weights=weight[usual])
            variance = np.average(((values - means[feature]) / spreads[feature]) ** 2, weights=weight[usual])
            spreads[feature] *= np.sqrt(variance)
    return means, spreads


def _drawn(random: np.random.Generator, weight: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many rows, with weights under which they stand for all."""
    if len(weight) <= most:
        return np.arange(len(weight)), weight
    passed = np.cumsum(weight)
    rows, copies = np.unique(np.searchsorted(passed, random.random(most) * passed[-1]), return_counts=True)
    return rows, copies.astype(np.float64)


def improved_scales(
    scales: np.ndarray, rows: np.ndarray, weight: np.ndarray, nodes: np.ndarray, agreement: np.ndarray
) -> np.ndarray:
    """A few quasi-Newton steps down `soft_loss`."""
    arrays = tuple(array.astype(np.float32) for array in (rows, weight / weight.sum(), nodes, agreement))
    with threadpool_limits(1):  # the last digits depend on the order of sums
        optimum = minimize(
            soft_loss, scales, args=arrays, jac=True, method="L-BFGS-B", options={"maxiter": RELEVANCE_STEPS}
        )
    return np.abs(optimum.x)


def soft_loss(
    scales: np.ndarray, rows: np.ndarray, weight: np.ndarray, nodes: np.ndarray, agreement: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log loss and its gradient when each row is shared among the nodes as exp(-scaled distance^2).

    `agreement[i, k]` is node k's probability for the label of row i.
    """
    stretched = nodes * (scales**2).astype(nodes.dtype)
    shares = 2 * rows @ stretched.T - (stretched * nodes).sum(axis=1)
    shares -= shares.max(axis=1, keepdims=True)
    np.exp(np.maximum(shares, _LEAST_EXPONENT, out=shares), out=shares)
    shares /= shares.sum(axis=1, keepdims=True)
    right = np.einsum("ik,ik->i", shares, agreement)
    pull = shares * (weight[:, None] - agreement * (weight / right)[:, None])
    gradient = 2 * scales * (2 * (rows * (pull @ nodes)).sum(axis=0) - pull.sum(axis=0) @ nodes**2)
    return -float(weight.astype(np.float64) @ np.log(right)), gradient
