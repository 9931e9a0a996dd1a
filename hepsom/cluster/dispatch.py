"""Running plans on workers: a few tasks in flight, each tried a bounded number of times."""

import itertools
import logging
import math
import pickle
import queue
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hepsom.cluster.worker.isolation import Limits, run_isolated
from hepsom.errors import ClusterError
from hepsom.work import Outcome, Plan, Task

if TYPE_CHECKING:
    from distributed import Client, Future

log = logging.getLogger(__name__)

# One task a worker leaves none waiting behind a slow one. Only short tasks are queued, to hide latency.
QUEUED_SECONDS = 0.1
MAX_TASKS_A_WORKER = 8


@dataclass(eq=False)
class _Running:
    plan: Plan
    tasks: int = 0  # handed out and not yet recorded
    failed: bool = False


@dataclass
class _Attempt:
    owner: _Running
    task: Task
    number: int = 1


@dataclass(frozen=True)
class Failure:
    task: str
    cause: str
    details: str
    final: bool


@dataclass
class Dispatcher:
    limits: Limits
    attempts: int
    on_failure: Callable[[Failure], None]
    seconds: float = 0  # of the tasks that succeeded
    _plans: deque[_Running] = field(default_factory=deque)
    _ready: deque[_Attempt] = field(default_factory=deque)
    _flying: "dict[Future, _Attempt]" = field(default_factory=dict)
    _landed: "queue.SimpleQueue[Future]" = field(default_factory=queue.SimpleQueue)
    _given_up: list[str] = field(default_factory=list)
    _last_seconds: float = math.inf
    # dask gives tasks with equal keys one result, so no key is ever used twice.
    _serials: Iterator[int] = field(default_factory=itertools.count)
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def add(self, plans: Sequence[Plan]) -> None:
        self._plans.extend(_Running(plan) for plan in plans)

    def has_work(self) -> bool:
        """Whether anything is left. Plans that turn out to be over are finished here."""
        for running in [running for running in self._plans if not running.tasks]:
            if not self._ask(running):
                self._plans.remove(running)
                if not running.failed:
                    running.plan.finish()
        return bool(self._plans)

    def submit(self, client: "Client", workers: int) -> None:
        """Fill the free slots, asking the plans in turn."""
        import cloudpickle

        depth = min(MAX_TASKS_A_WORKER, 1 + int(QUEUED_SECONDS / max(self._last_seconds, 1e-6)))
        while len(self._flying) < workers * depth and (self._ready or self._ask_any()):
            attempt = self._ready.popleft()
            # The dashboard groups by what comes before the first hyphen.
            name = attempt.task.group.replace("-", "_")
            future = client.submit(
                run_isolated,
                cloudpickle.dumps(attempt.task.call),
                self.limits,
                key=(f"{name}-{self._token}", attempt.task.number, next(self._serials)),
            )
            self._flying[future] = attempt
            future.add_done_callback(self._landed.put)

    def collect(self, client: "Client", timeout: float) -> None:
        """Hand finished tasks to their plans, waiting up to `timeout` for the first."""
        try:
            futures = [self._landed.get(timeout=timeout)]
        except queue.Empty:
            return
        futures += [self._landed.get() for _ in range(self._landed.qsize())]
        for future in futures:
            if future.status in ("pending", "lost"):  # its worker died with the result; dask runs it again
                future.add_done_callback(self._landed.put)
                continue
            attempt = self._flying.pop(future)
            self._settle(attempt, self._outcome(future, attempt))
            future.release()

    def raise_failures(self) -> None:
        if self._given_up:
            raise ClusterError("\n".join(self._given_up))

    def _ask(self, running: _Running) -> bool:
        task = None if running.failed else running.plan.next_task()
        if task is not None:
            running.tasks += 1
            self._ready.append(_Attempt(running, task))
        return task is not None

    def _ask_any(self) -> bool:
        for _ in range(len(self._plans)):
            self._plans.rotate(-1)
            if self._ask(self._plans[-1]):
                return True
        return False

    def _outcome(self, future: "Future", attempt: _Attempt) -> Outcome:
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            attempt.number = self.attempts
            return Outcome(
                crash=f"{error.allowed_failures + 1} workers were lost while running it; if it outlasts "
                "a job, raise slurm.worker_time or lower generation.part_events"
            )
        except Exception as error:
            return Outcome(crash=f"dask could not run it: {type(error).__name__}: {error}")

    def _settle(self, attempt: _Attempt, outcome: Outcome) -> None:
        name = f"{attempt.task.group} {attempt.task.number}"
        if outcome.refusal:
            self.on_failure(Failure(name, str(outcome.refusal), "", final=True))
            raise outcome.refusal
        if outcome.crash is None:
            self._last_seconds = outcome.seconds
            self.seconds += outcome.seconds
            attempt.owner.plan.record(attempt.task, pickle.loads(outcome.result))
            attempt.owner.tasks -= 1
            return
        final = attempt.number >= self.attempts
        self.on_failure(Failure(name, outcome.crash, outcome.details, final))
        if final:
            # The other plans go on, so that one bad part does not waste a night in the queue.
            log.warning("task %s is given up: %s", name, outcome.crash)
            if not attempt.owner.failed:
                self._given_up.append(f"task {name} failed: {outcome.crash}")
            attempt.owner.failed = True
            attempt.owner.tasks -= 1
        else:
            log.warning("task %s is tried again: %s", name, outcome.crash)
            self._ready.append(_Attempt(attempt.owner, attempt.task, attempt.number + 1))
