import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.metrics import roc_auc_score, roc_curve

from hepsom.stats.anomaly import separation
from hepsom.stats.cells import find_cells, find_patches, find_regions
from hepsom.stats.histogram import Histogram
from hepsom.stats.look_elsewhere import excess_z
from hepsom.stats.occupancy import Occupancy, Spectra
from hepsom.stats.scan import Scanner

PATCHES = 30
CENTRES = (np.arange(PATCHES)[:, None] + 0.5) / PATCHES


def occupancy(x, weight):
    patch = (x * PATCHES).astype(int)
    return Occupancy(
        Histogram.fill(patch, PATCHES, weight), *Spectra.fill(x[:, None], weight, [patch], [PATCHES])
    )


def scanner_of(backgrounds, is_known=True):
    rates = dict.fromkeys(backgrounds, 0)
    return Scanner(CENTRES, backgrounds, rates, ["x"], tilt=0, is_known=is_known, max_cells=PATCHES)


def flat(events, rows=300_000, **options):
    return scanner_of(
        {"flat": occupancy(np.tile(CENTRES[:, 0], rows // PATCHES), np.full(rows, events / rows))}, **options
    )


def test_z_is_the_profile_likelihood_ratio_with_unseen_events():
    seen, rows, weight, unseen_weight = 300, 40, 2.0, 9.0

    def cost(rates):
        simulated, unseen = rates
        return -stats.poisson.logpmf(
            [seen, rows, 0], [weight * simulated + unseen_weight * unseen, simulated, unseen]
        ).sum()

    best = optimize.minimize(cost, [rows, 1], bounds=[(1, None), (1e-9, None)]).fun
    saturated = -stats.poisson.logpmf([seen, rows], [seen, rows]).sum()
    z = excess_z(seen, weight * rows, weight**2 * rows, unseen_weight)
    assert z == pytest.approx(np.sqrt(2 * (best - saturated)), rel=1e-4)
    assert z < excess_z(seen, weight * rows, weight**2 * rows) < excess_z(seen, weight * rows)


@pytest.mark.parametrize(("events", "is_known"), [(15, True), (3000, False)])
def test_planted_excesses_give_the_tail_that_plain_counting_gives(events, is_known):
    scanner, random = flat(events, is_known=is_known), np.random.default_rng(0)
    null = scanner.fit(scanner.expected)
    counts = random.poisson(scanner.expected[:, None], (PATCHES, 60_000))
    evidence = null.evidence(null.z(null.residuals(counts - null.fitted[:, None])))
    for p in (0.3, 0.03, 0.002):
        assert null.significance(np.quantile(evidence, 1 - p), 2000, random).global_p == pytest.approx(
            p, rel=0.3
        )


@pytest.mark.parametrize("z", [5, 7, 12, 40])
def test_the_far_tail_is_that_of_independent_normal_cells(z):
    scanner = scanner_of({"flat": occupancy(np.tile(CENTRES[:, 0], 100), np.full(3000, 1e6))})
    scanner.regions = scanner.regions._replace(
        members=scanner.regions.members[:PATCHES], prior=np.ones(PATCHES)
    )
    scanner._unseen_weight, scanner._shifts = np.zeros(PATCHES), 0 * scanner._shifts
    significance = scanner.fit(scanner.expected).significance(
        z**2 / 2 - np.log(PATCHES), 2000, np.random.default_rng(0)
    )
    assert stats.norm.logsf(significance.global_z) == pytest.approx(
        np.log(PATCHES) + stats.norm.logsf(z), abs=0.25
    )


@pytest.mark.parametrize(("sigma", "thin_rows", "least"), [(0, 0, 6), (1.5, 0, 0), (0, 5, 0)])
def test_a_million_events_with_no_signal_rarely_raise_an_alarm(sigma, thin_rows, least):
    random, alarms, share = np.random.default_rng(1), 0, 0.02 * bool(thin_rows)
    truth = 1e6 * (
        (1 - share) / PATCHES + share * np.diff(stats.beta.cdf(np.linspace(0, 1, PATCHES + 1), 8, 3))
    )
    for _ in range(300 if least else 100):
        weight = random.lognormal(0, sigma, 5000)
        backgrounds = {"flat": occupancy(random.random(5000), weight * 1e6 * (1 - share) / weight.sum())}
        if thin_rows:
            backgrounds["thin"] = occupancy(
                random.beta(8, 3, thin_rows), np.full(thin_rows, 1e6 * share / thin_rows)
            )
        scanner = scanner_of(backgrounds)
        counts = np.bincount(scanner.cell_of_patch, random.poisson(truth))
        alarms += scanner.scan(counts, 200, random).significance.global_p < 0.05
    assert least <= alarms <= (24 if least else 8)


def test_an_excess_is_measured_against_the_data_outside_it():
    scanner = flat(30_000, is_known=False)
    counts = 2 * scanner.expected
    counts[10:14] += 500
    excess = scanner.scan(counts, 500, np.random.default_rng(0))
    assert np.flatnonzero(excess.cells).tolist() == [10, 11, 12, 13]
    assert (excess.observed, excess.expected) == (10_000, pytest.approx(8000, rel=1e-3))
    assert excess.z > excess.significance.global_z > 15


def test_cells_rest_on_enough_events_and_regions_are_of_neighbours():
    random = np.random.default_rng(0)
    nodes = np.stack(np.meshgrid(np.arange(8), np.arange(8), indexing="ij"), axis=-1) / 8
    steps = np.abs(nodes.reshape(-1, 1, 2) - nodes.reshape(-1, 2)).max(axis=2)
    patches = find_patches(nodes, [np.flatnonzero(row == 1 / 8) for row in steps], max_cells=10)
    events = random.poisson(20, len(patches.centres)).astype(float)
    cells = find_cells(patches.centres, events, np.diag(events), 10, 50)
    assert len(patches.centres) == 40
    assert 5 <= len(cells.centres) <= 10
    assert np.bincount(cells.of_patch, events).min() >= 50
    members = find_regions(CENTRES).members.toarray()
    assert (members[:PATCHES] == np.eye(PATCHES)).all()
    assert members[-1].all()
    assert (np.abs(np.diff(members, prepend=0, append=0)).sum(axis=1) == 2).all()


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
