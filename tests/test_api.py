"""The commands from Python."""

import numpy as np
import pandas as pd
import pytest

import hepsom
from hepsom.cli.app import app
from hepsom.errors import ConfigError, InputError
from tests.readers.ingesting import DATA, DELPHES, contents


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home, random = tmp_path_factory.mktemp("api"), np.random.default_rng(0)
    samples = {}
    for name, role, rows, shift, sigma in (
        ("usual", "background", 8000, 0, 10),
        ("odd", "signal", 2000, 2, 0.1),
    ):
        np.savez(home / f"{name}.npz", x=random.normal(shift, 1, rows), y=random.normal(size=rows))
        samples[name] = {
            "process": "files",
            "role": role,
            "cross_section_fb": sigma,
            "input": {"files": [home / f"{name}.npz"]},
        }
    card = {"features": {"names": ["x", "y"]}, "map": {"shape": (8, 8)}, "samples": samples}
    return hepsom.run(card, home / "run", {"analysis.luminosity": np.float64(100)}, workers=1)


def test_every_command_is_a_function():
    import hepsom.report.page  # which binds the package to that name

    for command in app.registered_commands:
        assert callable(getattr(hepsom, command.callback.__name__))


def test_a_dict_is_a_card_and_its_backgrounds_train_the_map(run):
    assert run.results.map.training_jets.keys() == {"usual"}
    assert sum(one.signal.value for one in run.results.likelihood.methods["map"].bins) == pytest.approx(
        10, rel=0.1
    )
    assert run.summary.startswith("Likelihood in")
    assert (run.path / "report.html").exists()
    assert hepsom.cutflow(run)["odd"]["generated"] == 2000
    assert [row.sample for row in hepsom.status(run).samples] == ["usual", "odd"]


def test_new_jets_land_where_the_stored_ones_did_and_change_nothing(run):
    before, stored = contents(run.path), run.jets("odd")
    frame = pd.DataFrame({"name": "a", "y": stored["y"], "x": stored["x"]})
    for jets in (run.path.parent / "odd.npz", frame, dict(frame), frame.to_records(), run.features("odd")):
        placed = run.place(jets)
        for column in ("node", "cluster", "anomaly_distance"):
            assert placed[column].tolist() == stored[column].tolist()
    assert contents(run.path) == before
    for jets, message in (
        ({"x": [1.0]}, "unknown column 'y'"),
        (np.ones((3, 5)), "needs \\(jets, 2\\)"),
        ({"x": [1], "y": [np.nan]}, "NaN"),
    ):
        with pytest.raises((ConfigError, InputError), match=message):
            run.place(jets)


def test_event_files_are_reconstructed_and_placed():
    placed = (released := hepsom.open_run(DATA / "store_format_1")).place([DELPHES])
    features = np.stack([placed[name] for name in released.map.feature_names], axis=1)
    assert placed["node"].tolist() == released.map.som.predict(released.map.scale(features)).tolist() != []


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ({"seeed": 1}, "the card: unknown key 'seeed'"),
        (5, "not a int"),
        ({"base": "papr"}, "did you mean 'paper'"),
    ],
)
def test_a_wrong_card_is_refused_before_anything_is_written(tmp_path, card, message):
    with pytest.raises(hepsom.HepsomError, match=message):
        hepsom.run(card, tmp_path / "out")
    assert not (tmp_path / "out").exists()
