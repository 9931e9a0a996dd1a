"""A throwaway output folder, for checks and scaling studies."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hepsom.errors import StoreError
from hepsom.store.folder import Folder


@contextlib.contextmanager
def trial_folder(folder: Folder) -> Iterator[Folder]:
    """A folder within the real one, so on the same file system, that is gone afterwards."""
    created = [path for path in (folder.root, *folder.root.parents) if not path.exists()]
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        trial = Path(tempfile.mkdtemp(prefix=".trial-", dir=folder.root))
    except OSError as error:
        raise StoreError.unwritable(folder.root, error) from error
    try:
        yield Folder(trial)
    finally:
        shutil.rmtree(trial, ignore_errors=True)
        for path in created:
            with contextlib.suppress(OSError):
                path.rmdir()
