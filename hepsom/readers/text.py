"""Text files of events, plain or compressed, read as a stream."""

import bz2
import gzip
import hashlib
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from hepsom.readers.survey import Slice, slices_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 2**20
MAX_EVENT_BYTES = 256 * 2**20
# Slices start at multiples of this many events.
INDEX_STEP = 100
OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}


def open_bytes(source: str) -> IO[bytes]:
    """The file's content, decompressed."""
    return (_decompressor(source) or open)(source, "rb")


def is_compressed(source: str) -> bool:
    return _decompressor(source) is not None


def split_before(file: IO[bytes], marker: re.Pattern[bytes]) -> Iterator[bytes]:
    """The rest of the file, cut before each `marker`."""
    pending = b""
    # Reading more when no marker has come keeps the time linear in the length of a piece.
    while block := file.read(max(BLOCK_BYTES, len(pending))):
        pending += block
        start = 0
        for match in marker.finditer(pending, 1):
            yield pending[start : match.start()]
            start = match.start()
        pending = pending[start:]
        if len(pending) > MAX_EVENT_BYTES:
            raise ValueError("it has a header or an event of over 256 MiB")
    yield pending


class EventIndex:
    """Counts a file's events, and notes where they start and what they hold."""

    def __init__(self, header: bytes) -> None:
        self.events = 0
        self._position = len(header)
        self._offsets: list[int] = []
        self._checksum = hashlib.sha256()

    def add(self, event: bytes) -> None:
        if self.events % INDEX_STEP == 0:
            self._offsets.append(self._position)
        self.events += 1
        self._position += len(event)
        self._checksum.update(event)

    @property
    def identity(self) -> str:
        return self._checksum.hexdigest()

    def slices(self, least: int, most: int) -> list[Slice]:
        return [
            Slice(start, stop, self._offsets[start // INDEX_STEP])
            for start, stop, _ in slices_of(self.events, least, most)
        ]


def _decompressor(source: str) -> Callable[..., Any] | None:
    with Path(source).open("rb") as file:
        start = file.read(8)
    return next((opener for magic, opener in OPENERS.items() if start.startswith(magic)), None)
