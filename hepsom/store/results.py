"""Writing results.json and scan.json, and reading them back, but never after the folder has moved on."""

import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hepsom.config.card import Card
from hepsom.config.loading import Table
from hepsom.config.samples import STREAMS
from hepsom.config.upgrade import upgraded
from hepsom.errors import StoreError
from hepsom.results.estimates import RESULTS_FORMAT, Record
from hepsom.store.files import digest, write_atomically
from hepsom.store.folder import Folder

if TYPE_CHECKING:  # `hepsom status` asks only whether they are current
    from hepsom.results.analysis import Results
    from hepsom.results.scan import ScanResult

Stored = TypeVar("Stored", bound=Record)

# Raise this with any change to what the analysis gives. Earlier results still open, but are not built on.
ANALYSIS_VERSION = 2
# The card's sections that each step does not depend on.
IGNORED_BY_YIELDS = ("likelihood", "scan", "systematics")
IGNORED_BY_RESULTS, IGNORED_BY_SCAN = ("scan",), ("likelihood",)


def inputs_key(folder: Folder, card: Table, map_file: Path | None = None) -> str:
    """A digest of all that results depend on. It takes the card and the manifests as they were written."""
    stored = (folder.read_manifest_table(name, stream) for name in card["samples"] for stream in STREAMS)
    map_file = map_file or folder.map_file
    trained = map_file.read_bytes() if map_file.exists() else b""
    return digest([card, [manifest for manifest in stored if manifest], hashlib.sha256(trained).hexdigest()])


def write_record(path: Path, record: Record) -> None:
    """As indented JSON, but with each list of numbers on one line."""
    text = json.dumps(record.model_dump(mode="json"), indent=1, allow_nan=False)
    compact = re.sub(r"\[\n[-+.,e\d\s]+\]", lambda numbers: "".join(numbers[0].split()), text)
    write_atomically(path, (compact + "\n").encode())


def read_results(
    folder: Folder, card: Card | None = None, ignored: Collection[str] = IGNORED_BY_RESULTS
) -> "Results":
    """Those that hold for `card`, or for the folder's own, whatever its sections in `ignored` say."""
    from hepsom.results.analysis import Results

    return _record(Results, _current(folder, folder.results_file, card, ignored), folder.results_file)


def read_scan(folder: Folder, card: Card | None = None) -> "ScanResult":
    from hepsom.results.scan import ScanResult

    return _record(ScanResult, _current(folder, folder.scan_file, card, IGNORED_BY_SCAN), folder.scan_file)


def reusable_results(folder: Folder, card: Card, ignored: Collection[str]) -> "Results | None":
    """Like `read_results`, but only those of this version's analysis."""
    try:
        results = read_results(folder, card, ignored)
    except StoreError:
        return None
    return results if results.provenance.get("analysis_version") == ANALYSIS_VERSION else None


def is_current(folder: Folder, path: Path) -> bool:
    """Whether results.json or scan.json exists and holds for the folder's card, samples and map."""
    try:
        _current(folder, path, None, IGNORED_BY_SCAN if path == folder.scan_file else IGNORED_BY_RESULTS)
    except StoreError:
        return False
    return True


def _remedy(path: Path) -> str:
    return f"Run `hepsom {'scan' if path.stem == 'scan' else 'analyse'} {path.parent}`"


def _current(folder: Folder, path: Path, card: Card | None, ignored: Collection[str]) -> dict[str, Any]:
    card, remedy = card or folder.read_card(), _remedy(path)
    try:
        document = json.loads(path.read_bytes())
        if document["format"] not in range(1, RESULTS_FORMAT + 1):
            raise StoreError(f"{path} has format {document['format']}, not {RESULTS_FORMAT}. {remedy}")
        provenance = document["provenance"]
        same_inputs = provenance["inputs_key"] == inputs_key(folder, provenance["card"])
        written = Card.model_validate(
            upgraded(provenance["card"]) if document["format"] == 1 else provenance["card"]
        )
    except FileNotFoundError as error:
        raise StoreError(
            f"there is no {path}: none was made, or it was stale after a change of the card, a sample or the "
            f"map. {remedy}"
        ) from error
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}. {remedy}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{path} is damaged. {remedy}") from error
    if not same_inputs or _without(written, ignored) != _without(card, ignored):
        raise StoreError(f"{path} is stale: the card, a sample or the map has changed since. {remedy}")
    return document | {"format": RESULTS_FORMAT, "provenance": provenance | {"card": written.to_table()}}


def _without(card: Card, sections: Collection[str]) -> Table:
    table = {name: section for name, section in card.to_table().items() if name not in sections}
    for sample in table["samples"].values() if "systematics" in sections else ():
        sample.pop("uncertainty", None)
    return table


def _record(kind: type[Stored], document: dict[str, Any], path: Path) -> Stored:
    try:
        return kind.model_validate(document)
    except ValueError as error:
        raise StoreError(f"{path} is damaged. {_remedy(path)}") from error
