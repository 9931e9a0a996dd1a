"""The output folder: where each thing lies, and its card and manifests. Loads no heavy library."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hepsom.config.card import Card
from hepsom.config.loading import user_path, validate
from hepsom.config.samples import STREAMS, Sample, Stream
from hepsom.config.upgrade import upgraded
from hepsom.errors import StoreError
from hepsom.store.files import digest, write_atomically
from hepsom.store.manifest import Manifest

# A card of format 1 left out settings whose defaults have changed since. Manifests are as they were.
FORMATS = {"card": 2, "manifest": 1}
INDEX = "hepsom.json"
MAKE_AGAIN = "Repeat the command that made the sample; its parts are reused"


@dataclass(frozen=True)
class Folder:
    root: Path  # absolute, so that it means the same on a worker

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Folder":
        return cls(user_path(path).absolute())

    @property
    def map_file(self) -> Path:
        return self.root / "map.npz"

    @property
    def training_file(self) -> Path:
        return self.root / "training.json"

    @property
    def supervised_map_file(self) -> Path:
        return self.root / "supervised_map.npz"

    @property
    def workspace_file(self) -> Path:
        return self.root / "workspace.json"

    @property
    def point_workspaces_file(self) -> Path:
        return self.root / "point_workspaces.json"

    @property
    def scan_file(self) -> Path:
        return self.root / "scan.json"

    @property
    def features_store(self) -> Path:
        return self.root / "features.zarr"

    @property
    def results_file(self) -> Path:
        return self.root / "results.json"

    @property
    def report_file(self) -> Path:
        return self.root / "report.html"

    def read_card(self) -> Card:
        """The card of the last command that computed here."""
        path = self.root / INDEX
        if not path.exists():
            raise StoreError(
                f"{self.root} holds no hepsom run; make one with `hepsom run`, `generate` or `ingest`"
            )
        remedy = "Delete it and repeat the command that made the run; parts are reused"
        card, version = _read_checked(path, "card", remedy)
        return validate(Card, upgraded(card) if version == 1 else card, str(path))

    def write_card(self, card: Card) -> None:
        _write_checked(self.root / INDEX, "card", card.to_table())

    def ingested_samples(self) -> dict[str, Sample]:
        """Samples that `hepsom ingest` put here, which no card knows of."""
        samples = self.read_card().samples if (self.root / INDEX).exists() else {}
        return {name: sample for name, sample in samples.items() if sample.input and sample.input.ingested}

    def read_manifest(self, sample: str, stream: Stream) -> Manifest | None:
        try:
            return (
                Manifest.model_validate(table)
                if (table := self.read_manifest_table(sample, stream))
                else None
            )
        except ValidationError as error:
            raise StoreError(f"{self.manifest_file(sample, stream)} is damaged. {MAKE_AGAIN}") from error

    def read_manifest_table(self, sample: str, stream: Stream) -> dict[str, Any] | None:
        """As it was written."""
        path = self.manifest_file(sample, stream)
        return _read_checked(path, "manifest", MAKE_AGAIN)[0] if path.exists() else None

    def write_manifest(self, manifest: Manifest) -> None:
        path = self.manifest_file(manifest.sample, manifest.stream)
        _write_checked(path, "manifest", manifest.model_dump(mode="json"))

    def manifest_file(self, sample: str, stream: Stream) -> Path:
        return self.root / "samples" / sample / f"{stream}.json"

    def manifest_files(self, sample: str) -> list[Path]:
        return [self.manifest_file(sample, stream) for stream in STREAMS]

    def checkpoint_file(self, map_key: str) -> Path:
        return self.root / f"map-{map_key}.checkpoint"

    def checkpoints(self) -> set[Path]:
        return set(self.root.glob(self.checkpoint_file("[0-9a-f]" * 16).name))

    @staticmethod
    def part_file(sample: str, key: str, name: str) -> str:
        """Where a part lies, relative to the root. `key` is a digest of all that the part depends on."""
        return f"samples/{sample}/{key}/{name}.zarr.zip"


def _write_checked(path: Path, kind: str, content: dict[str, Any]) -> None:
    document = {"format": FORMATS[kind], "checksum": digest({kind: content}), kind: content}
    write_atomically(path, json.dumps(document, indent=1).encode())


def _read_checked(path: Path, kind: str, remedy: str) -> tuple[dict[str, Any], int]:
    """The content and its format."""
    try:
        document = json.loads(path.read_bytes())
        version, checksum = document.pop("format"), document.pop("checksum", None)
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StoreError(f"{path} is damaged. {remedy}") from error
    if version not in range(1, FORMATS[kind] + 1):
        raise StoreError(
            f"{path} has format {version}, and this hepsom reads up to format {FORMATS[kind]}; upgrade hepsom"
        )
    if checksum != digest(document) or kind not in document:
        raise StoreError(f"{path} is damaged or was edited. {remedy}")
    return document[kind], version
