"""Ways of getting workers."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Protocol

from hepsom.cluster.logs import last_lines, open_log
from hepsom.cluster.worker.access import Access
from hepsom.cluster.worker.cleanup import Cleanup
from hepsom.errors import ClusterError

log = logging.getLogger(__name__)

RESTARTS = 10
STOP_SECONDS = 10


class Pool(Protocol):
    """Provides workers and keeps them coming."""

    def start(self, access: Access) -> None: ...

    def tend(self, joined: set[str]) -> str:
        """Replace what has ended, given the names of the connected workers. Says what is awaited.

        Raises ClusterError if waiting is hopeless.
        """

    def stop(self) -> None: ...


def worker_command(count: int, python: str | None = None) -> list[str]:
    # -P: a user's own random.py in the current folder must not stand in for the library's.
    return [python or sys.executable, "-P", "-m", "hepsom.cluster.worker", str(count)]


class ProcessPool:
    """Workers under one command of ours: on this machine, or through srun in an allocation."""

    def __init__(self, command: list[str], log_file: Path) -> None:
        """Launches at once, so that the workers load dask while the driver does."""
        self._command, self._log_file = command, log_file
        self._restarts = 0
        self._launch()

    def start(self, access: Access) -> None:
        self._access = access
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:  # `tend` reports the cause
            pipe.write(access.encode())

    def tend(self, joined: set[str]) -> str:
        self._has_worked |= bool(joined)
        if self._process.poll() is not None:
            if not self._has_worked or self._restarts == RESTARTS:
                raise ClusterError(
                    f"the workers ended with status {self._process.returncode}. {last_lines(self._log_file)}"
                )
            log.warning("the workers ended with status %s; starting them again", self._process.returncode)
            self._restarts += 1
            self.stop()
            self._launch()
            self.start(self._access)
        return "the workers are starting"

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.send_signal(signal.SIGUSR1)  # srun passes this on, where SIGTERM makes it kill outright
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        self._cleanup.run()
        self._process.kill()
        self._process.wait()

    def _launch(self) -> None:
        self._has_worked = False
        with open_log(self._log_file) as output:
            try:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,  # Ctrl-C is for the driver, which then ends them
                )
            except OSError as error:
                raise ClusterError(f"cannot run {self._command[0]}: {error.strerror}") from error
        self._cleanup = Cleanup('kill -s TERM -- "-$1"', self._process.pid)
