"""Tells each feature's usual values from outliers and placeholders, which must not decide its scale.

The bulk is found among distinct values, not rows. So -999 is one value of many, however many rows hold it.
"""

import numpy as np

MARGIN = 0.25  # of a range's width: how far beyond it a clipped value can lie
_BULK_SHARE = 0.1  # of the values: at most so many at each end can be cut off by a gap
_MOST_PLACEHOLDERS = 4  # which can be cut off too, however few the values are
# A gap cuts off what lies beyond it if it is this many times the range within. Few values leave wide gaps.
_GAP, _GAP_AMONG_FEW = 1.5, 20
# A tail ends this many widths beyond all but a share of the values. An exponential passes that once in 1e9.
_TAIL_SHARE, _TAIL_WIDTHS = 0.05, 6
# One value that many rows hold is a placeholder at a smaller gap, as -999 is beside momenta from 300 up.
_SPIKE_GAP, _SPIKE_SHARE, _FEWEST_IN_SPIKE = 0.5, 0.01, 5


def usual_range(rows: np.ndarray, weight: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest values of each feature that are neither outliers nor placeholders.

    For a clean feature they are its minimum and maximum. Rows without weight are left out, and a group of
    rows that holds much of the weight is usual even if it is small. There must be a row with weight.
    """
    weight = np.ones(len(rows)) if weight is None else np.abs(weight)
    ends = np.empty((2, rows.shape[1]))
    for feature, column in enumerate(rows.T):
        counted = (weight > 0) & np.isfinite(column)
        values, which, copies = np.unique(column[counted], return_inverse=True, return_counts=True)
        values, mean_weight = values.astype(np.float64), np.bincount(which, weight[counted]) / copies
        with np.errstate(over="ignore"):
            joined = _before_gaps(values, mean_weight)
            ends[:, feature] = _before_tails(values[joined], mean_weight[joined], copies[joined])
    return ends[0], ends[1]


def clipped(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A copy of the rows, with values outside the range pulled to within `MARGIN` of it, in their order.

    A value just outside hardly moves. NaN and infinity stay, for the caller to refuse.
    """
    pulled = rows.astype(np.result_type(rows, np.float32), order="C")
    row, feature = np.nonzero((rows < low) | (rows > high))
    values = rows[row, feature].astype(np.float64)
    end, margin = values.clip(low[feature], high[feature]), MARGIN * (high - low)[feature]
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        beyond = margin * (1 - 1 / (1 + np.log1p(np.abs(values - end) / margin)))
    pulled[row, feature] = np.where(np.isinf(values), values, end + np.copysign(beyond, values - end))
    return pulled


def _middle(weight: np.ndarray, share: float) -> tuple[int, int]:
    """The first and last place, once at most `share` of the places and of the weight is off each end."""
    first, from_end = (
        min(int(share * len(weight)), int(np.searchsorted(np.cumsum(side), share * weight.sum())))
        for side in (weight, weight[::-1])
    )
    return first, len(weight) - 1 - from_end


def _before_gaps(values: np.ndarray, weight: np.ndarray) -> slice:
    """The sorted values that are reached from their bulk without crossing a wide gap."""
    first, last = _middle(weight, _BULK_SHARE)
    if last - first < 2:
        return slice(None)
    spare = min(_MOST_PLACEHOLDERS, (last - first + 1) // 2)
    shift = int(np.argmin(values[last - spare : last + 1] - values[first : first + spare + 1]))
    first, last = first + shift, last - spare + shift  # the narrowest run without `spare` of the values
    mirrored, end = -values[::-1], len(values) - 1
    while True:
        further = _last_before_gap(values, first, last)
        earlier = end - _last_before_gap(mirrored, end - further, end - first)
        if (earlier, further) == (first, last):
            return slice(first, last + 1)
        first, last = earlier, further


def _last_before_gap(values: np.ndarray, first: int, last: int) -> int:
    """How far up `last` can move before it meets a gap that is wide for the values from `first` on."""
    places = np.arange(last, len(values) - 1)
    widest = (_GAP + _GAP_AMONG_FEW / (places - first)) * (values[places] - values[first])
    return last + int(np.argmax(np.append(np.diff(values[last:]) > widest, True)))


def _before_tails(values: np.ndarray, weight: np.ndarray, copies: np.ndarray) -> tuple[float, float]:
    """The ends of the sorted values, without far tails and without spikes that stand apart."""
    first, last = _middle(weight, _TAIL_SHARE)
    width = values[last] - values[first]
    usual = (values >= values[first] - _TAIL_WIDTHS * width) & (values <= values[last] + _TAIL_WIDTHS * width)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    apart = np.minimum(gaps[:-1], gaps[1:]) > _SPIKE_GAP * width
    spike = apart & (copies >= max(_SPIKE_SHARE * copies.sum(), _FEWEST_IN_SPIKE))
    spike[first : last + 1] = False
    return values[usual & ~spike][0], values[usual & ~spike][-1]
