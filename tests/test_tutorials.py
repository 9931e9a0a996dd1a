"""The blocks of docs/tutorials.md, run as they stand."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def blocks(heading, language):
    sections = (ROOT / "docs" / "tutorials.md").read_text(encoding="utf-8").split("\n## ")
    (section,) = (text for text in sections if text.startswith(heading))
    found = re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)
    assert found
    return "\n".join(found)


def executed(heading):
    names = {}
    exec(blocks(heading, "python"), names)
    return names


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_first_search_from_a_wheel_in_a_new_environment(tmp_path):
    """It needs a package index."""
    programs = tmp_path / "venv" / "bin"
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "install", "--only-binary=:all:", *tmp_path.glob("hepsom-*.whl"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{programs}:{environment['PATH']}"

    def shell(script):
        return call("bash", "-ec", script, cwd=tmp_path, env=environment)

    assert shell("python -c 'import hepsom; print(hepsom.__file__)'").startswith(str(programs.parent))
    printed = shell(blocks("A first search", "sh"))
    assert "bins of the supervised map" in printed
    assert "Scan of pseudo-data" in printed
    assert "Anomaly scores" in (tmp_path / "first" / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "signal.parquet").exists()
    assert "#SBATCH" in shell(
        "hepsom init card.toml --card reach; hepsom init site.toml --site slurm; "
        "hepsom submit card.toml --site site.toml --dry-run"
    )


@pytest.mark.slurm
def test_a_search_of_your_own_on_slurm(slurm_runs, monkeypatch):
    heading = "A search of your own"
    (slurm_runs.home / "wprime.toml").write_text(blocks(heading, "toml"), encoding="utf-8")
    slurm_runs.environment["PATH"] = f"{Path(sys.executable).parent}:{slurm_runs.environment['PATH']}"
    printed = "".join(
        slurm_runs.call(line, program=["bash", "-ec"]) for line in blocks(heading, "sh").splitlines()
    )
    assert "Expected 95% limit on the signal strength" in printed
    monkeypatch.chdir(slurm_runs.home)
    assert executed(heading)["cls"] == pytest.approx(0.05, abs=0.002)
    assert json.loads(Path("wprime/results.json").read_bytes())["headline_region"] == "window"


def test_a_map_of_any_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = executed("A map of any table")
    assert names["flagged"] > 0.95
    assert names["accuracy"] > 0.9
    assert (tmp_path / "digits.png").exists()


@pytest.mark.slow
def test_a_blind_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = executed("A blind fit")
    observed = names["observed"]
    assert names["first_p"] < 1e-4 < 0.05 < names["second_p"]
    assert observed.strength.value == pytest.approx(2, abs=2 * observed.strength.error)
    assert observed.significance.value > 5
    assert next(one.value for one in observed.parameters if one.name == "x_scale") == pytest.approx(
        0.8, abs=0.2
    )
