"""Writing a file so that it is either whole or absent."""

import contextlib
import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

from hepsom.errors import StoreError

TEMPORARY_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write under a temporary name, flush to the disk if it is to last, and rename."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise StoreError.unwritable(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def digest(value: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
