"""The files that commands derive in an output folder, which may hold the user's own files too.

A ledger lists what hepsom wrote, and nothing else is replaced or removed. A command prepares its files
aside and puts them in place at its end, so that one which is refused or killed leaves the last ones whole.
"""

import contextlib
import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from pathlib import Path

from hepsom.errors import ClusterError, HepsomError, StoreError
from hepsom.store.files import digest, write_atomically
from hepsom.store.folder import INDEX, Folder
from hepsom.store.results import is_current

log = logging.getLogger(__name__)

LEDGER = ".hepsom-files.json"
MAP_FILES = ("features.zarr", "training.json", "map.npz")
RESULT_FILES = ("point_workspaces.json", "workspace.json", "supervised_map.npz", "results.json")
SCAN_FILES, REPORT_PAGE, REPORT_FOLDERS = ("scan.json",), "report.html", ("figures", "tables")
# For a folder with no ledger: text by which the last file of a group shows that hepsom wrote the group.
SIGNATURES = {MAP_FILES: b"hepsom map", RESULT_FILES[1:]: b'"inputs_key"', SCAN_FILES: b'"inputs_key"'}


class Outputs:
    """Use it through `changing`, while the folder is held."""

    def __init__(self, folder: Folder) -> None:
        self.staging = Folder(folder.root / f".pending-{uuid.uuid4().hex}")
        self._folder, self._root = folder, folder.root
        self._ledger = self._first_ledger = read_ledger(folder)
        self._moves: list[tuple[Path, Path]] = []
        self._checkpoints = folder.checkpoints()
        self._saved: dict[Path, bytes | None] = {}

    def check(self, names: Iterable[str]) -> None:
        """Refuse if writing these files would replace a file of the user's, leave the folder, or fail."""
        for name in names:
            path = self._root / name
            check_inside(self._folder, path.parent)
            if os.path.lexists(path) and not self._ledger.get(name):
                raise in_the_way(path)
            for directory in (path.parent, path):
                if directory.is_dir() and not os.access(directory, os.W_OK):
                    raise StoreError.unwritable(directory, PermissionError(13, "Permission denied"))

    def save_card_and_manifests(self, samples: Iterable[str]) -> None:
        """So that a refusal can put them back. A new folder keeps what its first command made."""
        if (self._root / INDEX).exists():
            paths = [
                self._root / INDEX,
                *(path for name in samples for path in self._folder.manifest_files(name)),
            ]
            self._saved = {path: path.read_bytes() if path.exists() else None for path in paths}

    def holds(self, name: str) -> bool:
        return bool(self._ledger.get(name)) and (self._root / name).exists()

    def report_files(self) -> list[str]:
        """The page comes first, since it is the first to go."""
        return [REPORT_PAGE, *(name for name in self._ledger if name.partition("/")[0] in REPORT_FOLDERS)]

    def withdraw_stale(self) -> None:
        """Take away the results that the folder's card, samples or map have left behind."""
        folder, stale = self._folder, list[str]()
        for names, record in ((RESULT_FILES, folder.results_file), (SCAN_FILES, folder.scan_file)):
            if self._ledger.get(record.name) and not is_current(folder, record):
                stale += names
        self.withdraw([*self.report_files(), *stale] if stale else [])

    def withdraw(self, names: Iterable[str]) -> None:
        """Remove those of these files that hepsom wrote. One that was edited since is kept, renamed."""
        names = [name for name in names if self._ledger.get(name)]
        for name in names:
            path = self._root / name
            if not os.path.lexists(path) or not path.parent.resolve().is_relative_to(self._root.resolve()):
                continue
            target = self.staging.root / f".replaced-{uuid.uuid4().hex}"
            if _fingerprint(path) not in self._ledger[name]:
                copies = (path.with_name(f"{path.stem}.edited-{number}{path.suffix}") for number in count(1))
                target = next(copy for copy in copies if not os.path.lexists(copy))
                log.warning("%s has changed since hepsom wrote it, and is kept as %s", path, target.name)
            self._move(path, target)
        if names:  # an empty entry tells `hepsom status` that there were results once
            self._write_ledger(self._ledger | {name: [] for name in names})

    def staged(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if (self.staging.root / name).exists()]

    def publish(self, names: Collection[str]) -> None:
        """Put staged files in place, in this order."""
        self.check(names)
        self.withdraw(names)
        if names:
            self._write_ledger(
                self._ledger | {name: [_fingerprint(self.staging.root / name)] for name in names}
            )
        for name in names:
            self._move(self.staging.root / name, self._root / name)

    def undo(self) -> None:
        for source, target in reversed(self._moves):
            target.rename(source)
        for path, content in self._saved.items():
            if content is None:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != content:
                write_atomically(path, content)
        for checkpoint in self._folder.checkpoints() - self._checkpoints:
            checkpoint.unlink()
        if self._ledger != self._first_ledger:
            self._write_ledger(self._first_ledger)

    def _move(self, source: Path, target: Path) -> None:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
        except OSError as error:
            raise StoreError.unwritable(
                target if source.is_relative_to(self.staging.root) else source, error
            ) from error
        self._moves.append((source, target))

    def _write_ledger(self, ledger: dict[str, list[str]]) -> None:
        write_atomically(self._root / LEDGER, json.dumps(ledger, indent=1).encode())
        self._ledger = ledger


@contextlib.contextmanager
def changing(folder: Folder) -> Iterator[Outputs]:
    """A refusal puts back what the command has changed. After a cluster's fault, what was done stays."""
    outputs = Outputs(folder)
    try:
        yield outputs
    except HepsomError as error:
        if not isinstance(error, ClusterError):
            outputs.undo()
        raise
    finally:
        shutil.rmtree(outputs.staging.root, ignore_errors=True)


@contextlib.contextmanager
def trial_folder(folder: Folder) -> Iterator[Folder]:
    """A folder within the real one, so on the same file system, that is gone afterwards."""
    created = [path for path in (folder.root, *folder.root.parents) if not path.exists()]
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        trial = Path(tempfile.mkdtemp(prefix=".trial-", dir=folder.root))
    except OSError as error:
        raise StoreError.unwritable(folder.root, error) from error
    try:
        yield Folder(trial)
    finally:
        shutil.rmtree(trial, ignore_errors=True)
        for path in created:
            with contextlib.suppress(OSError):
                path.rmdir()


def read_ledger(folder: Folder) -> dict[str, list[str]]:
    """The fingerprints of what hepsom wrote, by path in the folder."""
    try:
        ledger = json.loads((folder.root / LEDGER).read_bytes())
        return {name: list(prints) for name, prints in ledger.items() if not re.search(r"^/|\.\.", name)}
    except (OSError, ValueError, AttributeError, TypeError):
        pass
    names = [
        name
        for group, text in SIGNATURES.items()
        if text in _content(folder.root / group[-1])
        for name in group
    ]
    if b"<title>hepsom report</title>" in (page := _content(folder.report_file)):
        listed = re.findall(rb'class="files">(\w+/\w+)\.(\w+), \.(\w+)<', page)
        names += [REPORT_PAGE, *(f"{stem.decode()}.{end.decode()}" for stem, *ends in listed for end in ends)]
    return {name: [_fingerprint(folder.root / name)] for name in names if (folder.root / name).exists()}


def check_logs_and_samples(folder: Folder, samples: Iterable[str] = ()) -> None:
    """Refuse if writing logs or these samples would harm a file of the user's, or leave the folder."""
    logs, is_run = folder.root / "logs", (folder.root / INDEX).exists()
    homes = [folder.manifest_file(name, "selected").parent for name in samples]
    for path in [logs, *logs.glob("*"), *homes, *(key for home in homes for key in home.glob("*"))]:
        check_inside(folder, path)
    has_run = b'"phase"' in _content(logs / "state.json")
    ours = {
        logs / "state.json": has_run or is_run,
        logs / "performance.html": has_run or is_run,
        logs / "submitted.sbatch": b"hepsom" in _content(logs / "submitted.sbatch"),
    }
    for path in (path for name in samples for path in folder.manifest_files(name) if not is_run):
        ours[path] = b'"checksum"' in _content(path)
    for path, is_ours in ours.items():
        if path.exists() and not is_ours:
            raise in_the_way(path)


def check_inside(folder: Folder, path: Path) -> None:
    if not path.resolve().is_relative_to(folder.root.resolve()):
        raise StoreError(
            f"{path} leads through a link to {path.resolve()}, and hepsom writes nothing outside "
            f"{folder.root}. Remove the link, or choose another output folder"
        )


def in_the_way(path: Path) -> StoreError:
    return StoreError(
        f"{path} is in the way, and hepsom did not write it. Move it, or choose another output folder"
    )


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size < 2**30 else b""
    except OSError:
        return b""


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return "link"
    if path.is_dir():
        return digest(
            sorted(
                (str(file.relative_to(path)), file.stat().st_size)
                for file in path.rglob("*")
                if file.is_file()
            )
        )
    return hashlib.sha256(_content(path)).hexdigest()[:16]
