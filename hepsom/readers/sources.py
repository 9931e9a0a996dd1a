"""From what a user typed to a list of distinct files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from hepsom.config.inputs import REMOTE_PREFIX, anchor_source
from hepsom.errors import InputError

LIST_SUFFIXES = (".txt", ".list", ".lst")
MAX_LIST_BYTES = 64 * 2**20


def is_remote(source: str) -> bool:
    return source.startswith(REMOTE_PREFIX)


def expand_sources(entries: Iterable[str]) -> list[str]:
    """Files in the order given, each once. A glob's matches are sorted. A missing file is left in."""
    sources: dict[str, str] = {}
    for entry in _matches(entries):
        is_list = entry.lower().endswith(LIST_SUFFIXES) and not is_remote(entry)
        for source in _listed(Path(entry)) if is_list else [entry]:
            sources.setdefault(source if is_remote(source) else os.path.realpath(source), source)
    return list(sources.values())


def stamp(source: str) -> tuple[int, int] | None:
    """Size and time of a file, or None if it is missing. Remote files are taken never to change."""
    if is_remote(source):
        return 0, 0
    try:
        status = Path(source).stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def _matches(entries: Iterable[str]) -> Iterator[str]:
    for entry in entries:
        if "://" in entry and not is_remote(entry):
            raise InputError(f"{entry}: only local paths and {REMOTE_PREFIX} addresses are read; download it")
        if is_remote(entry) or not glob.has_magic(entry) or stamp(entry):
            yield entry
        elif matches := sorted(glob.glob(_escape_folders(entry), recursive=True)):  # noqa: PTH207
            yield from matches
        else:
            raise InputError(f"no file matches {entry}")


def _escape_folders(pattern: str) -> str:
    """Brackets in the name of a folder that exists are not part of the pattern."""
    folder = next(parent for parent in Path(pattern).absolute().parents if stamp(str(parent)))
    return str(Path(glob.escape(str(folder)), Path(pattern).absolute().relative_to(folder)))


def _listed(path: Path) -> list[str]:
    meaning = f"A {path.suffix} file is read as a list of files, one a line; rename a table to .csv"
    try:
        if path.stat().st_size > MAX_LIST_BYTES:
            raise InputError(f"{path} is over 64 MiB. {meaning}")
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise InputError(f"cannot read the file list {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. {meaning}") from error
    entries = [anchor_source(line, path.parent) for line in lines if line and not line.startswith("#")]
    sources = list(_matches(entries))
    if not any(stamp(source) for source in sources):
        first = f" (the first would be {sources[0]:.200})" if sources else ""
        raise InputError(f"{path} names no file that exists{first}. {meaning}")
    return sources
