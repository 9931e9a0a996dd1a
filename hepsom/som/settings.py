"""The checked settings of a fit, and the schedules that follow from them."""

import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil

from hepsom.som.errors import MapError
from hepsom.som.grid import Grid

MAX_SIDE = 4096  # the neighbourhood is a side x side matrix along each axis

CHOICES = {
    "schedule": ("auto", "linear", "exponential"),
    "init": ("random", "sample", "pca"),
    "topology": ("rectangular", "hexagonal"),
    "metric": ("euclidean", "cosine", "mahalanobis"),
    "negative_weights": ("refuse", "absolute", "drop"),
}


@dataclass(frozen=True)
class Settings:
    """All that decides the trained map, but for the data and the seed."""

    grid: Grid
    epochs: int
    batch_size: int | None
    sigma: tuple[float, float]
    learning_rate: tuple[float, float]
    schedule: str
    init: str | np.ndarray
    metric: str
    negative_weights: str
    track_topographic_error: bool
    spread: float | None

    def at(self, step: int, n_steps: int) -> tuple[float, float]:
        """The learning rate and sigma of one update. Exponential decay is the paper's Eqs. 2 and 4."""
        progress = step / max(n_steps - 1, 1)
        eta, sigma = (
            start + (end - start) * progress
            if self.schedule == "linear"
            else start * (end / start) ** progress
            for start, end in (self.learning_rate, self.sigma)
        )
        return eta, sigma


def _refuse(name: str, value: Any, expected: str) -> MapError:
    return MapError(f"{name} must be {expected}, not {value!r}.")


def _is_count(value: Any, most: float = np.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= most


def _is_pair(value: Any) -> bool:
    return (isinstance(value, tuple | list) and len(value) == 2) or getattr(value, "shape", None) == (2,)


def choice(name: str, value: Any) -> str:
    if not isinstance(value, str) or value not in CHOICES[name]:
        raise _refuse(name, value, "one of " + ", ".join(map(repr, CHOICES[name])))
    return value


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, value, "True or False")
    return bool(value)


def _ends(name: str, value: Any, least: float, most: float) -> tuple[float, float]:
    pair = (value, value) if isinstance(value, Real) else value
    if not _is_pair(pair) or not all(isinstance(end, Real) and least <= float(end) <= most for end in pair):
        raise _refuse(name, value, f"a number, or a pair (start, end), from {least:g} to {most:g}")
    return float(pair[0]), float(pair[1])


def check_grid(shape: Any, topology: Any, toroidal: Any) -> Grid:
    if not _is_pair(shape) or not all(_is_count(side, MAX_SIDE) for side in shape):
        raise _refuse("shape", shape, f"(rows, columns), each a whole number from 1 to {MAX_SIDE}")
    grid = Grid(
        int(shape[0]), int(shape[1]), choice("topology", topology) == "hexagonal", _flag("toroidal", toroidal)
    )
    if grid.hexagonal and grid.toroidal and grid.rows % 2:
        raise MapError(f"A hexagonal torus closes only with an even number of rows, not {grid.rows}.")
    return grid


def check_threads(n_jobs: Any) -> int:
    """As in scikit-learn: None is one thread, -1 is every CPU, -2 all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise _refuse("n_jobs", n_jobs, "a number of threads, or -1 for every CPU")
    n_cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(n_jobs) if int(n_jobs) > 0 else max(n_cpus + 1 + int(n_jobs), 1)


def check_memory(grid: Grid, n_features: int, threads: int = 1, bytes_a_node: int = 0) -> None:
    """Refuse a map whose nodes and sums would not fit. `bytes_a_node` is what the caller will add."""
    sums = 16 * (n_features + 16)
    needed = grid.n_nodes * (bytes_a_node + 48 * n_features + (threads + 2) * (sums + 100))
    if needed > (memory := psutil.virtual_memory().total):
        raise MapError(
            f"A map of shape ({grid.rows}, {grid.cols}) with {n_features} features needs about "
            f"{needed / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f} GB. Use a smaller shape."
        )


def check_seed(state: Any) -> int:
    if isinstance(state, Integral) and int(state) >= 0:
        return int(state)
    if state is None or isinstance(state, np.random.RandomState):
        from sklearn.utils import check_random_state  # workers import this module, and need no scikit-learn

        return int(check_random_state(state).randint(2**31 - 1))
    raise _refuse("random_state", state, "a whole number from 0, a RandomState or None")


def check_cache(cache_mb: Any) -> float:
    if not isinstance(cache_mb, Real) or not float(cache_mb) >= 0:
        raise _refuse("cache_mb", cache_mb, "a number of megabytes, zero or more")
    return float(cache_mb) * 1e6


def check_settings(parameters: dict[str, Any]) -> Settings:
    """Check the estimator's parameters, and fill in those left open."""
    grid = check_grid(parameters["shape"], parameters["topology"], parameters["toroidal"])
    epochs, batch_size, init = parameters["epochs"], parameters["batch_size"], parameters["init"]
    if not _is_count(epochs):
        raise _refuse("epochs", epochs, "a whole number, 1 or more")
    if batch_size is not None and not _is_count(batch_size):
        raise _refuse("batch_size", batch_size, "a number of rows, or None for all of them")

    spread = parameters["spread"]
    if spread is not None and not (isinstance(spread, Real) and 0 < float(spread) < 1):
        raise _refuse("spread", spread, "above 0 and below 1, or None for a map that does not grow")

    schedule = choice("schedule", parameters["schedule"])
    if schedule == "auto":
        schedule = "exponential" if batch_size is None else "linear"
    sigma, rate = parameters["sigma"], parameters["learning_rate"]
    if sigma is None:
        sigma = (max(max(grid.rows, grid.cols) * 2 / 7, 1), 1)  # the paper's 20 to 1 on its 60 x 70 map
    if rate is None:
        rate = (1, 1 if batch_size is None else 0 if schedule == "linear" else 0.01)
    rate = _ends("learning_rate", rate, 0, 1)
    if schedule == "exponential" and min(rate) == 0:
        raise MapError(
            'An exponential learning_rate cannot reach 0. Use a small number, or schedule="linear".'
        )

    return Settings(
        grid=grid,
        epochs=int(epochs),
        batch_size=None if batch_size is None else int(batch_size),
        sigma=_ends("sigma", sigma, 1e-6, 1e6),
        learning_rate=rate,
        schedule=schedule,
        init=choice("init", init) if isinstance(init, str) else _given_weights(init),
        metric=choice("metric", parameters["metric"]),
        negative_weights=choice("negative_weights", parameters["negative_weights"]),
        track_topographic_error=_flag("track_topographic_error", parameters["track_topographic_error"]),
        spread=None if spread is None else float(spread),
    )


def _given_weights(init: Any) -> np.ndarray:
    expected = "'random', 'sample', 'pca' or an array of finite numbers of shape (rows, columns, features)"
    try:
        weights = np.array(init, dtype=np.float64)
    except (TypeError, ValueError):
        raise MapError(f"init must be {expected}.") from None
    if weights.ndim != 3 or not np.isfinite(weights).all():
        raise MapError(f"init must be {expected}.")
    return weights
