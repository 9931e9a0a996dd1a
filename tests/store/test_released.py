"""A folder that the first release wrote, which every later version must open. Never regenerate it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from hepsom import open_run
from hepsom.store.folder import Folder
from tests.analysis.stores import analyse, write_report

RELEASED = Path(__file__).parent.parent / "data" / "store_format_1"


def test_its_jets_map_and_results_open():
    run = open_run(RELEASED)
    assert run.samples == ["tw_sm", "qcd", "tw_hbb"]
    assert len(run.jets("tw_sm")["node"]) == 120
    assert run.jets("tw_hbb", "preselected")["preselected"].sum() == 60
    assert run.clusters.ravel().tolist() == run.results.map.node_cluster
    assert run.results.regions["SR-II"].expected.background.value == pytest.approx(22.1, abs=0.05)


def test_its_report_can_be_written_and_a_new_analysis_gives_the_stored_yields(tmp_path):
    folder = Folder.at(shutil.copytree(RELEASED, tmp_path / "run"))
    assert "22.1 ± 8.9" in write_report(folder).read_text(encoding="utf-8")
    again = analyse(folder, folder.read_card().with_overrides(["likelihood.compare=[]"]))
    for name, region in open_run(RELEASED).results.regions.items():
        for role in ("signal", "background"):
            ours, stored = (getattr(it.expected, role) for it in (again.regions[name], region))
            assert (ours.value, ours.error) == pytest.approx((stored.value, stored.error))


def test_plain_zarr_reads_it_as_the_manual_says(monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "store.md").read_text(encoding="utf-8")
    monkeypatch.chdir(RELEASED)
    names = {}
    exec(manual.split("```python\n")[1].split("```")[0], names)
    ours = open_run(RELEASED).jets("tw_sm")
    for column in ("event", "weight", "jet_pt"):
        np.testing.assert_array_equal(names["jets"][column], ours[column])
