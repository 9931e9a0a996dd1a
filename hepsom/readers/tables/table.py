"""What each table format offers."""

import hashlib
from collections.abc import Sequence
from typing import Protocol

from hepsom.readers.survey import Slice, slices_of
from hepsom.readers.text import open_bytes
from hepsom.records import Columns

VALUES_A_SLICE = 4_000_000


class Table(Protocol):
    names: list[str]  # columns with one number a row
    others: list[str]  # text, lists and the like
    sequential: bool

    def identity(self) -> str: ...

    def slices(self) -> list[Slice]: ...

    def read(self, piece: Slice, names: Sequence[str]) -> Columns:
        """As float64, with NaN for a missing value. Slices are asked for in order."""


def row_slices(rows: int, columns: int) -> list[Slice]:
    size = VALUES_A_SLICE // max(columns, 16)
    return slices_of(rows, size, size)


def content_identity(source: str) -> str:
    with open_bytes(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
