"""Bringing up a scheduler and workers in the way that a site asks for."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hepsom.cluster.logs import log_folder
from hepsom.cluster.pool import Pool, ProcessPool, worker_command
from hepsom.cluster.worker.access import Access, Credentials
from hepsom.cluster.worker.cleanup import Cleanup
from hepsom.cluster.worker.isolation import stop_task_processes
from hepsom.cluster.worker.node import LOOPBACK, own_address, usable_workers
from hepsom.config.site import DEFAULT_SLURM_WORKERS, Site
from hepsom.errors import ClusterError, StoreError
from hepsom.store.folder import Folder

if TYPE_CHECKING:
    from distributed import Client


def wanted_workers(site: Site) -> int:
    if site.workers:
        return site.workers
    if site.launch == "local":
        return usable_workers(site.memory_bytes)
    if site.launch == "srun" and (tasks := os.environ.get("SLURM_NTASKS")):
        return max(1, int(tasks) - 1)
    return DEFAULT_SLURM_WORKERS


@contextlib.contextmanager
def private_folder(path: Path) -> Iterator[None]:
    """Holds this run's key, and shows a worker that it sees the same output folder as the driver."""
    for stale in path.parent.glob(".run-" + "[0-9a-f]" * 32):
        shutil.rmtree(stale, ignore_errors=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(mode=0o700)
    except OSError as error:
        raise StoreError.unwritable(path, error) from error
    cleanup = Cleanup('rm -rf -- "$1"', path)
    try:
        yield
    finally:
        cleanup.run()


@contextlib.contextmanager
def launch(site: Site, folder: Folder, private: Path) -> Iterator[tuple["Client", Pool]]:
    interface = None if site.launch == "local" else site.slurm.interface
    host = LOOPBACK if site.launch == "local" else own_address(interface)
    with contextlib.ExitStack() as workers:
        pool = _open_pool(site, folder, private)
        workers.callback(pool.stop)

        from hepsom.cluster.scheduler import own_scheduler

        credentials = Credentials.create()
        with own_scheduler(host, credentials) as client, workers:  # the workers go before their scheduler
            pool.start(
                Access(client.scheduler.address, credentials, interface, site.scratch, site.memory_bytes)
            )
            yield client, pool


@contextlib.contextmanager
def borrow(address: str, run: Path) -> Iterator["Client"]:
    """A user's own dask cluster, left as it was found."""
    from hepsom.cluster.scheduler import users_scheduler

    with users_scheduler(address) as client:
        try:
            yield client
        finally:
            with contextlib.suppress(Exception):  # if the cluster has gone, so have they
                client.run(stop_task_processes, run, callback_timeout=60)


def _open_pool(site: Site, folder: Folder, private: Path) -> Pool:
    workers, log_file = wanted_workers(site), log_folder(folder) / "workers.log"
    if site.launch == "local":
        return ProcessPool(worker_command(workers), log_file)
    if site.launch == "jobs":
        from hepsom.cluster.slurm.jobs import JobPool

        return JobPool(site, folder, workers, private)
    if "SLURM_JOB_ID" not in os.environ:
        raise ClusterError('launch = "srun" needs an allocation: use `hepsom submit`, or run within salloc')
    srun = ["srun", f"--ntasks={workers}", "--cpus-per-task=1", "--export=ALL", "--input=all", "--mpi=none"]
    outlive_each_other = ["--kill-on-bad-exit=0", "--wait=0", "--no-kill"]
    return ProcessPool([*srun, *outlive_each_other, *worker_command(1, site.slurm.python)], log_file)
