"""Which stored samples fit a card. Every stage reads samples through here, so none uses a stale one."""

from collections.abc import Mapping, Sequence
from typing import Any

from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.config.keys import keyed_settings
from hepsom.config.samples import STREAMS, Stream
from hepsom.errors import ConfigError, StoreError
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.outdated import why_outdated

# These change a sample's size, weights or use, but not the distribution of its jets. Any other setting does.
NOT_PHYSICS = {
    "sample": {
        *("role", "label", "enabled", "filtered", "branching", "cross_section_fb", "uncertainty"),
        *("point", "sweep", "automatic_branching", "events", "jets", "preselected_jets"),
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
    sample = card.sample(name)
    return {
        "sample": keyed_settings(sample, NOT_PHYSICS["sample"]) | {"top_decay": sample.keyed_top_decay},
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


def stored_samples(folder: Folder, card: Card) -> dict[str, dict[Stream, Manifest]]:
    """The card's samples that the folder holds."""
    return {name: streams for name in card.samples if (streams := stored_streams(folder, card, name))}


def check_parts(folder: Folder, card: Card) -> None:
    from hepsom.store.parts import sealed_bytes  # loads zarr

    for streams in stored_samples(folder, card).values():
        for part in (part for manifest in streams.values() for part in manifest.parts):
            sealed_bytes(folder.root / part.file)


def chosen_stream(folder: Folder, card: Card, name: str, stream: Stream | None) -> Manifest:
    """The stream asked for; if none is, `selected` where it is stored."""
    if stream is not None and stream not in STREAMS:
        raise ConfigError(unknown_name("stream", stream, STREAMS))
    streams = stored_streams(folder, card, name)
    for candidate in [stream] if stream else STREAMS:
        if candidate in streams:
            return streams[candidate]
    raise StoreError(
        f"{folder.root} holds no {stream or 'stored'} jets of sample {name!r}; "
        "make them with `hepsom generate` or `hepsom ingest`"
    )


def for_yields(streams: Mapping[Stream, Manifest]) -> Manifest:
    return streams.get("preselected") or streams["selected"]


def check_comparable(card: Card, manifests: Sequence[Manifest]) -> None:
    """Refuse samples that cannot enter one analysis, or that an earlier hepsom got wrong."""
    for manifest in manifests:
        if reason := why_outdated(card, manifest):
            raise StoreError(
                f"sample {manifest.sample!r} is out of date: {reason}. Make it again with `hepsom run`, "
                "`generate` or `ingest`"
            )
    energies, taggers = {}, dict[str, dict[str, str]]()
    for manifest in manifests:
        generated = card.generation.energy if card.sample(manifest.sample).input is None else None
        if energy := manifest.provenance.get("energy") or generated:
            energies[f"{round(energy):,} GeV"] = manifest.sample
        for flavour, branch in manifest.provenance.get("scores", {}).items():
            taggers.setdefault(flavour, {})[branch] = manifest.sample
    for what, values, remedy in (
        ("collision energies", energies, "Set generation.energy if it is that"),
        *(
            (f"{flavour} taggers", values, "Ingest them with one such score")
            for flavour, values in taggers.items()
        ),
    ):
        if len(values) > 1:
            listed = ", ".join(f"{name} has {value}" for value, name in values.items())
            raise ConfigError(
                f"the samples have different {what}: {listed}. {remedy}, or disable one of them"
            )


def filtered_weight(card: Card, manifest: Manifest) -> float:
    """The largest factor by which the filters that made a stream weighted an event up."""
    if weight := manifest.provenance.get("heaviest_filtered_weight"):
        return weight
    # Format 1 did not store the shares. `check_filters_stay` keeps the card's at those of its samples.
    generation, filtered = (
        card.generation,
        manifest.provenance.get("filters", card.filters_jets(manifest.sample)),
    )
    weight = 1 / generation.keep_after_shower_veto if filtered else 1
    return weight / generation.keep_after_lepton_veto if manifest.lepton_filter else weight


def check_filters_stay(stored: Card, changed: Card) -> None:
    """For the commands that simulate nothing."""
    for key in ("keep_after_shower_veto", "keep_after_lepton_veto"):
        if getattr(stored.generation, key) != getattr(changed.generation, key):
            raise ConfigError(f"generation.{key} acts only while events are made; set it with `hepsom run`")


def cross_section_fb(card: Card, manifest: Manifest) -> float | None:
    """Before branching ratios: the card's if it gives one, else as generated."""
    return card.sample(manifest.sample).cross_section_fb or manifest.cross_section_fb
