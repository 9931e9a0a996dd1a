"""numpy's .npz: one-dimensional arrays by name, and a matrix whose columns `feature_names` names."""

import contextlib
import zipfile
from collections.abc import Sequence
from typing import IO

import numpy as np

from hepsom.errors import InputError
from hepsom.readers.survey import Slice
from hepsom.readers.tables.table import content_identity, row_slices
from hepsom.records import Columns

MATRIX, MATRIX_NAMES = "features", "feature_names"


class _Array:
    """One member, read by rows: np.load would hold all of it in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        major, _ = np.lib.format.read_magic(file)
        read_header = (
            np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        )
        self.shape, self._by_column, self.dtype = read_header(file)
        self._start = file.tell()

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Shape (rows, columns), with one column for a one-dimensional array."""
        length, width = (*self.shape, 1)[:2]
        if self._by_column:
            return np.stack([self._values(n * length + start, stop - start) for n in range(width)], axis=1)
        return self._values(start * width, (stop - start) * width).reshape(-1, width)

    def _values(self, first: int, count: int) -> np.ndarray:
        self._file.seek(self._start + first * self.dtype.itemsize)
        return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


class NpzTable:
    sequential = True

    def __init__(self, source: str, stack: contextlib.ExitStack) -> None:
        self._source = source
        archive = stack.enter_context(zipfile.ZipFile(source))
        arrays = {
            member.removesuffix(".npy"): _Array(stack.enter_context(archive.open(member)))
            for member in archive.namelist()
            if member.endswith(".npy")
        }
        if not arrays:
            raise InputError(f"{source} is a zip archive with no numpy arrays; save a spreadsheet as .csv")
        numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}
        self._columns = {name: (array, 0) for name, array in numeric.items() if len(array.shape) == 1}
        if MATRIX in numeric and len(numeric[MATRIX].shape) == 2:
            matrix = arrays.pop(MATRIX)
            labels = self._labels(arrays.pop(MATRIX_NAMES, None), matrix.shape[1])
            self._columns |= {label: (matrix, number) for number, label in enumerate(labels)}
        self.names = list(self._columns)
        self.others = [name for name in arrays if name not in self._columns]
        lengths = {array.shape[0]: name for name, (array, _) in self._columns.items()}
        if len(lengths) > 1:
            found = ", ".join(f"{name} has {length}" for length, name in lengths.items())
            raise InputError(
                f"{source} holds arrays of different lengths ({found}); save one value a row in each"
            )
        self._rows = next(iter(lengths), 0)

    def identity(self) -> str:
        return content_identity(self._source)

    def slices(self) -> list[Slice]:
        return row_slices(self._rows, len(self.names))

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        wanted = {name: self._columns[name] for name in names}
        rows = {
            array: array.rows(piece.start, piece.stop) for array in {array for array, _ in wanted.values()}
        }
        return {name: rows[array][:, number].astype(np.float64) for name, (array, number) in wanted.items()}

    def _labels(self, array: _Array | None, width: int) -> list[str]:
        named = array is not None and array.dtype.kind in "SU" and array.shape == (width,)
        labels = array.rows(0, width).ravel().astype(str).tolist() if array and named else []
        if len(set(labels)) != width:
            raise InputError(
                f"{self._source}: columns match by name, so the matrix `{MATRIX}` needs `{MATRIX_NAMES}`, "
                f"an array of {width} different strings (of dtype str, not object)"
            )
        return labels
