"""Loaded by every Python process of a fault test, to stop it at a chosen moment.

A file named `hold` or `segfault` in the folder $FAULTS holds a pattern. The fault strikes when a file that
matches it is about to be renamed into place, so while that file is half written.
"""

import ctypes
import fnmatch
import os
import sys
import time
from pathlib import Path

FAULTS = Path(os.environ["FAULTS"])


def is_due(fault: str, target: object) -> bool:
    try:
        return fnmatch.fnmatch(str(target), (FAULTS / fault).read_text())
    except FileNotFoundError:
        return False


def hook(event: str, arguments: tuple) -> None:
    if (
        event == "socket.connect"
        and isinstance(arguments[1], tuple)
        and not arguments[1][0].startswith("127.")
    ):
        (FAULTS / "outside").write_text(str(arguments[1]))
        raise RuntimeError("a test may reach loopback only")
    if event != "os.rename":
        return
    if is_due("segfault", arguments[1]):
        (FAULTS / "segfault").unlink()
        ctypes.string_at(0)
    if is_due("hold", arguments[1]):
        (FAULTS / f"held-{os.getpid()}-{os.environ.get('SLURM_JOB_ID')}").touch()
        while is_due("hold", arguments[1]):
            time.sleep(0.05)


sys.addaudithook(hook)
