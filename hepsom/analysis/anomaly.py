"""How well per-jet anomaly scores set each signal apart from the background."""

from collections.abc import Mapping

import numpy as np

from hepsom.analysis.clusters import survey_training
from hepsom.analysis.expectation import Expectation
from hepsom.analysis.map import TrainedMap
from hepsom.analysis.occupancy import with_drawn_tags
from hepsom.analysis.rows import feature_matrix
from hepsom.config.card import Card
from hepsom.records import Columns, concatenate_columns
from hepsom.results.scan import Separation
from hepsom.stats.anomaly import rival_scorers, separation
from hepsom.store.folder import Folder

MOST_JETS = 100_000  # of a sample

# Samples that add up to one, each with the events that a unit of its weight stands for.
Mixture = list[tuple[Expectation, float]]


def anomaly_scores(
    folder: Folder, card: Card, trained: TrainedMap, background: Mixture, signals: Mapping[str, Mixture]
) -> dict[str, dict[str, Separation]]:
    """With tags drawn once. The map's score is the distance to the best node."""
    if not signals:
        return {}
    survey = survey_training(folder, card, trained)
    scorers = {"map": trained.som.distance, **rival_scorers(survey.rows, survey.weight, card.seed)}

    def scored(mixture: Mixture) -> Columns:
        batches = [dict.fromkeys([*scorers, "weight"], np.zeros(0))]
        for sample, factor in mixture:
            share = min(MOST_JETS / max(sample.yields.sums.population.events, 1), 1)
            for columns in with_drawn_tags(sample).batches(high=share):
                if len(rows := trained.scale(feature_matrix(columns, card))):
                    scores = {name: scorer(rows) for name, scorer in scorers.items()}
                    batches.append(scores | {"weight": columns["weight"] * factor / share})
        return concatenate_columns(batches)

    usual, found = scored(background), {}
    for name, mixture in signals.items():
        signal = scored(mixture)
        found[name] = {
            key: separation(signal[key], signal["weight"], usual[key], usual["weight"]) for key in scorers
        }
    return found
