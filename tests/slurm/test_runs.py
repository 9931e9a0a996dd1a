"""Whole runs on a real SLURM, with its faults. Each must end as the unbroken local run does."""

import os
import signal
import stat
from pathlib import Path

import pytest

from tests.cluster.runs import CARD, GENERATE, assert_same_run, assert_same_sample
from tests.cluster.work import wait_until

pytestmark = pytest.mark.slurm


def assert_all_gone(slurm, runs):
    wait_until(lambda: not slurm.call("squeue", "--noheader"), 30)
    runs.assert_nothing_left()


def test_a_submitted_run_survives_cancelled_workers_in_generation_and_training(slurm, runs):
    runs.arm("hold")
    submit = runs.start("submit", CARD, "--site", "slurm", "--workers", 1, "--out", runs.out, "--wait")
    worker_job = runs.await_held()

    [key] = runs.out.glob("logs/.run-*/*")
    assert (stat.S_IMODE(key.stat().st_mode), stat.S_IMODE(key.parent.stat().st_mode)) == (0o600, 0o700)
    assert "PRIVATE KEY" in key.read_text()
    assert "PRIVATE KEY" not in slurm.call("scontrol", "write", "batch_script", worker_job, "-")
    status = runs.call("status", runs.out)
    for expected in (
        "Run: running",
        "Driver job",
        f"job {worker_job} is running",
        "ssh -N -L ",
        "not finished",
    ):
        assert expected in status
    assert "in use by another" in runs.call("submit", CARD, "--out", runs.out, status=1)

    slurm.call("scancel", worker_job)
    second_job = runs.await_held(2)
    assert second_job != worker_job
    runs.arm("hold", "*.checkpoint")
    runs.await_held()
    slurm.call("scancel", second_job)
    runs.release()
    assert "Report: " in runs.finish(submit)
    assert_same_run(runs.out)
    assert (runs.out / "logs" / "performance.html").exists()
    assert_all_gone(slurm, runs)


def test_one_allocation_from_plain_sbatch_requeues_when_out_of_time_and_goes_on(slurm, runs):
    site = runs.site('launch = "srun"\nworkers = 2\n[slurm]\ndriver_time = "30:00"\ninterface = "lo"')
    (runs.home / "job.sbatch").write_text(runs.call("submit", CARD, *site, "--out", runs.out, "--dry-run"))
    runs.arm("hold")
    job = runs.call("--parsable", "job.sbatch", program=["sbatch"]).strip()
    assert runs.await_held() == job
    assert slurm.call("squeue", "--noheader", "--format=%i") == job
    assert f"Driver job {job} is running" in runs.call("status", runs.out)
    slurm.call("scontrol", "update", f"JobId={job}", "EndTime=now+120")  # SLURM's own warning is then due

    wait_until(lambda: "Restarts=1" in slurm.call("scontrol", "show", "job", job))
    slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=30")
    runs.release()
    wait_until(lambda: not slurm.call("squeue", "--noheader"), 200)
    log = (runs.home / f"hepsom-{job}.log").read_text()
    assert "JobState=COMPLETED" in slurm.call("scontrol", "show", "job", job), log
    assert log.count("dashboard:") == 2
    assert "going back into the queue" in log
    assert_same_run(runs.out)
    runs.assert_nothing_left()


def test_a_worker_job_that_runs_out_of_time_is_replaced(slurm, runs):
    runs.arm("hold")
    driver = runs.start(*GENERATE, "--out", runs.out, "--site", "slurm", "--workers", 1)
    job = runs.await_held()
    slurm.call("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    wait_until(lambda: "JobState=TIMEOUT" in slurm.call("scontrol", "show", "job", job))
    runs.release()
    assert f"worker job {job} has ended; asking for another" in runs.finish(driver)
    assert_same_sample(runs.out)
    assert_all_gone(slurm, runs)


NEVER_STARTING = 'launch = "jobs"\nworkers = 8\n[slurm]\npartition = "closed"\ndriver_partition = "batch"\n'


def await_pending_workers(slurm):
    wait_until(lambda: len(slurm.call("squeue", "--noheader", "--partition=closed").splitlines()) == 2)


def test_a_driver_job_killed_with_9_leaves_no_job_and_no_key(slurm, runs):
    submit = runs.start("submit", CARD, *runs.site(NEVER_STARTING), "--out", runs.out, "--wait")
    await_pending_workers(slurm)
    [driver] = [process for process in runs.processes() if process.cmdline()[3:5] == ["hepsom", "run"]]
    driver.kill()
    runs.finish(submit, status=137)
    assert_all_gone(slurm, runs)
    assert "Run: killed" in runs.call("status", runs.out)


def test_ctrl_c_cancels_the_worker_jobs_and_is_no_success(slurm, runs):
    driver = runs.start(*GENERATE, *runs.site(NEVER_STARTING), "--out", runs.out)
    await_pending_workers(slurm)
    os.killpg(driver.pid, signal.SIGINT)
    runs.finish(driver, status=130)
    assert_all_gone(slurm, runs)


@pytest.mark.parametrize(
    ("site", "complaint"),
    [
        (NEVER_STARTING + "queue_hours = 0.0005", "is pending (PartitionDown)"),
        ('launch = "jobs"\n[slurm]\nworker_time = "3:00:00"', "(PartitionTimeLimit); lower slurm"),
        ('launch = "jobs"\n[slurm]\npartition = "nowhere"', "invalid partition"),
    ],
    ids=["partition down", "time over the limit", "no such partition"],
)
def test_no_wait_for_workers_is_endless(slurm, runs, site, complaint):
    assert complaint in runs.call(*GENERATE, *runs.site(site), "--out", runs.out, status=1)
    assert_all_gone(slurm, runs)


def test_the_ready_made_scripts_are_accepted(slurm):
    scripts = sorted((Path(__file__).parents[2] / "slurm").glob("*.sbatch"))
    assert len(scripts) == 2
    for script in scripts:
        slurm.call("sbatch", "--test-only", str(script))
