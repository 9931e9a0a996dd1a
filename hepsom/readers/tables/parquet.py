"""Parquet tables."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hepsom.readers.survey import Slice
from hepsom.readers.tables.table import content_identity, row_slices
from hepsom.records import Columns, offsets_of

NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


class ParquetTable:
    sequential = False

    def __init__(self, source: str, stack: contextlib.ExitStack) -> None:
        self._source = source
        self._file = stack.enter_context(pq.ParquetFile(pa.OSFile(source), page_checksum_verification=True))
        fields = [field for field in self._file.schema_arrow if not field.name.startswith("__index_level_")]
        self.names = [field.name for field in fields if any(test(field.type) for test in NUMERIC)]
        self.others = [field.name for field in fields if field.name not in self.names]

    def identity(self) -> str:
        return content_identity(self._source)

    def slices(self) -> list[Slice]:
        return row_slices(self._file.metadata.num_rows, len(self.names))

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        table = pa.Table.from_batches(self._batches(piece, names))
        return {name: table[name].cast(pa.float64(), safe=False).to_numpy() for name in names}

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
