"""Which stored samples fit a card. Every stage reads samples through here, so none uses a stale one."""

from typing import Any

from hepsom.config.card import Card
from hepsom.config.keys import keyed_settings
from hepsom.config.samples import STREAMS, Stream
from hepsom.errors import StoreError
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest

# These change a sample's size, weights or use, but not the distribution of its jets. Any other setting does.
NOT_PHYSICS = {
    "sample": {
        *("role", "label", "enabled", "filtered", "branching", "cross_section_fb", "uncertainty"),
        *("events", "jets", "preselected_jets"),
    },
    "generation": {"filters", "keep_after_shower_veto", "keep_after_lepton_veto", "part_events"},
}


def requested_streams(card: Card, name: str) -> list[Stream]:
    sample = card.sample(name)
    sizes: dict[Stream, int | None] = {
        "selected": sample.events or sample.jets,
        "preselected": sample.preselected_jets,
    }
    return [stream for stream, size in sizes.items() if size]


def physics_settings(card: Card, name: str) -> dict[str, Any]:
    """The settings that decide the distribution of a sample's stored jets."""
    return {
        "sample": keyed_settings(card.sample(name), NOT_PHYSICS["sample"]),
        "generation": keyed_settings(card.generation, NOT_PHYSICS["generation"]),
        "detector": keyed_settings(card.detector),
        "jets": keyed_settings(card.jets),
    }


def why_stale(card: Card, manifest: Manifest) -> str | None:
    """How the card has left a stored sample behind, if it has."""
    changed = [
        f"samples.{manifest.sample}.{key}" if section == "sample" else f"{section}.{key}"
        for section, settings in physics_settings(card, manifest.sample).items()
        if section in manifest.physics  # an ingested file has been through some steps already
        for key in settings | manifest.physics[section]
        if manifest.physics[section].get(key) != settings.get(key)
    ]
    if changed:
        return f"it was made with another {', '.join(changed)}"
    if manifest.lepton_filter:
        for cut, filtered in manifest.lepton_filter:
            if getattr(card.preselection, cut) < filtered:
                return (
                    f"it was filtered for preselection.{cut} = {filtered:g} and cannot support a looser cut"
                )
    return None


def stored_streams(folder: Folder, card: Card, name: str) -> dict[Stream, Manifest]:
    """The streams of a sample that the folder holds; there may be none. A stale one is refused."""
    card.sample(name)
    streams = {}
    for stream in STREAMS:
        if manifest := folder.read_manifest(name, stream):
            if reason := why_stale(card, manifest):
                raise StoreError(
                    f"sample {name!r} in {folder.root} is stale: {reason}. Go back to that setting, "
                    "or make the sample again with `hepsom run`, `generate` or `ingest`"
                )
            streams[stream] = manifest
    return streams


def cross_section_fb(card: Card, manifest: Manifest) -> float | None:
    """Before branching ratios: the card's if it gives one, else as generated."""
    return card.sample(manifest.sample).cross_section_fb or manifest.cross_section_fb
