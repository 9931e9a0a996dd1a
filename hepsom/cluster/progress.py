"""Progress on stderr: bars on a terminal, and a log line now and then anywhere else."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from hepsom.work import Progress

log = logging.getLogger(__name__)

LOG_SECONDS, SLOW_SECONDS = 30, 2
Display = Callable[[Sequence[Progress]], None]


def describe(progress: Progress) -> str:
    return f"{progress.label}: {progress.done:,} of {progress.total:,} {progress.unit}"


@contextlib.contextmanager
def progress_display(when_slow: bool = False) -> Iterator[Display]:
    """With `when_slow`, work that is over within a few seconds shows nothing."""
    due = time.monotonic() + SLOW_SECONDS * when_slow
    with _bars() if sys.stderr.isatty() else contextlib.nullcontext(_LogLines()) as display:
        yield lambda plans: display(plans) if time.monotonic() >= due else None


class _LogLines:
    def __init__(self) -> None:
        self._logged: dict[int, Progress] = {}
        self._due = time.monotonic() + LOG_SECONDS

    def __call__(self, plans: Sequence[Progress]) -> None:
        due = time.monotonic() >= self._due
        if due:
            self._due = time.monotonic() + LOG_SECONDS
        for index, progress in enumerate(plans):
            complete = progress.done >= progress.total
            if progress != self._logged.get(index) and progress.done and (due or complete):
                log.info("%s", describe(progress))
                self._logged[index] = progress


@contextlib.contextmanager
def _bars() -> Iterator[Display]:
    from rich import progress as rich
    from rich.console import Console

    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TextColumn("{task.fields[unit]}", markup=False),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=600,
        redirect_stdout=False,
    )

    def display(plans: Sequence[Progress]) -> None:
        for progress in plans[len(bars.task_ids) :]:
            bars.add_task(progress.label, total=progress.total, completed=progress.done, unit=progress.unit)
        for bar, progress in zip(bars.task_ids, plans, strict=True):
            bars.update(bar, total=progress.total, completed=progress.done)

    with bars:
        yield display
