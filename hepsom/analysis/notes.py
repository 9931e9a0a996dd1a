"""What a reader of the results must be told."""

from collections.abc import Iterator

from hepsom.analysis.rows import uses_tagger
from hepsom.analysis.yields import Yields
from hepsom.config.analysis import CLUSTER, JET_VARIABLES
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.errors import ConfigError
from hepsom.records import Jets
from hepsom.store.results import Streams


def on_card(card: Card, missing: list[str], clusters: int) -> Iterator[str]:
    if missing:
        yield f"The folder lacks these samples of the card: {', '.join(missing)}."
    for key, names in (("included", card.analysis.included), ("may_be_empty", card.analysis.may_be_empty)):
        for name in sorted({*names} - card.samples.keys() - {"qcd"}):
            yield f"analysis.{key} names an {unknown_name('sample', name, card.samples)}"
    if not card.generation.multiparton_interactions:
        yield "Multiparton interactions were off (generation.multiparton_interactions = false)."
    if card.tagging.tagger == "table3":
        yield "The table3 tagger is fitted to the paper's Table 3; it is not the tagger of the paper's text."
    if card.map.metric == "cosine":
        yield "With the cosine distance a node is only a direction, so the weight planes have no units."
    if clusters < (card.analysis.clusters.count or 0):
        yield f"The card asks for {card.analysis.clusters.count} clusters; the jets allow only {clusters}."


def on_sample(card: Card, streams: Streams, layout: Jets, yields: Yields) -> list[str]:
    said = list(dict.fromkeys(note for manifest in streams.values() for note in manifest.notes))
    if not yields.sums.jet.events:
        said.append("no selected jet is available for the yields.")
    if layout.subjets and not uses_tagger(layout):
        tagging = card.tagging
        cuts = f"b >= {tagging.min_b_score:g}" + (
            f", c >= {tagging.min_c_score:g}" if "c_score" in layout.subjets else ""
        )
        said.append(f"tags are cuts on its own scores ({cuts}), not the {tagging.label} tagger.")
    name = next(iter(streams.values())).sample
    return [f"{name}: {note}" for note in said]


def regions_left_out(card: Card, variables: dict[str, list[str]]) -> dict[str, str]:
    """A note for each region that cuts on something which a sample lacks, given each sample's variables.

    A feature table need not have the paper's variables. Any other name is a mistake, and is refused.
    """
    left_out: dict[str, str] = {}
    for name, known in variables.items():
        for region in card.analysis.regions:
            for variable, _, _ in card.analysis.comparisons(region):
                if variable in (*known, CLUSTER):
                    continue
                if variable not in JET_VARIABLES:
                    problem = unknown_name("variable", variable, [*known, CLUSTER])
                    raise ConfigError(f"analysis.regions.{region}: in sample {name!r}, {problem}")
                left_out.setdefault(
                    region, f"Region {region} is left out: sample {name} has no column {variable}."
                )
    return left_out
