"""Small tasks and plans with which to test the cluster."""

import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from hepsom.errors import InputError
from hepsom.work import Progress, Task


class Calls:
    """A plan that runs the given calls and keeps their results."""

    def __init__(self, calls: Iterable[Callable], group: str = "test-calls") -> None:
        self.waiting = [Task(group, number, call) for number, call in enumerate(calls)]
        self.total = len(self.waiting)
        self.results: dict[int, object] = {}
        self.most_in_flight = self.finished = 0

    def next_task(self) -> Task | None:
        task = self.waiting.pop(0) if self.waiting else None
        self.most_in_flight = max(self.most_in_flight, self.total - len(self.waiting) - len(self.results))
        return task

    def record(self, task: Task, result: object) -> None:
        assert task.number not in self.results
        self.results[task.number] = result

    def progress(self) -> Progress:
        return Progress("calls", len(self.results), self.total, "calls")

    def finish(self) -> None:
        self.finished += 1


def wait_until(condition: Callable, seconds: float = 120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


def has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_first_time(marker: Path) -> bool:
    first = not marker.exists()
    with marker.open("a") as file:
        file.write("x")
    return first


def segfault() -> None:
    ctypes.string_at(0)


def segfault_once(marker: Path) -> str:
    if is_first_time(marker):
        segfault()
    return "second time lucky"


def kill_worker(marker: Path, always: bool = False) -> str:
    if is_first_time(marker) or always:
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    return "second time lucky"


def refuse(marker: Path) -> None:
    is_first_time(marker)
    raise InputError("events.lhe ends in mid-event")


def hold_the_gil_with_a_child(pid_file: Path) -> None:
    pid_file.write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    ctypes.PyDLL(None).sleep(600)


def describe_process() -> dict:
    import numpy  # noqa: F401
    import threadpoolctl

    threads = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
    return {"pid": os.getpid(), "blas_threads": threads, "temporary": tempfile.gettempdir()}


def keep_memory(megabytes: int) -> int:
    globals()["kept"] = b"x" * (megabytes << 20)
    return os.getpid()
