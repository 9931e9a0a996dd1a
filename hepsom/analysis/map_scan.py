"""`MapScan`: the scan on any two tables, with no card and no folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from threadpoolctl import threadpool_limits

from hepsom.analysis.excess import feature_limits, feature_shifts, nuisance_pulls
from hepsom.analysis.map import Scale
from hepsom.analysis.sums import Extremes
from hepsom.config.searches import Scan, Systematics
from hepsom.random import random_stream
from hepsom.results.estimates import Estimate
from hepsom.results.scan import FeatureShift
from hepsom.som.errors import MapError
from hepsom.som.estimator import SOM, refuse_gaps
from hepsom.som.settings import check_grid, check_seed
from hepsom.som.spreading import spreading
from hepsom.stats.cells import find_patches
from hepsom.stats.occupancy import Spectra
from hepsom.stats.scan import FEWEST_EVENTS
from hepsom.stats.sidebands import FEWEST_BINS, SidebandScanner
from hepsom.stats.views import Scanners, Views

TRAINING_SHARE, MOST_TRAINING_ROWS, EPOCHS = 0.2, 50_000, 15
LAST_SIGMA = (
    0.5  # narrower than a map for display has: in many dimensions the nodes then fill more of the space
)
MOST_PROCESSES = 200
DEFAULTS = Scan()  # a card's


@dataclass(frozen=True)
class MapScanResult:
    """The most significant excess. Quote `global_p` or `global_z`, which allow for all that was tried."""

    global_p: float
    global_z: float
    in_region: np.ndarray = field(repr=False)  # a mask of the data's rows
    observed: int
    expected: Estimate  # fitted to the data outside the region; its error is that of observed - expected
    z: float
    local_p: float
    window: tuple[float, float] | None  # in `resonance`
    limits: dict[str, tuple[float | None, float | None]]  # if the region is a range of one feature
    features: list[FeatureShift] = field(repr=False)  # data, background and excess in the region
    pulls: dict[str, Estimate] = field(repr=False)  # of the nuisances, the largest first


class MapScan(BaseEstimator):
    """A search for an excess of data over a background, anywhere in the space of some features.

    Parameters
    ----------
    shape : (rows, columns) of the map.
    systematics : whether the simulation may be wrong: in its total, by 10% in each process' rate, and by 2%
        in each feature's scale, slope and width. If not, it is exact but for its finite size.
    random_state : seed of the map and of the pseudo-experiments.
    resonance : the name or number of a column, such as a mass. The background then comes from the data's own
        sidebands in it, the map is trained on the other columns, and both `fit` and `test` take the data.

    Examples
    --------
    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> simulated, data = random.normal(size=(50_000, 2)), random.normal(size=(5000, 2))
    >>> data[:60] = random.normal(2, 0.1, (60, 2))
    >>> result = MapScan().fit(simulated, sample_weight=np.full(50_000, 0.1)).test(data)
    >>> result.global_z > 5, bool(result.in_region[:60].mean() > 0.5)
    (True, True)
    """

    def __init__(
        self,
        shape: tuple[int, int] = (30, 30),
        systematics: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        *,
        resonance: int | str | None = None,
    ) -> None:
        self.shape = shape
        self.systematics = systematics
        self.random_state = random_state
        self.resonance = resonance

    def fit(self, X: Any, sample_weight: Any = None, process: Any = None) -> Self:
        """Learn the background from simulated rows, of shape (rows, features), in any units.

        `sample_weight` is the number of events that each row stands for in the data, and may be negative.
        Without it the rows weigh the same, and the total is left to the data. `process` labels each row with
        its background. Give it whenever there are several, for each one's statistics are judged by itself.
        """
        if not isinstance(self.systematics, bool | np.bool_):
            raise MapError(f"systematics must be True or False, not {self.systematics!r}.")
        rows, labels = _table(X, "X")
        if self.resonance is not None and (sample_weight is not None or process is not None):
            raise MapError("With `resonance`, fit takes the data themselves: give no weights and no process.")
        weight, processes = _weights(sample_weight, len(rows)), _processes(process, len(rows))
        for name, own in processes.items():
            if weight[own].sum() <= 0:
                raise MapError(
                    f"The weights of {name} add up to {weight[own].sum():g}, so nothing can be said of how "
                    "many events it gives. Simulate more of it."
                )
        self.__dict__.pop("som_", None)  # a fit that fails leaves no half of an earlier one
        self._labels, self._columns, self._seed = labels, rows.shape[1], check_seed(self.random_state)
        names = list(labels or (f"x{column}" for column in range(rows.shape[1])))
        self._mass_column = _column_of(self.resonance, names)
        if self._mass_column is not None:
            rows = np.delete(rows, self._mass_column, axis=1)
            del names[self._mass_column]
        self._names = names
        with threadpool_limits(1):  # the last digits depend on the order of sums
            som, held_out = self._train(rows, weight, processes)
            if self._mass_column is None:
                self._scanners = self._scanners_of(held_out, is_weighted=sample_weight is not None)
        self.som_ = som
        return self

    def test(self, X_data: Any) -> MapScanResult:
        """Scan the data, one row an event, with the columns that `fit` had."""
        if not hasattr(self, "som_"):
            raise MapError("This MapScan has no background yet. Call fit first.")
        rows, labels = _table(X_data, "X_data")
        if labels and self._labels:
            if sorted(labels) != sorted(self._labels):
                raise MapError(f"X_data has the columns {labels}, but fit had {self._labels}.")
            rows = rows[:, [labels.index(label) for label in self._labels]]
        if rows.shape[1] != self._columns:
            raise MapError(f"X_data has {rows.shape[1]} columns, but fit had {self._columns}.")
        features = rows if self._mass_column is None else np.delete(rows, self._mass_column, axis=1)
        scaled, random = self._units.of_columns(features.T), random_stream(self._seed, "scan")
        with threadpool_limits(1):
            if self._mass_column is None:
                scanners, bins = self._scanners, self._views.bins_of(self._patch_of(scaled), list(features.T))
                by_bin = [
                    np.bincount(own, minlength=size) for own, size in zip(bins, self._views.bins, strict=True)
                ]
                finding = scanners.scan(scanners.in_cells(by_bin), DEFAULTS.pseudo_experiments, random)
                excess, in_region = finding.excess, finding.bins[bins[finding.view]]
                background = scanners.by_view[finding.view].background_in(excess)
                everywhere, limits = scanners.of_map.everywhere, feature_limits(self._names, finding)
            else:
                mass = rows[:, self._mass_column]
                sidebands = SidebandScanner(
                    self._patches.centres, self._patch_of, scaled, mass, DEFAULTS.max_cells
                )
                if not sidebands.has_enough_events:
                    raise MapError(
                        f"X_data has too few events for sidebands, or too few values of {self.resonance!r}. "
                        f"A scan needs several hundred events, in {FEWEST_BINS} bins of it."
                    )
                excess = sidebands.scan(DEFAULTS.pseudo_experiments, random)
                in_region, background = sidebands.in_region(excess), sidebands.background_in(excess)
                everywhere, limits = Spectra.of(scaled), {}
        data = Spectra.of(scaled[in_region])
        return MapScanResult(
            global_p=excess.significance.global_p,
            global_z=excess.significance.global_z,
            in_region=in_region,
            observed=excess.observed,
            expected=Estimate(value=excess.expected, error=excess.error),
            z=excess.z,
            local_p=excess.local_p,
            window=excess.window,
            limits=limits,
            features=feature_shifts(self._names, self._units, excess, everywhere, background, data),
            pulls=nuisance_pulls(excess),
        )

    def _train(
        self, rows: np.ndarray, weight: np.ndarray, processes: dict[str, np.ndarray]
    ) -> tuple[SOM, dict[str, tuple[np.ndarray, np.ndarray]]]:
        """The map, and each process' other rows and weights. A node's own rows would bias its count."""
        if (count := np.count_nonzero(weight)) < 2 * FEWEST_EVENTS:
            raise MapError(
                f"X has {count} rows with a weight, and a scan needs {2 * FEWEST_EVENTS} at least."
            )
        share = min(TRAINING_SHARE if self._mass_column is None else 1, MOST_TRAINING_ROWS / count)
        random, training, held_out = random_stream(self._seed, "training"), [], {}
        for name, own in processes.items():
            own = random.permutation(own[weight[own] != 0])
            trains, others = np.split(own, [int(share * len(own))])
            training.append(trains)
            held_out[name] = rows[others], weight[others] * (len(own) / max(len(others), 1))
        if not len(chosen := np.concatenate(training)):
            raise MapError("Every process has under five rows. `process` must name each row's background.")
        weighted = rows[weight != 0]
        self._units = Scale.of(Extremes.of(weighted.T), weighted, weight[weight != 0], robust=True)
        scaled, size = self._units.of_columns(rows[chosen].T), np.abs(weight[chosen])
        size = size.clip(max=np.quantile(size, 0.99))  # a few heavy rows must not draw the nodes
        grid = check_grid(self.shape, "rectangular", False)
        som = SOM(self.shape, EPOCHS, self._seed, sigma=(max(grid.rows, grid.cols, 4) / 4, LAST_SIGMA))
        som.fit(scaled, sample_weight=size * spreading(scaled, size, self._seed)(scaled))
        self._locator = som.locator()
        self._patches = find_patches(som.weights_, som.neighbours(), DEFAULTS.max_cells)
        self._views = Views(self._names, self._units.minimum, self._units.maximum, len(self._patches.centres))
        return som, held_out

    def _scanners_of(
        self, held_out: dict[str, tuple[np.ndarray, np.ndarray]], *, is_weighted: bool
    ) -> Scanners:
        views, size, backgrounds = self._views, DEFAULTS.feature_scale * self.systematics, {}

        def patch_of(columns: Sequence[np.ndarray]) -> np.ndarray:
            return self._patch_of(self._units.of_columns(columns))

        for name, (rows, weight) in held_out.items():
            if weight.sum() <= 0:
                raise MapError(f"The weights of {name} all but cancel. Simulate more of it.")
            columns, scaled = list(np.ascontiguousarray(rows.T)), self._units.of_columns(rows.T)
            filled = views.fill(views.bins_of(self._patch_of(scaled), columns), scaled, weight)
            backgrounds[name] = views.with_scales(filled, columns, weight, patch_of, size)
        scanners = Scanners(
            views,
            self._patches.centres,
            backgrounds,
            dict.fromkeys(backgrounds, Systematics().normalisation * self.systematics),
            tilt=DEFAULTS.tilt * self.systematics,
            is_known=is_weighted and not self.systematics,
            max_cells=DEFAULTS.max_cells,
        )
        scanner = scanners.of_map
        if scanner.effective_events < FEWEST_EVENTS:
            raise MapError(
                f"The background rests on {scanner.effective_events:.0f} effective rows, and a scan needs "
                f"{FEWEST_EVENTS}. Simulate more of {scanner.least_known}."
            )
        if len(scanner.expected) < 2:
            raise MapError("All rows of X fall in one cell of the map, so there is no shape to compare.")
        return scanners

    def _patch_of(self, scaled: np.ndarray) -> np.ndarray:
        return self._patches.of_node[self._locator.nearest(scaled)[0]]


def _numbers(values: Any, name: str) -> np.ndarray:
    refuse_gaps(values, name)
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise MapError(f"{name} must hold real numbers only ({error}).") from None
    if not np.isfinite(numbers).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(numbers)))[0, 0]
        raise MapError(f"Row {row} of {name} (counted from 0) holds NaN or infinity. Fill or drop such rows.")
    return numbers


def _table(table: Any, name: str) -> tuple[np.ndarray, list[str] | None]:
    """An array, a DataFrame, a structured array or a dict of columns, and its names if it has any."""
    keys = table.keys() if isinstance(table, dict) else getattr(table, "columns", None)
    if keys is None and (keys := getattr(getattr(table, "dtype", None), "names", None)) is None:
        rows = _numbers(table, name)
    else:
        columns = [_numbers(table[key], f"column {key!r} of {name}") for key in keys]
        if len({column.shape for column in columns}) != 1 or columns[0].ndim != 1:
            raise MapError(f"The columns of {name} must have distinct names, and one number a row each.")
        rows = np.column_stack(columns)
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or not rows.size:
        raise MapError(
            f"{name} has shape {rows.shape}, but must have shape (rows, features), and some of each."
        )
    return rows, None if keys is None else [str(key) for key in keys]


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    weight = _numbers(1 if sample_weight is None else sample_weight, "sample_weight")
    if weight.shape not in ((), (rows,)):
        raise MapError(f"sample_weight has shape {weight.shape}, but X has {rows} rows.")
    return np.broadcast_to(weight, rows)


def _processes(process: Any, rows: int) -> dict[str, np.ndarray]:
    """The rows of each background."""
    if process is None:
        return {"the background": np.arange(rows)}
    labels = np.asarray(process).astype(str)
    if labels.shape != (rows,):
        raise MapError(f"process has shape {labels.shape}, but must label each of the {rows} rows of X.")
    names, index = np.unique(labels, return_inverse=True)
    if len(names) > MOST_PROCESSES:
        raise MapError(
            f"process has {len(names)} values. It must name backgrounds, {MOST_PROCESSES} at most."
        )
    return {str(name): np.flatnonzero(index == number) for number, name in enumerate(names)}


def _column_of(resonance: Any, names: list[str]) -> int | None:
    if resonance is None:
        return None
    if len(names) < 2:
        raise MapError("X needs another column beside `resonance`, for the map.")
    if resonance in names:
        return names.index(resonance)
    if isinstance(resonance, Integral) and -len(names) <= int(resonance) < len(names):
        return int(resonance) % len(names)
    raise MapError(f"resonance must be the name or number of one of the columns {names}, not {resonance!r}.")
