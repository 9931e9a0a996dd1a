"""The dask scheduler of a run, in a thread of the driver, with its dashboard and performance report."""

import contextlib
import logging
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import dask
from distributed import Client, LocalCluster

from hepsom.cluster.settings import DASK_SETTINGS
from hepsom.cluster.worker.access import Credentials
from hepsom.cluster.worker.node import LOOPBACK
from hepsom.errors import ClusterError
from hepsom.store.files import write_atomically

log = logging.getLogger(__name__)

DASHBOARD_PORT = 8787
CONNECT_SECONDS = 15


@contextlib.contextmanager
def own_scheduler(host: str, credentials: Credentials) -> Iterator[Client]:
    """A scheduler that speaks only TLS, on `host`, and serves HTTP only on loopback."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)  # lost workers are routine, and reported in our own words
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")
            cluster = LocalCluster(
                n_workers=0,
                host=host,
                security=credentials.security(),
                dashboard_address=f"{LOOPBACK}:{DASHBOARD_PORT}",
                scheduler_kwargs={"dashboard": False},
                silence_logs=False,
                scheduler_sync_interval=3600,
            )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False))


def users_scheduler(address: str) -> Client:
    """A connection to a scheduler that is already running: its address, or its scheduler file."""
    try:
        if Path(address).is_file():
            return Client(scheduler_file=address, timeout=CONNECT_SECONDS, set_as_default=False)
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(
            f"--scheduler {address}: {error}. Give a running scheduler's address, such as tls://host:8786, "
            "or its scheduler file; TLS keys come from your dask configuration"
        ) from error


def mount_dashboard(client: Client) -> str:
    """Add the dashboard to our scheduler. Bokeh takes a second to load, so this waits until work is out."""
    from distributed.dashboard.scheduler import connect

    scheduler = client.cluster.scheduler

    async def mount() -> None:
        connect(scheduler.http_application, scheduler.http_server, scheduler)

    client.sync(mount)
    return f"http://{LOOPBACK}:{scheduler.http_server.port}/status"


@contextlib.contextmanager
def performance_report(client: Client, path: Path) -> Iterator[None]:
    """Save dask's own report on what runs meanwhile, as one self-contained page."""
    start = time.time()
    client.get_task_stream(start=0, stop=0)  # the first request starts the recording
    try:
        yield
    finally:
        try:
            if client.status == "running":
                request = {"start": start, "last_count": None, "mode": "inline"}
                page = client.sync(client.scheduler.performance_report, **request, callback_timeout=120)
                write_atomically(path, page.encode())
        except Exception as error:  # never worth failing a run for, or hiding why it failed
            log.warning("no performance report was saved: %s", error)
