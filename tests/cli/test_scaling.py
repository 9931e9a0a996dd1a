import json

import pytest

from hepsom.tools.scaling.results import Timing, planned, points_of, projected_epoch
from tests.cluster.runs import CARD, runs_in


def test_the_three_studies_meet_at_the_largest_point():
    assert planned("strong", 600, 6) == [(1, 600), (2, 600), (4, 600), (6, 600)]
    assert planned("weak", 600, 6) == [(1, 100), (2, 200), (4, 400), (6, 600)]
    assert planned("size", 1600, 6) == [(6, 100), (6, 400), (6, 1600)]


@pytest.mark.parametrize(
    ("study", "measured", "efficiencies"),
    [
        ("strong", [(1, 100, 8), (4, 100, 2.5)], [1, 0.8]),
        ("weak", [(1, 100, 9), (4, 400, 10)], [1, 0.9]),
        ("size", [(4, 100, 2), (4, 400, 4)], [0.5, 1]),
    ],
)
def test_efficiency_is_the_textbook_one(study, measured, efficiencies):
    timings = [
        Timing(stage="generation", workers=n, size=size, seconds=seconds) for n, size, seconds in measured
    ]
    assert [point.efficiency for point in points_of(study, timings)] == pytest.approx(efficiencies)


def test_the_projection_adds_the_drivers_serial_time():
    assert projected_epoch(100, 0.002, workers=1000) == pytest.approx(0.1 + 2)


@pytest.mark.slow
def test_a_small_study_writes_its_table_and_plots(tmp_path):
    with runs_in(tmp_path) as runs:
        sizes = ("--events", 100, "--rows", 20_000, "--epochs", 2, "--set", "generation.part_events=50")
        table = runs.call("scaling", CARD, "--out", runs.out, "--workers", 2, *sizes)
    assert "Measured on one host" in table
    assert "Projection to 1,000 workers (not measured)" in table
    assert {path.name for path in runs.out.glob("[!.]*")} == {"scaling.json", "scaling.md", "scaling.png"}
    stored = json.loads((runs.out / "scaling.json").read_text())
    assert [launch["workers"] for launch in stored["launches"]] == [1, 2]
    assert len(stored["points"]) == 2 * (2 + 2 + 3)
