"""Search collider events with a self-organizing map."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hepsom.analysis.map_scan import MapScan  # noqa: F401
    from hepsom.api import *  # noqa: F403
    from hepsom.som.classifier import SOMClassifier  # noqa: F401
    from hepsom.som.estimator import SOM  # noqa: F401
    from hepsom.stats.significance import asimov_significance  # noqa: F401

_COMMANDS = (
    *("run", "generate", "ingest", "train", "analyse", "scan", "report"),
    *("cutflow", "export", "init", "check", "submit", "status", "scaling"),
)
# Loaded on first use, so that `import hepsom` and `hepsom --help` stay quick.
_HOMES = {
    "SOM": "hepsom.som.estimator",
    "SOMClassifier": "hepsom.som.classifier",
    "MapScan": "hepsom.analysis.map_scan",
    "asimov_significance": "hepsom.stats.significance",
    "HepsomError": "hepsom.errors",
    **dict.fromkeys(("Run", "open_run", *_COMMANDS), "hepsom.api"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hepsom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
