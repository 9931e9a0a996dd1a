"""Faults that a card's syntax cannot show, found before any work starts."""

from collections.abc import Iterable

from hepsom.config.card import Card
from hepsom.errors import ConfigError
from hepsom.stages.generate import requested_streams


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
    """Refuse a Pythia setting that it does not know, or a missing MadGraph or Delphes."""
    sample = card.sample(name)
    if settings := card.generation.pythia + sample.pythia:
        from hepsom.generators.pythia import Console, configured_pythia

        configured_pythia(settings, Console())
    if sample.madgraph:
        from hepsom.generators.madgraph import find_madgraph

        find_madgraph(sample.madgraph)
    if card.detector.delphes:
        from hepsom.generators.delphes import find_delphes

        find_delphes(card.detector.delphes)
