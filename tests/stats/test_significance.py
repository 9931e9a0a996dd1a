from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

from hepsom import asimov_significance
from hepsom.paper import published as paper


@pytest.mark.parametrize("ratio", [1e-14, 1e-9, 1e-4, 0.999e-3, 1.001e-3, 0.03, 1, 1e3, 1e9])
@pytest.mark.parametrize("b", [1e-3, 1055.6, 1e10])
def test_it_keeps_its_digits_for_any_signal(ratio, b):
    with localcontext(prec=80):
        s, background = Decimal(ratio * b), Decimal(b)
        exact = (2 * ((s + background) * (1 + s / background).ln() - s)).sqrt()
    assert asimov_significance(ratio * b, b) == pytest.approx(float(exact), rel=1e-11, abs=0)


@pytest.mark.parametrize(
    ("s", "b", "sigma"), [(63.7, 1055.6, 52.8), (5, 0.5, 0.4), (300, 20, 1), (1, 30, 1.5)]
)
def test_a_systematic_is_that_of_a_profiled_control_region(s, b, sigma):
    tau = b / sigma**2

    def deviance(mean):
        seen, expected = np.array([s + b, tau * b]), np.array([mean, tau * mean])
        return 2 * np.sum(xlogy(seen, seen / expected) - seen + expected)

    fit = minimize_scalar(deviance, bounds=(b / 2, s + b), options={"xatol": 1e-10})
    assert asimov_significance(s, b, sigma) == pytest.approx(np.sqrt(fit.fun), rel=1e-7)


def test_a_small_signal_tends_to_s_over_the_whole_error():
    assert asimov_significance(1e-8, 100, 5) == pytest.approx(1e-8 / np.sqrt(125), rel=1e-9, abs=0)


def test_the_papers_tables_recompute():
    for region, (signal, background, by_branching) in paper.TOTALS.items():
        events = {name: sum(cells.values()) for name, cells in paper.YIELDS[region].items()}
        assert sum(events.get(name, 0) for name in paper.SIGNALS) == pytest.approx(signal, rel=1e-5)
        assert sum(events.get(name, 0) for name in paper.BACKGROUNDS) == pytest.approx(background, rel=1e-5)
        for branching, published in by_branching.items():
            assert round(asimov_significance(signal * branching, background), 1) == published


def test_arrays_broadcast_and_no_signal_is_zero():
    assert asimov_significance([0, 63.692], 1055.6) == pytest.approx([0, 1.941], abs=1e-3)
    assert type(asimov_significance(1, 2)) is float


@pytest.mark.parametrize(("s", "b"), [(1, 0), (1, -2), (-1, 2), (np.nan, 1), (1, np.inf), ([1, 1], [1, 0])])
def test_nonsense_is_refused(s, b):
    with pytest.raises(ValueError, match="must be"):
        asimov_significance(s, b)
