"""From stored jets to the columns that the map and the signal regions use."""

from collections.abc import Iterator

import numpy as np

from hepsom.config.analysis import Tagging
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.errors import ConfigError, InputError
from hepsom.physics.features import tag_features
from hepsom.physics.selection import passes_preselection
from hepsom.physics.tagging import (
    TagOutcomes,
    draw_tags,
    list_tags,
    tag_chances,
    tags_from_scores,
    varied_chances,
)
from hepsom.records import BOTTOM, UNKNOWN_FLAVOUR, Columns, Jets, owners
from hepsom.stats.draws import keyed_uniform
from hepsom.stats.histogram import HEAVY_FLAVOUR, VARIED
from hepsom.store.manifest import Manifest

# Jets are taken so few at a time that their tag outcomes cannot pass this number.
MAX_OUTCOMES = 4_000_000


def describe(jets: Jets, card: Card, manifest: Manifest) -> Columns:
    """The stored columns, the features under tags drawn once, `preselected` and `training`."""
    columns = dict(jets.columns)
    if jets.subjets:
        tags = _drawn_tags(jets, card, manifest, card.tagging)
        columns |= tag_features(jets, np.arange(len(jets)), tags, card.features)
    columns["preselected"] = passes_preselection(jets, card.preselection)
    columns["training"] = is_training(jets, card, manifest)
    return columns


def training_share(card: Card, manifest: Manifest) -> float:
    """The share of this stream's events that is set aside to train the map."""
    trains = manifest.stream == "selected" and manifest.sample in card.map.samples
    return card.map.training_fraction if trains else 0.0


def is_training(jets: Jets, card: Card, manifest: Manifest) -> np.ndarray:
    return uniform_for(card, manifest, "training", jets.columns["event"]) < training_share(card, manifest)


def uses_tagger(jets: Jets) -> bool:
    """Whether tags come from the card's tagger, and not from a file's scores or a table's own columns."""
    return bool(jets.subjets) and "b_score" not in jets.subjets


def tag_outcomes(
    jets: Jets, card: Card, manifest: Manifest, tagging: Tagging, *, varied: bool = False
) -> Iterator[Columns]:
    """Batches with a row for each way of tagging each jet, whose `weight` includes that way's chance.

    A jet's rows are adjacent and in one batch. Where tags are not weighted, there is one row a jet.
    `varied` adds the columns of the card's systematics.
    """
    if not jets.subjets:
        yield dict(jets.columns)
        return
    listed = tagging.weighted and uses_tagger(jets)
    step = int(MAX_OUTCOMES * (tagging.min_probability if listed else 1))
    for first in range(0, max(len(jets), 1), step):
        some = jets.take(np.arange(first, min(first + step, len(jets))))
        if listed:
            shift = uniform_for(card, manifest, "outcomes", some.columns["event"], some.columns["rank"])
            chances = _chances(some, manifest, tagging)
            found = list_tags(some.subjet_offsets, *chances, shift, tagging.min_probability)
        else:
            found = TagOutcomes(
                np.arange(len(some)), np.ones(len(some)), _drawn_tags(some, card, manifest, tagging)
            )
        columns = {name: values[found.jet] for name, values in some.columns.items()}
        columns["weight"] = columns["weight"] * found.probability
        columns |= tag_features(some, found.jet, found.tags, card.features)
        yield columns | _variations(some, found, card, manifest) if varied and uses_tagger(some) else columns


def feature_matrix(columns: Columns, card: Card) -> np.ndarray:
    """The card's features, unscaled, as float64 of shape (jets, features)."""
    names = card.features.names
    for name in names:
        if name not in columns:
            raise ConfigError(
                f"features.names: {unknown_name('column', name, columns)}. "
                "Every sample needs each of the card's features"
            )
        if not np.isfinite(columns[name]).all():
            raise InputError(
                f"the feature {name!r} is NaN or infinite for some jets; fill or drop those rows"
            )
    return np.stack([columns[name] for name in names], axis=1, dtype=np.float64)


def _variations(jets: Jets, outcomes: TagOutcomes, card: Card, manifest: Manifest) -> Columns:
    tagger, signs, columns = card.tagging.taggers[card.tagging.tagger], np.array([1, -1]), {}
    if sizes := {rate: size for rate, size in card.systematics.tagging if size}:
        others = [
            tagger.with_rate_times(rate, 1 + sign * size) for rate, size in sizes.items() for sign in signs
        ]
        factors = varied_chances(jets.subjets, jets.subjet_offsets, outcomes, tagger, others)
        columns = dict(zip((VARIED + rate for rate in sizes), np.hsplit(factors, len(sizes)), strict=True))
    if card.systematics.heavy_flavour and card.sample(manifest.sample).role == "background":
        true_b = np.bincount(owners(jets.subjet_offsets), jets.subjets["flavour"] == BOTTOM, len(jets))
        shift = np.outer(true_b[outcomes.jet] >= 2, signs * card.systematics.heavy_flavour)
        columns[VARIED + HEAVY_FLAVOUR] = 1 + shift
    return columns


def _drawn_tags(jets: Jets, card: Card, manifest: Manifest, tagging: Tagging) -> np.ndarray:
    if not uses_tagger(jets):
        return tags_from_scores(jets.subjets, tagging)
    jet = owners(jets.subjet_offsets)
    subjet = np.arange(len(jet)) - jets.subjet_offsets[jet]
    uniform = uniform_for(
        card, manifest, "tags", jets.columns["event"][jet], jets.columns["rank"][jet], subjet
    )
    return draw_tags(*_chances(jets, manifest, tagging), uniform)


def _chances(jets: Jets, manifest: Manifest, tagging: Tagging) -> tuple[np.ndarray, np.ndarray]:
    if (jets.subjets["flavour"] == UNKNOWN_FLAVOUR).any():
        raise InputError(
            f"sample {manifest.sample!r} has subjets with neither a true flavour nor a b score, so they "
            "cannot be tagged. Ingest files that hold generator particles or tagger scores, "
            f"or leave it out with samples.{manifest.sample}.enabled=false"
        )
    return tag_chances(jets.subjets, tagging.taggers[tagging.tagger])


def uniform_for(card: Card, manifest: Manifest, purpose: str, *counters: np.ndarray) -> np.ndarray:
    return keyed_uniform((card.seed, manifest.sample, manifest.stream, purpose), *counters)
