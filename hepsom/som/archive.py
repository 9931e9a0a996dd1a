"""The file format of maps and checkpoints: an .npz of plain arrays with a JSON header, and no pickle."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from hepsom.som.errors import MapError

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
        found, version = header["kind"], header["format_version"]
    except OSError as error:
        raise MapError(f"Cannot read the {kind} {path}: {error.strerror or error}.") from None
    except Exception:  # zipfile, zlib, numpy's header parser and json each have errors of their own
        raise MapError(f"{path} is not a hepsom {kind}, or is damaged. Restore it or train again.") from None
    if found != f"hepsom {kind}":
        raise MapError(f"{path} is a {found}, not a hepsom {kind}.")
    if version != FORMAT_VERSION:
        raise MapError(
            f"{path} has format version {version}, but this hepsom reads version {FORMAT_VERSION}. "
            "Open it with the hepsom that wrote it."
        )
    return header, arrays
