"""`python -m hepsom.cluster.worker N`: N single-threaded dask workers, joined to the run named on stdin.

dask is imported once and the workers are forked, which is quicker than a nanny for each and spares a shared
file system. A worker that is killed is replaced. All end with their scheduler.
"""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import tempfile
import traceback
import uuid
from typing import Any, NoReturn

from hepsom.cluster.settings import DASK_SETTINGS
from hepsom.cluster.worker.access import Access
from hepsom.cluster.worker.cleanup import Cleanup
from hepsom.cluster.worker.node import LOOPBACK, ONE_THREAD, own_address, scratch_folder
from hepsom.errors import ClusterError

CONNECT_SECONDS = 60
RESTARTS_A_WORKER = 20
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)


async def serve(access: Access, folder: str) -> None:
    """Work until the scheduler goes."""
    from distributed import Worker
    from distributed.comm import get_address_host
    from distributed.utils import get_ip

    class DisposableWorker(Worker):
        async def close(self, *args: Any, **kwargs: Any) -> Any:
            if joined:
                os._exit(0)  # dask would wait for the running task, whose result nobody wants
            return await super().close(*args, **kwargs)

    joined = False
    try:
        worker = await DisposableWorker(
            access.scheduler,
            name=f"{os.environ.get('SLURM_JOB_ID', 'local')}-{uuid.uuid4().hex[:8]}",
            nthreads=1,
            host=own_address(access.interface)
            if access.interface
            else get_ip(get_address_host(access.scheduler)),
            protocol="tls",
            security=access.credentials.security(),
            dashboard_address=f"{LOOPBACK}:0",
            local_directory=folder,
            memory_limit=access.memory_bytes,
            death_timeout=CONNECT_SECONDS,
        )
    except OSError as error:
        raise ClusterError(
            f"{socket.gethostname()} cannot reach the scheduler at {access.scheduler}. "
            "If the run is still going, set slurm.interface to a network that all nodes share"
        ) from error
    joined = True
    await worker.finished()


def work(access: Access, folder: str) -> NoReturn:
    """The life of one forked worker."""
    try:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        asyncio.run(serve(access, folder))
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def supervise(access: Access, count: int, folder: str) -> int:
    """Fork `count` workers and replace those that are killed. The exit status."""
    children: set[int] = set()
    restarts, failed = RESTARTS_A_WORKER * count, False

    def fork() -> None:
        children.add(os.fork() or work(access, folder))

    def stop(*_: object) -> None:
        nonlocal restarts
        restarts = 0
        for child in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)

    for _ in range(count):
        fork()
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    while children:
        child, wait_status = os.wait()
        status = os.waitstatus_to_exitcode(wait_status)
        if child in children and status < 0 and restarts:
            print(f"a worker was ended by signal {-status}; starting another", file=sys.stderr, flush=True)
            restarts -= 1
            fork()
        children.discard(child)
        failed |= status > 0
    return int(failed)


def main(count: int) -> int:
    os.environ.update(ONE_THREAD)  # before numpy loads
    gc.disable()
    import dask
    import distributed  # noqa: F401 (loaded while the driver is still starting its scheduler)

    import hepsom.cluster.worker.isolation  # noqa: F401

    gc.freeze()
    gc.enable()
    dask.config.set(DASK_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    if not (line := sys.stdin.buffer.readline()):
        return 1
    access = Access.decode(line)
    try:
        folder = tempfile.mkdtemp(prefix="hepsom-", dir=scratch_folder(access.scratch))
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return 1
    cleanup = Cleanup('rm -rf -- "$1"', folder)
    status = supervise(access, count, folder)
    cleanup.run()
    return status


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1])))  # tearing dask's modules down would only keep the driver waiting
