import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import roc_auc_score, roc_curve
from threadpoolctl import threadpool_limits

from hepsom.som.grid import Grid
from hepsom.stats.anomaly import separation
from hepsom.stats.cells import find_cells, find_patches
from hepsom.stats.histogram import Histogram
from hepsom.stats.scan import Scanner

GRID = Grid(8, 8)
PATCHES = find_patches(GRID.positions(), GRID.neighbours(), 16)
SHARES = np.exp(-GRID.positions().sum(axis=1) / 4)
SHARES /= SHARES.sum()
TILT = 0.03 * (GRID.positions()[:, 0] - 3)  # the effect of a nuisance


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def simulation(random, events=4000):
    node = random.choice(64, events, p=SHARES)
    weight, patch = random.uniform(0.5, 2, events), PATCHES.of_node[node]
    tilted = [np.bincount(patch, weight * (1 + sign * TILT[node]), 64) for sign in (1, -1)]
    return Histogram.fill(patch, 64, weight).with_variations({"tilt": np.array(tilted)})


def scanned(background, by_node, random, trials):
    cells = find_cells(PATCHES, background, 16, 20)
    counts = np.bincount(cells.of_patch[PATCHES.of_node], by_node)
    scanner = Scanner({"b": background.merged(cells.of_patch)}, {"b": 0.1}, cells.regions, counts.sum())
    return cells, scanner, scanner.scan(counts, trials, random)


@pytest.mark.parametrize("most", [5, 64])
def test_cells_rest_on_enough_events_and_every_region_is_connected(most):
    background = simulation(np.random.default_rng(0), 1500)
    cells = find_cells(PATCHES, background, most, 20)
    merged = background.merged(cells.of_patch)
    assert merged.effective_events.min() >= 20
    assert 5 <= len(merged.expected) <= most
    regions = cells.regions.toarray()
    np.testing.assert_array_equal(regions[: len(merged.expected)], np.eye(len(merged.expected)))
    for region in regions:
        assert ndimage.label(region[cells.of_patch[PATCHES.of_node]].reshape(8, 8), np.ones((3, 3)))[1] == 1


def test_p_values_are_uniform_when_the_simulation_is_smaller_than_the_data():
    """Each trial has a simulation, data and a value of the nuisance of its own."""
    random, found = np.random.default_rng(1), []
    for _ in range(400):
        data = random.poisson(20_000 * SHARES * (1 + TILT * random.standard_normal()))
        found.append(scanned(simulation(random), data, random, 199)[2])
    global_p = np.array([excess.global_p for excess in found])
    for level in (0.05, 0.2, 0.5):
        assert np.mean(global_p <= level) == pytest.approx(level, abs=3 * np.sqrt(level * (1 - level) / 400))
    assert np.mean([excess.local_p <= 0.05 for excess in found]) > 0.4


def test_an_excess_is_found_where_it_is_and_as_often_as_the_power_says():
    random = np.random.default_rng(2)
    signal = np.zeros((8, 8))
    signal[5:7, 5:7] = 1 / 4
    cells, scanner, excess = scanned(
        simulation(random, 40_000), random.poisson(2e4 * SHARES + 300 * signal.ravel()), random, 999
    )
    inside = cells.regions.toarray()[excess.region][cells.of_patch[PATCHES.of_node]]
    assert inside @ signal.ravel() >= 0.5
    assert inside.sum() <= 20
    assert excess.local_p == excess.global_p == 1 / 1000

    weak = 75 * signal.ravel()
    power = scanner.power(np.bincount(cells.of_patch[PATCHES.of_node], weak), excess.largest, 2000, random)
    trials = (
        scanned(simulation(random, 40_000), random.poisson(2e4 * SHARES + weak), random, 199)[2]
        for _ in range(80)
    )
    assert 0.2 < power < 0.9
    assert np.mean([trial.global_p <= 0.05 for trial in trials]) == pytest.approx(power, abs=0.17)


def test_the_separation_of_a_score_against_scikit_learn_and_its_errors_against_repeats():
    random, found = np.random.default_rng(0), []
    for _ in range(200):
        signal, background = random.normal(1, 1, 1500).round(1), random.normal(0, 1, 3000).round(1)
        weights = random.uniform(0.2, 2, 4500)
        found.append(separation(signal, weights[:1500], background, weights[1500:]))
    labels, scores, last = np.arange(4500) < 1500, np.append(signal, background), found[-1]
    assert last[0][0] == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights))
    b, s, _ = roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    assert np.abs(s[b > 0.02] / np.sqrt(b[b > 0.02]) - last[1][0]).min() < 1e-9
    assert last[1][0] >= (s[b > 0.06] / np.sqrt(b[b > 0.06])).max() - 1e-9
    for values, errors in np.transpose(found, (1, 2, 0)):
        assert values.std() == pytest.approx(errors.mean(), rel=0.25)
