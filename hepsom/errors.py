"""Errors that a user can act on. The command line prints them without a traceback."""

import contextlib
import os
from pathlib import Path


class HepsomError(Exception):
    """A problem whose message names the cause and the remedy."""


class ConfigError(HepsomError):
    """A card, site profile or option is wrong."""


class InputError(HepsomError):
    """A user's file cannot be used."""


class StoreError(HepsomError):
    """An output folder is missing, damaged, stale, busy or unwritable."""

    @classmethod
    def unwritable(cls, path: object, error: OSError) -> "StoreError":
        remedy = "Free some space or fix the permissions"
        if isinstance(error, PermissionError) and (owner := _other_owner(Path(str(path)))):
            remedy = (
                f"It belongs to {owner}, who can share it with `chmod -R g+w` (and `umask 002` before the "
                "next command). Ask for that"
            )
        return cls(f"cannot write {path}: {error.strerror}. {remedy}, then run again")


class ClusterError(HepsomError):
    """SLURM, dask or a worker could not do the work."""


def _other_owner(path: Path) -> str | None:
    """Of the path or, if it does not exist, of its nearest parent that does."""
    with contextlib.suppress(OSError, StopIteration):
        path = next(place for place in (path, *path.parents) if place.exists())
        if (user := path.stat().st_uid) != os.getuid():
            with contextlib.suppress(KeyError):
                return path.owner()
            return f"user {user}"
    return None
