"""Numbers as text, with no more digits than their errors support."""

import math

from hepsom.results.estimates import Estimate

NO_NUMBER = "n/a"


def plain(value: float, digits: int = 3) -> str:
    value = float(f"{value:.{digits}g}")
    if value == 0:
        return "0"
    power = _power(value)
    if _needs_exponent(power):
        return f"{value / 10**power:.{digits - 1}f}e{power}"
    return f"{value:,.0f}" if power >= digits - 1 else f"{value:.{digits}g}"


def with_error(estimate: Estimate) -> str:
    """The error to two digits and the value to match, as in "1.94 ± 0.12" or "(1.171 ± 0.020)e10"."""
    value, error = estimate.value, estimate.error
    if value is None:
        return NO_NUMBER
    if not error:
        return plain(value, digits=4)
    power = _power(max(abs(value), error))
    power = power if _needs_exponent(power) else 0
    decimals = min(max(power + 1 - _power(float(f"{error:.2g}")), 0), 6)
    both = " ± ".join(f"{number / 10**power:,.{decimals}f}" for number in (value, error))
    return f"({both})e{power}" if power else both


def limit(value: float) -> float:
    """Rounded up to two digits, which is all that an upper limit deserves."""
    unit = 10.0 ** (_power(value) - 1) if value else 1
    return float(f"{math.ceil(value / unit - 1e-9) * unit:.2g}")


def percent(value: float) -> str:
    return f"{value * 100:.3g}%"


def times(estimate: Estimate, factor: float) -> Estimate:
    numbers = {"value": estimate.value, "error": estimate.error}
    return estimate.model_copy(update={name: x * factor for name, x in numbers.items() if x is not None})


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _needs_exponent(power: int) -> bool:
    return not -4 < power < 7
