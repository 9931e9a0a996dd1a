"""`hepsom check` against a real SLURM."""

import re
import sys

import pytest

from tests.cluster.runs import CARD

pytestmark = pytest.mark.slurm

JOBS = 'launch = "jobs"\nworkers = 1\n[slurm]\n'
ONLY_WORKERS_BREAK = "setup = ['[[ $SLURM_JOB_NAME != *worker* ]] || export PYTHONHOME=/nowhere']"


def test_a_sound_site_passes_with_an_estimate(slurm, runs):
    more = ("--set", "samples.tw_sm.events=100000", "--set", "samples.qcd.enabled=false")
    output = runs.call(
        "check", CARD, *more, "--set", "map.samples=['tw_sm']", *runs.site(JOBS), "--out", runs.out
    )
    assert re.search(r"tw_sm +selected +100,000", output)
    assert 0.01 < float(re.search(r"about ([\d.]+) CPU hours", output)[1]) < 2
    assert not runs.out.exists()
    assert not slurm.call("squeue", "--noheader")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ('partition = "nowhere"', "invalid partition specified: nowhere"),
        ('worker_time = "1-0"', "partition batch allows 2:00:00; set a shorter slurm.worker_time"),
        ('partition = "short"', "set a shorter slurm.driver_time"),
        ('python = "/nowhere/python"', "/nowhere/python: No such file"),
        ('modules = ["python/2"]', "module: command not found"),
        (ONLY_WORKERS_BREAK, "No module named 'encodings'"),
    ],
    ids=["partition", "worker time", "driver time", "python", "module", "worker environment"],
)
def test_a_broken_site_is_found(runs, settings, complaint):
    assert complaint in runs.call("check", CARD, *runs.site(JOBS + settings), "--out", runs.out, status=1)


def test_an_output_folder_that_is_not_shared_is_found(slurm, runs):
    output = runs.call("check", CARD, "--site", "slurm", "--out", slurm.node_local, status=1)
    assert f"{slurm.node_local}, so that folder is not shared" in output


def test_submit_refuses_what_would_pend_for_ever(slurm, runs):
    site = runs.site(JOBS + 'driver_time = "3:00:00"')
    assert "allows 2:00:00" in runs.call("submit", CARD, *site, "--out", runs.out, status=1)
    assert not slurm.call("squeue", "--noheader")


@pytest.mark.parametrize(("options", "hopeless"), [([], True), (["--time-min=30"], False)])
def test_a_job_over_the_time_limit_is_given_up_only_if_slurm_may_not_shorten_it(
    slurm, runs, options, hopeless
):
    held = ("--parsable", "--hold", "--time=24:00:00", "--output=/dev/null", "--wrap=true")
    job_id = slurm.call("sbatch", *held, *options).strip()
    job = f"Job({job_id!r}, 'name', 'PENDING', 'PartitionTimeLimit', '', '')"
    script = (
        f"from hepsom.cluster.slurm.commands import Job, reason_to_give_up; print(reason_to_give_up({job}))"
    )
    assert ("never start" in runs.call("-c", script, program=[sys.executable])) == hopeless
