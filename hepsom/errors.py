"""Errors that a user can act on. The command line prints them without a traceback."""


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
        return cls(
            f"cannot write {path}: {error.strerror}. Free some space or fix the permissions, then run again"
        )


class ClusterError(HepsomError):
    """SLURM, dask or a worker could not do the work."""
