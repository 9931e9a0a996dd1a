"""What the latest run in a folder is doing, kept in a file for `hepsom status`."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hepsom.cluster.logs import log_folder
from hepsom.errors import HepsomError, StoreError
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.work import Progress


class RunState(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: Literal[1] = 1
    phase: Literal["running", "finished", "interrupted", "failed"] = "running"
    error: str | None = None
    started: float = Field(default_factory=time.time)
    updated: float = 0
    host: str = Field(default_factory=socket.gethostname)
    job: str | None = Field(default_factory=lambda: os.environ.get("SLURM_JOB_ID"))
    slurm: bool = False
    """Whether its workers come from SLURM."""
    dashboard: str | None = None
    workers: int = 0
    waiting_for: str | None = None
    progress: list[Progress] = Field(default_factory=list)
    failed: dict[str, str] = Field(default_factory=dict)
    """Why each task that was given up failed."""
    retried: int = 0


def _state_file(folder: Folder) -> Path:
    return log_folder(folder) / "state.json"


def write_state(folder: Folder, state: RunState) -> None:
    state.updated = time.time()
    with contextlib.suppress(StoreError):  # a full disk is reported by whatever writes a result
        write_atomically(_state_file(folder), state.model_dump_json().encode())


@contextlib.contextmanager
def recording(folder: Folder, state: RunState, has_workers: Callable[[], bool]) -> Iterator[None]:
    """Note that a command runs, and how it ends. One that is killed stays "running", with no lock.

    One that is refused before any worker starts has changed nothing, and leaves the last one's record.
    """
    earlier, had_logs = read_state(folder), log_folder(folder).exists()
    write_state(folder, state)
    try:
        yield
        state.phase = "finished"
    except Exception as error:
        state.phase, state.error = "failed", str(error)
        if isinstance(error, HepsomError) and not has_workers():
            state.phase = "running"
        raise
    except BaseException:
        state.phase = "interrupted"
        raise
    finally:
        with contextlib.suppress(StoreError, OSError):
            if state.phase != "running":
                write_state(folder, state)
            elif earlier:
                write_atomically(_state_file(folder), earlier.model_dump_json().encode())
            else:
                _state_file(folder).unlink()
                if not had_logs:
                    log_folder(folder).rmdir()


def read_state(folder: Folder) -> RunState | None:
    try:
        return RunState.model_validate_json(_state_file(folder).read_bytes())
    except (OSError, ValidationError):
        return None
