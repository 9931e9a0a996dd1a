"""Writing results.json and scan.json, and reading them back, but never after the folder has moved on."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.errors import StoreError
from hepsom.results.analysis import Results
from hepsom.results.estimates import RESULTS_FORMAT, Record
from hepsom.results.scan import ScanResult
from hepsom.store.files import digest, write_atomically
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.samples import stored_streams

Streams = dict[Stream, Manifest]
Stored = TypeVar("Stored", Results, ScanResult)


def stored_samples(folder: Folder, card: Card) -> dict[str, Streams]:
    """The card's samples that the folder holds."""
    return {name: streams for name in card.samples if (streams := stored_streams(folder, card, name))}


def for_yields(streams: Streams) -> Manifest:
    return streams.get("preselected") or streams["selected"]


def inputs_key(folder: Folder, card: dict[str, Any], stored: dict[str, Streams]) -> str:
    """A digest of all that the results depend on. `card` is the card's table."""
    manifests = [
        manifest.model_dump(mode="json") for streams in stored.values() for manifest in streams.values()
    ]
    trained = folder.map_file.read_bytes() if folder.map_file.exists() else b""
    return digest([card, manifests, hashlib.sha256(trained).hexdigest()])


def write_record(path: Path, record: Record) -> None:
    """As indented JSON, but with each list of numbers on one line."""
    text = json.dumps(record.model_dump(mode="json"), indent=1, allow_nan=False)
    compact = re.sub(r"\[\n[-+.,e\d\s]+\]", lambda found: "".join(found[0].split()), text)
    write_atomically(path, (compact + "\n").encode())


def read_results(folder: Folder) -> Results:
    return _read(folder, folder.results_file, Results, "analyse")


def read_scan(folder: Folder) -> ScanResult:
    return _read(folder, folder.scan_file, ScanResult, "scan")


def _read(folder: Folder, path: Path, kind: type[Stored], command: str) -> Stored:
    card, remedy = folder.read_card(), f"Run `hepsom {command} {folder.root}`"
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != RESULTS_FORMAT:
            raise StoreError(f"{path} has format {document['format']}, not {RESULTS_FORMAT}. {remedy}")
        record = kind.model_validate(document)
        # The card as it was written: a later version's table has more keys.
        table, key = record.provenance["card"], record.provenance["inputs_key"]
        same_card = Card.model_validate(table) == card
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}. {remedy}") from error
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise StoreError(f"{path} is damaged. {remedy}") from error
    if not same_card or key != inputs_key(folder, table, stored_samples(folder, card)):
        raise StoreError(f"{path} is stale: the card, a sample or the map has changed since. {remedy}")
    return record
