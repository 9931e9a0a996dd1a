"""What the readers of ROOT files share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import fsspec
import numpy as np
import uproot

from hepsom.errors import ConfigError, InputError
from hepsom.readers.sources import is_remote

# libdeflate is faster than zlib. The documented switch, uproot.ZLIB.library, misses the reading side.
getattr(uproot.compression, "_DecompressZLIB", uproot.ZLIB).library = "deflate"


@contextmanager
def open_root(source: str) -> Iterator[Any]:
    """The top directory of a whole ROOT file."""
    options = {"handler": uproot.MultithreadedFileSource, "use_threads": False}
    if is_remote(source):
        options = {}
        try:
            fsspec.get_filesystem_class("root")
        except (ImportError, ValueError) as error:
            raise ConfigError(f"to read {source}, install XRootD: pip install 'hepsom[xrootd]'") from error
    # A dict keeps uproot from taking a colon in the path for the start of an object's name.
    with uproot.open({source: None}, array_cache=None, **options) as directory:
        size, written = directory.file.source.num_bytes, directory.file.fEND
        if size < written:
            raise InputError(f"{source} is truncated: it has {size:,} of {written:,} bytes. Copy it again")
        yield directory


def tree_names(directory: Any) -> list[str]:
    return directory.keys(filter_classname=["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"], cycle=False)


def root_identity(directory: Any) -> str:
    """The same for a file and its copies, without reading them: ROOT gives every new file a UUID."""
    return f"{directory.file.uuid.hex}-{directory.file.fEND}"


def require_branches(source: str, present: Iterable[str], needed: Iterable[str], remedy: str) -> None:
    if missing := sorted(set(needed) - set(present)):
        raise InputError(f"{source} lacks the branches {', '.join(missing)}. {remedy}")


def read_jagged(branch: Any, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """A branch with a list in each entry, as (offsets, values)."""
    layout = branch.array(entry_start=start, entry_stop=stop).layout.to_ListOffsetArray64(True)
    offsets = np.asarray(layout.offsets)
    return offsets, np.asarray(layout.content.data)[: offsets[-1]]
