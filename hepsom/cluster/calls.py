"""The simplest plan."""

from collections.abc import Callable, Sequence
from typing import Any

from hepsom.work import Progress, Task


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
