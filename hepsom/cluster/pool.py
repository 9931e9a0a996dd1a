"""What the ways of getting workers have in common."""

import sys
from typing import Protocol

from hepsom.cluster.worker.access import Access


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
