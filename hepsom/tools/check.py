"""Trying a card and a site on a small scale, in the very way that the real run would go."""

import logging
import shutil
import socket
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from hepsom.cluster.launch import wanted_workers
from hepsom.cluster.logs import last_lines, log_folder
from hepsom.cluster.session import open_cluster
from hepsom.cluster.slurm import commands as slurm
from hepsom.cluster.slurm.scripts import worker_time
from hepsom.cluster.slurm.submission import driver_log, follow, queue_driver, try_jobs
from hepsom.config.card import Card, CardSource, load_card
from hepsom.config.loading import Overrides
from hepsom.config.site import Site, load_site, slurm_seconds
from hepsom.errors import ClusterError, ConfigError, StoreError
from hepsom.produce.ingest import ingest_plan
from hepsom.produce.preflight import check_run
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.store.outputs import trial_folder
from hepsom.tools.estimate import StreamEstimate, estimate
from hepsom.tools.submit import job_script

log = logging.getLogger(__name__)

TRIAL_WORKERS = 2
ESTIMATES = TypeAdapter(list[StreamEstimate])


def check(
    source: CardSource,
    overrides: Overrides,
    site: Site,
    folder: Folder,
    scheduler: str | None,
    queue_minutes: float,
    say: Callable[[str], None],
) -> list[StreamEstimate]:
    card = load_card(source, overrides, folder.ingested_samples())
    say(f"ok: the card ({len(card.samples)} samples) and the site profile")
    with trial_folder(folder) as trial:
        if site.launch == "local" or scheduler:
            estimates = try_here(card, site, trial, scheduler)
        else:
            try_jobs(site, folder)
            say("ok: SLURM accepts the jobs and their time limits")
            estimates = try_as_job(source, overrides, site, trial, queue_minutes)
        say(f"ok: workers start, simulate events and write to {folder.root}\n")
        say("\n".join(_estimate_lines(estimates, None if scheduler else wanted_workers(site))))
        if read := [name for name, sample in card.samples.items() if sample.input]:
            say(f"Not estimated, since they come from files: {', '.join(read)}")
        check_estimates(estimates, site, folder)
    return estimates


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
    card: CardSource, overrides: Overrides, site: Site, trial: Folder, queue_minutes: float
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


def report_from_job(source: str, overrides: Overrides, profile: str, out: Path) -> None:
    """`out` is the trial folder, within the real one."""
    trial, site = Folder.at(out), load_site(profile)
    card = load_card(source, overrides, Folder(trial.root.parent).ingested_samples())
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


def _estimate_lines(estimates: list[StreamEstimate], workers: int | None) -> Iterator[str]:
    width = max(len(name) for name in ["sample", *(stream.sample for stream in estimates)])
    yield (f"{'sample':{width}}  {'stream':11}  {'events':>13}  {'parts':>6}  CPU hours  {'MB':>8}  within")
    for stream in estimates:
        if stream.pilot_jets == 0:
            within = "a lower bound: the trial made no such jet"
        else:
            within = f"{stream.pilot_jets**-0.5:.0%}" if stream.pilot_jets else ""
        yield (
            f"{stream.sample:{width}}  {stream.stream:11}  {stream.events:13,}  {stream.parts:6,}  "
            f"{stream.cpu_seconds / 3600:9.3f}  {stream.disk_bytes / 1e6:8,.1f}  {within}".rstrip()
        )
    seconds = sum(stream.cpu_seconds for stream in estimates)
    megabytes = sum(stream.disk_bytes for stream in estimates) / 1e6
    wall = f", or {seconds / workers / 60:,.1f} minutes on {workers} workers" if workers else ""
    yield (f"\nGeneration from scratch: about {seconds / 3600:,.2f} CPU hours{wall}.")
    yield (f"Disk: up to {megabytes:,.0f} MB in {sum(stream.parts for stream in estimates):,} parts.")


def _estimates_file(trial: Folder) -> Path:
    return trial.root / "estimates.json"


def _try_worker(path: Path) -> None:
    import hepsom.produce.simulate  # noqa: F401 (Pythia, FastJet and numba load)

    write_atomically(path, socket.gethostname().encode())
