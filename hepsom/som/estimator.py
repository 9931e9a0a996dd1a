"""`SOM`: the self-organizing map as a scikit-learn estimator, and the checks of what a caller passes."""

from collections.abc import Callable
from copy import copy
from dataclasses import asdict
from functools import partial
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from hepsom.som.archive import Checkpoint, PathLike, read_archive, restored, storable, write_archive
from hepsom.som.data import Batches, Dataset
from hepsom.som.engines import Engine, LocalEngine
from hepsom.som.errors import MapError
from hepsom.som.grid import Grid
from hepsom.som.locator import LocatedRows, Locator
from hepsom.som.nearest import LivingNodes
from hepsom.som.safeguards import refuse_dragged, refuse_unresolved
from hepsom.som.settings import check_cache, check_memory, check_seed, check_settings, check_threads, choice
from hepsom.som.space import Space
from hepsom.som.training import TrainingState, first_nodes, initial_nodes, set_up, train

# Named, not imported: the map needs no dask unless its caller brings a dask array.
_DASK_ENGINE = "hepsom.cluster.training:active_engine"
_ERRORS = ("quantization_error", "topographic_error")
_MANY_ROWS = 100


class SOM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A self-organizing map with an exact, pruned search for each row's best node.

    Rows may be a numpy, zarr or dask array, and are used as given: scale them first. One seed gives one
    map, bit for bit, however the rows are chunked and however many threads or workers share them.

    Parameters
    ----------
    shape : (rows, columns) of the grid. Node `row * columns + column` is the label that `predict` gives.
    epochs : passes over the data.
    random_state : seed of the initial weights and of the order of mini-batches.
    n_jobs : threads; -1 for every CPU.
    batch_size : rows in one update, or None for all of them. The paper uses 500.
    sigma : (start, end) width of the Gaussian neighbourhood, in grid steps. None runs from 2/7 of the
        longer side to 1, which is 20 to 1 on the default grid.
    learning_rate : (start, end). None is 1 throughout for a full batch; for mini-batches it falls from 1
        to 0, or to 0.01 on an exponential schedule.
    schedule : "linear" or "exponential" from start to end. "auto" is exponential for a full batch and
        linear for mini-batches.
    init : "random" (uniform over the range of the data), "sample", "pca", or an array like `weights_`.
    topology : "rectangular", with eight neighbours a node, or "hexagonal", with six.
    toroidal : whether opposite edges join.
    metric : "euclidean", "cosine" (1 - cos) or "mahalanobis" (by the covariance of the training rows).
    spread : between 0 and 1, makes a growing map (GSOM) that starts from 2 x 2 nodes and has `shape` as
        its room. The higher it is, the more nodes it grows.
    negative_weights : "refuse" them, train on their "absolute" size, or "drop" their rows.
    track_topographic_error : whether `history_` holds it too, at the cost of a slower search.
    cache_mb : memory, for each process, in which sorted rows are kept between epochs. The rest are read
        again in every epoch.

    Attributes
    ----------
    weights_ : (rows, columns, features), in the units of the data.
    alive_ : (rows, columns), the nodes that can win a row: all, unless the map grew.
    history_ : "quantization_error" and, if tracked, "topographic_error" after each epoch.
    grid_ : the layout of the nodes.
    metadata_ : what was given to `save`, on a loaded map.
    """

    def __init__(
        self,
        shape: tuple[int, int] = (60, 70),
        epochs: int = 50,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = 1,
        *,
        batch_size: int | None = None,
        sigma: float | tuple[float, float] | None = None,
        learning_rate: float | tuple[float, float] | None = None,
        schedule: str = "auto",
        init: str | np.ndarray = "random",
        topology: str = "rectangular",
        toroidal: bool = False,
        metric: str = "euclidean",
        spread: float | None = None,
        negative_weights: str = "refuse",
        track_topographic_error: bool = False,
        cache_mb: float = 256,
    ) -> None:
        self.shape = shape
        self.epochs = epochs
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.batch_size = batch_size
        self.sigma = sigma
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.init = init
        self.topology = topology
        self.toroidal = toroidal
        self.metric = metric
        self.spread = spread
        self.negative_weights = negative_weights
        self.track_topographic_error = track_topographic_error
        self.cache_mb = cache_mb

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: PathLike | None = None,
        on_epoch: Callable[[int], object] | None = None,
    ) -> Self:
        """Train on X, of shape (rows, features). A dask array stays on the active client's workers.

        `checkpoint` names a file that is written after each epoch; if it exists, the fit resumes from it.
        `on_epoch` is called with the number of epochs done.
        """
        make_engine = partial(LocalEngine, threads=self._threads(), cache_bytes=check_cache(self.cache_mb))
        if hasattr(X, "__dask_graph__"):
            make_engine = resolve_name(_DASK_ENGINE)(self.cache_mb) or make_engine
        return self.fit_with(make_engine, X, sample_weight, checkpoint, on_epoch)

    def fit_with(
        self,
        make_engine: Callable[[Dataset], Engine],
        X: Any,
        sample_weight: Any = None,
        checkpoint: PathLike | None = None,
        on_epoch: Callable[[int], object] | None = None,
        *,
        safeguards: bool = True,
    ) -> Self:
        """`fit`, with the map-reduce over rows left to an engine of the caller's.

        A caller that has dealt with outliers itself can do without the `safeguards` against them.
        """
        settings, seed = check_settings(self.get_params()), check_seed(self.random_state)
        dataset = as_dataset(X, sample_weight, settings.negative_weights)
        match_features(copy(self), X, dataset, reset=True)  # on a copy: a fit that fails changes nothing
        if not dataset.n_rows:
            raise MapError(f"X has shape {dataset.values.shape}: there is no row to train on.")
        check_memory(settings.grid, dataset.n_features, self._threads())
        store = None
        if checkpoint is not None:
            store = Checkpoint(checkpoint, settings, seed, any_seed=self.random_state is None)
            seed = store.seed

        engine = make_engine(dataset)
        setup, drawn = set_up(engine, settings)
        if safeguards:
            refuse_unresolved(setup, drawn)
        state = store.resume(setup.summary) if store else None
        alive = first_nodes(setup.grid) if setup.grows else np.ones(setup.grid.n_nodes, dtype=bool)
        state = state or TrainingState(initial_nodes(engine, setup, settings.init, seed), [], alive)
        batches = Batches(dataset, settings.batch_size, seed) if settings.batch_size else None
        epochs = train(state, setup, settings, engine.resident(setup.prepare), batches)
        for state in epochs:
            if store:
                store.save(state)
            if on_epoch:
                on_epoch(len(state.errors))
        if safeguards:
            locator = Locator(LivingNodes.of(state.nodes, state.alive), setup.space)
            refuse_dragged(setup, drawn, locator, state.errors[0][0])

        match_features(self, X, dataset, reset=True)
        self.metadata_: dict[str, Any] = {}
        self.grid_, self._space = setup.grid, setup.space
        self.weights_ = setup.space.outward(state.nodes).reshape(setup.grid.rows, setup.grid.cols, -1)
        self.alive_ = state.alive.reshape(setup.grid.rows, setup.grid.cols)
        self.history_ = dict(zip(_ERRORS, np.array(state.errors).T, strict=False))
        return self

    def nearest(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `distance` together, for the cost of one."""
        return self.locator().nearest(self._dataset(X), self._threads())

    def locator(self) -> Locator:
        """The map as it stands, as a small picklable object whose `nearest(rows)` needs no scikit-learn."""
        return Locator(LivingNodes.of(self._nodes(), self.alive_.ravel()), self._space)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's best node, as `row * columns + column`. Ties go to the lowest node."""
        return self.nearest(X)[0]

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def transform(self, X: Any) -> np.ndarray:
        """(rows, 2): the vertical and horizontal position of each row's best node, in grid steps."""
        best = self.predict(X)
        return self.grid_.positions()[best]

    def distance(self, X: Any) -> np.ndarray:
        """Each row's distance to its best node, in the map's metric."""
        return self.nearest(X)[1]

    def quantization_error(self, X: Any, sample_weight: Any = None) -> float:
        """The mean distance from a row to its best node."""
        return self._mean(X, sample_weight, lambda part: part.distance)

    def topographic_error(self, X: Any, sample_weight: Any = None) -> float:
        """The share of rows whose best and second-best nodes are not neighbours."""
        return self._mean(X, sample_weight, lambda part: self.grid_.apart(part.best, part.second), two=True)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the quantization error, so that more is better."""
        return -self.quantization_error(X, sample_weight)

    def u_matrix(self) -> np.ndarray:
        """(rows, columns): each node's mean distance to its living neighbours, in the map's metric."""
        nodes = self._nodes()
        return self.grid_.mean_neighbour_gap(nodes, self.alive_.ravel(), self._space.distance)

    def neighbours(self) -> list[np.ndarray]:
        """For each node, the nodes that touch it on the grid."""
        check_is_fitted(self)
        return self.grid_.neighbours()

    def save(self, path: PathLike, metadata: dict[str, Any] | None = None) -> None:
        """Write the map to exactly this path, with any JSON `metadata`. A loaded map keeps its own."""
        check_is_fitted(self)
        header = {
            "parameters": storable(self.get_params()),
            "grid": asdict(self.grid_),
            "space": asdict(self._space),
            "history": self.history_,
            "feature_names": getattr(self, "feature_names_in_", None),
            "metadata": self.metadata_ if metadata is None else metadata,
        }
        write_archive(path, "map", header, {"weights": self.weights_, "alive": self.alive_})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a map that `save` wrote. No code in the file can run."""
        header, arrays = read_archive(path, "map")
        try:
            som = cls(**restored(header["parameters"]))
            som.grid_ = Grid(**header["grid"])
            space = header["space"]
            som._space = Space(
                space.pop("metric"), **{name: np.array(space[name]) for name in space if space[name]}
            )
            som.n_features_in_ = len(som._space.origin)
            som.weights_ = arrays["weights"]
            som.alive_ = arrays.get("alive", np.ones(som.weights_.shape[:2], dtype=bool))
            som.history_ = {name: np.array(values) for name, values in header["history"].items()}
            som.metadata_ = header["metadata"]
            if header["feature_names"] is not None:
                som.feature_names_in_ = np.array(header["feature_names"], dtype=object)
            som._nodes()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise MapError(f"The map {path} is incomplete ({error}). Restore it or train again.") from None
        return som

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    @property
    def _n_features_out(self) -> int:
        check_is_fitted(self)
        return 2

    def _threads(self) -> int:
        return check_threads(self.n_jobs)

    def _nodes(self) -> np.ndarray:
        """`weights_` as they stand now, in the working space."""
        check_is_fitted(self)
        expected = (self.grid_.rows, self.grid_.cols, self.n_features_in_)
        if self.weights_.shape != expected or not np.isfinite(self.weights_).all():
            raise MapError(f"weights_ must be finite and of shape {expected}.")
        return self._space.inward(self.weights_.reshape(self.grid_.n_nodes, -1), name="weights_")

    def _dataset(self, X: Any, sample_weight: Any = None) -> Dataset:
        dataset = as_dataset(X, sample_weight, choice("negative_weights", self.negative_weights))
        match_features(self, X, dataset, reset=False)
        return dataset

    def _mean(
        self, X: Any, sample_weight: Any, value: Callable[[LocatedRows], np.ndarray], two: bool = False
    ) -> float:
        total = weight = 0.0
        for part in self.locator().locate(self._dataset(X, sample_weight), self._threads(), two=two):
            total += float((part.weights * value(part)).sum())
            weight += float(part.weights.sum())
        if not weight:
            raise MapError("There is no row with weight to average over.")
        return total / weight


def _is_lazy(array: Any) -> bool:
    """zarr, dask and HDF5 arrays are chunked, and are read only when sliced."""
    return all(hasattr(array, name) for name in ("chunks", "shape", "dtype"))


def _as_array(array: Any, name: str, ndim: int) -> Any:
    refuse_gaps(array, name)
    if not _is_lazy(array):
        try:
            # Values are checked chunk by chunk, where the row and column can be named.
            array = check_array(
                array, ensure_2d=ndim == 2, ensure_all_finite=False, ensure_min_samples=0, input_name=name
            )
        except ValueError as error:
            raise MapError(str(error)) from None
    if np.isnan(array.shape).any():
        raise MapError(f"The chunk sizes of {name} are unknown. Call {name}.compute_chunk_sizes() first.")
    if len(array.shape) != ndim or 0 in array.shape[1:]:
        expected = "(rows, features)" if ndim == 2 else "(rows,)"
        raise MapError(f"{name} has shape {array.shape}, but must have shape {expected}.")
    if np.dtype(array.dtype).kind not in "fiub":
        raise MapError(f"{name} holds {array.dtype}, but must hold real numbers.")
    return array


def refuse_gaps(array: Any, name: str) -> None:
    """Refuse entries that would be read as numbers but are none: masked ones, and zarr's missing chunks.

    zarr also leaves out chunks that hold only zeros. So a few rows may be missing, or whole columns.
    """
    if np.ma.is_masked(array):
        raise MapError(f"{name} has masked entries. Drop or fill them.")
    if not hasattr(type(array), "nchunks_initialized") or not array.store.supports_listing:
        return
    if array.ndim not in (1, 2) or not array.size:
        return
    from zarr.core.sync import collect_aiterator  # loaded already, as this is a zarr array

    prefix, piece = f"{array.path}/".lstrip("/"), array.shards or array.chunks
    keys = set(collect_aiterator(array.store.list_prefix(prefix)))
    layout = tuple(-(-length // step) for length, step in zip(array.shape, piece, strict=True))
    absent = [prefix + array.metadata.encode_chunk_key(place) not in keys for place in np.ndindex(layout)]
    missing = np.reshape(absent, (layout[0], -1))
    if not missing.all():
        missing = missing & ~missing.all(axis=0)
    if missing.any(axis=1).sum() * min(piece[0], array.shape[0]) >= _MANY_ROWS:
        raise MapError(
            f"{missing.sum()} of the {missing.size} chunks of {name} are missing from {array.store_path}. "
            f"Write it again; if those entries really are all {array.fill_value}, "
            "with config={'write_empty_chunks': True}."
        )


def match_features(estimator: BaseEstimator, X: Any, dataset: Dataset, *, reset: bool) -> None:
    """Record the number and names of X's features on the estimator, or hold X to those recorded."""
    try:
        validate_data(
            estimator, X if hasattr(X, "columns") else dataset.values, reset=reset, skip_check_array=True
        )
    except ValueError as error:
        raise MapError(str(error)) from None


def as_dataset(X: Any, sample_weight: Any, negative_weights: str) -> Dataset:
    values = _as_array(X, "X", 2)
    if sample_weight is None:
        return Dataset(values, None, negative_weights)
    if np.isscalar(sample_weight):
        sample_weight = np.broadcast_to(sample_weight, values.shape[:1])
    weights = _as_array(sample_weight, "sample_weight", 1)
    if weights.shape[0] != values.shape[0]:
        raise MapError(f"sample_weight has {weights.shape[0]} rows, but X has {values.shape[0]}.")
    return Dataset(values, weights, negative_weights)
