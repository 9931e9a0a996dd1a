"""A run's dask cluster: started on first need, and gone when the run ends, however it ends."""

import contextlib
import logging
import signal
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hepsom.cluster.access import Access, Credentials
from hepsom.cluster.dispatch import Dispatcher, Failure
from hepsom.cluster.isolation import Limits, stop_task_processes
from hepsom.cluster.logs import log_folder, open_log
from hepsom.cluster.node import LOOPBACK, own_address, usable_workers
from hepsom.cluster.pool import Pool, worker_command
from hepsom.cluster.processes import ProcessPool
from hepsom.cluster.progress import progress_display
from hepsom.cluster.state import RunState, write_state
from hepsom.cluster.watch import Watch
from hepsom.config.site import Site
from hepsom.errors import ClusterError, HepsomError
from hepsom.store.folder import Folder
from hepsom.work import Plan

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

START_SECONDS = 600  # for workers that wait in no queue
STATE_SECONDS = 5
REFRESH_SECONDS = 0.25


@contextlib.contextmanager
def open_cluster(
    site: Site, folder: Folder, workers: int | None = None, scheduler: str | None = None
) -> Iterator["Cluster"]:
    """`workers` replaces the site's number. `scheduler` is a running one to use instead of starting any."""
    with contextlib.ExitStack() as stack:
        yield Cluster(site.with_workers(workers), folder, scheduler, stack)


class Cluster:
    def __init__(
        self, site: Site, folder: Folder, scheduler: str | None, stack: contextlib.ExitStack
    ) -> None:
        self._site, self._folder, self._scheduler, self._stack = site, folder, scheduler, stack
        self._limits = Limits(
            uuid.uuid4().hex, site.scratch, 60 * site.task_minutes, int(site.memory_gb * 2**30)
        )
        self._state = RunState()

    @cached_property
    def workers(self) -> int:
        """How many workers are asked for. Knowing it starts nothing, unless the scheduler is the user's."""
        if self._scheduler:
            return sum(self.client.nthreads().values())
        return self._site.workers or usable_workers(self._limits.memory_bytes)

    @property
    def client(self) -> "Client":
        """A client with at least one worker. On a queue, more may join and leave at any time."""
        client, watch = self._started
        self._show_dashboard(client)
        self._await_workers(watch)
        return client

    def run(self, plans: Sequence[Plan]) -> None:
        """Run the plans' tasks, interleaved, and finish each plan as it ends."""
        dispatcher = Dispatcher(self._limits, self._site.attempts, self._note_failure)
        dispatcher.add(plans)
        if not dispatcher.has_work():
            return
        client, watch = self._started
        if self._site.launch != "local":
            self._show_dashboard(client)
        self._await_workers(watch)
        dispatcher.submit(client, watch.workers)
        self._show_dashboard(client)
        with progress_display() as display:
            busy, refreshed = True, 0.0
            while busy:
                watch.check()
                dispatcher.submit(client, watch.workers)
                dispatcher.collect(client, REFRESH_SECONDS)
                busy = dispatcher.has_work()
                if not busy or time.monotonic() - refreshed > REFRESH_SECONDS:
                    self._state.progress = [plan.progress() for plan in plans]
                    display(self._state.progress)
                    refreshed = time.monotonic()
        try:
            dispatcher.raise_failures()
        except ClusterError as error:
            raise ClusterError(
                f"{error}\nDetails are in {log_folder(self._folder) / 'failures.log'}. "
                "Finished parts are kept: repeat the command to go on"
            ) from None

    @cached_property
    def _started(self) -> tuple["Client", Watch]:
        stack = self._stack
        stack.enter_context(self._recording_the_end())
        stack.enter_context(_exiting_on_sigterm())
        pool = None if self._scheduler else self._open_pool()
        pool_stack = stack.enter_context(contextlib.ExitStack())
        if pool:
            pool_stack.callback(pool.stop)

        from hepsom.cluster.scheduler import PerformanceReport, own_scheduler, users_scheduler

        if pool:
            local = self._site.launch == "local"
            interface = None if local else self._site.slurm.interface
            credentials = Credentials.create()
            client = stack.enter_context(
                own_scheduler(LOOPBACK if local else own_address(interface), credentials)
            )
            stack.callback(pool_stack.close)  # the workers go before their scheduler
            limits = self._limits
            pool.start(
                Access(client.scheduler.address, credentials, interface, limits.scratch, limits.memory_bytes)
            )
        else:
            assert self._scheduler
            client = stack.enter_context(users_scheduler(self._scheduler))
            stack.callback(
                _attempt, "stop the task processes", client.run, stop_task_processes, self._limits.run
            )
        report = PerformanceReport(client)
        stack.callback(
            _attempt,
            "save the performance report",
            report.save,
            log_folder(self._folder) / "performance.html",
        )
        queued = self._site.launch == "jobs" and not self._scheduler
        watch = Watch(
            client, pool, 3600 * self._site.slurm.queue_hours if queued else START_SECONDS, self._note_look
        )
        stack.enter_context(_blaming(watch))
        return client, watch

    def _open_pool(self) -> Pool:
        if self._site.launch != "local":
            raise ClusterError("SLURM sites are not ready yet")
        return ProcessPool(worker_command(self.workers), log_folder(self._folder) / "workers.log")

    def _await_workers(self, watch: Watch) -> None:
        while not watch.workers:
            watch.check()
            time.sleep(0.01)

    def _show_dashboard(self, client: "Client") -> None:
        from hepsom.cluster.scheduler import mount_dashboard

        if self._state.dashboard is None:
            self._state.dashboard = client.dashboard_link if self._scheduler else mount_dashboard(client)
            self._state.updated = 0
            log.info("dashboard: %s", self._state.dashboard)

    def _note_look(self, watch: Watch) -> None:
        self._state.workers, self._state.waiting_for = watch.workers, watch.waiting_for
        if time.time() - self._state.updated > STATE_SECONDS:
            write_state(self._folder, self._state)

    def _note_failure(self, failure: Failure) -> None:
        if failure.final:
            self._state.failed = self._state.failed | {failure.task: failure.cause}
        else:
            self._state.retried += 1
        entry = f"{time.strftime('%F %T')} {failure.task}: {failure.cause}\n{failure.details}\n"
        with (
            contextlib.suppress(HepsomError, OSError),
            open_log(log_folder(self._folder) / "failures.log") as file,
        ):
            file.write(entry.encode(errors="replace"))

    @contextlib.contextmanager
    def _recording_the_end(self) -> Iterator[None]:
        self._state.phase = "interrupted"
        state = self._state
        state.phase = "running"
        try:
            yield
            state.phase = "finished"
        except Exception as error:
            state.phase, state.error = "failed", str(error)
            raise
        finally:
            if state.phase == "running":
                state.phase = "interrupted"
            write_state(self._folder, state)


@contextlib.contextmanager
def _blaming(watch: Watch) -> Iterator[None]:
    """Report why the watch closed the client, not what that did to whoever was using it."""
    try:
        yield
    except BaseException:
        watch.check()
        raise
    finally:
        watch.stop()


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _attempt(what: str, action, *arguments: object) -> None:  # type: ignore[no-untyped-def]
    try:
        action(*arguments)
    except Exception as error:
        log.warning("could not %s: %r", what, error)
