"""Search collider events with a self-organizing map."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hepsom.api import open_run
    from hepsom.som.classifier import SOMClassifier
    from hepsom.som.estimator import SOM
    from hepsom.stats.significance import asimov_significance

__all__ = ["SOM", "SOMClassifier", "asimov_significance", "open_run"]

# Loaded on first use, so that `import hepsom` and `hepsom --help` stay quick.
_HOMES = {
    "SOM": "hepsom.som.estimator",
    "SOMClassifier": "hepsom.som.classifier",
    "asimov_significance": "hepsom.stats.significance",
    "open_run": "hepsom.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hepsom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
