"""How a stage describes work to whatever runs it."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, TypeVar

from hepsom.errors import HepsomError

Result = TypeVar("Result")


@dataclass(frozen=True)
class Task:
    """A pure, picklable call with a small result. Running it twice is harmless."""

    group: str  # what the dashboard groups by, such as "generate-tw_sm"
    number: int  # unique within the group
    call: Callable[[], Any]


@dataclass(frozen=True)
class Outcome:
    """What one attempt at a task came to."""

    result: bytes = b""  # pickled, so that the worker in between imports nothing for it
    seconds: float = 0
    refusal: HepsomError | None = None  # final: another attempt would say the same
    crash: str | None = None  # worth another attempt
    details: str = ""  # a traceback, or the last output


@dataclass(frozen=True)
class Progress:
    label: str
    done: int
    total: int
    unit: str


class Plan(Protocol):
    """Hands out tasks one by one, so that later ones may depend on results and the driver holds few."""

    def next_task(self) -> Task | None:
        """A task to start, or None for now. The plan is over when it gives None with none running."""

    def record(self, task: Task, result: Any) -> None:
        """Take a result. They arrive in any order."""

    def progress(self) -> Progress: ...

    def finish(self) -> None:
        """Called once, if every task has succeeded."""


class Calls:
    """Independent calls whose results are kept, by number."""

    def __init__(self, group: str, calls: Sequence[Callable[[], Any]]) -> None:
        self.results: dict[int, Any] = {}
        self._group, self._total = group, len(calls)
        self._tasks = (Task(group, number, call) for number, call in enumerate(calls))

    def next_task(self) -> Task | None:
        return next(self._tasks, None)

    def record(self, task: Task, result: Any) -> None:
        self.results[task.number] = result

    def progress(self) -> Progress:
        return Progress(self._group, len(self.results), self._total, "tasks")

    def finish(self) -> None:
        pass


def add_up(results: Iterable[Result]) -> Result:
    """The sum of one or more results, added in their order."""
    return reduce(operator.add, results)


def cpu_seconds() -> float:
    """Of this process and the programs that it has run."""
    return sum(os.times()[:4])
