"""Writing batches of columns as one table, in the format that the file's name asks for."""

import csv
import itertools
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from hepsom.config.base import unknown_name
from hepsom.errors import ConfigError, StoreError
from hepsom.records import Columns

TREE = "jets"


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise ConfigError(f"{path}: " + unknown_name("table format", path.suffix, WRITERS))


def write_table(path: Path, batches: Iterable[Columns]) -> None:
    """There is at least one batch, and all have the same columns. The file appears whole or not at all."""
    check_table_name(path)
    remaining = iter(batches)
    first = next(remaining)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hepsom-export-", dir=path.parent) as scratch:
            partial = Path(scratch, "table")
            types = {name: values.dtype for name, values in first.items()}
            WRITERS[path.suffix.lower()](partial, types, itertools.chain([first], remaining))
            partial.replace(path)
    except OSError as error:
        raise StoreError.unwritable(path, error) from error


def _write_npz(path: Path, types: dict[str, np.dtype], batches: Iterator[Columns]) -> None:
    """An archive's members are written one after another, so each column waits in a file of its own."""
    spools = {name: path.with_name(str(number)) for number, name in enumerate(types)}
    for batch in batches:
        for name, spool in spools.items():
            with spool.open("ab") as file:
                file.write(batch[name].astype(types[name], copy=False).tobytes())
    with zipfile.ZipFile(path, "w") as archive:
        for name, spool in spools.items():
            rows = spool.stat().st_size // types[name].itemsize
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member, spool.open("rb") as file:
                header = {"descr": types[name].str, "fortran_order": False, "shape": (rows,)}
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(file, member)
            spool.unlink()


def _write_root(path: Path, types: dict[str, np.dtype], batches: Iterator[Columns]) -> None:
    import uproot

    # ROOT reads these characters in a branch's title as a leaf's type or shape.
    branches = {name: re.sub(r"[/:\[\]]", "_", name) for name in types}
    if len(set(branches.values())) < len(branches):
        raise ConfigError("two columns differ only in / : [ or ], which ROOT cannot hold; export to .parquet")
    with uproot.recreate(path.open("w+b")) as file:
        tree = file.mktree(TREE, {branches[name]: kind for name, kind in types.items()})
        for batch in batches:
            if len(batch["event"]):
                tree.extend({branches[name]: values for name, values in batch.items()})


def _write_parquet(path: Path, types: dict[str, np.dtype], batches: Iterator[Columns]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({name: pa.from_numpy_dtype(kind) for name, kind in types.items()})
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for batch in batches:
            writer.write_table(pa.table(batch, schema))


def _write_csv(path: Path, types: dict[str, np.dtype], batches: Iterator[Columns]) -> None:
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    with path.open("w", encoding="utf-8", newline="") as text:
        # A spreadsheet would run a name that starts like a formula.
        names = [f"'{name}" if name.lstrip()[:1] in "=+-@" else name for name in types]
        csv.writer(text, lineterminator="\n").writerow(names)
    with path.open("ab") as file:
        for batch in batches:
            # As 0 and 1, which np.loadtxt reads.
            numbers = [
                batch[name].astype(np.int8) if kind.kind == "b" else batch[name]
                for name, kind in types.items()
            ]
            table = pa.table(numbers, names=list(types))
            write_csv(table, file, WriteOptions(include_header=False))


WRITERS: dict[str, Callable[[Path, dict[str, np.dtype], Iterator[Columns]], None]] = {
    ".npz": _write_npz,
    ".root": _write_root,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}
