"""Trying a card and a site on a small scale, in the very way that the real run would go."""

import logging
import shutil
import socket
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from hepsom.cluster import slurm
from hepsom.cluster.logs import last_lines, log_folder
from hepsom.cluster.scripts import worker_time
from hepsom.cluster.session import open_cluster
from hepsom.cluster.submission import driver_log, follow, queue_driver
from hepsom.config.card import Card
from hepsom.config.site import Site, slurm_seconds
from hepsom.errors import ClusterError, ConfigError, StoreError
from hepsom.produce.ingest import ingest_plan
from hepsom.produce.preflight import check_run
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.tools.estimate import StreamEstimate, estimate
from hepsom.tools.submit import job_script

log = logging.getLogger(__name__)

TRIAL_WORKERS = 2
ESTIMATES = TypeAdapter(list[StreamEstimate])


def try_here(card: Card, site: Site, trial: Folder, scheduler: str | None = None) -> list[StreamEstimate]:
    """Start workers from this process, and have them write to the folder and make a few events."""
    check_run(card)
    for name, sample in card.samples.items():
        if sample.input and not sample.input.ingested:
            ingest_plan(trial, card, name)  # finds the files
    with open_cluster(site, trial, scheduler=scheduler) as cluster:
        cluster.map("check", [partial(_try_worker, trial.root / "from-worker")])
        return estimate(card, cluster)


def try_as_job(
    card: str, overrides: Sequence[str], site: Site, trial: Folder, queue_minutes: float
) -> list[StreamEstimate]:
    """Have a driver job, with the site's own limits but few workers, do `try_here`."""
    patience = {"queue_hours": queue_minutes / 60, "requeues": 0}
    small = site.with_workers(min(site.workers or TRIAL_WORKERS, TRIAL_WORKERS))
    small = small.model_copy(update={"slurm": site.slurm.model_copy(update=patience)})
    job_id = queue_driver(job_script(["check", "--in-job"], card, overrides, small, trial.root), trial)
    log.info("trying the site with job %s", job_id)
    try:
        status = follow(job_id, trial, 60 * queue_minutes, show_log=False)
    finally:
        slurm.cancel(job_id)
    written = {path.name for path in [*trial.root.iterdir(), *log_folder(trial).iterdir()]}
    if driver_log(trial, job_id).name not in written:
        raise ClusterError(
            f"job {job_id} wrote nothing under {trial.root.parent}, so that folder is not shared with the "
            "nodes. Choose an output folder on a file system that all nodes see"
        )
    if status:
        raise ClusterError(f"the trial job failed. {last_lines(driver_log(trial, job_id), 14)}")
    return ESTIMATES.validate_json(_estimates_file(trial).read_bytes())


def report_from_job(card: Card, site: Site, trial: Folder) -> None:
    write_atomically(_estimates_file(trial), ESTIMATES.dump_json(try_here(card, site, trial)))


def check_estimates(estimates: list[StreamEstimate], site: Site, folder: Folder) -> None:
    """Refuse a run that would fill the disk, or whose parts would outlast a task's time."""
    limits = {"task_minutes": 60 * site.task_minutes}
    if site.launch == "jobs":
        limits["slurm.worker_time"] = slurm_seconds(worker_time(site).wanted)
    for stream in estimates:
        for setting, seconds in limits.items():
            if stream.longest_part_seconds > seconds:
                raise ConfigError(
                    f"a part of {stream.sample} would take {stream.longest_part_seconds / 60:.3g} minutes, "
                    f"more than the site's {setting}; raise that, or lower generation.part_events"
                )
    stored = sum(path.stat().st_size for path in folder.root.glob("samples/*/*/*.zarr.zip"))
    needed = sum(stream.disk_bytes for stream in estimates) - stored
    if needed > (free := shutil.disk_usage(folder.root).free):
        raise StoreError(
            f"the run may need {needed / 1e6:,.0f} MB, and {folder.root} has {free / 1e6:,.0f} MB free; "
            "choose another output folder"
        )


def _estimates_file(trial: Folder) -> Path:
    return trial.root / "estimates.json"


def _try_worker(path: Path) -> None:
    import hepsom.produce.simulate  # noqa: F401 (Pythia, FastJet and numba load)

    write_atomically(path, socket.gethostname().encode())
