"""What each table format offers."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from hepsom.readers.survey import Slice, slices_of
from hepsom.readers.text import open_bytes
from hepsom.records import Columns

VALUES_A_SLICE = 4_000_000


class TableFile(Protocol):
    names: list[str]  # columns with one number a row
    others: list[str]  # text, lists and the like
    partly_text: Collection[str] = ()  # those of `names` that hold text too, such as 2017 and 2016APV
    sequential: bool = False
    notes: Sequence[str] = ()  # complete once the table is scanned

    def scan(self) -> tuple[str, list[Slice]]:
        """An identity that the table's copies share, and its slices."""

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        """As float64, with NaN for a missing value. Slices are asked for in order."""


def row_slices(rows: int, columns: int) -> list[Slice]:
    size = VALUES_A_SLICE // max(columns, 16)
    return slices_of(rows, size, size)


def content_identity(source: str) -> str:
    with open_bytes(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def among(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """The `names` that are wanted, whatever their case."""
    lower = {name.lower() for name in wanted}
    return [name for name in names if name.lower() in lower]
