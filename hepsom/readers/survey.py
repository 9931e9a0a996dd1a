"""What is learnt about a file before its events are read."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hepsom.errors import HepsomError, InputError

Kind = Literal["Delphes", "NanoAOD", "LHE", "HepMC", "table"]

FB_PER_PB = 1000
SLICES_A_FILE = 16


class Slice(NamedTuple):
    """What becomes one part: events start:stop, or bytes of a CSV file."""

    start: int
    stop: int
    offset: int = 0  # of event `start` in a text file, once decompressed


@dataclass(frozen=True)
class Survey:
    source: str
    kind: Kind
    identity: str  # the same for copies of a file
    slices: list[Slice]
    cross_section_fb: float | None = None
    sequential: bool = False  # reaching a slice means reading all that precedes it
    taggable: bool = True  # its subjets have a true flavour or a score
    notes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # the file's name for each column to be stored
    table_format: str | None = None


def slices_of(entries: int, least: int, most: int) -> list[Slice]:
    """Small enough to share a small file among workers. Sizes are multiples of `least`."""
    size = min(most, least * math.ceil(entries / SLICES_A_FILE / least)) or least
    return [Slice(start, min(start + size, entries)) for start in range(0, entries, size)]


def stated_fb(picobarns: float) -> float | None:
    """Generators write 0 or -1 where they know no cross section."""
    return float(picobarns) * FB_PER_PB if 0 < picobarns < math.inf else None


@contextlib.contextmanager
def blaming(source: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into an error that names the file."""
    try:
        yield
    except (HepsomError, ImportError, MemoryError):
        raise
    except EOFError as error:
        raise InputError(f"{source} is truncated; copy or write it again") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {source}: {error.strerror}") from error
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{source} is damaged or truncated: {reason}") from error
