import itertools
from dataclasses import replace

import numpy as np
import pyhf
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from hepsom import asimov_significance
from hepsom.stats.binning import best_starts, signal_over_root_background, supported_bins
from hepsom.stats.forest import Forest
from hepsom.stats.histogram import Histogram
from hepsom.stats.likelihood import Fit, enlargements
from hepsom.stats.model import Model
from hepsom.stats.templates import Templates, smoothed, workspace


def with_covariance(expected, covariance, varied):
    return Histogram(
        expected, sparse.csr_array(covariance), np.ones(len(expected), int), 0 * expected, varied
    )


def histogram(expected, relative_errors=0.0, **shifts):
    expected = np.array(expected, float)
    varied = {name: expected * (1 + np.outer([1, -1], shift)) for name, shift in shifts.items()}
    return with_covariance(expected, np.diag((expected * relative_errors) ** 2), varied)


TEMPLATES = Templates(
    {
        "signal": histogram([9, 10, 8], 0.03, tag=[0.02, 0.05, 0.1]),
        "top": histogram([900, 110, 12], np.array([0.01, 0.04, 0.15]), tag=[0.0, 0.1, 0.2]),
        "w": histogram([300, 20, 1], np.array([0.03, 0.1, 0.5])),
    },
    {"signal"},
    {"signal": 0.1, "top": 0.1, "w": 0.3},
)


def test_a_histogram_adds_up_an_events_rows_before_squaring():
    found = Histogram.fill(np.array([0, 0, 1, 1]), 3, np.array([0.5, 0.25, 0.25, 2]), np.array([3, 3, 3, 8]))
    found = found.with_variations({"x": np.outer([2, 0], found.expected)})
    assert found.expected.tolist() == [0.75, 2.25, 0]
    assert found.covariance[:2, :2].tolist() == [[0.75**2, 0.75 * 0.25], [0.75 * 0.25, 0.25**2 + 4]]
    assert found.merged(np.zeros(3, int)).covariance.tolist() == [[1 + 4]]
    assert (found + histogram([1, 1, 1])).varied["x"].tolist() == [[2.5, 5.5, 1], [1, 1, 1]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyhfs_own_inference_on_the_workspace_agrees():
    space = pyhf.Workspace(workspace(TEMPLATES))
    model, fit = space.model(), Fit(TEMPLATES)
    with_signal = model.expected_data(model.config.suggested_init())
    p_value = pyhf.infer.hypotest(0, with_signal, model, test_stat="q0")
    assert pyhf.tensorlib.normal_cdf(-fit.significance()[0]) == pytest.approx(p_value, rel=2e-3)
    for band, limit in enumerate(fit.limits()[0]):
        expected = pyhf.infer.hypotest(limit, space.data(model), model, return_expected_set=True)[1]
        assert expected[band] == pytest.approx(0.05, rel=5e-3)


def test_without_systematics_the_bins_asimov_significances_add_in_quadrature():
    each = asimov_significance([9, 10, 8], [1200, 130, 13])
    assert Fit(TEMPLATES, "statistical").significance()[0] == pytest.approx(np.linalg.norm(each))


def test_bins_of_many_events_keep_the_precision_of_the_normal_limit():
    s, b, errors = np.array([2e4, 3e4]), np.array([1e12, 1e9]), np.array([1e-6, 3e-5])
    templates = Templates({"s": histogram(s), "b": histogram(b, errors)}, {"s"}, {"s": 0, "b": 0.1})
    z = np.sqrt(s @ np.linalg.solve(np.diag(b + (b * errors) ** 2) + np.outer(b, b) * 0.01, s))
    fit = Fit(templates)
    assert fit.significance()[0] == pytest.approx(z, rel=1e-3)
    assert fit.limits()[0][2] == pytest.approx(1.96 / z, rel=1e-3)


def test_errors_are_the_scatter_over_simulations():
    random, found = np.random.default_rng(0), []
    for _ in range(150):
        samples = {}
        for name, it in TEMPLATES.samples.items():
            factor = 1 + 0.2 * it.errors / it.expected * random.standard_normal(3)
            samples[name] = with_covariance(
                it.expected * factor, it.covariance, {k: v * factor for k, v in it.varied.items()}
            )
        other = replace(TEMPLATES, samples=samples)
        z = Fit(other).significance()[0]
        found.append(
            [
                z,
                Fit(other, "statistical").limits()[0][2],
                signal_over_root_background(other.signal, other.background)[0],
            ]
        )
    errors = [
        Fit(TEMPLATES).significance()[1],
        Fit(TEMPLATES, "statistical").limits()[1],
        signal_over_root_background(TEMPLATES.signal, TEMPLATES.background)[1],
    ]
    assert np.std(found, axis=0) / 0.2 == pytest.approx(errors, rel=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_the_bins_are_the_best_of_all_that_have_enough_events(seed):
    random = np.random.default_rng(seed)
    signal = histogram(random.random(9))
    weight = random.exponential(size=300)
    background = Histogram.fill(np.minimum(random.geometric(0.3, 300) - 1, 8), 9, weight, np.arange(300) // 2)

    def worth(starts):
        number = np.searchsorted(starts, np.arange(9), side="right")
        s, b = signal.merged(number), background.merged(number).with_unseen_event(2)
        return (
            (asimov_significance(s.expected, b.expected, b.errors) ** 2).sum()
            if b.effective_events.min() >= 12
            else 0
        )

    every = [starts for count in range(4) for starts in itertools.combinations(range(1, 9), count)]
    assert tuple(best_starts(signal, background, 4, 12, 2)) == max(every, key=worth)
    assert len(best_starts(signal, background, 4, 1000)) == 0


@pytest.mark.parametrize(
    ("events", "numbers"),
    [([50, 30, 12, 12], [0, 1, 2, 2]), ([5, 30, 30], [0, 0, 1]), ([50, 0, 30], [0, 0, 1]), ([5, 5], [0, 0])],
)
def test_a_bin_on_too_few_events_joins_its_neighbour(events, numbers):
    counts = np.array(events, float)
    assert supported_bins(with_covariance(counts, np.diag(counts), {}), 20).tolist() == numbers


@pytest.mark.parametrize("seed", range(3))
def test_the_model_and_its_slopes_are_pyhfs(seed):
    space = workspace(replace(TEMPLATES, floating={"k": ["top", "w"], "k_w": ["w"]}))
    ours, theirs = Model(space), pyhf.Workspace(space).model()

    def by_pyhf(values):
        parameters = np.array(theirs.config.suggested_init())
        for name, value, is_pull in zip(ours.names, values, ours.is_pull, strict=True):
            index, own = theirs.config.par_names.index(name), theirs.config.param_set(name.partition("[")[0])
            first = theirs.config.par_slice(name.partition("[")[0]).start
            parameters[index] = parameters[index] + own.width()[index - first] * value if is_pull else value
        return theirs.expected_actualdata(parameters)

    values = np.random.default_rng(seed).normal(size=(2, len(ours.names))) + 3 * ~ours.is_pull
    _, expected, slopes = ours.expected(values)
    assert expected[1] == pytest.approx(by_pyhf(values[1]))
    by_steps = [(by_pyhf(values[1] + 1e-6 * step) - expected[1]) / 1e-6 for step in np.eye(len(ours.names))]
    assert slopes[1] == pytest.approx(np.array(by_steps), rel=1e-4, abs=1e-4)


def test_the_signals_mc_statistics_weaken_the_limit():
    def limit(errors):
        samples = {"s": histogram([20], errors), "b": histogram([100])}
        return Fit(Templates(samples, {"s"}, {"s": 0, "b": 0})).limits()[0][2]

    assert limit(0.3) > 1.03 * limit(0)


def test_a_floating_background_is_measured_in_its_own_bin():
    """Two bins, one with no signal, are the on/off problem, whose significance is known in closed form."""
    samples = {"s": histogram([0, 30]), "b": histogram([400, 100])}
    fit = Fit(Templates(samples, {"s"}, {"s": 0, "b": 0}, {"k": ["b"]}), "statistical")
    assert fit.significance()[0] == pytest.approx(asimov_significance(30, 100, 100 / np.sqrt(400)))


def test_the_sample_to_enlarge_is_the_one_that_costs_and_then_it_is_enough():
    samples = {"s": histogram([5, 20]), "big": histogram([900, 90], 0.001), "thin": histogram([100, 30], 0.8)}
    templates = Templates(samples, {"s"}, dict.fromkeys(samples, 0))
    ((name, factor),) = enlargements(templates).items()
    best = Fit(templates, "systematics").significance()[0]
    z, at_half = (Fit(templates.enlarged({name: one})).significance()[0] for one in (factor, factor / 2))
    assert name == "thin"
    assert at_half < 0.9 * best <= z
    assert not enlargements(templates.enlarged({name: factor}))


def test_noise_is_pruned_from_a_template_and_a_real_shape_stays():
    nominal, random, flat = histogram(np.full(10, 1000), 0.001), np.random.default_rng(0), 0
    for _ in range(40):
        noisy = nominal.with_change("x", random.normal(50, 30, (2, 10)), np.full((2, 10), 30**2))
        flat += np.ptp(smoothed(noisy).varied["x"][0]) < 1e-6
    assert flat >= 35
    peak = np.outer([1, -1], np.arange(10) == 8) * 300 + random.normal(0, 10, (2, 10))
    kept = smoothed(nominal.with_change("x", peak, np.full((2, 10), 10**2))).varied["x"]
    assert kept == pytest.approx(1000 + peak, abs=30)


@threadpool_limits.wrap(1)
def test_a_forest_scores_exactly_as_scikit_learn_does():
    random = np.random.default_rng(0)
    rows = np.column_stack(
        [random.normal(size=(4000, 3)), random.integers(0, 3, 4000), np.zeros(4000)]
    ).astype(np.float32)
    label = rows[:, 0] * rows[:, 1] + rows[:, 3] + random.normal(size=4000) > 1
    for leaf in (5, 4000):  # the second gives trees of one leaf
        model = HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=leaf).fit(rows, label)
        assert Forest.of(model).score(rows * 2).tolist() == model.decision_function(rows * 2).tolist()
