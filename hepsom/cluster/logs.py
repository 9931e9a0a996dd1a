"""The logs of a run, and the other files about how it ran. No result depends on them."""

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from hepsom.errors import StoreError

if TYPE_CHECKING:  # workers read logs, and should not load the card's models for it
    from hepsom.store.folder import Folder

TAIL_BYTES = 4000


def log_folder(folder: "Folder") -> Path:
    return folder.root / "logs"


def open_log(path: Path) -> BinaryIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("ab")
    except OSError as error:
        raise StoreError.unwritable(path, error) from error


def read_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def last_lines(path: Path, count: int = 8) -> str:
    """The end of a log, worded for an error message."""
    lines = read_tail(path).strip().splitlines()[-count:]
    if not lines:
        return f"Nothing was written to {path}: is that folder shared with the nodes?"
    return f"The end of {path}:\n" + "\n".join(f"  {line}" for line in lines)
