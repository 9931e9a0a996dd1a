"""The table of systematic variations. The likelihood and the scan take their nuisances from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hepsom.analysis.rows import Batch, Rows
from hepsom.analysis.sums import Sums
from hepsom.analysis.yields import Yields
from hepsom.config.card import Card
from hepsom.config.samples import Role
from hepsom.config.sources import Source
from hepsom.errors import ConfigError, InputError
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
    nuisance: str | None = None  # if it is not the entry's own name. Variations of one nuisance add up.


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
        "luminosity": Variation(
            bool(sizes.luminosity), _is_expected, reweight=partial(_rate, sizes.luminosity)
        ),
        **{
            f"scale_{name}": Variation(size, partial(_has, name), change=partial(_scale, name))
            for name, size in sizes.scales.items()
        },
        **{
            f"source {number}": _of_source(source)
            for number, source in enumerate(sizes.sources)
            if not source.alternative  # see `expected_events`
        },
    }


def _of_source(source: Source) -> Variation:
    applies = partial(_is_chosen, source)
    if source.variables:
        return Variation(1, applies, change=partial(_scale_and_shift, source), nuisance=source.name)
    if source.rate:
        return Variation(1, applies, reweight=partial(_rate, source.rate), nuisance=source.name)
    return Variation(1, applies, reweight=partial(_from_column, source), nuisance=source.name)


def _is_expected(rows: Rows) -> bool:
    return rows.reader.role in ("signal", "background")


def _is_chosen(source: Source, rows: Rows) -> bool:
    if is_chosen := rows.reader.sample in source.samples if source.samples else _is_expected(rows):
        rows.require(f"systematics.sources, {source.name}", source.columns)
    return is_chosen


def _rate(change: float, rows: Rows, sigma: float) -> np.ndarray:
    return np.full(rows.size, (1 + change) ** sigma)


def _from_column(source: Source, rows: Rows, sigma: float) -> np.ndarray:
    columns = source.weight or source.factor
    factor = rows[name := columns[0 if sigma > 0 else -1]]
    if not np.isfinite(factor).all():
        raise InputError(
            f"systematics.sources, {source.name}: the column {name!r} is NaN or infinite for some events of "
            f"sample {rows.reader.sample!r}; mend it"
        )
    if source.weight:
        nominal = rows.jets.columns["weight"][rows.jet_numbers]
        factor = np.divide(factor, nominal, out=np.ones(rows.size), where=nominal != 0)
    return factor if sigma > 0 or len(columns) == 2 else 2 - factor


def _scale_and_shift(source: Source, rows: Rows, sigma: float) -> Rows:
    return rows.changed(
        {
            name: (1 + sigma * source.scale.get(name, 0), sigma * source.shift.get(name, 0))
            for name in source.variables
        }
    )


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
    return rows.changed({variable: (1 + shift, 0)})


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

    nominal = {name: rows.histogram(bin_of_row[name], binning.bins) for name, binning in binnings.items()}

    def shifted(variation: Variation, shift: float) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """For each binning, the change of its bins, and the variance of that change if events move."""
        if variation.reweight:
            change = rows["weight"] * (variation.reweight(rows, shift) - 1)
            yield from (
                (np.bincount(bin_of_row[name], change, len(own)), None) for name, own in nominal.items()
            )
            return
        assert variation.change
        changed = choose(batch.select(variation.change(batch.held_out, shift)))
        order = np.argsort(event := np.append(rows["event"], changed["event"]), kind="stable")
        weight = np.append(-rows["weight"], changed["weight"])[order]
        for name, binning in binnings.items():
            bins = np.append(bin_of_row[name], binning.bin_of(changed))[order]
            moved = Histogram.fill(bins, binning.bins, weight, event[order])
            yield moved.expected, moved.products.diagonal()

    histograms = dict(nominal)
    for key, variation in variations(batch.card).items():
        if variation.size and variation.applies(rows):
            sides = zip(shifted(variation, variation.size), shifted(variation, -variation.size), strict=True)
            for name, ((up, up_noise), (down, down_noise)) in zip(binnings, sides, strict=True):
                noise = None if up_noise is None else np.array([up_noise, down_noise])
                histograms[name] = histograms[name].with_change(
                    variation.nuisance or key, np.array([up, down]), noise
                )
    return histograms


def expected_events(
    samples: Mapping[str, Yields], names: Sequence[str], histogram_of: Callable[[Sums], Histogram]
) -> dict[str, Histogram]:
    """One histogram of each named sample, normalised, and with its alternative samples as variations."""
    card = samples[names[0]].card
    histograms = {
        name: histogram_of(samples[name].sums).scaled(samples[name].events_per_weight or 1) for name in names
    }

    def normalised(name: str, role: Role) -> Histogram:
        if name not in samples or not (scale := samples[name].events_per_weight):
            raise ConfigError(
                f"systematics.sources: the alternative sample {name!r} must be in the folder, with a cross "
                f"section; make it, and set samples.{name}.cross_section_fb if its files state none"
            )
        return histogram_of(samples[name].sums).scaled(
            scale * card.analysis.signal_branching ** (role == "signal")
        )

    for source in card.systematics.sources if card.systematics.enabled else ():
        if source.alternative and source.samples and (name := source.samples[0]) in names:
            nominal = histograms[name]
            up, down = (normalised(source.alternative[side], card.sample(name).role) for side in (0, -1))
            change = np.array([up.expected, down.expected]) - nominal.expected
            change[1] *= 1 if len(source.alternative) == 2 else -1
            noise = nominal.errors**2 + np.array([up.errors, down.errors]) ** 2
            histograms[name] = nominal.with_change(source.name, change, noise)
    return histograms
