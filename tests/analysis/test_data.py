import json
import shutil

import numpy as np
import pyhf
import pytest

import hepsom
from hepsom.errors import ConfigError
from tests.analysis import searches
from tests.analysis.searches import analysed, card, headline, sample


def with_data(path, columns, **settings):
    return card(path, seen=sample(path, "seen", "data", columns)) | settings


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path, columns = tmp_path_factory.mktemp("data"), searches.data(np.random.default_rng(7), 1.5)
    run = analysed(path, with_data(path, columns))
    return run.path, run.results, columns


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy")


def test_blind_results_do_not_change_with_the_data_at_the_signal(original, tmp_path):
    _, before, columns = original
    more = {
        name: np.append(values, np.full(500, at))
        for (name, values), at in zip(columns.items(), (2.1, 1.1, 0), strict=True)
    }
    run = analysed(tmp_path, with_data(tmp_path, more))
    shown = [
        results.model_dump(exclude={"provenance": True, "samples": {"seen": {"generated", "cut_flow"}}})
        for results in (before, run.results)
    ]
    assert shown[0] == shown[1]
    assert before.likelihood.observed is None
    assert before.samples["seen"].regions["window"].expected.events == 0
    assert (run.path / "workspace.json").read_bytes() == (original[0] / "workspace.json").read_bytes()


def test_the_visible_data_are_most_of_them_and_are_fitted(original):
    _, results, _ = original
    fit, bins = results.likelihood.visible_fit, headline(results).bins
    assert 0 < len(fit.bins) < len(bins)
    assert sum(one.data for one in fit.bins) == sum(results.data.clusters.data) > 0.7 * searches.B
    assert sum(one.signal.value for one in bins[: len(fit.bins)]) < 0.2 * searches.S
    assert fit.goodness_of_fit_p > 0.01
    for spectrum in (*results.data.variables.values(), results.data.blocks):
        expected = np.array(spectrum.backgrounds["usual"])
        assert (np.abs(spectrum.data - expected) < 5 * np.sqrt(expected + 1) * 1.2).all()
        assert (np.array(spectrum.error) >= 0.0999 * expected).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_unblinding_finds_the_signal_as_pyhf_does_and_lasts_one_command(original, folder):
    run, columns = hepsom.analyse(folder, unblind=True), original[2]
    observed = run.results.likelihood.observed
    assert observed.strength.value == pytest.approx(1.5, abs=3 * observed.strength.error)
    assert observed.significance.value > 5
    assert observed.limit.value > observed.strength_interval[1] > observed.bands[4]
    assert sum(one.data for one in observed.bins) == len(columns["x"])
    in_window = (columns["x"] > 1.5) & (columns["y"] > 0.3)
    assert run.results.samples["seen"].regions["window"].expected.events == in_window.sum()
    assert observed.parameters[0].name == "normalisation_odd"
    assert run.summary.startswith("Observed")

    space = pyhf.Workspace(json.loads((folder / "workspace.json").read_bytes()))
    model = space.model()
    assert pyhf.infer.hypotest(observed.limit.value, space.data(model), model) == pytest.approx(
        0.05, rel=0.03
    )
    page = hepsom.report(folder).path.joinpath("report.html").read_text()
    assert "Pulls and impacts" in page
    assert all(
        (folder / "figures" / f"data_{name}.pdf").exists() for name in ("bins", "pulls", "features", "map")
    )

    assert hepsom.analyse(folder).results.likelihood == original[1].likelihood
    assert "Pulls and impacts" not in (folder / "report.html").read_text()


def test_a_wrong_simulation_shows_before_unblinding(tmp_path):
    columns = searches.data(np.random.default_rng(1), 0)
    run = analysed(tmp_path, with_data(tmp_path, columns | {"x": columns["x"] + 0.15}))
    assert run.results.likelihood.visible_fit.goodness_of_fit_p < 1e-3
    assert "does not describe the data" in run.summary


def test_with_no_likelihood_the_signal_regions_are_blinded(original, folder):
    results, columns = hepsom.analyse(folder, {"likelihood.enabled": False}).results, original[2]
    outside = (columns["x"] <= 1.5) | (columns["y"] <= 0.3)
    assert results.samples["seen"].projection.jets == sum(results.data.clusters.data) == outside.sum()
    hidden = hepsom.analyse(folder, {"analysis.regions.window": False}).results
    assert hidden.samples["seen"].projection.jets == 0


def test_data_that_cannot_be_fitted_are_refused_by_name(folder, tmp_path):
    with pytest.raises(ConfigError, match='cannot unblind: the card has no sample with role = "data"'):
        hepsom.analyse(folder, {"samples.seen.role": "control"}, unblind=True)
    columns = searches.background(np.random.default_rng(0), 100)
    other = sample(tmp_path, "other", "data", columns | {"weight": 1 + np.arange(100) % 2})
    run = analysed(
        tmp_path, card(tmp_path, rows=5000, seen=sample(tmp_path, "seen", "data", columns), other=other)
    )
    assert "several data samples" in run.summary
    with pytest.raises(ConfigError, match="other have weights from 1 to 2"):
        hepsom.analyse(run.path, {"likelihood.data": ["seen", "other"]}, unblind=True)
    observed = hepsom.analyse(
        run.path, {"likelihood.data": ["seen"]}, unblind=True
    ).results.likelihood.observed
    assert sum(one.data for one in observed.bins) == 100
