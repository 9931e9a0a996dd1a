"""Checks the shape and type of what a caller passes, without loading arrays that live elsewhere."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from hepsom.som.data import Dataset
from hepsom.som.errors import MapError

_MANY_ROWS = 100


def _is_lazy(array: Any) -> bool:
    """zarr, dask and HDF5 arrays are chunked, and are read only when sliced."""
    return all(hasattr(array, name) for name in ("chunks", "shape", "dtype"))


def _as_array(array: Any, name: str, ndim: int) -> Any:
    if np.ma.is_masked(array):
        raise MapError(f"{name} has masked entries. Drop or fill them.")
    if not _is_lazy(array):
        try:
            # Values are checked chunk by chunk, where the row and column can be named.
            array = check_array(
                array, ensure_2d=ndim == 2, ensure_all_finite=False, ensure_min_samples=0, input_name=name
            )
        except ValueError as error:
            raise MapError(str(error)) from None
    if np.isnan(array.shape).any():
        raise MapError(f"The chunk sizes of {name} are unknown. Call {name}.compute_chunk_sizes() first.")
    if len(array.shape) != ndim or 0 in array.shape[1:]:
        expected = "(rows, features)" if ndim == 2 else "(rows,)"
        raise MapError(f"{name} has shape {array.shape}, but must have shape {expected}.")
    if np.dtype(array.dtype).kind not in "fiub":
        raise MapError(f"{name} holds {array.dtype}, but must hold real numbers.")
    return array


def _refuse_missing_chunks(array: Any) -> None:
    """zarr reads a chunk that was lost, or never written, as zeros.

    It also leaves out chunks that hold only zeros, so a gap is suspect only where it covers many whole rows.
    """
    if not hasattr(type(array), "nchunks_initialized") or array.shards or not array.store.supports_listing:
        return
    whole_rows = array.chunks[1] >= array.shape[1] and min(array.chunks[0], array.shape[0]) >= _MANY_ROWS
    if whole_rows and (missing := array.nchunks - array.nchunks_initialized) > 0:
        raise MapError(
            f"{missing} of the {array.nchunks} chunks of X are missing from {array.store_path}. "
            f"Write it again; if those rows really are all {array.fill_value}, "
            "with config={'write_empty_chunks': True}."
        )


def match_features(estimator: BaseEstimator, X: Any, dataset: Dataset, *, reset: bool) -> None:
    """Record the number and names of X's features on the estimator, or hold X to those recorded."""
    try:
        validate_data(
            estimator, X if hasattr(X, "columns") else dataset.values, reset=reset, skip_check_array=True
        )
    except ValueError as error:
        raise MapError(str(error)) from None


def as_dataset(X: Any, sample_weight: Any, negative_weights: str) -> Dataset:
    values = _as_array(X, "X", 2)
    _refuse_missing_chunks(values)
    if sample_weight is None:
        return Dataset(values, None, negative_weights)
    if np.isscalar(sample_weight):
        sample_weight = np.broadcast_to(sample_weight, values.shape[:1])
    weights = _as_array(sample_weight, "sample_weight", 1)
    if weights.shape[0] != values.shape[0]:
        raise MapError(f"sample_weight has {weights.shape[0]} rows, but X has {values.shape[0]}.")
    return Dataset(values, weights, negative_weights)
