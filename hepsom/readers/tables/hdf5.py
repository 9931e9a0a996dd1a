"""HDF5, plain or as pandas writes it. Nothing is unpickled, and no other file is followed."""

import contextlib
import importlib
import pickletools
import posixpath
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from hepsom.errors import InputError
from hepsom.readers.tables.arrays import NUMERIC_KINDS, TOP, Array, Column, Layout, tables_of_group

# The pickle instructions that carry a column's name, and those that only put names in a list.
NAME_OPCODES = {"UNICODE", "STRING", "INT", "LONG"}
LIST_OPCODES = {"MARK", "LIST", "APPEND", "PUT", "STOP"}


class Hdf5Array(Array):
    def __init__(self, source: str, dataset: h5py.Dataset) -> None:
        self._source, self._dataset = source, dataset
        self.path, self.dtype = dataset.name.lstrip("/"), dataset.dtype
        self.shape: tuple[int, ...] = dataset.shape or ()

    def rows(self, start: int, stop: int, fields: Sequence[str]) -> np.ndarray:
        self._check_readable()
        dataset, stored = self._dataset, self._dataset.id.get_type()
        if not stored.detect_class(h5py.h5t.BITFIELD) or self.dtype.hasobject:
            return (dataset.fields(fields) if fields else dataset)[start:stop]
        # pandas stores booleans as bit fields, which HDF5 does not convert: they are copied as they are.
        rows, space = np.empty((stop - start, *self.shape[1:]), self.dtype), dataset.id.get_space()
        if stored.get_size() != self.dtype.itemsize:
            raise ValueError(f"{self.path} has an unknown type")
        space.select_hyperslab((start, *[0] * (len(self.shape) - 1)), rows.shape)
        dataset.id.read(h5py.h5s.create_simple(rows.shape), space, rows, stored)
        return rows

    def strings(self) -> list[str] | None:
        return _strings(self.rows(0, self.shape[0], [])) if h5py.check_string_dtype(self.dtype) else None

    def string_attributes(self) -> dict[str, list[str]]:
        return {
            key: _strings(owner.attrs[key])
            for owner in (self._dataset.parent, self._dataset)
            for key in owner.attrs
            if _is_text(owner, key)
        }

    def _check_readable(self) -> None:
        if self._dataset.is_virtual or self._dataset.external:
            raise _kept_elsewhere(self._source, self.path)
        properties = self._dataset.id.get_create_plist()
        for code, *_, name in map(properties.get_filter, range(properties.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                with contextlib.suppress(ImportError):
                    importlib.import_module("hdf5plugin")
            if not h5py.h5z.filter_avail(code):
                raise InputError(
                    f"{self._source} is compressed with {name.decode() or code}; pip install hdf5plugin, "
                    "which reads most such filters, or save it with gzip (complib='zlib' in pandas)"
                )


def hdf5_tables(source: str, stack: contextlib.ExitStack) -> dict[str, Layout]:
    # Cluster file systems often lack the locks that HDF5 would take even to read.
    file = stack.enter_context(h5py.File(source, "r", locking="best-effort"))
    tables: dict[str, Layout] = {}
    groups, seen = [(TOP, file["/"])], set()
    for path, group in groups:
        if group in seen:
            continue
        seen.add(group)
        if _is_text(group, "pandas_type"):
            tables[path] = _pandas_layout(source, path, group)
            continue
        arrays = {}
        for name in group:
            member_path = posixpath.join(path, name).lstrip("/")
            if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
                raise _kept_elsewhere(source, member_path)
            member = group.get(name)
            if isinstance(member, h5py.Group):
                groups.append((member_path, member))
            elif isinstance(member, h5py.Dataset):
                arrays[name] = Hdf5Array(source, member)
        tables |= tables_of_group(path, arrays)
    return tables


def _pandas_layout(source: str, path: str, group: h5py.Group) -> Layout:
    """pandas keeps the columns of one type together in a block, with a list of their names."""
    kind, layout = _strings(group.attrs["pandas_type"])[0], Layout()

    def add_block(names: list[str] | None, array: Array, field: str | None, is_numeric: bool) -> None:
        dtype = array.dtype[field] if field else array.dtype
        is_numeric = is_numeric and dtype.base.kind in NUMERIC_KINDS
        width = np.prod(array.shape[1:] + dtype.shape)
        if names is None or layout.keys() & names or (is_numeric and len(set(names)) != width):
            raise InputError(
                f"{source}: the columns of {path} do not have plain names; give each its own str"
            )
        for number, name in enumerate(names):
            layout[name] = Column(array, field, number) if is_numeric else None

    if kind.endswith("_table"):
        array, attributes = Hdf5Array(source, group["table"]), group["table"].attrs
        for field in _pickled_names(group.attrs["values_cols"]) or []:
            # Dates and categories are stored as integers that are not their values.
            is_coded = attributes.get(f"{field}_meta") == b"category" or attributes[
                f"{field}_dtype"
            ].startswith((b"date", b"timedelta"))
            add_block(_pickled_names(attributes[f"{field}_kind"]), array, field, not is_coded)
        return layout
    for key in (key for key in group if key.endswith("values") and isinstance(group[key], h5py.Dataset)):
        values, items = group[key], group.get(key.replace("values", "items"))
        if "shape" in values.attrs:  # a placeholder for no rows
            continue
        if kind == "series":
            names: list[str] | None = [posixpath.basename(path)]
        else:
            names = None if items is None else _strings(Hdf5Array(source, items).rows(0, len(items), []))
        add_block(names, Hdf5Array(source, values), None, "value_type" not in values.attrs)
    return layout


def _pickled_names(pickled: bytes) -> list[str] | None:
    """The items of a flat pickled list. pickletools only parses the instructions; none is carried out."""
    steps = [(opcode.name, argument) for opcode, argument, _ in pickletools.genops(bytes(pickled))]
    is_flat = all(opcode in NAME_OPCODES | LIST_OPCODES for opcode, _ in steps)
    return [str(argument) for opcode, argument in steps if opcode in NAME_OPCODES] if is_flat else None


def _is_text(owner: Any, attribute: str) -> bool:
    if attribute not in owner.attrs:
        return False
    stored = owner.attrs.get_id(attribute)
    return stored.get_type().get_class() == h5py.h5t.STRING and stored.shape is not None


def _strings(values: Any) -> list[str]:
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in np.ravel(values)
    ]


def _kept_elsewhere(source: str, path: str) -> InputError:
    return InputError(
        f"{source} keeps {path} in another file; read that file, or copy the data into this one"
    )
