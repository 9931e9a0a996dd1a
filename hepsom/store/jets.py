"""A sample's jets, read part by part."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hepsom.errors import StoreError
from hepsom.records import Jets
from hepsom.store.manifest import Manifest
from hepsom.store.parts import read_part


def iter_jets(root: Path, manifest: Manifest, batch_rows: int = 100_000) -> Iterator[Jets]:
    """Verified batches of whole parts, at least one. Event numbers and weights are the sample's."""
    first_event = 0
    batch: list[Jets] = []
    rows = 0
    for part in manifest.parts:
        if rows >= batch_rows:
            yield Jets.concatenate(batch)
            batch, rows = [], 0
        jets, found = read_part(root, part.file)
        if found.checksum != part.checksum:
            raise StoreError(
                f"{root / part.file} is not the part that sample {manifest.sample!r} recorded. "
                "Repeat the `hepsom run`, `generate` or `ingest` that made the sample"
            )
        if part.rows < len(jets):
            jets = jets.take(np.arange(part.rows))
        event, weight = jets.columns["event"], jets.columns["weight"]
        batch.append(jets.with_columns(event=event + first_event, weight=weight * part.weight_scale))
        rows += part.rows
        first_event += part.tally.generated
    yield Jets.concatenate(batch)


def read_jets(root: Path, manifest: Manifest) -> Jets:
    return Jets.concatenate(list(iter_jets(root, manifest)))
