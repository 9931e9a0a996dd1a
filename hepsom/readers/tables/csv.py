"""Text tables, read in slices of whole lines."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hepsom.errors import InputError
from hepsom.readers.survey import Slice
from hepsom.readers.tables.dialect import MISSING, read_dialect
from hepsom.readers.tables.table import content_identity
from hepsom.readers.text import is_compressed, open_bytes
from hepsom.records import Columns

SLICE_BYTES = 16 * 2**20
TRUTH_VALUES = {"true": "1", "false": "0"}


class CsvTable:
    def __init__(self, source: str, stack: contextlib.ExitStack) -> None:
        self._source, self._file = source, stack.enter_context(open_bytes(source))
        self._dialect = dialect = read_dialect(source, self._file)
        self.sequential = is_compressed(source)
        columns = list(zip(dialect.header, dialect.numeric, strict=True))
        self.names = [name for name, numeric in columns if name and numeric]
        self.others = [name for name, numeric in columns if name and not numeric]

    def identity(self) -> str:
        return content_identity(self._source)

    def slices(self) -> list[Slice]:
        start = self._file.seek(self._dialect.data_start)
        slices, pending = [], b""
        while len(pending := pending + self._file.read(SLICE_BYTES - len(pending))) == SLICE_BYTES:
            size = self._last_line_end(pending)
            slices.append(Slice(start, start + size))
            start, pending = start + size, pending[size:]
        return [*slices, Slice(start, start + len(pending))] if pending.strip() else slices

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        header = self._dialect.header
        keys = [str(number) for number in range(len(header))]
        self._file.seek(piece.start)
        refused: list[str] = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(self._dialect.separator + " \t\x1a") and not row.text.lstrip().startswith("#"):
                refused.append(f"{row.text!r:.120} has {row.actual_columns} values")
                return "error"
            return "skip"

        try:
            table = pyarrow.csv.read_csv(
                io.BytesIO(self._file.read(piece.stop - piece.start)),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=SLICE_BYTES + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self._dialect.separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise InputError(f"{self._source} is not UTF-8 text; save it as UTF-8") from error
            if not refused:
                raise
            raise InputError(
                f"{self._source}: the row {refused[0]} for {len(header)} columns. "
                "The file may be truncated; mend or remove that row"
            ) from error
        cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
        # Spreadsheets save a blank row as a run of separators.
        filled = np.any([pc.binary_length(column).to_numpy() for column in cells], axis=0)
        return {name: self._numbers(name, cells[header.index(name)].filter(filled)) for name in names}

    def _last_line_end(self, block: bytes) -> int:
        """The length of the whole lines at the start of `block`. A line end within quotes ends no line."""
        end, quotes = len(block), block.count(b'"')
        line_end = b"\n" if b"\n" in block else b"\r"
        while (previous := block.rfind(line_end, 0, end)) >= 0:
            quotes -= block.count(b'"', previous, end)
            if quotes % 2 == 0:
                return previous + 1
            end = previous
        raise InputError(f"{self._source} has a row of over 16 MiB, or a quote that is never closed")

    def _numbers(self, name: str, cells: pa.ChunkedArray) -> np.ndarray:
        text = cells
        if self._dialect.decimal_comma:
            # A point would then separate thousands; as a space it is refused below.
            text = pc.replace_substring(pc.replace_substring(text, ".", " "), ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.float64()).to_numpy()
        words = pc.utf8_lower(pc.replace_substring(text, "\N{MINUS SIGN}", "-"))
        for word, meaning in (dict.fromkeys(MISSING, "nan") | TRUTH_VALUES).items():
            words = pc.if_else(pc.equal(words, word), meaning, words)
        try:
            return words.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid as error:
            is_number = pc.match_substring_regex(
                words, r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
            )
            wrong = cells[pc.index(is_number, False).as_py()].as_py()
            raise InputError(
                f"{self._source}: the column {name!r} holds {wrong!r:.80}, which is not a plain number; "
                "mend or remove that row"
            ) from error
