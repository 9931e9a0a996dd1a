"""Expected significance of a counting experiment."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE = 0.95  # of every upper limit
FEW_EVENTS = 5  # of background in a bin, below which the asymptotic formulae fail


def asimov_significance(s: ArrayLike, b: ArrayLike, sigma_b: ArrayLike = 0) -> Any:
    """Median discovery significance of `s` signal events over `b` +- `sigma_b` of background.

    Z^2 = 2 [(s + b) ln(1 + s/b) - s] for a known background. An uncertain one is treated as measured in a
    Poisson control region, and profiled. Numbers give a float; arrays broadcast.
    """
    signal, background, sigma = (np.asarray(value, dtype=np.float64) for value in (s, b, sigma_b))
    if not np.all(np.isfinite(background) & (background > 0)):
        raise ValueError(f"b must be above 0 and finite, or the significance has no bound (got {background})")
    for name, value in (("s", signal), ("sigma_b", sigma)):
        if not np.all(np.isfinite(value) & (value >= 0)):
            raise ValueError(f"{name} must be 0 or more, and finite (got {value})")
    # The fit with no signal moves the background by this share of s. Z^2 is then the two regions' deviances.
    share = sigma**2 / (background + sigma**2)
    fitted = background + share * signal
    pull = share * signal / fitted
    unexplained = signal * background / (background + sigma**2)
    in_region = unexplained**2 / fitted * _deviance_over_square(unexplained / fitted)
    in_control = pull * unexplained * _deviance_over_square(-pull)
    z = np.sqrt(in_region + in_control)
    return z if z.ndim else float(z)


def signed_deviance(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The root of twice the Poisson log-likelihood ratio, positive for an excess."""
    excess = observed - expected
    return excess * np.sqrt(_deviance_over_square(excess / expected) / expected)


def _deviance_over_square(x: np.ndarray) -> np.ndarray:
    """2 [(1 + x) ln(1 + x) - x] / x^2, by its series where the closed form cancels."""
    small = np.abs(x) < 1e-3
    near = np.where(small, x, 0)
    far = np.where(small, 1, np.maximum(x, np.nextafter(-1, 0)))
    series = 1 - near / 3 + near**2 / 6 - near**3 / 10 + near**4 / 15
    return np.where(small, series, 2 * ((1 + far) * np.log1p(far) - far) / far**2)


def deviance_slope(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The derivative of `signed_deviance` by `expected`."""
    return -1 / np.sqrt(expected * _deviance_over_square((observed - expected) / expected))
