"""Parquet, and Arrow's own files and streams. Feather is the first of those."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hepsom.readers.survey import Slice
from hepsom.readers.tables.table import TableFile, content_identity, row_slices
from hepsom.records import Columns, offsets_of

NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ParquetTable(TableFile):
    def __init__(self, source: str, stack: contextlib.ExitStack) -> None:
        self._source = source
        self._file = stack.enter_context(pq.ParquetFile(pa.OSFile(source), page_checksum_verification=True))
        self.names, self.others = _names_and_others(self._file.schema_arrow)

    def scan(self) -> tuple[str, list[Slice]]:
        return content_identity(self._source), row_slices(self._file.metadata.num_rows, len(self.names))

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        return _as_floats(pa.Table.from_batches(self._batches(piece, names)), names)

    def _batches(self, piece: Slice, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        metadata = self._file.metadata
        starts = offsets_of(
            np.array([metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)])
        )
        groups = np.flatnonzero((starts[1:] > piece.start) & (starts[:-1] < piece.stop)).tolist()
        row = int(starts[groups[0]])
        for batch in self._file.iter_batches(row_groups=groups, columns=list(names), use_threads=False):
            if row + len(batch) > piece.start:
                yield batch[max(piece.start - row, 0) : piece.stop - row]
            row += len(batch)
            if row >= piece.stop:
                return


class ArrowTable(TableFile):
    sequential = True  # only a batch itself tells its length

    def __init__(self, source: str, stack: contextlib.ExitStack) -> None:
        self._source, file = source, stack.enter_context(pa.OSFile(source))
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if file.read(6) == b"ARROW1":
            reader = pa.ipc.open_file(file, options=options)
            self._unread = (reader.get_batch(number) for number in range(reader.num_record_batches))
        else:
            file.seek(-len(END_OF_STREAM), os.SEEK_END)
            if file.read() != END_OF_STREAM:
                raise EOFError
            file.seek(0)
            self._unread = reader = pa.ipc.open_stream(file, options=options)
        self.names, self.others = _names_and_others(reader.schema)
        self._batch, self._batch_start = pa.RecordBatch.from_pylist([], reader.schema), 0

    def scan(self) -> tuple[str, list[Slice]]:
        return content_identity(self._source), row_slices(sum(map(len, self._unread)), len(self.names))

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        batches = []
        while True:
            end = self._batch_start + len(self._batch)
            if end > piece.start:
                rows = slice(max(piece.start - self._batch_start, 0), piece.stop - self._batch_start)
                batches.append(self._batch.select(list(names))[rows])
            if end >= piece.stop:
                break
            self._batch, self._batch_start = next(self._unread), end
            self._batch.validate()
        return _as_floats(pa.Table.from_batches(batches), names)


def _names_and_others(schema: pa.Schema) -> tuple[list[str], list[str]]:
    fields = [field for field in schema if not field.name.startswith("__index_level_")]
    names = [field.name for field in fields if any(test(field.type) for test in NUMERIC)]
    return names, [field.name for field in fields if field.name not in names]


def _as_floats(table: pa.Table, names: Sequence[str]) -> Columns:
    return {name: table[name].cast(pa.float64(), safe=False).to_numpy() for name in names}
