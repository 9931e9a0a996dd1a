"""One run at a time in an output folder.

`flock` is exact and ends with its process, but some cluster file systems lack it or apply it to one node
only. So the holder also keeps touching a file that names it, and that is what other nodes go by.
"""

import contextlib
import fcntl
import json
import logging
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from hepsom.errors import StoreError
from hepsom.store.files import TEMPORARY_SUFFIX
from hepsom.store.folder import Folder

log = logging.getLogger(__name__)

LOCK = ".lock"
OWNER = ".owner"
HEARTBEAT_SECONDS = 5.0
SILENT_BEATS = 6  # after which a holder on another node counts as dead
CLOCK_SKEW_SECONDS = 600


@contextlib.contextmanager
def exclusive(folder: Folder) -> Iterator[None]:
    """Create the folder, hold it against a second run, and clear what a killed one left half written."""
    owner = folder.root / OWNER
    with contextlib.ExitStack() as stack:
        try:
            folder.root.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(open(folder.root / LOCK, "a", opener=_never_through_a_link))
            _outlast_owner(folder, locked=_lock(folder, lock.fileno()))
            try:
                claim = owner.open("x")
            except FileExistsError:
                raise _busy(folder) from None
            stack.callback(_remove, owner)
            with claim:
                json.dump(_this_process(), claim)
        except PermissionError as error:
            raise StoreError.unwritable(error.filename or folder.root, error) from error
        except OSError as error:
            raise StoreError(
                f"cannot write to {folder.root}: {error.strerror}. "
                "Choose another folder, free some space or fix the permissions"
            ) from error
        stack.enter_context(_heartbeat(owner))
        _clear_half_written(folder)
        yield
        _clear_half_written(folder)  # by workers that were lost on the way


def is_held(folder: Folder) -> bool:
    """Whether a run is working in the folder. It takes no lock, so that looking never stops a run."""
    owner = _read_owner(folder)
    if owner.get("host") == socket.gethostname():
        return _is_running(owner["pid"])
    touched = _last_touched(folder.root / OWNER)
    return touched is not None and time.time() - touched < SILENT_BEATS * HEARTBEAT_SECONDS


def _never_through_a_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def _lock(folder: Folder, descriptor: int) -> bool:
    """Take the kernel's lock. False if the file system has none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _busy(folder) from None
    except OSError:
        return False
    return True


def _outlast_owner(folder: Folder, locked: bool) -> None:
    """Remove the claim of a run that has died, or raise if it lives."""
    path = folder.root / OWNER
    touched = _last_touched(path)
    if touched is None:
        return
    host = _read_owner(folder).get("host")
    if host is None and path.read_bytes()[:1] not in (b"", b"{"):
        raise StoreError(f"{path} is in the way, and hepsom did not write it. Choose another output folder")
    known_dead = (locked and host == socket.gethostname()) or time.time() - touched > CLOCK_SKEW_SECONDS
    if not known_dead:
        log.info("%s was left locked; watching whether that run still lives", folder.root)
        for _ in range(SILENT_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if (latest := _last_touched(path)) is None:
                return
            if latest != touched:
                raise _busy(folder)
    path.unlink(missing_ok=True)


@contextlib.contextmanager
def _heartbeat(path: Path) -> Iterator[None]:
    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    thread = threading.Thread(target=beat, name="hepsom-lock", daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()


def _last_touched(path: Path) -> float | None:
    try:
        with path.open("rb") as file:  # NFS refreshes a file's times when it is opened, not on a bare stat
            return os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return None


def _this_process() -> dict:
    return {"host": socket.gethostname(), "pid": os.getpid(), "job": os.environ.get("SLURM_JOB_ID")}


def _read_owner(folder: Folder) -> dict:
    try:
        owner = json.loads((folder.root / OWNER).read_bytes())
        return {"host": owner["host"], "pid": int(owner["pid"]), "job": owner["job"]}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def _busy(folder: Folder) -> StoreError:
    who = ""
    if owner := _read_owner(folder):
        job = f", SLURM job {owner['job']}" if owner["job"] else ""
        who = f" (process {owner['pid']} on {owner['host']}{job})"
    return StoreError(
        f"{folder.root} is in use by another hepsom run{who}. Wait for it to end, or choose another folder"
    )


def _clear_half_written(folder: Folder) -> None:
    for pending in folder.root.glob(f".pending-{'[0-9a-f]' * 32}"):
        shutil.rmtree(pending, ignore_errors=True)
    name = f".{'[0-9a-f]' * 32}{TEMPORARY_SUFFIX}"
    for place in ("", "logs/", "samples/", "samples/*/", "samples/*/*/"):
        for partial in folder.root.glob(place + name):
            if partial.resolve().is_relative_to(folder.root.resolve()):
                _remove(partial)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
