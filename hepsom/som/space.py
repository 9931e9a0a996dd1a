"""The working space, in which every metric is a Euclidean distance that float32 can hold."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.som.data import refuse_first
from hepsom.som.errors import MapError
from hepsom.som.sums import product

LARGEST_VALUE = 1e150  # its square still fits float64
_FARTHEST = 2.0**54  # in the working space, so that squared distances stay finite in float32
_SAFE_EXPONENTS = range(-8, 31)
_PIECE_ROWS = 8192


def unit_rows(
    values: np.ndarray, first_row: int = 0, needed: np.ndarray | bool = True, name: str = "X"
) -> np.ndarray:
    """float64 rows scaled to length one. A row of zeros is refused if it is `needed`."""
    largest = np.abs(values).max(axis=1, keepdims=True)
    empty = largest[:, 0] == 0
    if (empty & needed).any():
        raise MapError(
            f"Row {first_row + np.argmax(empty & needed)} of {name} (counted from 0) is all zeros, "
            "so it has no direction for the cosine distance. Drop it or use another metric."
        )
    largest[empty] = 1
    values = values / largest
    squares = product(np.square(values), np.ones((values.shape[1], 1)))
    return values / np.sqrt(np.maximum(squares, 1))


@dataclass(frozen=True)
class Space:
    """working = (x - origin) * scale, then @ whitening if there is one; for cosine, x / |x| instead."""

    metric: str
    origin: np.ndarray
    scale: np.ndarray  # a power of two for each feature, and the same for all unless whitened
    whitening: np.ndarray | None = None
    colouring: np.ndarray | None = None  # undoes the whitening

    @classmethod
    def around(cls, low: np.ndarray, high: np.ndarray, metric: str) -> "Space":
        """The space, not yet whitened, for rows between two corners. Usual data stay as they are."""
        if metric == "cosine":
            return cls(metric, np.zeros_like(low), np.ones_like(low))
        if (sizes := np.maximum(-low, high)).max() > LARGEST_VALUE:
            raise MapError(
                f"Column {sizes.argmax()} of X reaches {sizes.max():g}, "
                f"above the limit of {LARGEST_VALUE:g}. Scale it."
            )
        nearest_zero = np.clip(0, low, high)
        origin = np.where(np.abs(nearest_zero) > high - low, nearest_zero, 0)
        exponents = np.frexp(np.maximum(origin - low, high - origin))[1].clip(min=-500)
        if metric == "euclidean":
            largest = max(np.frexp(np.maximum(origin - low, high - origin).max())[1], -500)
            exponents[:] = 0 if largest in _SAFE_EXPONENTS else largest - _SAFE_EXPONENTS[-1]
        return cls(metric, origin, np.ldexp(1.0, -exponents))

    def whitened(self, covariance: np.ndarray) -> "Space":
        """This space, with the covariance turned into the identity where there is any spread."""
        spread = np.sqrt(np.diag(covariance).clip(min=0))
        inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        variances, axes = principal_axes(covariance * inverse * inverse[:, None])
        kept = variances > 1e-10  # below this, a correlation matrix of float32 rows holds only rounding
        widths = np.sqrt(np.where(kept, variances, 1))
        whitening = inverse[:, None] * axes * (kept / widths)
        return Space(self.metric, self.origin, self.scale, whitening, (axes * (kept * widths)).T * spread)

    def centred(self, mean: np.ndarray) -> "Space":
        """This space, which is not whitened, with its origin moved to the working point `mean`."""
        return Space(self.metric, self.origin + mean / self.scale, self.scale)

    def inward(self, values: np.ndarray, first_row: int = 0, name: str = "X") -> np.ndarray:
        """Points of shape (points, features) in the working space, as float64."""
        values = values.astype(np.float64, copy=False)
        if self.metric == "cosine":
            return unit_rows(values, first_row, name=name)
        with np.errstate(over="ignore"):
            moved = (values - self.origin) * self.scale
        _refuse_far(moved, values, first_row, name, self._farthest())
        return moved if self.whitening is None else product(moved, self.whitening)

    def _farthest(self) -> float:
        return _FARTHEST / (1 if self.whitening is None else max(np.abs(self.whitening).sum(axis=0).max(), 1))

    def rows(self, values: np.ndarray, first_row: int) -> np.ndarray:
        """Rows in the working space, as the C-ordered float32 that is searched."""
        if self.metric == "euclidean" and not self.origin.any() and self.scale[0] == 1:
            _refuse_far(values, values, first_row, "X", _FARTHEST)
            return values.astype(np.float32, copy=False)
        rows = np.empty(values.shape, np.float32)
        for start in range(0, len(values), _PIECE_ROWS):
            rows[start : start + _PIECE_ROWS] = self.inward(
                values[start : start + _PIECE_ROWS], first_row + start
            )
        return rows

    def outward(self, points: np.ndarray) -> np.ndarray:
        """Working points in the units of the data."""
        return (
            points if self.colouring is None else product(points, self.colouring)
        ) / self.scale + self.origin

    def reach(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """A bound on each working coordinate of the rows between two corners."""
        sizes = np.maximum(self.origin - low, high - self.origin) * self.scale
        return sizes if self.whitening is None else product(sizes[None], np.abs(self.whitening))[0]

    def distance(self, squared: np.ndarray) -> np.ndarray:
        """The metric's distance, given the squared distance in the working space."""
        if self.metric == "cosine":
            return squared / 2  # 1 - cos, for unit vectors
        return np.sqrt(squared) * (1 / self.scale[0] if self.metric == "euclidean" else np.float64(1))


def principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Variances, largest first, and their axes as columns, the same for any number of BLAS threads."""
    with threadpool_limits(1):
        variances, axes = np.linalg.eigh(covariance)
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    return variances[::-1].clip(min=0), (axes * signs)[:, ::-1]


def _refuse_far(moved: np.ndarray, values: np.ndarray, first_row: int, name: str, limit: float) -> None:
    if max(moved.max(), -moved.min()) > limit:
        remedy = "That is too far from the training rows to measure. Scale it as they were scaled."
        raise refuse_first(np.abs(moved) > limit, values, first_row, name, remedy)
