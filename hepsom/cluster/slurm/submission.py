"""Queueing a driver job, after refusing what SLURM would refuse or never start, and following it."""

import logging
import sys
import time
from pathlib import Path

from hepsom.cluster.logs import last_lines, log_folder, open_log
from hepsom.cluster.slurm import commands as slurm
from hepsom.cluster.slurm.jobs import script_for
from hepsom.cluster.slurm.scripts import (
    Command,
    TimeRequest,
    driver_partition,
    driver_script,
    driver_time,
    worker_time,
)
from hepsom.config.site import DEFAULT_SLURM_WORKERS, SLURM_TIME, Site, slurm_seconds
from hepsom.errors import ClusterError
from hepsom.store.folder import Folder

log = logging.getLogger(__name__)

VERDICT_SECONDS = 3  # for SLURM to give a new job a reason for pending
REMINDER_SECONDS = 60
MAX_POLL_SECONDS = 30


def driver_log(folder: Folder, job_id: str) -> Path:
    return log_folder(folder) / f"driver-{job_id}.log"


def try_jobs(site: Site, folder: Folder) -> None:
    """Raise if SLURM would not run the site's jobs. Nothing is queued."""
    _try_job("driver", driver_script(site, Command([], {})), driver_partition(site), driver_time(site))
    if site.launch == "jobs":
        workers = min(site.slurm.workers_per_job, site.workers or DEFAULT_SLURM_WORKERS)
        _try_job("worker", script_for(site, folder, workers, Path()), site.slurm.partition, worker_time(site))


def queue_driver(script: str, folder: Folder) -> str:
    """Submit a driver job that logs to the folder. Returns its id."""
    name = slurm.job_name("driver", folder)
    if earlier := [job for job in slurm.queued(name) if job.state != "COMPLETING"]:
        raise ClusterError(
            f"{folder.root} already has a run: {earlier[0]}. Wait for it, or `scancel {earlier[0].id}`"
        )
    output = f"{slurm.literal_path(log_folder(folder))}/driver-%j.log"
    with open_log(
        log_folder(folder) / "submitted.sbatch"
    ) as copy:  # also makes the folder, as SLURM will not
        copy.truncate(0)
        copy.write(script.encode(errors="surrogateescape"))
    job_id = slurm.submit(script, f"--job-name={name}", f"--output={output}")
    deadline = time.monotonic() + VERDICT_SECONDS
    while (
        (job := _look_at(job_id)).state == "PENDING" and job.reason == "None" and time.monotonic() < deadline
    ):
        time.sleep(0.3)
    return job_id


def follow(job_id: str, folder: Folder, queue_seconds: float, show_log: bool = True) -> int:
    """Copy a driver's log to stderr until the job ends, through any requeue. Returns its exit status."""
    start = last_running = time.monotonic()
    shown, next_reminder = 0, start + 5
    while True:
        job = _look_at(job_id, patience=30)
        if show_log:
            shown = _show_from(driver_log(folder, job_id), shown)
        now = time.monotonic()
        if job.state in slurm.ENDED:
            if job.state != "COMPLETED":
                log.warning("job %s ended as %s", job_id, job.state)
            if show_log and job.state == "FAILED" and not shown:
                log.warning("%s", last_lines(driver_log(folder, job_id)))
            return slurm.exit_status(job)
        if job.state != "PENDING":
            last_running = now
        elif now - last_running > queue_seconds:
            raise ClusterError(f"{job} after {queue_seconds / 60:.4g} minutes; no longer waiting for it")
        if now > next_reminder and (job.state == "PENDING" or not show_log):
            log.info("%s", job)
            next_reminder = now + REMINDER_SECONDS
        time.sleep(min(max((now - start) / 30, 0.5), MAX_POLL_SECONDS))


def _try_job(role: str, script: str, partition: str | None, request: TimeRequest) -> None:
    # --test-only passes a job that is too long for its partition, which then pends for ever.
    limits = slurm.partition_time_limits(partition)
    asks_for_time = f"={request.least}\n" in script  # a site may drop or replace our directive
    if asks_for_time and limits and all(_exceeds(request.least, limit) for limit in limits.values()):
        allowed = ", ".join(f"partition {name} allows {limit}" for name, limit in limits.items())
        raise ClusterError(
            f"the {role} job needs a time limit of {request.least}, but {allowed}; "
            f"set a shorter slurm.{role}_time in the site profile"
        )
    try:
        slurm.call("sbatch", "--test-only", script=script)
    except ClusterError as error:
        raise ClusterError(
            f"SLURM refuses the {role} job: {error}. Check the site's partition, account, qos, "
            "workers_per_job, memory_gb and directives against `sinfo`"
        ) from None


def _exceeds(request: str, limit: str) -> bool:
    return bool(SLURM_TIME.fullmatch(limit)) and slurm_seconds(request) > slurm_seconds(limit)


def _look_at(job_id: str, patience: int = 0) -> slurm.Job:
    """`patience` is how often to ask again when the controller does not answer."""
    try:
        job = slurm.find_job(job_id)
    except ClusterError as error:
        if not patience:
            raise ClusterError(f"job {job_id} was submitted, but cannot be followed: {error}") from None
        log.warning("%s", error)
        time.sleep(MAX_POLL_SECONDS)
        return _look_at(job_id, patience - 1)
    if job is None:
        raise ClusterError(f"SLURM no longer knows job {job_id}; see `hepsom status` for how it ended")
    if hopeless := slurm.reason_to_give_up(job):
        slurm.cancel(job_id)
        raise ClusterError(hopeless)
    return job


def _show_from(path: Path, offset: int) -> int:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            sys.stderr.write(file.read().decode(errors="replace"))
            return file.tell()
    except OSError:
        return offset
