"""A sample's jets, read part by part."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from hepsom.errors import StoreError
from hepsom.records import Jets
from hepsom.store.manifest import Manifest, PartRecord
from hepsom.store.parts import read_part


def read_sample_part(root: Path, part: PartRecord, first_event: int, weights: Collection[str] = ()) -> Jets:
    """A verified part with the sample's weights. `first_event` counts those generated for earlier parts.

    `weights` are further columns of event weights, which get the same scale.
    """
    jets, stored = read_part(root, part.file)
    if stored.checksum != part.checksum:
        raise StoreError(
            f"{root / part.file} is not the part that its sample recorded. "
            "Repeat the `hepsom run`, `generate` or `ingest` that made the sample"
        )
    if part.repeated_rows:
        repeated = np.unique(jets.columns["event"][list(part.repeated_rows)])
        jets = jets.take(np.delete(np.arange(len(jets)), part.repeated_rows))
        jets = jets.with_columns(
            event=jets.columns["event"] - np.searchsorted(repeated, jets.columns["event"])
        )
    if part.rows < len(jets):
        jets = jets.take(np.arange(part.rows))
    scaled = {
        name: jets.columns[name] * part.weight_scale for name in {"weight", *weights} & jets.columns.keys()
    }
    return jets.with_columns(event=jets.columns["event"] + first_event, **scaled)


def iter_jets(root: Path, manifest: Manifest, batch_rows: int = 100_000) -> Iterator[Jets]:
    """Verified batches of whole parts, at least one. Event numbers and weights are the sample's."""
    first_event = 0
    batch: list[Jets] = []
    rows = 0
    for part in manifest.parts:
        if rows >= batch_rows:
            yield Jets.concatenate(batch)
            batch, rows = [], 0
        batch.append(read_sample_part(root, part, first_event))
        rows += part.rows
        first_event += part.tally.generated
    yield Jets.concatenate(batch)


def read_jets(root: Path, manifest: Manifest) -> Jets:
    return Jets.concatenate(list(iter_jets(root, manifest)))
