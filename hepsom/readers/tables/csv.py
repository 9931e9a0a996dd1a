"""Text tables. DuckDB tells the separator, and Arrow parses slices of whole lines.

DuckDB's sniffer is asked nothing else: it skips rows that do not fit its guess, and takes titles for headers.
"""

import contextlib
import csv
import hashlib
import io
import itertools
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import duckdb
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hepsom.errors import InputError
from hepsom.readers.survey import Slice
from hepsom.readers.tables.table import TableFile, among
from hepsom.readers.text import is_compressed, open_bytes
from hepsom.records import Columns

SLICE_BYTES = 16 * 2**20
FIRST_BYTES, FIRST_LINES = 2**20, 200
# The sniffer's memory grows with the number of columns.
SNIFFED_ROWS, SNIFFED_CHARACTERS = 10, 4000
SNIFFER_SETTINGS = {"threads": "1", "autoinstall_known_extensions": "0", "autoload_known_extensions": "0"}
SNIFF = """SELECT Delimiter, len(Columns) FROM sniff_csv(
    ?, ignore_errors=?, quote='"', escape='"', comment='', skip=0, header=true, all_varchar=true)"""
SPACES = " "

NUMBER = re.compile(
    r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)([ed][-+]?\d+)?|inf|infinity)|true|false", re.IGNORECASE
)
# Such as 1 234 or 12 GeV: these are refused by name rather than taken for labels.
NEARLY_A_NUMBER = re.compile(r"[-+\u2212(]?\d[\d\s.,']*(%|\)|-|\s[a-zA-Z]+)?")
PLAIN_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>")
TRUTH_VALUES = {"true": "1", "false": "0"}
# A spreadsheet's errors start with # too.
COMMENT = r"[ \t]*#(?!N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"
COMMENT_LINE = rf"(?<![^\r\n]){COMMENT}[^\r\n]*"
SUMMARY_WORDS = "(sub)?totals?|sum|summe|gesamt|mean|average"
SUMMARY = re.compile(rf"({SUMMARY_WORDS}|\w+ totals?|totals? .*):?", re.IGNORECASE)
QUOTED = r'(?<![^\s,;|])(?:"[^"]*")++(?![^\s,;|])'
LINE = re.compile(rf"(?=[\s\S])(?:{COMMENT}[^\r\n]*|(?:{QUOTED}|[^\r\n])*+)(?:\r\n?|\n|\Z)".encode())


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]  # "" for a column with no name
    rows: list[list[str]]  # the first ones under it


class CsvTable(TableFile):
    """Of the columns, `features` help to find the header, and those in `checked` may hold no text."""

    def __init__(
        self, source: str, stack: contextlib.ExitStack, features: Sequence[str], checked: Collection[str]
    ) -> None:
        self._source, self._file = source, stack.enter_context(open_bytes(source))
        self._features, self._checked, self.sequential = features, checked, is_compressed(source)
        start = self._file.read(FIRST_BYTES)
        matches = itertools.islice(LINE.finditer(start), FIRST_LINES)
        raw = [match[0] for match in matches if match.end() < FIRST_BYTES]
        try:
            lines = [line.decode("utf-8-sig").rstrip("\r\n") for line in raw]
        except UnicodeDecodeError as error:
            raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from error
        if any("\0" in line for line in lines):
            raise InputError(f"{source} holds NUL bytes, as UTF-16 or binary files do; save it as UTF-8")
        self._header = header = _find_header(source, lines, features)
        self._data_start = sum(map(len, raw[: header.line + 1]))

        rows = [row for row in header.rows if _fits(header.names, row)]
        cells = {
            name: [row[number] for row in rows if row[number].lower() not in MISSING]
            for number, name in enumerate(header.names)
            if name
        }
        numeric = {name for name in cells if not cells[name] or any(map(_is_number, cells[name]))}
        self.names = [name for name in header.names if name in numeric]
        self.others = [name for name in cells if name not in numeric]
        self.partly_text = {name for name in numeric if not all(map(NUMBER.fullmatch, cells[name]))}
        numbers = [cell for name in self.names for cell in cells[name] if NUMBER.fullmatch(cell)]
        self._decimal_comma = _has_decimal_commas(source, header.separator, numbers)

    def scan(self) -> tuple[str, list[Slice]]:
        self._file.seek(0)
        checksum = hashlib.sha256(self._file.read(self._data_start))
        start, slices, has_comments, last_lines = self._data_start, [], False, b""
        for block in self._blocks():
            checksum.update(block)
            rows = _without_comments(block)
            if len(rows) < len(block):
                has_comments = True
                self._note_labels_taken_for_comments(block)
            self._refuse_rows_within_quotes(rows)
            self._refuse_labelled_totals(rows)
            if block.strip():
                slices.append(Slice(start, start + len(block)))
            if filled := rows.rstrip(b" \t\r\n\x1a,;|"):
                last_lines = filled[-FIRST_BYTES:]
            start += len(block)
        self._refuse_row_of_sums(last_lines, slices)
        # Version 0.1.0 took some comments for rows, and its parts must not be found under this name.
        return checksum.hexdigest() + ("-comments" if has_comments else ""), slices

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        self._file.seek(piece.start)
        cells = self._cells(_without_comments(self._file.read(piece.stop - piece.start)))
        return {name: self._numbers(name, cells[self._header.names.index(name)]) for name in names}

    def _blocks(self) -> Iterator[bytes]:
        pending = b""
        while len(pending := pending + self._file.read(SLICE_BYTES - len(pending))) == SLICE_BYTES:
            size = self._last_line_end(pending)
            yield pending[:size]
            pending = pending[size:]
        yield pending

    def _last_line_end(self, block: bytes) -> int:
        """The length of the whole lines at the start of `block`. A line end within quotes ends no line."""
        end, quotes = len(block), block.count(b'"')
        line_end = b"\n" if b"\n" in block else b"\r"
        while (previous := block.rfind(line_end, 0, end)) >= 0:
            quotes -= block.count(b'"', previous, end)
            if quotes % 2 == 0:
                return previous + 1
            end = previous
        if line_end not in block:
            raise InputError(f"{self._source} has a row of over 16 MiB")
        return block.rfind(line_end) + 1  # after a lone quote, as in a comment

    def _cells(self, block: bytes) -> list[pa.ChunkedArray]:
        """Each column's text, without blank rows. Any other row that does not fit the header is refused."""
        _, separator, names, rows = self._header
        columns, misfit = None, None
        # Tidying is slow, and would lose an empty cell between single spaces.
        if separator != SPACES or b"\t" not in block:
            padded = len(rows[0]) if _fits(names, rows[0]) else len(names)
            columns, misfit = self._parse(block, padded)
        if columns is None or any(pc.any(pc.not_equal(cells, "")).as_py() for cells in columns[len(names) :]):
            columns, misfit = self._parse(_tidy(block, separator, len(names)), len(names))
        if columns is None:
            raise InputError(
                f"{self._source}: the row {misfit} for {len(names)} columns. "
                "The file may be truncated; mend or remove that row"
            )
        # Spreadsheets save a blank row as a run of separators.
        filled = np.any([pc.binary_length(cells).to_numpy() for cells in columns], axis=0)
        return columns if filled.all() else [cells.filter(filled) for cells in columns]

    def _parse(self, block: bytes, width: int) -> tuple[list[pa.ChunkedArray] | None, str | None]:
        """The columns, or else the first row of another width."""
        keys, misfits = [str(number) for number in range(width)], []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(self._header.separator + " \t\x1a"):
                misfits.append(f"{row.text!r:.120} has {row.actual_columns} values")
            return "error" if misfits else "skip"

        try:
            block.decode()
            table = pyarrow.csv.read_csv(
                io.BytesIO(block or b"\n"),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=SLICE_BYTES + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self._header.separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
            )
        except UnicodeDecodeError as error:
            raise InputError(f"{self._source} is not UTF-8 text; save it as UTF-8") from error
        except pa.ArrowInvalid:
            if not misfits:
                raise
            return None, misfits[0]
        return [pc.utf8_trim_whitespace(cells) for cells in table.columns], None

    def _numbers(self, name: str, cells: pa.ChunkedArray) -> np.ndarray:
        text = cells
        if self._decimal_comma:
            # A point would then separate thousands; as a space it is refused below.
            text = pc.replace_substring(pc.replace_substring(text, ".", " "), ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.float64()).to_numpy()
        words = pc.utf8_lower(pc.utf8_trim(pc.replace_substring(text, "\N{MINUS SIGN}", "-"), '"'))
        for word, meaning in (dict.fromkeys(MISSING, "nan") | TRUTH_VALUES).items():
            words = pc.if_else(pc.equal(words, word), meaning, words)
        with contextlib.suppress(pa.ArrowInvalid):
            return words.cast(pa.float64()).to_numpy()
        words = pc.replace_substring(words, "d", "e")  # Fortran's exponent
        is_number = pc.match_substring_regex(words, PLAIN_NUMBER)
        for wrong in pc.unique(cells.filter(pc.invert(is_number))).to_pylist():
            if name in self._checked or _is_number(wrong):
                raise InputError(
                    f"{self._source}: the column {name!r} holds {wrong!r:.80}, which is not a plain number; "
                    "mend or remove that row"
                )
        return pc.if_else(is_number, words, "nan").cast(pa.float64()).to_numpy()

    def _note_labels_taken_for_comments(self, block: bytes) -> None:
        """Under a first column of text, #top may as well be a label as a row that was commented out."""
        _, separator, names, _ = self._header
        if self.notes or (names[0] in self.names and names[0] not in self.partly_text):
            return
        for comment in re.findall(COMMENT_LINE.encode(), block):
            cells = _split(line := comment.decode(errors="replace"), separator)
            if _fits(names, cells) and any(map(_is_number, cells[1:])):
                self.notes = [
                    f"{self._source}: rows that start with #, such as {line!r:.80}, are left out. "
                    "If they are events, put their first cell in quotes."
                ]
                return

    def _refuse_rows_within_quotes(self, block: bytes) -> None:
        separator, width = self._header.separator, len(self._header.names)
        for cells in self._cells(block) if _has_line_end_within_quotes(block) else []:
            for text in cells.filter(pc.match_substring_regex(cells, r"[\r\n]")).to_pylist():
                enclosed = [cell.strip() for line in text.splitlines() for cell in line.split(separator)]
                if text.count(separator) >= width - 1 and any(map(NUMBER.fullmatch, enclosed)):
                    raise InputError(
                        f"{self._source}: a quote encloses whole rows, {text!r:.80}; close or remove it"
                    )

    def _refuse_labelled_totals(self, block: bytes) -> None:
        first_rows = self._header.rows
        if 2 * sum(any(map(SUMMARY.fullmatch, row)) for row in first_rows) > len(first_rows):
            return  # the word is a label of ordinary rows
        if pc.match_substring_regex(pa.scalar(block), rf"(?i)({SUMMARY_WORDS})\b").as_py():
            for cells in self._cells(block):
                labels = cells.filter(pc.match_substring_regex(cells, f"(?i)^({SUMMARY.pattern})$"))
                if len(labels):
                    raise InputError(
                        f"{self._source}: the row labelled {labels[0].as_py()!r:.80} seems to sum up others. "
                        "Remove it, or change its label if it is an event"
                    )

    def _refuse_row_of_sums(self, last_lines: bytes, slices: list[Slice]) -> None:
        """A last row with no label, whose features are the sums of those above."""
        features, (_, separator, names, first_rows) = among(self.names, self._features), self._header
        last = _split(b"".join(last_lines.splitlines()[-1:]).decode(errors="replace"), separator)

        def numbers(rows: list[list[str]]) -> np.ndarray:
            cells = [[row[names.index(name)].replace(",", ".") for name in features] for row in rows]
            return np.array(cells, float).reshape(len(rows), len(features))

        try:
            totals, first = numbers([last])[0], numbers(first_rows[:-1])
        except (IndexError, ValueError):
            return  # reading names what is wrong with such rows
        # Nearly every file is cleared by its first rows, without being parsed twice.
        exceeded = (first >= 0).all(axis=0) & (first.sum(axis=0) > 1.01 * np.abs(totals))
        is_ordinary = len(slices) > 1 and (np.abs(totals) < 10 * np.abs(first).max(axis=0, initial=0)).all()
        if exceeded.any() or is_ordinary or np.count_nonzero(first.any(axis=1)) < 2 or not totals.any():
            return
        sums = sum(np.array([*map(np.sum, self.read(piece, features).values())]) for piece in slices)
        # Among three rows of one feature, a sum is too often chance.
        if first.size > 2 and np.allclose(sums - totals, totals, rtol=1e-3, atol=0):
            raise InputError(
                f"{self._source}: the last row, {separator.join(last)!r:.120}, is the total of the others. "
                "Remove it, or move it up if it is an event"
            )


def _find_header(source: str, lines: list[str], features: Sequence[str]) -> Header:
    """Of the lines with numbers under them, the one that best names the features and fits the rows."""
    is_comment = [bool(re.match(COMMENT, line)) for line in lines]
    filled = [number for number, line in enumerate(lines) if line.strip(' \t,;|"#\x1a')]
    ranked: list[tuple[tuple[int, bool, bool, int], Header]] = []
    first_number = None
    with _sniffer() as sniff:
        for number in filled:
            if not is_comment[number] and ranked and max(ranked)[0][:2] >= (len(features), True):
                break  # a later header would lose the rows above it
            text = re.sub(r"^[ \t]*#+ *", "", lines[number])  # numpy writes its header after a #
            below = [lines[n] for n in filled if n > number and not is_comment[n]]
            separator = sniff(text, below)
            names, first_row = _split(text, separator), _split("".join(below[:1]), separator)
            named, has_numbers = len(among(names, features)), any(map(_is_number, names))
            if has_numbers and not is_comment[number]:
                first_number = first_number or number + 1
            if (named or not has_numbers) and _is_row(first_row):
                rows = [_split(line, separator) for line in below]
                names = _name_every_column(names, below, rows, separator)
                fits = 2 * sum(_fits(names, row) for row in rows) >= len(rows)
                ranked.append(
                    ((named, fits, not is_comment[number], number), Header(number, separator, names, rows))
                )
    if not ranked and first_number:
        raise InputError(
            f"{source}: line {first_number} has numbers, but no line above it names the columns. "
            "Columns match by name, so the table needs a header"
        )
    if not ranked:
        raise InputError(f"{source} holds no rows of numbers under a line of column names")
    header = max(ranked)[1]
    for number in (number for number in filled if number < header.line and not is_comment[number]):
        cells = _split(lines[number], header.separator)
        if len(among(cells, features)) > len(among(header.names, features)):
            raise InputError(
                f"{source}: lines {number + 1} and {header.line + 1} could both be the header; keep one"
            )
        if len(cells) > 1 and [*map(_is_number, cells)] == [*map(_is_number, header.rows[0])]:
            raise InputError(
                f"{source}: line {number + 1} is a row above the header, line {header.line + 1}; "
                "move it down, or start it with #"
            )
    return header


@contextlib.contextmanager
def _sniffer() -> Iterator[Callable[[str, list[str]], str]]:
    """Gives the separator of a header and its rows. DuckDB sees a sample in memory, and never a path."""
    memory, sample = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"

    def sniff(header: str, rows: list[str]) -> str:
        # A quote left open, by the file or by cutting a line, would hide the separator.
        unquoted = (re.sub(f'{QUOTED}|"', "x", line) for line in (header, *rows[:SNIFFED_ROWS]))
        lines = [line[:SNIFFED_CHARACTERS] for line in unquoted]
        memory.pipe(sample, "\n".join([*lines, ""]).encode())
        for ignore_errors in (False, True):
            with contextlib.suppress(duckdb.InvalidInputException):
                [(separator, width)] = connection.execute(SNIFF, [sample, ignore_errors]).fetchall()
                if width > 1 and any(separator in row for row in lines[1:]):
                    return SPACES if separator == "\t" and "\t\t" in header.strip() else separator
        # DuckDB knows no columns set apart by spaces. A single column is split by nothing that it holds.
        return SPACES if any(len(row.split()) > 1 for row in lines[1:2]) else "\t"

    with duckdb.connect(config=dict(SNIFFER_SETTINGS)) as connection:
        connection.register_filesystem(memory)
        connection.execute("SET disabled_filesystems = 'LocalFileSystem'")
        memory.pipe(sample, b"")
        try:
            yield sniff
        finally:
            memory.rm(sample)


def _split(line: str, separator: str) -> list[str]:
    text = line.replace("\t", " ").strip() if separator == SPACES else line
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def _name_every_column(
    names: list[str], lines: list[str], rows: list[list[str]], separator: str
) -> list[str]:
    """R's write.table and pandas' to_string start each row with a name, for which the header has no cell."""
    while names and not names[-1] and not any(any(row[len(names) - 1 :]) for row in rows):
        names = names[:-1]
    if not all(len(row) == len(names) + 1 and row[-1] for row in rows):
        return names
    first = [row[0] for row in rows]
    counts = any(first == [*map(str, range(start, start + len(rows)))] for start in (0, 1))
    is_quoted = all(line.startswith('"') for line in lines)
    return ["", *names] if is_quoted or (counts and separator.isspace()) else names


def _fits(names: list[str], row: list[str]) -> bool:
    return len(row) >= len(names) and not any(row[len(names) :])


def _is_row(cells: list[str]) -> bool:
    return any(map(_is_number, cells)) or (any(cells) and all(cell.lower() in MISSING for cell in cells))


def _has_line_end_within_quotes(block: bytes) -> bool:
    if b'"' not in block:
        return False
    characters = np.frombuffer(block + b"\n", np.uint8)
    quotes, line_ends = (
        np.flatnonzero(characters == ord('"')),
        np.flatnonzero(np.isin(characters, [*b"\r\n"])),
    )
    return bool((np.searchsorted(quotes, line_ends) % 2).any())


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or NEARLY_A_NUMBER.fullmatch(cell))


def _without_comments(block: bytes) -> bytes:
    if not re.search(rb"#(?<!\S#)", block):
        return block
    return re.sub(rf"({QUOTED})|{COMMENT_LINE}".encode(), rb"\1", block)


def _tidy(block: bytes, separator: str, width: int) -> bytes:
    """Without the spaces that align columns or precede a quote, and without separators after a row."""
    if separator == SPACES:
        return b"\n".join(b" ".join(line.split()) for line in block.splitlines())
    mark = re.escape(separator)
    cell = rf'(?:{QUOTED}|[^{mark}"\r\n])*+'
    padded = rf"(?<![^\r\n])({cell}(?:{mark}{cell}){{{width - 1}}})[{mark} ]+(?![^\r\n])"
    block = re.sub(rf'{mark} +"'.encode(), f'{separator}"'.encode(), block)
    return re.sub(padded.encode(), rb"\1", block)


def _has_decimal_commas(source: str, separator: str, numbers: list[str]) -> bool:
    with_comma = [number for number in numbers if "," in number]
    if not with_comma:
        return False
    could_be_thousands = all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", number) for number in with_comma)
    if any("." in number for number in numbers) or (could_be_thousands and separator != ";"):
        raise InputError(
            f"{source}: the comma in {with_comma[0]!r} may be a decimal mark or separate thousands; "
            "save the numbers with a decimal point and no other mark"
        )
    return True
