"""How a sample's preselected jets fill the patches of the map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from hepsom.analysis.clusters import best_nodes
from hepsom.analysis.expectation import Expectation
from hepsom.analysis.map import TrainedMap
from hepsom.analysis.rows import feature_matrix, uniform_for
from hepsom.errors import InputError
from hepsom.records import Columns
from hepsom.som.engines import add_up
from hepsom.stats.cells import Patches
from hepsom.stats.histogram import Spectrum


@dataclass(frozen=True)
class Occupancy:
    spectrum: Spectrum
    moments: np.ndarray  # (2, patches, features): weighted sums of the scaled features, and of their squares

    def __add__(self, other: "Occupancy") -> "Occupancy":
        return Occupancy(self.spectrum + other.spectrum, self.moments + other.moments)

    def scaled(self, factor: float) -> "Occupancy":
        return Occupancy(self.spectrum.scaled(factor), self.moments * factor)

    def means(self, patches: np.ndarray) -> np.ndarray:
        """(2, features): of the features and their squares, over the patches that the mask marks."""
        return self.moments[:, patches].sum(axis=1) / self.spectrum.expected[patches].sum()


def expected_occupancy(sample: Expectation, trained: TrainedMap, patches: Patches) -> Occupancy:
    """In the sample's own weights."""
    return _occupancy(
        sample.batches(varied=sample.yields.sample.role == "background"), sample, trained, patches
    )


def observed_occupancy(sample: Expectation, trained: TrainedMap, patches: Patches) -> Occupancy:
    """Whole events. A weighted sample keeps each with a chance that follows its weight."""
    return _occupancy(_unweighted(sample), sample, trained, patches)


def with_drawn_tags(sample: Expectation) -> Expectation:
    return replace(sample, card=sample.card.with_overrides(["tagging.weighted=false"]))


def _unweighted(sample: Expectation) -> Iterator[Columns]:
    drawn = with_drawn_tags(sample)
    # Of the preselected events alone: the filters give far larger weights to those that fail the cuts.
    largest = max(columns["weight"].max(initial=0) for columns in drawn.batches())
    for columns in drawn.batches():
        if (columns["weight"] < 0).any():
            raise InputError(
                f"sample {sample.manifest.sample!r} has negative weights, so it cannot stand for data"
            )
        lot = uniform_for(sample.card, sample.manifest, "unweighting", columns["event"])
        yield columns | {"weight": (lot * largest < columns["weight"]) * 1.0}


def _occupancy(
    batches: Iterable[Columns], sample: Expectation, trained: TrainedMap, patches: Patches
) -> Occupancy:
    def of(columns: Columns) -> Occupancy:
        matrix = feature_matrix(columns, sample.card)
        patch, count = patches.of_node[best_nodes(trained, matrix)], len(patches.centres)
        moments = np.zeros((2, count, matrix.shape[1]))
        for index, values in enumerate(trained.scale(matrix).T):
            weighted = columns["weight"] * values
            moments[:, :, index] = (
                np.bincount(patch, weighted, count),
                np.bincount(patch, weighted * values, count),
            )
        return Occupancy(Spectrum.of(columns, patch, count), moments)

    return add_up(map(of, batches))
