"""The scaled training features, as chunked zarr that workers read."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from hepsom.errors import StoreError

FEATURES_FORMAT = 1
CHUNK_ROWS = 65_536


def write_features(
    path: Path, names: Sequence[str], rows: int, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[zarr.Array, zarr.Array]:
    """Store batches of (features, weights), `rows` in all, and return the two arrays."""
    try:
        shutil.rmtree(path, ignore_errors=True)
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
