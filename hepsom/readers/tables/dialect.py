"""How a text table was saved: its separator, its decimal mark, and which line is its header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import IO

from hepsom.errors import InputError

FIRST_BYTES = 2**20
FIRST_LINES = 200
SEPARATORS = "\t;,| "
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)|true|false", re.IGNORECASE)
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal_comma: bool
    header: list[str]  # "" for a column with no name
    numeric: list[bool]
    data_start: int  # in bytes


def read_dialect(source: str, file: IO[bytes]) -> Dialect:
    start = file.read(FIRST_BYTES)
    raw = start.splitlines(keepends=True)[: -1 if len(start) == FIRST_BYTES else None][:FIRST_LINES]
    try:
        lines = [line.decode("utf-8-sig").rstrip("\r\n") for line in raw]
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from error
    if any("\0" in line for line in lines):
        raise InputError(f"{source} holds NUL bytes, as UTF-16 or binary files do; save it as UTF-8")

    # A separator that splits the header as it splits the rows beats one that is only found in the rows.
    candidates = [(separator, _rows(lines, separator)) for separator in SEPARATORS]
    tables = [(separator, rows, *_find_header(rows)) for separator, rows in candidates]
    separator, rows, header, data = max(
        tables, key=lambda table: (table[2] is not None, len(table[1][table[3][0]]) > 1 if table[3] else -1)
    )
    if not data:
        raise InputError(f"{source} holds no rows of numbers under a line of column names")
    width = len(rows[data[0]])
    if header is None:
        raise InputError(
            f"{source}: line {data[0] + 1} has {width} values, but the line above it does not name {width} "
            "columns. Columns match by name, so the table needs a header"
        )
    above = [number for number in rows if number < header and not lines[number].lstrip().startswith("#")]
    if above and len(rows[above[-1]]) == width and width > 1 and separator != " " and all(rows[above[-1]]):
        raise InputError(
            f"{source}: lines {above[-1] + 1} and {header + 1} could both be the header; keep one"
        )

    columns = list(zip(*(rows[number] for number in data), strict=True))
    numeric = [
        any(map(_is_number, cells)) or all(cell.lower() in MISSING for cell in cells) for cells in columns
    ]
    numbers = [cell for cells in columns for cell in cells if NUMBER.fullmatch(cell)]
    decimal_comma = _has_decimal_commas(source, separator, numbers)
    return Dialect(separator, decimal_comma, rows[header], numeric, sum(map(len, raw[: header + 1])))


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The cells of each line that has any, by line number. numpy writes a header after a #."""
    rows = {}
    for number, line in enumerate(lines):
        text = line.removeprefix("#").lstrip(" ")
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator), [])]
        if any(cells) and not (line.startswith("#") and any(map(NUMBER.fullmatch, cells))):
            rows[number] = cells
    return rows


def _find_header(rows: dict[int, list[str]]) -> tuple[int | None, list[int]]:
    """The line of names and the lines of data: those with a number, at the width that most such have."""
    with_numbers = [number for number, cells in rows.items() if any(map(_is_number, cells))]
    if not with_numbers:
        return None, []
    widths = Counter(len(rows[number]) for number in with_numbers)
    width = max(widths, key=lambda width: (widths[width], width))
    data = [number for number in with_numbers if len(rows[number]) == width]
    # A title may hold a number too, so data starts after the last line of names that has data under it.
    named = [number for number, cells in rows.items() if len(cells) == width and number not in with_numbers]
    named = [number for number in named if not all(cell.lower() in MISSING for cell in rows[number])]
    leading = [number for number in named if number < data[0]] or [
        n for n in named[:1] if n < data[-1] and n < 10
    ]
    if not leading:
        return None, data
    return leading[-1], [number for number in data if number > leading[-1]]


def _is_number(cell: str) -> bool:
    """Loosely, so that a column of 1 234 or 12 GeV is refused when it is read rather than taken for text."""
    return bool(NUMBER.fullmatch(cell) or re.fullmatch(r"[-+\u2212(]?\d[\d\s.,']*(%|\)|\s[a-zA-Z]+)?", cell))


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
