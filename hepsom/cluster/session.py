"""A run's dask cluster: started on first need, and gone when the run ends, however it ends."""

import contextlib
import itertools
import logging
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from hepsom.cluster.dispatch import Dispatcher, Failure
from hepsom.cluster.launch import borrow, launch, private_folder, wanted_workers
from hepsom.cluster.logs import log_folder, open_log
from hepsom.cluster.progress import Display, progress_display
from hepsom.cluster.settings import START_SECONDS
from hepsom.cluster.state import RunState, recording, write_state
from hepsom.cluster.watch import Watch
from hepsom.cluster.worker.isolation import Limits, versions
from hepsom.config.site import Site
from hepsom.errors import ClusterError, HepsomError
from hepsom.store.folder import Folder
from hepsom.work import Calls, Plan, Progress

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

Result = TypeVar("Result")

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
        private = log_folder(folder) / f".run-{uuid.uuid4().hex}"
        self._limits = Limits(private, site.scratch, 60 * site.task_minutes, site.memory_bytes, versions())
        self._state = RunState(slurm=site.launch != "local" and not scheduler)
        self.task_seconds = 0.0  # that the tasks on workers have taken so far
        self._is_recorded = False

    def record(self) -> None:
        """Keep `hepsom status` informed from now on, as happens anyway once a worker is started."""
        if not self._is_recorded:
            self._is_recorded = True
            self._stack.enter_context(recording(self._folder, self._state, lambda: "_started" in vars(self)))

    @cached_property
    def workers(self) -> int:
        """How many workers are asked for. Knowing it starts nothing, unless the scheduler is the user's."""
        if self._scheduler:
            return sum(self.client.nthreads().values())
        return wanted_workers(self._site)

    @property
    def is_optional(self) -> bool:
        """Whether no worker has started and the user asked for none, so that small work may skip them."""
        asked = self._scheduler or self._site.launch != "local" or self._site.workers
        return not asked and "_started" not in vars(self)

    @property
    def client(self) -> "Client":
        """A client with at least one worker. On a queue, more may join and leave at any time."""
        client, watch = self._started
        self._show_dashboard(client)
        watch.await_workers(1)
        return client

    def start(self) -> None:
        """Ask for the workers now, so that they come up while this process does other things."""
        _ = self._started

    def run(self, plans: Sequence[Plan], in_process: bool = False) -> None:
        """Run the plans' tasks, interleaved, and finish each as it ends. `in_process` starts no worker."""
        if in_process:
            return self._run_here(plans)
        dispatcher = Dispatcher(self._limits, self._site.attempts, self._note_failure)
        dispatcher.add(plans)
        if not dispatcher.has_work():
            return
        client, watch = self._started
        if self._site.launch != "local":
            self._show_dashboard(client)
        watch.await_workers(1)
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
                    self._show(display, [plan.progress() for plan in plans])
                    refreshed = time.monotonic()
        self.task_seconds += dispatcher.seconds
        try:
            dispatcher.raise_failures()
        except ClusterError as error:
            raise ClusterError(
                f"{error}\nDetails are in {log_folder(self._folder) / 'failures.log'}. "
                "Finished parts are kept: repeat the command to go on"
            ) from None

    def map(
        self, group: str, calls: Sequence[Callable[[], Result]], in_process: bool = False
    ) -> list[Result]:
        """The results of independent calls, in order."""
        plan = Calls(group, calls)
        self.run([plan], in_process)
        return [plan.results[number] for number in range(len(calls))]

    @contextlib.contextmanager
    def showing(self, label: str, total: int, unit: str) -> Iterator[Callable[[], None]]:
        """Show the progress of work that is no plan. Gives what to call after each unit."""
        done = itertools.count(1)
        with progress_display(when_slow=True) as display:
            yield lambda: self._show(display, [Progress(label, next(done), total, unit)])

    def worker_cpu_seconds(self) -> dict[str, float]:
        """So far, of each worker that answers."""
        return self.client.run(time.process_time, on_error="ignore")

    def await_all_workers(self) -> None:
        """For timing only: real work starts with the first worker."""
        _, watch = self._started
        watch.await_workers(self.workers)

    def _run_here(self, plans: Sequence[Plan]) -> None:
        with progress_display(when_slow=True) as display:
            for plan in plans:
                while task := plan.next_task():
                    plan.record(task, task.call())
                    self._show(display, [plan.progress() for plan in plans])
                plan.finish()

    def _show(self, display: Display, progress: list[Progress]) -> None:
        self._state.progress = progress
        display(progress)
        if "_started" not in vars(self) and time.time() - self._state.updated > STATE_SECONDS:
            write_state(self._folder, self._state)

    @cached_property
    def _started(self) -> tuple["Client", Watch]:
        site, stack = self._site, self._stack
        self.record()
        stack.enter_context(_exiting_on_sigterm())
        stack.enter_context(private_folder(self._limits.run))
        if self._scheduler:
            client, pool = stack.enter_context(borrow(self._scheduler, self._limits.run)), None
        else:
            client, pool = stack.enter_context(launch(site, self._folder, self._limits.run))

        from hepsom.cluster.scheduler import performance_report

        stack.enter_context(performance_report(client, log_folder(self._folder) / "performance.html"))
        queued = site.launch == "jobs" or pool is None
        patience = 3600 * site.slurm.queue_hours if queued else START_SECONDS
        return client, stack.enter_context(Watch(client, pool, patience, self._note_look))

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
def _exiting_on_sigterm() -> Iterator[None]:
    def leave(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # SLURM and the job script both send it
        sys.exit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
