"""Workers as SLURM jobs of their own, submitted through dask-jobqueue and replaced as they end.

dask-jobqueue's SLURMCluster never replaces a job and cancels healthy ones after a crash, so its jobs are
used here directly.
"""

import asyncio
import logging
import os
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from hepsom.cluster.logs import last_lines, log_folder
from hepsom.cluster.settings import START_SECONDS
from hepsom.cluster.slurm import commands as slurm
from hepsom.cluster.slurm.scripts import worker_script
from hepsom.cluster.worker.access import Access
from hepsom.cluster.worker.cleanup import Cleanup
from hepsom.config.site import Site
from hepsom.errors import ClusterError
from hepsom.store.folder import Folder

log = logging.getLogger(__name__)

# squeue loads the controller, so it is asked ever less often while nothing changes.
POLL_SECONDS = (1, 60)
SUBMISSIONS_A_POLL = 20
FAILED_STARTS = 3


@dataclass
class _Tracked:
    workers: int
    running_since: float | None = None
    has_worked: bool = False


def job_sizes(workers: int, workers_per_job: int) -> list[int]:
    whole, rest = divmod(workers, workers_per_job)
    return [workers_per_job] * whole + [rest] * bool(rest)


def worker_log(folder: Folder, job_id: str) -> Path:
    return log_folder(folder) / f"worker-{job_id}.log"


def script_for(site: Site, folder: Folder, workers: int, access_file: Path) -> str:
    output = f"{slurm.literal_path(log_folder(folder))}/worker-%j.log"
    return worker_script(site, workers, slurm.job_name("worker", folder), output, access_file)


class JobPool:
    def __init__(self, site: Site, folder: Folder, workers: int, private: Path) -> None:
        self._site, self._folder, self._access_file = site, folder, private / "access.json"
        self._name = slurm.job_name("worker", folder)
        self._sizes = Counter(job_sizes(workers, site.slurm.workers_per_job))
        self._jobs: dict[str, _Tracked] = {}
        self._joined: set[str] = set()
        self._failed_starts = 0
        self._has_submitted = self._stopped = False
        self._changed = self._next_poll = time.monotonic()
        self._awaited = "the worker jobs are being submitted"
        self._submitting = threading.Lock()
        slurm.cancel(*(job.id for job in slurm.queued(self._name)))  # of a run whose node went down
        self._cleanup = Cleanup(
            'unset SCANCEL_STATE SCANCEL_PARTITION SCANCEL_ACCOUNT; scancel --user="$1" --name="$2"',
            os.getuid(),
            self._name,
        )

    def start(self, access: Access) -> None:
        access.save(self._access_file)
        self._job_class = _load_job_class()

    def tend(self, joined: set[str]) -> str:
        now = time.monotonic()
        for job_id in {name.partition("-")[0] for name in joined - self._joined} & self._jobs.keys():
            self._jobs[job_id].has_worked = True
            self._failed_starts = 0
        if self._joined - joined:
            self._changed = self._next_poll = now
        self._joined = joined
        if now >= self._next_poll:
            self._poll()
            shortest, longest = POLL_SECONDS
            self._next_poll = time.monotonic() + min(max((now - self._changed) / 5, shortest), longest)
        return self._awaited

    def stop(self) -> None:
        with self._submitting:
            self._stopped = True
        if not self._cleanup.run():
            log.warning("could not cancel the worker jobs; run: scancel --name=%s", self._name)

    def _poll(self) -> None:
        try:
            listed = {job.id: job for job in slurm.queued(self._name) if job.state != "COMPLETING"}
        except ClusterError as error:  # a busy controller is no reason to give up a run
            self._awaited = str(error)
            return
        for job_id in list(self._jobs):
            self._follow(job_id, listed.get(job_id))
        if self._jobs:
            self._awaited = str(listed[min(self._jobs, key=int)])
        missing = self._sizes - Counter(job.workers for job in self._jobs.values())
        for workers in list(missing.elements())[:SUBMISSIONS_A_POLL]:
            try:
                self._submit(workers)
            except ClusterError as error:
                if not self._has_submitted:
                    raise
                # Typically a cap on a user's queued jobs: work on with fewer, and ask again later.
                if str(error) != self._awaited and not self._jobs:
                    log.warning("%s", error)
                    self._awaited = str(error)
                return

    def _follow(self, job_id: str, job: slurm.Job | None) -> None:
        tracked = self._jobs[job_id]
        if job is not None:
            if hopeless := slurm.reason_to_give_up(job):
                raise ClusterError(hopeless)
            if job.state == "RUNNING" and not tracked.has_worked:
                tracked.running_since = tracked.running_since or time.monotonic()
                if time.monotonic() - tracked.running_since > START_SECONDS:
                    slurm.cancel(job_id)
            return
        del self._jobs[job_id]
        if tracked.has_worked:
            log.info("worker job %s has ended; asking for another", job_id)
            return
        self._failed_starts += 1
        cause = f"worker job {job_id} ended before it joined. {last_lines(worker_log(self._folder, job_id))}"
        if self._failed_starts >= FAILED_STARTS and not self._joined:
            raise ClusterError(cause)
        if self._failed_starts == 1 and self._joined:
            log.warning("%s", cause)

    def _submit(self, workers: int) -> None:
        script = script_for(self._site, self._folder, workers, self._access_file)

        async def submit() -> str:
            job = self._job_class(script)
            await asyncio.wait_for(job.start(), slurm.ANSWER_SECONDS)
            return job.job_id

        with self._submitting:
            if self._stopped:
                return
            try:
                self._jobs[asyncio.run(submit())] = _Tracked(workers)
            except (RuntimeError, ValueError, OSError) as error:
                said = "; ".join(str(error).rpartition("stderr:")[2].strip().splitlines()) or "no answer"
                raise ClusterError(
                    f'SLURM refused a worker job: {said}. If jobs may not submit jobs, set launch = "srun"'
                ) from error
        self._has_submitted = True
        if not self._failed_starts:  # while jobs fail on a bad node, new ones are asked for ever more slowly
            self._changed = time.monotonic()


def _load_job_class() -> type:
    handler = signal.getsignal(signal.SIGINT)
    from dask_jobqueue.slurm import SLURMJob

    if signal.getsignal(signal.SIGINT) is not handler:  # the import makes Ctrl-C exit as if all were well
        signal.signal(signal.SIGINT, handler)

    class WorkerJob(SLURMJob):
        job_id_regexp = r"Submitted batch job (?P<job_id>\d+)"

        def __init__(self, script: str) -> None:
            super().__init__(cores=1, memory="1GB")  # required, but only for the script that we replace
            self._script = script

        def job_script(self) -> str:
            return self._script

    return WorkerJob
