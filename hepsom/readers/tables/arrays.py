"""Tables made of named arrays, as numpy's files and HDF5 hold them. Nothing is unpickled."""

import contextlib
import math
import os
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import numpy as np

from hepsom.config.base import unknown_name
from hepsom.errors import InputError
from hepsom.readers.survey import Slice
from hepsom.readers.tables.table import TableFile, among, content_identity, row_slices
from hepsom.records import Columns

NUMERIC_KINDS = "biuf"
MATRIX, MATRIX_NAMES = "features", "feature_names"
LISTS_NAMES = re.compile(r"name|col|feature|label|var|field|key|header", re.IGNORECASE)
MAX_HEADER_BYTES = 2**20
TOP = "/"


class Array(Protocol):
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def rows(self, start: int, stop: int, fields: Sequence[str]) -> np.ndarray:
        """Of a structured array, only `fields` need be read."""

    def strings(self) -> list[str] | None:
        """The content, if it is a list of strings."""

    def string_attributes(self) -> dict[str, list[str]]:
        return {}


class Column(NamedTuple):
    array: Array
    field: str | None = None  # of a structured array
    position: int = 0  # in a row of a matrix


# None stands for a column that does not hold one number a row.
Layout = dict[str, Column | None]


class ArrayTable(TableFile):
    """The table of a file that `tree` names, or else the only one with any of the features."""

    def __init__(
        self, source: str, tables: Mapping[str, Layout], tree: str | None, features: Sequence[str]
    ) -> None:
        self._source, self._path = source, _choose(source, tables, tree, features)
        own = tables[self._path]
        self._rows = _length(source, own, features)
        # The weights may lie in another group. Under their path they are seen, but not taken unasked.
        beside = {
            posixpath.join(path, name): column
            for path, layout in tables.items()
            if not among(layout, features)
            for name, column in layout.items()
            if column != own.get(name)
        }
        self._columns = {
            name: column
            for name, column in (own | beside).items()
            if column and column.array.shape[0] == self._rows
        }
        self.names, self.others = list(self._columns), [name for name in own if name not in self._columns]
        self.sequential = any(isinstance(column.array, NumpyArray) for column in self._columns.values())

    def scan(self) -> tuple[str, list[Slice]]:
        identity = content_identity(self._source) + ("" if self._path == TOP else f"-{self._path}")
        return identity, row_slices(self._rows, len(self.names))

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        columns, values = {name: self._columns[name] for name in names}, {}
        for array in dict.fromkeys(column.array for column in columns.values()):
            own = {name: column for name, column in columns.items() if column.array is array}
            fields = dict.fromkeys(column.field for column in own.values() if column.field)
            rows = array.rows(piece.start, piece.stop, list(fields))
            for name, (_, field, position) in own.items():
                matrix = (rows[field] if field else rows).reshape(piece.stop - piece.start, -1)
                values[name] = matrix[:, position].astype(np.float64)
        return values


def tables_of_group(path: str, arrays: Mapping[str, Array]) -> dict[str, Layout]:
    """A group is one table, unless it has several structured arrays or matrices: then each of those is."""
    single: Layout = {}
    blocks: dict[str, Layout] = {}
    for name, array in arrays.items():
        is_numeric = array.dtype.kind in NUMERIC_KINDS
        if array.dtype.names and len(array.shape) == 1:
            blocks[name] = {
                field: Column(array, field) if _is_one_number(array.dtype[field]) else None
                for field in array.dtype.names
            }
        elif is_numeric and len(array.shape) == 2 and (labels := _labels(name, arrays)):
            blocks[name] = {label: Column(array, None, number) for number, label in enumerate(labels)}
        elif array.shape:
            single[name] = Column(array) if is_numeric and math.prod(array.shape[1:]) == 1 else None
    if len(blocks) > 1:
        return {posixpath.join(path, name).lstrip("/"): single | block for name, block in blocks.items()}
    layout = single | next(iter(blocks.values()), {})
    return {path: layout} if layout else {}


class NumpyArray(Array):
    """Read by rows: np.load would hold all of it in memory."""

    def __init__(self, source: str, path: str, file: IO[bytes], size: int) -> None:
        self.path, self._file = path, file
        major, _ = np.lib.format.read_magic(file)
        read_header = (
            np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        )
        self.shape, self._by_column, self.dtype = read_header(file, max_header_size=MAX_HEADER_BYTES)
        if major == 3 and self.dtype.names:  # which differs from 2 only in being UTF-8
            self.dtype.names = tuple(name.encode("latin-1").decode() for name in self.dtype.names)
        self._start = file.tell()
        surplus = size - self._start - math.prod(self.shape) * self.dtype.itemsize
        if self.dtype.hasobject:
            if self.dtype.names:
                raise InputError(
                    f"{source} holds records with Python objects, which numpy pickles and hepsom never "
                    "unpickles; save them without their columns of text"
                )
        elif surplus < 0:
            raise EOFError
        elif surplus:
            raise InputError(f"{source} holds more after its first array; join them and save one array")

    def rows(self, start: int, stop: int, fields: Sequence[str]) -> np.ndarray:
        length, width = (*self.shape, 1)[:2]
        if self._by_column and width > 1:
            return np.stack([self._values(n * length + start, stop - start) for n in range(width)], axis=1)
        return self._values(start * width, (stop - start) * width)

    def strings(self) -> list[str] | None:
        return self._values(0, self.shape[0]).astype(str).tolist() if self.dtype.kind in "SU" else None

    def _values(self, first: int, count: int) -> np.ndarray:
        self._file.seek(self._start + first * self.dtype.itemsize)
        return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)


def npy_tables(source: str, stack: contextlib.ExitStack) -> dict[str, Layout]:
    file = stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
    array = NumpyArray(source, TOP, file, os.fstat(file.fileno()).st_size)
    if not array.dtype.names or len(array.shape) != 1:
        raise InputError(
            f"{source} is a numpy array with no column names, and columns match by name. Save a structured "
            f"array, or np.savez(path, {MATRIX}=array, {MATRIX_NAMES}=[...])"
        )
    return tables_of_group(TOP, {MATRIX: array})


def npz_tables(source: str, stack: contextlib.ExitStack) -> dict[str, Layout]:
    archive = stack.enter_context(zipfile.ZipFile(source))
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    arrays = {
        name: NumpyArray(source, name, stack.enter_context(archive.open(member)), member.file_size)
        for name, member in members.items()
        if name != member.filename
    }
    return tables_of_group(TOP, arrays)


def _is_one_number(dtype: np.dtype) -> bool:
    return dtype.base.kind in NUMERIC_KINDS and math.prod(dtype.shape) == 1


def _labels(name: str, arrays: Mapping[str, Array]) -> list[str] | None:
    """The names of a matrix's columns, from its attributes or from an array beside it."""
    width = arrays[name].shape[1]
    beside = {key: array.strings() or [] for key, array in arrays.items() if array.shape == (width,)}
    own = {key: labels for key, labels in beside.items() if key.startswith(name.removesuffix("s"))}
    # Names that do not say which matrix they belong to go to `features`, if there is one.
    shared = beside if name == MATRIX or MATRIX not in arrays else {}
    for lists in (arrays[name].string_attributes(), own, shared):
        fitting = {
            tuple(labels)
            for key, labels in lists.items()
            if LISTS_NAMES.search(key) and len(labels) == len(set(labels)) == width
        }
        if len(fitting) == 1:
            return list(fitting.pop())
    return None


def _choose(source: str, tables: Mapping[str, Layout], tree: str | None, features: Sequence[str]) -> str:
    if not tables:
        raise InputError(f"{source} holds no arrays")
    if tree:
        path = tree.strip("/") or TOP
        group = posixpath.dirname(path) or TOP
        if path in tables:
            return path
        # A group's only matrix or structured array stands for the group.
        if any(column and column.array.path == path for column in tables.get(group, {}).values()):
            return group
        raise InputError(f"{source}: {unknown_name('table', tree, tables)}")
    paths = [path for path, layout in tables.items() if among(layout, features)] or list(tables)
    if len(paths) > 1:
        raise InputError(
            f"{source} holds the tables {', '.join(paths[:50])}; choose one with --tree or `tree`"
        )
    return paths[0]


def _length(source: str, layout: Layout, features: Sequence[str]) -> int:
    """That of the features. Arrays of other lengths, such as bin edges, are no columns."""
    lengths = {name: column.array.shape[0] for name, column in layout.items() if column}
    deciding = among(lengths, features)
    if len({lengths[name] for name in deciding}) > 1:
        listed = ", ".join(f"{name} has {lengths[name]}" for name in deciding[:50])
        raise InputError(
            f"{source} holds arrays of different lengths ({listed}); save one value a row in each"
        )
    counts = Counter(lengths[name] for name in deciding or lengths)
    return max(counts, key=counts.__getitem__, default=0)
