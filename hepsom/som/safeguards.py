"""Keeps outliers and placeholders from spoiling a map in silence. Each check looks at a draw of the rows."""

import numpy as np
from scipy.spatial.distance import cdist

from hepsom.som.blocks import FitSetup, RowSummary
from hepsom.som.errors import MapError
from hepsom.som.locator import Locator
from hepsom.som.outliers import clipped, usual_range
from hepsom.som.space import Space
from hepsom.som.sums import least_term

_SPACING_ROWS, _NEIGHBOUR = 64, 2
# In units of the spacing of the rows:
_MOST_ROUNDING, _MOST_ERROR = 0.005, 100
_PLAIN_EXTENT, _VAST_EXTENT, _WIDEST_EXTENT = 30, 1e6, 1e15  # plain rows hide no outlier
_FAR = 3  # times the usual range, or the usual standard deviation
_FARTHEST_WHITENED = 1e7  # times the usual range
_FEWEST_VARYING = 20  # rows of the draw, below which it says little about a feature's spread
_LEAST_SHARE_OF_DUE = 0.25
_REMEDY = "Drop such rows, or move outliers and placeholders to just outside the range of the other values."


def refuse_unresolved(setup: FitSetup, drawn: np.ndarray) -> None:
    """Refuse rows whose differences would be lost in float32, and would pass for a perfect fit."""
    points = setup.space.inward(_distinct(drawn))
    spacing = _spacing(points)
    if spacing < 2.0**-40 and setup.space.metric == "cosine":  # multiples of one row, which are truly alike
        return
    rounding = np.quantile(np.linalg.norm(points - points.astype(np.float32), axis=1), 0.75)
    in_sums = least_term(setup.cuts(setup.reach()))[:-1].max()
    if max(rounding / _MOST_ROUNDING, in_sums, setup.reach().max() / _WIDEST_EXTENT) <= spacing:
        return
    if setup.space.metric == "cosine":
        raise MapError(
            "The rows of X point in so nearly one direction that their cosine distances cannot be measured. "
            "Centre and scale the columns, or use another metric."
        )
    raise _refusal(
        setup.summary, _widest_column(setup), "the distances between nearby rows cannot be measured"
    )


def covariance_range(summary: RowSummary, drawn: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """(2, features): the usual range where outliers have inflated the standard `deviation`, else no limit."""
    low, high = usual_range(drawn)
    usual_deviation = np.maximum(clipped(drawn, low, high).std(axis=0), (high - low) / 6)
    varying = (drawn != np.median(drawn, axis=0)).sum(axis=0) >= min(_FEWEST_VARYING, len(drawn) / 2)
    inflated = varying & (high > low) & (deviation > _FAR * usual_deviation)
    if (hopeless := inflated & (summary.high - summary.low > _FARTHEST_WHITENED * (high - low))).any():
        raise _refusal(summary, int(hopeless.argmax()), "the spread of its usual values cannot be measured")
    return np.where(inflated, [low, high], [[-np.inf], [np.inf]])


def refuse_dragged(setup: FitSetup, drawn: np.ndarray, locator: Locator, first_error: float) -> None:
    """Refuse a trained map that far outliers have drawn away from the other rows."""
    if setup.space.metric == "cosine":  # no direction is far from the others
        return
    distinct, extent = _distinct(drawn), setup.reach().max()
    spacing = _spacing(setup.space.inward(distinct))
    if extent <= _PLAIN_EXTENT * spacing:
        return
    least_error = np.quantile(locator.nearest(distinct)[1], 0.25) / setup.space.distance(np.ones(()))
    adrift = extent > _VAST_EXTENT * spacing and least_error > _MOST_ERROR * spacing
    if adrift or _starves_usual_rows(setup, drawn, locator, first_error):
        raise _refusal(setup.summary, _widest_column(setup), "it drags the map away from the usual rows")


def _starves_usual_rows(setup: FitSetup, drawn: np.ndarray, locator: Locator, first_error: float) -> bool:
    """Whether there are far outliers, and the other rows got next to no nodes."""
    low, high = usual_range(drawn)
    diameter = _diameter(setup.space, high - low)
    if not 0 < _FAR * diameter < _diameter(setup.space, setup.summary.high - setup.summary.low):
        return False
    # A map grows where its error is a large share of the first epoch's, so outliers there stop all growth.
    if setup.grows and first_error > setup.space.distance(np.square(diameter)):
        return True
    usual = drawn[((drawn >= low) & (drawn <= high)).all(axis=1)]
    n_nodes = len(locator.nodes.table) - 1
    due = min(n_nodes * len(usual) / len(drawn), len(_distinct(usual)))
    return due >= 2 and len(np.unique(locator.nearest(usual)[0])) < max(due * _LEAST_SHARE_OF_DUE, 2)


def _diameter(space: Space, widths: np.ndarray) -> float:
    """Of a box with these sides, in the working space."""
    sides = widths * space.scale
    return float(np.linalg.norm(sides if space.whitening is None else sides[:, None] * space.whitening))


def _widest_column(setup: FitSetup) -> int:
    space = setup.space
    stretch = 1 if space.whitening is None else np.linalg.norm(space.whitening, axis=1)
    return int(np.argmax((setup.summary.high - setup.summary.low) * space.scale * stretch))


def _refusal(summary: RowSummary, column: int, consequence: str) -> MapError:
    return MapError(
        f"Column {column} of X (counted from 0) runs from {summary.low[column]:g} to "
        f"{summary.high[column]:g}, so far that {consequence}. {_REMEDY}"
    )


def _distinct(rows: np.ndarray) -> np.ndarray:
    """The first few rows that differ by more than the rounding of float64 arithmetic."""
    fraction, exponent = np.frexp(rows)
    rounded = np.ldexp(np.rint(fraction * 2.0**44), exponent - 44) + 0.0
    firsts: dict[bytes, int] = {}
    for number, row in enumerate(rounded):
        firsts.setdefault(row.tobytes(), number)
        if len(firsts) == _SPACING_ROWS:
            break
    return rows[list(firsts.values())]


def _spacing(points: np.ndarray) -> float:
    """How far a point lies from its near neighbours, where the points are dense."""
    if len(points) < 2:
        return np.inf
    distances = np.sort(cdist(points, points), axis=1)
    return float(np.quantile(distances[:, _NEIGHBOUR if len(points) > 4 * _NEIGHBOUR else 1], 0.25))
