"""Telling stored samples that an earlier hepsom made otherwise than this one would."""

from hepsom.config.card import Card
from hepsom.store.manifest import Manifest

# Raise this with any change to what the generators, filters, detector or jets give for a seed.
SIMULATION_VERSION = 1


def why_outdated(card: Card, manifest: Manifest) -> str | None:
    """Why a stored sample must be made again, if its manifest shows that."""
    if manifest.provenance.get("simulation_version", SIMULATION_VERSION) < SIMULATION_VERSION:
        return "it comes from an earlier version of hepsom's simulation"
    return None
