"""Rows on their way to a training: chunked zarr for the map, and files that last for one command."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from hepsom.errors import StoreError
from hepsom.records import Jets
from hepsom.store.files import write_atomically

FEATURES_FORMAT = 1
CHUNK_ROWS = 65_536


def write_features(
    path: Path, names: Sequence[str], rows: int, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[zarr.Array, zarr.Array]:
    """Store batches of (features, weights), `rows` in all, and return the two arrays."""
    try:
        group = zarr.create_group(path, attributes={"format": FEATURES_FORMAT, "names": list(names)})
        # A chunk that goes missing then reads as NaN, which training refuses, and not as zeros.
        features, weights = (
            group.create_array(
                name,
                shape=(rows, *columns),
                chunks=(CHUNK_ROWS, *columns),
                dtype=np.float32,
                fill_value=np.nan,
                compressors=Crc32cCodec(),
            )
            for name, columns in (("features", [len(names)]), ("weights", []))
        )
        first = 0
        for matrix, weight in batches:
            features[first : first + len(weight)], weights[first : first + len(weight)] = matrix, weight
            first += len(weight)
    except OSError as error:
        raise StoreError.unwritable(path, error) from error
    return features, weights


def spool_jets(path: Path, jets: Jets) -> None:
    archive = io.BytesIO()
    names = np.array([*jets.columns, *jets.subjets])
    np.savez(archive, names, np.array(len(jets.columns)), *jets.columns.values(), *jets.subjets.values())
    write_atomically(path, archive.getvalue(), durable=False)


def read_spooled_jets(path: Path) -> Jets:
    with np.load(path) as archive:
        names, count, *arrays = (archive[f"arr_{index}"] for index in range(len(archive)))
    named = list(zip(names.tolist(), arrays, strict=True))
    return Jets(dict(named[:count]), dict(named[count:]))
