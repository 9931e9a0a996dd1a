"""The error that the map raises."""

from hepsom.errors import HepsomError


class MapError(HepsomError, ValueError):
    """The map's settings, rows or file cannot be used. A ValueError too, as scikit-learn expects."""
