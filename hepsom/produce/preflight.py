"""Faults that a card's syntax cannot show, found before any work starts."""

from collections.abc import Iterable

from hepsom.config.card import Card
from hepsom.errors import ConfigError
from hepsom.store.samples import requested_streams

RESULT_BYTES = 200  # that one number of a list over nodes takes on its way into results.json


def check_run(card: Card) -> None:
    """Everything that would otherwise stop a run only after hours of simulation."""
    check_samples(card, card.samples)
    check_maps(card)
    for name in card.training_samples:
        if card.sample(name).process != "files" and "selected" not in requested_streams(card, name):
            raise ConfigError(f"samples.{name} trains the map, so it needs `events` or `jets`")


def check_maps(card: Card) -> None:
    """Refuse settings that training would, and a map that is too large for this machine."""
    from hepsom.som.errors import MapError
    from hepsom.som.grid import Grid
    from hepsom.som.settings import check_memory, check_settings

    features = len(card.features.names)
    try:
        grid = check_settings(
            card.map.som_options | {"negative_weights": "refuse", "track_topographic_error": True}
        ).grid
        check_memory(grid, features, bytes_a_node=RESULT_BYTES * (features + len(card.samples)))
    except MapError as error:
        raise ConfigError(f"map: {error}") from None
    try:
        if card.likelihood.enabled:
            check_memory(Grid(*card.likelihood.shape), features + len(card.likelihood.extra_features))
    except MapError as error:
        raise ConfigError(f"likelihood: {error}") from None


def check_samples(card: Card, names: Iterable[str]) -> None:
    """Refuse a generated sample with no size, a setting that Pythia does not know, or a missing program."""
    for name in names:
        sample = card.sample(name)
        if sample.process == "files":
            continue
        if problem := card.unknown_variable():
            raise ConfigError(problem)
        if not requested_streams(card, name):
            raise ConfigError(f"samples.{name} has no size; set `events`, `jets` or `preselected_jets`")
        check_programs(card, name)


def check_programs(card: Card, name: str) -> None:
    """Refuse a Pythia setting that cannot be obeyed, a missing program, or a file that could run code."""
    sample = card.sample(name)
    if conflict := sample.why_settings_conflict(card.generation):
        raise ConfigError(f"samples.{name}: {conflict}")
    if settings := card.generation.pythia + sample.pythia:
        from hepsom.generators.pythia import Console, configured_pythia

        configured_pythia(settings, Console())
    if sample.madgraph:
        from hepsom.generators.madgraph import find_madgraph

        find_madgraph(sample.madgraph)
    if card.detector.delphes:
        from hepsom.generators.delphes import find_delphes

        find_delphes(card.detector.delphes)
