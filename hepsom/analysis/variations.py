"""The table of systematic variations. The likelihood and the scan take their nuisances from it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from hepsom.analysis.rows import Batch, Rows
from hepsom.config.card import Card
from hepsom.physics.tagging import chance_ratio
from hepsom.records import BOTTOM, owners
from hepsom.stats.histogram import Histogram

HEAVY_FLAVOUR = "heavy_flavour"


class Variation(NamedTuple):
    """Either `reweight` or `change` is given. Each is called with `size`, and then with `-size`."""

    size: float  # one sigma; 0 turns it off
    applies: Callable[[Rows], bool]  # to a sample, given some of its rows
    reweight: Callable[[Rows, float], np.ndarray] | None = None  # a factor on each row's weight
    change: Callable[[Rows, float], Rows] | None = None  # other rows, which then go through cuts and bins


def variations(card: Card) -> dict[str, Variation]:
    sizes = card.systematics
    if not sizes.enabled:
        return {}
    return {
        **{
            rate: Variation(size, _is_truth_tagged, reweight=partial(_tagging_rate, rate))
            for rate, size in sizes.tagging
        },
        HEAVY_FLAVOUR: Variation(sizes.heavy_flavour, _is_truth_tagged_background, reweight=_two_true_b),
        **{
            f"scale_{name}": Variation(size, partial(_has, name), change=partial(_scale, name))
            for name, size in sizes.scales.items()
        },
    }


def _is_truth_tagged(rows: Rows) -> bool:
    return rows.uses_tagger


def _is_truth_tagged_background(rows: Rows) -> bool:
    return rows.uses_tagger and rows.reader.role == "background"


def _has(variable: str, rows: Rows) -> bool:
    rows.require("systematics.scales", [variable])
    return True


def _tagging_rate(rate: str, rows: Rows, shift: float) -> np.ndarray:
    tagger, jets = rows.tagging.taggers[rows.tagging.tagger], rows.jets
    varied = tagger.with_rate_times(rate, 1 + shift)
    return chance_ratio(jets.subjets, jets.subjet_offsets, rows.outcomes, tagger, varied)


def _two_true_b(rows: Rows, shift: float) -> np.ndarray:
    jets = rows.jets
    true_b = np.bincount(owners(jets.subjet_offsets), jets.subjets["flavour"] == BOTTOM, len(jets))
    return 1 + shift * (true_b >= 2)[rows.outcomes.jet]


def _scale(variable: str, rows: Rows, shift: float) -> Rows:
    return rows.scaled(variable, 1 + shift)


class Binning(NamedTuple):
    bin_of: Callable[[Rows], np.ndarray]
    bins: int


def varied_histograms(
    batch: Batch, choose: Callable[[Rows], Rows], binnings: Mapping[str, Binning]
) -> dict[str, Histogram]:
    """A histogram for each binning, with every variation that applies to the sample.

    `choose` takes the population, or a changed one, to the rows that are counted.
    """
    rows = choose(batch.population)
    bin_of_row = {name: binning.bin_of(rows) for name, binning in binnings.items()}

    def shifted(variation: Variation, shift: float) -> dict[str, np.ndarray]:
        if variation.reweight:
            weight, bin_of = rows["weight"] * variation.reweight(rows, shift), bin_of_row
        else:
            assert variation.change
            changed = choose(batch.select(variation.change(batch.held_out, shift)))
            weight, bin_of = changed["weight"], {name: binnings[name].bin_of(changed) for name in binnings}
        return {name: np.bincount(bin_of[name], weight, binnings[name].bins) for name in binnings}

    sums = {
        nuisance: (shifted(variation, variation.size), shifted(variation, -variation.size))
        for nuisance, variation in variations(batch.card).items()
        if variation.size and variation.applies(rows)
    }
    return {
        name: rows.histogram(bin_of_row[name], binning.bins).with_variations(
            {nuisance: np.array([up[name], down[name]], float) for nuisance, (up, down) in sums.items()}
        )
        for name, binning in binnings.items()
    }
