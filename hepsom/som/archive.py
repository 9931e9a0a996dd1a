"""Maps and checkpoints on disk: an .npz of plain arrays with a JSON header, and no pickle."""

import hashlib
import json
import os
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hepsom.som.blocks import RowSummary
from hepsom.som.errors import MapError
from hepsom.som.settings import Settings
from hepsom.som.training import TrainingState

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not JSON")


def storable(parameters: dict[str, Any]) -> dict[str, Any]:
    """An estimator's parameters, without a RandomState."""
    return {
        name: None if isinstance(value, np.random.RandomState) else value
        for name, value in parameters.items()
    }


def restored(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters as they were before JSON made lists of some."""
    lists = {name: value for name, value in parameters.items() if isinstance(value, list)}
    return parameters | {
        name: np.array(value) if name == "init" else tuple(value) for name, value in lists.items()
    }


def write_archive(path: PathLike, kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Replace the file in one step, so that a crash leaves the old one whole."""
    path = Path(path)
    try:
        text = json.dumps(
            {"kind": f"hepsom {kind}", "format_version": FORMAT_VERSION, **header}, default=_plain
        )
    except (TypeError, ValueError) as error:
        raise MapError(
            f"Cannot write {path}: {error}. Use numbers, text, lists and dicts as metadata."
        ) from None
    temporary = path.parent / f".{path.name}.{uuid.uuid4().hex}.tmp"
    try:
        with temporary.open("xb") as file:
            try:
                np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
                file.flush()
                os.fsync(file.fileno())
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as error:
        raise MapError(f"Cannot write the {kind} {path}: {error.strerror}.") from None


def read_archive(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays. The zip format's checksums catch damage."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
        header = json.loads(arrays.pop("header").tobytes())
        stored_kind, version = header["kind"], header["format_version"]
    except OSError as error:
        raise MapError(f"Cannot read the {kind} {path}: {error.strerror or error}.") from None
    except Exception:  # zipfile, zlib, numpy's header parser and json each have errors of their own
        raise MapError(f"{path} is not a hepsom {kind}, or is damaged. Restore it or train again.") from None
    if stored_kind != f"hepsom {kind}":
        raise MapError(f"{path} is a {stored_kind}, not a hepsom {kind}.")
    if version != FORMAT_VERSION:
        raise MapError(
            f"{path} has format version {version}, but this hepsom reads version {FORMAT_VERSION}. "
            "Open it with the hepsom that wrote it."
        )
    return header, arrays


class Checkpoint:
    def __init__(self, path: PathLike, settings: Settings, seed: int, *, any_seed: bool) -> None:
        """With `any_seed`, the seed of a stored fit replaces the one given."""
        self._path = Path(path)
        self._stored = read_archive(path, "checkpoint") if self._path.exists() else None
        if not self._path.parent.is_dir():
            raise MapError(f"Cannot write the checkpoint {path}: its folder does not exist.")
        self.seed: int = self._stored[0]["fit"]["random_state"] if self._stored and any_seed else seed
        described = asdict(settings) | {"random_state": self.seed}
        if isinstance(settings.init, np.ndarray):
            described["init"] = hashlib.sha256(settings.init.tobytes()).hexdigest()
        self._fit = json.loads(json.dumps(described))
        self._compare()

    def _compare(self) -> None:
        if self._stored is None:
            return
        if changed := [key for key, value in self._fit.items() if self._stored[0]["fit"].get(key) != value]:
            raise MapError(
                f"The checkpoint {self._path} belongs to a fit with other {', '.join(changed)}. "
                "Delete it, or give another path, to start afresh."
            )

    def resume(self, summary: RowSummary) -> TrainingState | None:
        """The stored state, if any, once the data are known to be the same."""
        self._fit["rows or weights"] = f"{summary.fingerprint:016x}"
        self._compare()
        if self._stored is None:
            return None
        arrays = self._stored[1]
        alive = arrays.get("alive", np.ones(len(arrays["nodes"]), dtype=bool))
        return TrainingState(arrays["nodes"], arrays["errors"].tolist(), alive)

    def save(self, state: TrainingState) -> None:
        write_archive(self._path, "checkpoint", {"fit": self._fit}, state._asdict())
