"""What a folder holds, and what its run is doing. Looking changes nothing and reads no jets."""

import logging
import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from hepsom.cluster.logs import last_lines, log_folder
from hepsom.cluster.progress import describe
from hepsom.cluster.slurm import commands as slurm
from hepsom.cluster.state import RunState, read_state
from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.errors import ClusterError, StoreError
from hepsom.produce.partition import Partition
from hepsom.store.folder import INDEX, Folder
from hepsom.store.lock import is_held
from hepsom.store.outputs import REPORT_PAGE, read_ledger
from hepsom.store.results import is_current
from hepsom.store.samples import requested_streams, why_stale

log = logging.getLogger(__name__)

MOST_LISTED = 10


@dataclass(frozen=True)
class SampleStatus:
    sample: str
    stream: Stream
    parts: int  # on disk, and of use to the folder's card
    stale_parts: int  # of the whole sample, shown with its first stream
    state: str


@dataclass(frozen=True)
class Status:
    run: list[str]  # lines about the latest command
    samples: list[SampleStatus]

    def __str__(self) -> str:
        width = max([len("sample"), *(len(row.sample) for row in self.samples)])
        table = [
            f"{row.sample:{width}}  {row.stream:11}  {row.parts:10,}  {row.stale_parts:5,}  {row.state}"
            for row in self.samples
        ]
        heading = [f"\n{'sample':{width}}  {'stream':11}  parts done  stale  stored"] if table else []
        return "\n".join([*self.run, *heading, *table])


def sample_status(folder: Folder) -> list[SampleStatus]:
    if not (folder.root / INDEX).exists() and log_folder(folder).exists():
        return []  # submitted, and not yet started
    card = folder.read_card()
    rows = []
    for name, sample in card.samples.items():
        stored = set((folder.root / "samples" / name).rglob("*.zarr.zip"))
        streams: list[Stream] = ["selected"] if sample.input else requested_streams(card, name)
        by_stream = {stream: _stream_status(folder, card, name, stream, stored) for stream in streams}
        stale = len(stored.difference(*(current for current, _ in by_stream.values())))
        for stream, (current, state) in by_stream.items():
            rows.append(SampleStatus(name, stream, len(current), stale if stream == streams[0] else 0, state))
    return rows


def run_status(folder: Folder) -> Iterator[str]:
    """Lines about the latest run: its phase, progress, failures, jobs and dashboard."""
    state, live = read_state(folder), is_held(folder)
    jobs = list(_job_lines(folder, state))
    phase, ledger = _phase(state, live), read_ledger(folder)
    is_stale = folder.results_file.name in ledger and not is_current(folder, folder.results_file)
    if is_stale and not live:
        ended = (
            f"the last command ended {_when(state.updated)}" if state and state.phase == "finished" else phase
        )
        phase = f"{ended}.\nResults: stale, since the card, a sample or the map changed. Run `hepsom analyse`"
    yield f"Run: {'in the queue' if jobs and not live else phase}"
    if state and (live or state.phase != "finished"):
        if live and state.phase == "running":
            yield f"Workers: {state.workers}" + (f" ({state.waiting_for})" if state.waiting_for else "")
            yield from _dashboard_lines(state)
        yield from (f"  {describe(progress)}" for progress in state.progress)
    if state and (state.failed or state.retried):
        details = log_folder(folder) / "failures.log"
        yield f"Failed parts: {len(state.failed)}; attempts repeated: {state.retried}; details in {details}"
        yield from (f"  {task}: {cause}" for task, cause in list(state.failed.items())[:MOST_LISTED])
    yield from jobs
    if not live and not jobs and (driver_log := _latest_driver_log(folder, state)):
        yield last_lines(driver_log, 4)
    if ledger.get(REPORT_PAGE) and folder.report_file.exists() and not is_stale:
        yield f"Report: {folder.report_file}, written {_when(folder.report_file.stat().st_mtime)}"


def _stream_status(
    folder: Folder, card: Card, name: str, stream: Stream, stored: set[Path]
) -> tuple[set[Path], str]:
    """The stream's parts on disk, and whether later stages can use it."""
    sample = card.sample(name)
    home = None if sample.input else (folder.root / Partition(card, name, stream).file(0, 0)).parent
    current = {path for path in stored if home is None or path.parent == home}
    try:
        manifest = folder.read_manifest(name, stream)
    except StoreError as error:
        return current, str(error)
    if manifest is None:
        return current, "not finished" if current else "not started"
    listed = {folder.root / part.file for part in manifest.parts}
    if reason := why_stale(card, manifest):
        return current if home else current - listed, f"stale: {reason}"
    if missing := sorted(listed - stored):
        return current, f"missing {len(missing)} of its parts, such as {missing[0].name}; run again"
    if not listed <= current:
        return current, "made with another seed, filter or version; a run would make it again"
    return current if home else listed, f"{manifest.rows:,} jets from {manifest.generated:,} events"


def _phase(state: RunState | None, live: bool) -> str:
    if live:
        running = state and state.phase == "running"
        return f"running on {state.host} since {_when(state.started)}" if state and running else "running"
    if state is None:
        return "none is going on"
    again = "Repeat the command to go on"
    return {
        "finished": f"finished {_when(state.updated)}",
        "failed": f"failed {_when(state.updated)}: {state.error}",
        "interrupted": f"interrupted {_when(state.updated)}. {again}",
        "running": f"killed, last heard of {_when(state.updated)}. {again}",
    }[state.phase]


def _dashboard_lines(state: RunState) -> Iterator[str]:
    if not state.dashboard:
        return
    yield f"Dashboard: {state.dashboard}"
    address = urlsplit(state.dashboard)
    if address.hostname == "127.0.0.1":
        here, port = socket.gethostname(), address.port
        jump = "" if here == state.host else f"-J {here} "
        yield f"  from your own computer: ssh -N -L {port}:127.0.0.1:{port} {jump}{state.host}"


def _job_lines(folder: Folder, state: RunState | None) -> Iterator[str]:
    logs = log_folder(folder)
    if not (state and state.slurm) and not (logs / "submitted.sbatch").exists():
        return
    worker = slurm.job_name("worker", folder)
    try:
        jobs = slurm.queued(slurm.job_name("driver", folder), worker)
        # A driver that was queued with plain sbatch has a name of the user's choosing.
        own = slurm.find_job(state.job) if state and state.job and state.phase != "finished" else None
    except ClusterError as error:
        log.warning("jobs are not shown: %s", error)
        return
    drivers = {
        job.id: job for job in [*jobs, own] if job and job.state not in slurm.ENDED and job.name != worker
    }
    yield from (f"Driver {job}" for job in drivers.values())
    workers = sorted((job for job in jobs if job.id not in drivers), key=lambda job: int(job.id))
    if workers:
        counts = Counter(job.state.lower() for job in workers)
        yield "Worker jobs: " + ", ".join(f"{count} {name}" for name, count in counts.items())
        yield from (f"  {job}" for job in workers[:MOST_LISTED])


def _latest_driver_log(folder: Folder, state: RunState | None) -> Path | None:
    """The log of a driver job that died too early to say why in any other way."""
    latest = max(log_folder(folder).glob("driver-*.log"), key=lambda path: path.stat().st_mtime, default=None)
    if latest and state and (latest.stem == f"driver-{state.job}" or state.started > latest.stat().st_mtime):
        return None
    return latest


def _when(seconds: float) -> str:
    return time.strftime("%F %T", time.localtime(seconds))
