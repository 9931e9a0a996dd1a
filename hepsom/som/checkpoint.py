"""Saves a fit after each epoch, and resumes only the very same fit."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from hepsom.som.archive import PathLike, read_archive, write_archive
from hepsom.som.errors import MapError
from hepsom.som.settings import Settings
from hepsom.som.survey import Survey
from hepsom.som.training import Progress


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

    def resume(self, seen: Survey) -> Progress | None:
        """The stored progress, if any, once the data are known to be the same."""
        self._fit["rows or weights"] = f"{seen.fingerprint:016x}"
        self._compare()
        if self._stored is None:
            return None
        arrays = self._stored[1]
        alive = arrays.get("alive", np.ones(len(arrays["nodes"]), dtype=bool))
        return Progress(arrays["nodes"], arrays["errors"].tolist(), alive)

    def save(self, progress: Progress) -> None:
        write_archive(self._path, "checkpoint", {"fit": self._fit}, progress._asdict())
