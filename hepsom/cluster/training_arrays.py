"""How the rows and weights of a fit reach the workers."""

import socket
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client
from zarr.storage import LocalStore, MemoryStore

from hepsom.errors import ClusterError
from hepsom.som.data import Span


class StoredArray:
    """A zarr array that each worker reads for itself."""

    def __init__(self, array: zarr.Array) -> None:
        self.shape = array.shape
        self._array, self._folder = array, None
        if isinstance(array.store, LocalStore):  # workers may start in another folder
            store = LocalStore(array.store.root.resolve(), read_only=True)
            self._array = zarr.open_array(
                store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format
            )
            self._folder = store.root / array.path

    def __getitem__(self, rows: slice) -> Any:
        # Where the folder is not mounted, zarr would find no chunks and return zeros.
        if self._folder is not None and not self._folder.is_dir():
            raise ClusterError(
                f"A worker on {socket.gethostname()} cannot see {self._folder}. "
                "Keep the array on a file system that all nodes share."
            )
        return self._array[rows]


def portable(array: Any, client: Client) -> StoredArray | da.Array | None:
    """The array as one that workers read for themselves, or that dask brings to them."""
    if array is None or isinstance(array, da.Array):
        return array
    if isinstance(array, zarr.Array) and not isinstance(array.store, MemoryStore):
        return StoredArray(array)
    return client.persist(
        da.from_array(np.asarray(array), chunks=("32MiB", -1)[: len(array.shape)], name=False)
    )


def lazy_rows(array: StoredArray | da.Array | None, span: Span) -> Any:
    """A span of a portable array, as an argument for a delayed call."""
    if isinstance(array, StoredArray):
        return dask.delayed(partial(array.__getitem__, slice(*span)))()
    return None if array is None else array[slice(*span)]
