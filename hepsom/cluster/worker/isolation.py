"""Tasks run in a child of the worker, so that a segfault, a leak or a held GIL costs one attempt.

The child lives on between tasks: imports and compiled code are loaded once a worker.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from importlib import metadata
from multiprocessing.connection import Pipe
from pathlib import Path

import psutil

from hepsom.cluster.logs import read_tail
from hepsom.cluster.worker.cleanup import Cleanup
from hepsom.cluster.worker.node import ONE_THREAD, scratch_folder
from hepsom.errors import ClusterError
from hepsom.work import Outcome

# Otherwise glibc hands each large array back to the kernel, which must clear its pages again for the next.
KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_ARENA_MAX": "1",
}

# A child that keeps more than this share of a worker's memory between tasks is replaced.
KEPT_MEMORY_SHARE = 0.6


@dataclass(frozen=True)
class Limits:
    run: Path  # the run's private folder, which also tells apart runs that share a user's dask cluster
    scratch: str | None
    seconds: float
    memory_bytes: int
    versions: dict[str, str]  # the driver's


class TaskProcess:
    def __init__(self, scratch: str | None) -> None:
        folder = tempfile.mkdtemp(prefix="hepsom-", dir=scratch_folder(scratch))
        self._output = Path(folder) / "output"
        self._connection, theirs = Pipe()
        with theirs, self._output.open("ab") as output:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "hepsom.cluster.worker.task_process", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | KEEP_MEMORY | ONE_THREAD | {"TMPDIR": folder},
                start_new_session=True,  # one process group, with the programs that tasks start
            )
        self._cleanup = Cleanup('kill -s KILL -- "-$1"; rm -rf -- "$2"', self._child.pid, folder)

    def attempt(self, call: bytes, seconds: float) -> Outcome:
        try:
            os.truncate(self._output, 0)
            self._connection.send_bytes(call)
            if self._connection.poll(seconds):
                return self._connection.recv()
            crash = f"it was still running after {seconds / 60:g} minutes (the site's task_minutes)"
        except (EOFError, OSError):
            crash = self._cause_of_death()
        return Outcome(crash=crash, details=read_tail(self._output))

    def memory_bytes(self) -> int:
        try:
            return psutil.Process(self._child.pid).memory_info().rss
        except psutil.Error:
            return sys.maxsize

    def stop(self) -> None:
        if self._cleanup.run():
            self._child.wait()

    def _cause_of_death(self) -> str:
        try:
            status = self._child.wait(5)
        except subprocess.TimeoutExpired:
            return "its scratch folder or its connection to the worker was lost"
        if status >= 0:
            return f"its process exited with status {status}"
        hint = "; if memory ran out, raise the site's memory_gb" if status == -signal.SIGKILL else ""
        return f"its process was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


_processes: dict[tuple[Path, int], TaskProcess] = {}  # by run and worker thread


def run_isolated(call: bytes, limits: Limits) -> Outcome:
    """The dask task: one attempt at a pickled call, in this worker thread's child."""
    slot = (limits.run, threading.get_ident())
    if slot not in _processes:
        try:
            _require_shared(limits.run)
            _require_versions(limits.versions)
            _processes[slot] = TaskProcess(limits.scratch)
        except ClusterError as error:
            return Outcome(refusal=error)
        except OSError as error:
            return Outcome(crash=f"its process could not be started: {error}")
    process = _processes[slot]
    outcome = process.attempt(call, limits.seconds)
    if outcome.crash or process.memory_bytes() > KEPT_MEMORY_SHARE * limits.memory_bytes:
        _processes.pop(slot, process).stop()
    return outcome


def _require_shared(private: Path) -> None:
    if not private.exists():
        raise ClusterError(
            f"{private.parent.parent} is not shared with {socket.gethostname()}, where a worker runs. "
            "Choose an output folder on a file system that all nodes see"
        )


def _require_versions(wanted: dict[str, str]) -> None:
    for package, installed in versions().items():
        if installed != wanted[package]:
            raise ClusterError(
                f"the worker on {socket.gethostname()} has {package} {installed} and the driver "
                f"{wanted[package]}, so its parts would differ; run both in one Python environment"
            )


def versions() -> dict[str, str]:
    """Of the packages that decide what a part holds."""
    installed = {}
    for package in ("hepsom", "pythia8mc", "fastjet"):
        try:
            installed[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            installed[package] = "(none)"
    return installed


def stop_task_processes(run: Path) -> None:
    """End a run's children in a worker that outlives the run."""
    for slot in list(_processes):
        if slot[0] == run and (process := _processes.pop(slot, None)):
            process.stop()
