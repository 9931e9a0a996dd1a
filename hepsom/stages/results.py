"""Reading results.json back, but never after the folder has moved on."""

import hashlib
import json

from pydantic import ValidationError

from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.errors import StoreError
from hepsom.stages.samples import stored_streams
from hepsom.stats.results import RESULTS_FORMAT, Results
from hepsom.store.files import digest
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest

Streams = dict[Stream, Manifest]


def stored_samples(folder: Folder, card: Card) -> dict[str, Streams]:
    """The card's samples that the folder holds."""
    return {name: streams for name in card.samples if (streams := stored_streams(folder, card, name))}


def inputs_key(folder: Folder, card: Card, stored: dict[str, Streams]) -> str:
    """A digest of all that the results depend on."""
    manifests = [
        manifest.model_dump(mode="json") for streams in stored.values() for manifest in streams.values()
    ]
    trained = folder.map_file.read_bytes() if folder.map_file.exists() else b""
    return digest([card.to_table(), manifests, hashlib.sha256(trained).hexdigest()])


def read_results(folder: Folder) -> Results:
    card, path = folder.read_card(), folder.results_file
    remedy = f"Run `hepsom analyse {folder.root}`"
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != RESULTS_FORMAT:
            raise StoreError(f"{path} has format {document['format']}, not {RESULTS_FORMAT}. {remedy}")
        results = Results.model_validate(document)
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}. {remedy}") from error
    except (ValueError, KeyError, TypeError, ValidationError) as error:
        raise StoreError(f"{path} is damaged. {remedy}") from error
    if results.provenance.get("inputs_key") != inputs_key(folder, card, stored_samples(folder, card)):
        raise StoreError(f"{path} is stale: the card, a sample or the map has changed since. {remedy}")
    return results
