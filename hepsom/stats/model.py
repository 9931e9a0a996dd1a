"""A workspace's expected events and its profile fit, for many data sets at once.

`pyhf.Model` evaluates every modifier for every sample, so its slopes cost the cube of the number of samples,
and it fits one data set at a time. This one reads the same workspace and uses pyhf's own interpolations.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hepsom.stats.significance import deviance_slope, signed_deviance
from hepsom.stats.templates import STRENGTH

PULL_STEP = 1e-6
LEAST_EVENTS = 1e-100
MOST_STEPS, FIRST_DAMPING, MOST_DAMPING = 300, 1e-9, 1e8
MOST_VALUES = 4_000_000  # in one array, for all the data sets that are fitted together


class Observations(NamedTuple):
    """One row a data set."""

    counts: np.ndarray  # (sets, bins)
    auxiliary: np.ndarray  # (sets, parameters): where each nuisance was measured to be

    def take(self, rows: Any) -> "Observations":
        return Observations(self.counts[rows], self.auxiliary[rows])


class Minimum(NamedTuple):
    parameters: np.ndarray  # (sets, parameters)
    deviance: np.ndarray  # (sets,): twice the log-likelihood ratio to the saturated model


class Model:
    """The parameters are the strength, the other free factors, and then the pulls, in standard deviations."""

    def __init__(self, workspace: Mapping[str, Any]) -> None:
        import pyhf  # which the workers, who only fill the templates, do not need

        samples = workspace["channels"][0]["samples"]
        self.samples = [sample["name"] for sample in samples]
        self._nominal = np.array([sample["data"] for sample in samples], float)
        bins, modifiers = self._nominal.shape[1], dict[str, list[tuple[str, int, Any]]]()
        for row, sample in enumerate(samples):
            for one in sample["modifiers"]:
                modifiers.setdefault(one["type"], []).append((one["name"], row, one["data"]))

        def names(*kinds: str) -> list[str]:
            return list(dict.fromkeys(name for kind in kinds for name, _, _ in modifiers.get(kind, ())))

        def carriers(kind: str, name: str) -> np.ndarray:
            return np.isin(np.arange(len(samples)), [row for own, row, _ in modifiers[kind] if own == name])

        free = list(dict.fromkeys([STRENGTH, *names("normfactor")]))
        self.names = [*free, *names("normsys", "histosys")]
        place = {name: index for index, name in enumerate(self.names)}
        self._factors = [carriers("normfactor", name) for name in free]

        rates = modifiers.get("normsys", [])
        self._rate_pulls = np.array([place[name] for name, _, _ in rates], int)
        self._rate_samples = np.array([row for _, row, _ in rates], int)
        entries = [[[[data["lo"]], [1], [data["hi"]]]] for _, _, data in rates]
        self._rates = pyhf.interpolators.code4(entries, subscribe=False) if rates else None

        # A shape's shift is its odd part times the pull, plus its even part times one curve of the pull.
        shapes = names("histosys")
        self._shape_pulls = np.array([place[name] for name in shapes], int)
        self._odd, self._even = np.zeros((2, len(shapes), *self._nominal.shape))
        for name, row, data in modifiers.get("histosys", ()):
            up, down = np.array([data["hi_data"], data["lo_data"]]) - self._nominal[row]
            self._odd[shapes.index(name), row] = (up - down) / 2
            self._even[shapes.index(name), row] = (up + down) / 2
        self._curve = pyhf.interpolators.code4p([[[[1], [0], [1]]]], subscribe=False)

        self._statistics = []  # first parameter, samples, and relative error of each bin
        lower = [0.0] * len(free) + [-np.inf] * (len(self.names) - len(free))
        for name in names("staterror"):
            rows = carriers("staterror", name)
            variance = sum(np.square(data) for own, _, data in modifiers["staterror"] if own == name)
            total = self._nominal[rows].sum(axis=0)
            errors = np.divide(np.sqrt(variance), total, out=np.zeros(bins), where=total > 0)
            self._statistics.append((len(self.names), rows, errors))
            self.names += [f"{name}[{number}]" for number in range(bins)]
            lower += [-1 / error if error else -np.inf for error in errors]
        self.lower, self.free = np.array(lower), len(free)
        self.is_pull = np.arange(len(self.names)) >= self.free

    def start(self, strength: float) -> np.ndarray:
        """The parameters before any fit."""
        return np.append(strength, ~self.is_pull[1:]).astype(float)

    def observations(self, counts: np.ndarray) -> Observations:
        """Of one data set, with every nuisance measured at its nominal value."""
        return Observations(np.asarray(counts, float)[None], np.zeros((1, len(self.names))))

    def asimov(self, parameters: np.ndarray) -> Observations:
        """The data that these parameters fit exactly."""
        return Observations(self.expected(parameters[None])[1], (parameters * self.is_pull)[None])

    def expected(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The events by (sets, samples, bins), their sums over the samples, and those sums' slopes.

        The slopes are by (sets, parameters, bins).
        """
        sets, (samples, bins) = len(parameters), self._nominal.shape
        slopes, rates = np.zeros((sets, len(self.names), bins)), np.ones((sets, samples))
        if self._rates:
            factors, rate_slopes = _with_slopes(self._rates, parameters[:, self._rate_pulls].T)
            rates = np.exp(_group_sums(self._rate_samples, samples, np.log(factors))).T
        pulls = parameters[:, self._shape_pulls]
        curve, curve_slopes = (
            one.reshape(pulls.shape) for one in _with_slopes(self._curve, pulls.reshape(1, -1))
        )
        shaped = self._nominal + np.tensordot(pulls, self._odd, 1) + np.tensordot(curve, self._even, 1)
        statistics = np.ones_like(shaped)
        for first, rows, errors in self._statistics:
            statistics[:, rows] = (1 + errors * parameters[:, first : first + bins])[:, None]
        free = [np.where(rows, parameters[:, [index]], 1) for index, rows in enumerate(self._factors)]
        scale = rates * np.prod(free, axis=0)
        factor = scale[:, :, None] * statistics
        events = shaped * factor

        for index, rows in enumerate(self._factors):
            others = rates * np.prod([rows + 0 * rates, *free[:index], *free[index + 1 :]], axis=0)
            slopes[:, index] = np.einsum("ts,tsb->tb", others, shaped * statistics)
        if self._rates:
            by_entry = (rate_slopes / factors)[:, :, None] * events.transpose(1, 0, 2)[self._rate_samples]
            by_pull = _group_sums(self._rate_pulls, len(self.names), by_entry.reshape(len(by_entry), -1))
            slopes += by_pull.reshape(-1, sets, bins).transpose(1, 0, 2)
        odd, even = (factor.transpose(2, 0, 1) @ part.T for part in (self._odd, self._even))
        slopes[:, self._shape_pulls] += (odd + even * curve_slopes).transpose(1, 2, 0)
        for first, rows, errors in self._statistics:
            own = np.einsum("ts,tsb->tb", scale * rows, shaped) * errors
            slopes[:, first + np.arange(bins), np.arange(bins)] = own
        return events, np.maximum(events.sum(axis=1), LEAST_EVENTS), slopes

    def deviance(self, data: Observations, parameters: np.ndarray) -> np.ndarray:
        """Of each data set. One row of parameters may serve them all."""
        residuals = signed_deviance(data.counts, self.expected(parameters)[1])
        return (residuals**2).sum(axis=1) + (((parameters - data.auxiliary) * self.is_pull) ** 2).sum(axis=1)

    def fit(
        self, data: Observations, start: np.ndarray, fixed: np.ndarray | None = None, tolerance: float = 1e-9
    ) -> Minimum:
        """`start` and the mask `fixed` have one row, or one for each data set.

        The deviance is minimised as a sum of squares (Levenberg-Marquardt). That takes a few steps, and keeps
        its precision in bins of a million events, where the likelihood is the difference of large numbers.
        """
        shape = len(data.counts), len(self.names)
        start, held = np.broadcast_to(start, shape), np.broadcast_to(False if fixed is None else fixed, shape)
        values = max(shape[1], len(self._rate_pulls), len(self.samples)) * max(shape[1], data.counts.shape[1])
        size = max(MOST_VALUES // values, 1)
        pieces = (slice(first, first + size) for first in range(0, shape[0], size))
        minima = [
            self._minimise(data.take(rows), start[rows].copy(), held[rows], tolerance) for rows in pieces
        ]
        return Minimum(*map(np.concatenate, zip(*minima, strict=True)))

    def profile(
        self, data: Observations, strength: float, start: np.ndarray, tolerance: float = 1e-9
    ) -> Minimum:
        """The fit at a fixed strength."""
        is_strength = np.arange(len(self.names)) == 0
        return self.fit(data, np.where(is_strength, strength, start), is_strength, tolerance)

    def covariance(self, data: Observations, parameters: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """Of the parameters at one data set's minimum, from the curvature there."""
        _, _, approximate = self._linearised(data, parameters[None])
        free = ~fixed & (approximate[0].diagonal() > 0)
        steps = np.diag(1e-3 / np.sqrt(np.where(free, approximate[0].diagonal(), 1)))[free]
        gradients = self._linearised(data, parameters + np.vstack([steps, -steps]))[1][:, free]
        curvature = np.subtract(*np.split(gradients, 2)) / (2 * steps.sum(axis=1)[:, None])
        curvature = (curvature + curvature.T) / 2
        if len(curvature) and np.linalg.eigvalsh(curvature).min() <= 0:  # at a bound, it is no minimum
            curvature = approximate[0][np.ix_(free, free)]
        unit = np.outer(*[curvature.diagonal() ** -0.5] * 2)
        covariance = np.zeros_like(approximate[0])
        covariance[np.ix_(free, free)] = np.linalg.inv(curvature * unit + 1e-12 * np.eye(len(unit))) * unit
        return covariance

    def _linearised(self, data: Observations, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
        """The deviance, half its gradient, and half its curvature as Gauss and Newton approximate it."""
        _, events, slopes = self.expected(parameters)
        residuals, pulls = signed_deviance(data.counts, events), (parameters - data.auxiliary) * self.is_pull
        slopes *= deviance_slope(data.counts, events)[:, None]
        return (
            (residuals**2).sum(axis=1) + (pulls**2).sum(axis=1),
            np.einsum("tpb,tb->tp", slopes, residuals) + pulls,
            slopes @ slopes.transpose(0, 2, 1) + np.diag(self.is_pull),
        )

    def _minimise(self, data: Observations, at: np.ndarray, fixed: np.ndarray, tolerance: float) -> Minimum:
        deviance, gradient, curvature = self._linearised(data, at)
        damping, rows = np.full(len(at), FIRST_DAMPING), np.arange(len(at))
        diagonal = np.arange(len(self.names))
        for _ in range(MOST_STEPS):
            slope, system = gradient[rows], curvature[rows]
            moves = ~(
                fixed[rows] | (at[rows] <= self.lower) & (slope > 0) | (system[:, diagonal, diagonal] == 0)
            )
            slope, system = slope * moves, system * (moves[:, :, None] & moves[:, None, :])
            system[:, diagonal, diagonal] = system[:, diagonal, diagonal] * (1 + damping[rows, None]) + ~moves
            step = -np.linalg.solve(system, slope[:, :, None])[:, :, 0]
            gain = -(slope * step).sum(axis=1) * (1 + damping[rows])
            going = (gain > tolerance * np.minimum(deviance[rows], 1)) & (damping[rows] < MOST_DAMPING)
            going &= deviance[rows] > tolerance**2
            rows, step = rows[going], step[going]
            if not len(rows):
                break
            trial = np.maximum(at[rows] + step, self.lower)
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                tried = self._linearised(data.take(rows), trial)
            is_better = (tried[0] < deviance[rows]) & np.isfinite(tried[2]).all(axis=(1, 2))
            for kept, new in zip((at, deviance, gradient, curvature), (trial, *tried), strict=True):
                kept[rows[is_better]] = new[is_better]
            damping[rows] = np.where(is_better, damping[rows] / 10 + FIRST_DAMPING, damping[rows] * 10 + 1e-4)
        return Minimum(at, deviance)


def _with_slopes(interpolator: Any, pulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each by (entries, sets), as `pulls` is. A pull moves only its own entry, so one step serves all."""
    values, stepped = np.split(interpolator(np.hstack([pulls, pulls + PULL_STEP]))[:, 0, :, 0], 2, axis=1)
    return values, (stepped - values) / PULL_STEP


def _group_sums(group: np.ndarray, groups: int, rows: np.ndarray) -> np.ndarray:
    return (
        sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (groups, len(group))) @ rows
    )
