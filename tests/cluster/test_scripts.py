import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hepsom.cli.app import app
from hepsom.cluster.slurm.commands import Job
from hepsom.cluster.slurm.jobs import job_sizes, script_for
from hepsom.config.card import load_card
from hepsom.config.site import Site, Slurm, load_site
from hepsom.errors import ConfigError
from hepsom.store.folder import Folder
from hepsom.tools.submit import job_script

ROOT = Path(__file__).parents[2]


def directives(script):
    return [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")]


@pytest.mark.parametrize("mode", ["jobs", "srun"])
def test_the_ready_made_scripts_are_what_dry_run_prints(mode):
    site = str(ROOT / "slurm" / f"{mode}.toml")
    printed = CliRunner().invoke(app, ["submit", "paper", "--site", site, "--out", "paper-run", "--dry-run"])
    assert printed.stdout == (ROOT / "slurm" / f"{mode}.sbatch").read_text()


def test_a_sites_settings_reach_both_kinds_of_job():
    site = load_site(str(ROOT / "hpc" / "sites" / "whole-nodes.toml"))
    driver = directives(job_script(["run"], "quick", [], site, Path("out")))
    worker = directives(script_for(site, Folder(Path("/data/50% done")), 128, Path("key")))
    for lines in (driver, worker):
        assert {"--account=project_1234", "--constraint=cpu"} <= set(lines)
        assert not any(line.startswith("--mem") for line in lines)
    assert {"--partition=serial", "--cpus-per-task=1"} <= set(driver)
    assert {"--partition=standard", "--cpus-per-task=128", "--time=6:00:00"} <= set(worker)
    assert '--output="/data/50%% done/logs/worker-%j.log"' in worker


def test_an_extra_directive_replaces_what_it_conflicts_with():
    site = Site(launch="jobs", slurm=Slurm(extra_directives=("--mem=4G", "--time 10")))
    lines = directives(job_script(["run"], "quick", [], site, Path("out")))
    assert [line for line in lines if line.startswith(("--mem", "--time"))] == ["--mem=4G", "--time 10"]


def test_a_script_passes_on_awkward_text_the_card_as_it_was_and_the_exit_status(tmp_path):
    python = tmp_path / "my python"
    python.write_text(
        f"#!{sys.executable}\nimport json, shutil, sys\n"
        "shutil.copy(sys.argv[5], 'carried.toml')\nprint(json.dumps(sys.argv[8:]))\nsys.exit(3)\n"
    )
    python.chmod(0o755)
    awkward = 'it\'s $(touch made) `touch made` "x"\nEND OF FILE\n; {{ 7 * 7 }}'
    card = tmp_path / "card.toml"
    card.write_text(f'base = "quick"\nsamples.qcd.label = {json.dumps(awkward)}\n')
    as_submitted = load_card(str(card))
    site = Site(launch="jobs", slurm=Slurm(python=str(python)))
    script = job_script(["run"], str(card), [f"samples.tw_sm.label={awkward}"], site, Path(awkward))
    card.write_text("edited later")

    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout) == [f"--out={awkward}", f"--set=samples.tw_sm.label={awkward}"]
    assert load_card(str(tmp_path / "carried.toml")) == as_submitted
    assert done.returncode == 3
    assert not (tmp_path / "made").exists()


def test_a_local_site_is_no_site_for_a_job():
    with pytest.raises(ConfigError, match="--site slurm"):
        job_script(["run"], "quick", [], Site(), Path("out"))


def test_jobs_add_up_to_the_workers_asked_for():
    assert [job_sizes(workers, 4) for workers in (1, 8, 9)] == [[1], [4, 4], [4, 4, 1]]


@pytest.mark.parametrize(
    ("reason", "hopeless"),
    [
        ("PartitionTimeLimit", True),
        ("QOSMaxWallDurationPerJobLimit", True),
        ("AssocMaxCpuPerJobLimit", True),
        ("QOSMaxJobsPerUserLimit", False),
        ("QOSMaxCpuPerUserLimit", False),
        ("PartitionDown", False),
        ("Priority", False),
    ],
)
def test_only_reasons_that_never_pass_are_hopeless(reason, hopeless):
    assert bool(Job("1", "name", "PENDING", reason, "", "0:00").why_hopeless()) == hopeless
