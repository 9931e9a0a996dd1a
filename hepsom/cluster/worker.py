"""`python -m hepsom.cluster.worker N`: N single-threaded dask workers, joined to the run named on stdin.

dask is imported once and the workers are forked, which is quicker than a nanny for each and spares a shared
file system. A worker that is killed is replaced. All end with their scheduler.
"""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import tempfile
import traceback
import uuid
from typing import NoReturn

from hepsom.cluster.access import Access
from hepsom.cluster.cleanup import Cleanup
from hepsom.cluster.node import LOOPBACK, ONE_THREAD, own_address, scratch_folder
from hepsom.cluster.settings import DASK_SETTINGS
from hepsom.errors import ClusterError

CONNECT_SECONDS = 60
RESTARTS_A_WORKER = 20


async def serve(access: Access) -> None:
    """Work until the scheduler goes."""
    from distributed import Worker
    from distributed.comm import get_address_host
    from distributed.utils import get_ip

    class DisposableWorker(Worker):
        async def close(self, *args: object, **kwargs: object) -> str | None:  # type: ignore[override]
            if joined:
                os._exit(0)  # dask would wait for the running task, whose result nobody wants
            return await super().close()

    joined = False
    scheduler_host = get_address_host(access.scheduler)
    folder = tempfile.mkdtemp(prefix="hepsom-", dir=scratch_folder(access.scratch))
    cleanup = Cleanup('rm -rf -- "$1"', folder)
    try:
        worker = await DisposableWorker(
            access.scheduler,
            name=f"{os.environ.get('SLURM_JOB_ID', 'local')}-{uuid.uuid4().hex[:8]}",
            nthreads=1,
            host=own_address(access.interface) if access.interface else get_ip(scheduler_host),
            protocol="tls",
            security=access.credentials.security(),
            dashboard_address=f"{LOOPBACK}:0",
            local_directory=folder,
            memory_limit=access.memory_bytes,
            death_timeout=CONNECT_SECONDS,
        )
    except (TimeoutError, OSError) as error:
        raise ClusterError(
            f"{socket.gethostname()} cannot reach the scheduler at {access.scheduler}. "
            "If the run is still going, set slurm.interface to a network that all nodes share"
        ) from error
    joined = True
    await worker.finished()
    cleanup.run()


def work(access: Access) -> NoReturn:
    try:
        asyncio.run(serve(access))
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def supervise(access: Access, count: int) -> int:
    """Fork `count` workers and replace those that are killed. The worst exit status."""

    def fork() -> None:
        if os.fork() == 0:
            work(access)

    for _ in range(count):
        fork()
    worst, restarts = 0, RESTARTS_A_WORKER * count
    while count:
        status = os.waitstatus_to_exitcode(os.wait()[1])
        if status < 0 and status != -signal.SIGTERM and restarts:
            print(f"a worker was ended by signal {-status}; starting another", file=sys.stderr, flush=True)
            restarts -= 1
            fork()
        else:
            count -= 1
            worst = max(worst, abs(status))
    return worst


def main() -> int:
    os.environ.update(ONE_THREAD)  # before numpy loads
    gc.disable()
    import dask
    import distributed  # noqa: F401 (loaded while the driver is still starting its scheduler)

    import hepsom.cluster.isolation  # noqa: F401

    gc.freeze()
    gc.enable()
    dask.config.set(DASK_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    line = sys.stdin.buffer.readline()
    return supervise(Access.decode(line), int(sys.argv[1])) if line else 1


if __name__ == "__main__":
    sys.exit(main())
