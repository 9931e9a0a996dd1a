from dataclasses import replace

import numpy as np
import pyhf
import pytest
from scipy import optimize, stats

from hepsom.stats.likelihood import Fit
from hepsom.stats.observed import DataFit
from hepsom.stats.templates import Templates, workspace
from tests.stats.test_likelihood import TEMPLATES, histogram

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
FLOATING = replace(TEMPLATES, floating={"k_top": ["top"]})


def fitted(templates, counts, level="all", toys=4000, seed=0, **options):
    return DataFit(Fit(templates, level), np.array(counts), np.random.default_rng(seed), toys, **options)


def counting(s, b):
    return Templates({"s": histogram(s), "b": histogram(b)}, {"s"}, {"s": 0, "b": 0})


@pytest.fixture(autouse=True)
def precise_pyhf():
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer(tolerance=1e-10))
    yield
    pyhf.set_backend("numpy", pyhf.optimize.scipy_optimizer())


@pytest.mark.parametrize("templates", [TEMPLATES, FLOATING])
@pytest.mark.parametrize("counts", [[1230, 160, 31], [1150, 118, 8]])
def test_strength_significance_and_limits_are_pyhfs(templates, counts):
    space = pyhf.Workspace(workspace(templates, data=np.array(counts), largest_strength=20))
    model, ours = space.model(), fitted(templates, counts)
    data, limits = space.data(model), ours.limits()
    assert ours.best[0] == pytest.approx(pyhf.infer.mle.fit(data, model)[model.config.poi_index], abs=2e-3)
    p_value = pyhf.infer.hypotest(0, data, model, test_stat="q0")
    assert stats.norm.sf(ours.significance()) == pytest.approx(p_value, rel=5e-3)
    assert pyhf.infer.hypotest(limits.observed, data, model) == pytest.approx(0.05, rel=5e-3)
    for band in (0, 2, 3):
        expected = pyhf.infer.hypotest(limits.bands[band], data, model, return_expected_set=True)[1]
        assert expected[band] == pytest.approx(0.05, rel=1e-2)


def test_pulls_impacts_yields_and_goodness_of_fit_are_cabinetrys():
    import cabinetry

    counts = np.array([1350, 150, 33])
    model, data = cabinetry.model_utils.model_and_data(workspace(TEMPLATES, data=counts))
    theirs, ours = cabinetry.fit.fit(model, data, goodness_of_fit=True, minos="mu"), fitted(TEMPLATES, counts)
    assert ours.goodness_of_fit() == pytest.approx(theirs.goodness_of_fit, rel=1e-2)
    interval = theirs.bestfit[model.config.poi_index] + np.array(theirs.minos_uncertainty["mu"])
    assert ours.strength_interval() == pytest.approx(interval, rel=1e-2)
    ranking, impacts = cabinetry.fit.ranking(model, data, fit_results=theirs), ours.impacts()
    for name in ("normalisation_signal", "normalisation_top", "normalisation_w", "tag"):
        own, other = ours.model.names.index(name), ranking.labels.index(name)
        assert ours.best[own] == pytest.approx(ranking.bestfit[other], abs=1e-2)
        assert np.sqrt(ours.covariance[own, own]) == pytest.approx(ranking.uncertainty[other], rel=2e-2)
        assert impacts[:, own] == pytest.approx(
            [ranking.postfit_up[other], ranking.postfit_down[other]], abs=1e-2
        )
    for fit_results in (None, theirs):
        prediction = cabinetry.model_utils.prediction(model, fit_results=fit_results)
        by_sample = dict(zip(model.config.samples, prediction.model_yields[0], strict=True))
        events, _ = ours.yields(fitted=fit_results is not None)
        assert events == pytest.approx(np.array([by_sample[name] for name in ours.model.samples]), rel=5e-3)


@pytest.mark.parametrize(("b", "n"), [(0.01, 0), (0.5, 0), (0.5, 3), (3, 1), (3, 9), (0.2, 12)])
def test_in_a_thin_bin_pseudo_experiments_give_the_exact_poisson_results(b, n):
    def exact_limit(count):
        return optimize.brentq(
            lambda s: stats.poisson.cdf(count, s + b) / stats.poisson.cdf(count, b) - 0.05, 0, 99
        )

    ours = fitted(counting([2], [b]), [n], "statistical")
    limits = ours.limits()
    assert ours.uses_toys
    assert 2 * limits.observed == pytest.approx(exact_limit(n), rel=0.02)
    assert 2 * limits.bands[2] == pytest.approx(exact_limit(stats.poisson.median(b)), rel=0.02)
    assert ours.significance() == pytest.approx(max(stats.norm.isf(stats.poisson.sf(n - 1, b)), 0), abs=0.04)


def test_with_nuisances_and_many_events_pseudo_experiments_agree_with_the_formulae():
    templates, counts = TEMPLATES.scaled(10), [12200, 1450, 190]
    asymptotic, toys = fitted(templates, counts), fitted(templates, counts, toys=2000)
    toys.uses_toys = True
    assert toys.significance() == pytest.approx(asymptotic.significance(), abs=0.1)
    assert toys.limits().observed == pytest.approx(asymptotic.limits().observed, rel=0.05)
    assert toys.goodness_of_fit() == pytest.approx(asymptotic.goodness_of_fit(), abs=0.05)


def test_the_goodness_of_fit_is_uniform_for_a_right_model_and_small_for_a_wrong_one():
    templates, random = counting([1, 2, 4, 8], [5000, 900, 200, 50]), np.random.default_rng(0)
    draws = random.poisson(templates.background.expected, (150, 4))
    p_values = [fitted(templates, counts, "statistical").goodness_of_fit() for counts in draws]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert fitted(templates, [5000, 700, 200, 50], "statistical", signal=False).goodness_of_fit() < 1e-6


def test_a_huge_excess_and_an_empty_bin_are_fitted():
    ours = fitted(counting([1, 10], [1e6, 1e4]), [1e6 + 1e4, 1e4 + 1e5], "statistical")
    assert ours.best[0] == pytest.approx(1e4)
    assert ours.limits().observed == pytest.approx(1e4 + 1.645 * np.sqrt(1.1e5) / 10, rel=1e-4)
    empty = fitted(TEMPLATES, [1200, 130, 0])
    assert empty.best[0] == empty.significance() == 0
    assert empty.limits().observed < empty.limits().bands[1]
