"""The likelihood's bins, by cross-fitting: each event is ranked and binned by what the other folds taught."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from hepsom.analysis.rankings import INPUTS, Inputs, Ranking, Trainer
from hepsom.analysis.rows import Batch, Reader, Rows, bounded_batches
from hepsom.analysis.sums import Sums
from hepsom.analysis.yields import Yields
from hepsom.config.analysis import Tagging
from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.records import Columns, Jets, concatenate_columns, take_rows
from hepsom.som.grid import Grid
from hepsom.stats.binning import bin_of, common_bins, slice_edges
from hepsom.stats.histogram import Histogram
from hepsom.store.features import read_spooled_jets, spool_jets
from hepsom.variables import MAP_COLUMNS, VARIABLES
from hepsom.work import add_up

# Jets x features of one sample that the training split holds in memory. Further events only count.
DESIGN_VALUES = 4_000_000
FULL_SAMPLES = 8  # more samples than these share the room of so many
# Bins are cut to this many times the least events, so that few fall short on the events that they count.
MARGIN = 1.25
SIGNAL_ROWS = 300_000
# The bins whose data are shown give at most this share of the significance: 5 sigma would show as 1.
VISIBLE_SIGNIFICANCE = 0.2


@dataclass(frozen=True)
class TrainingSplit:
    """The jets whose random number `split` is below `share`, which falls until they are few enough."""

    jets: Jets
    share: float
    most: int

    def __add__(self, other: "TrainingSplit") -> "TrainingSplit":
        share = min(self.share, other.share)
        return TrainingSplit(Jets.concatenate([self.jets, other.jets]), share, self.most).trimmed()

    def trimmed(self) -> "TrainingSplit":
        split, share = self.jets.columns["split"], self.share
        if len(split) > self.most:
            share = min(share, float(np.partition(split, self.most)[self.most]))
        kept = split < share
        return TrainingSplit(self.jets if kept.all() else self.jets.take(kept), share, self.most)


def fill_split(shares: Mapping[str, float], batch: Batch) -> Sums:
    """Gives `split` and, if the sample may be factorised, `factorised_split`. `shares` are those so far."""
    card, rows, settings = batch.card, batch.held_out, batch.card.likelihood
    # A table need not have the default extra features. Any other unknown name is a mistake.
    rows.require(
        "likelihood.extra_features", [name for name in settings.extra_features if name not in VARIABLES]
    )
    rows.require("likelihood.cuts", [cut.variable for cut in settings.comparisons])
    rows.require("likelihood.method", ("n_b", "n_c") if settings.method == "tag_counts" else ())
    rows.require("systematics.scales", list(card.systematics.scales))
    for source in card.systematics.sources:
        if source.samples is None or batch.reader.sample in source.samples:
            rows.require(f"systematics.sources, {source.name}", source.columns)

    wanted = {"event", "rank", "weight", *VARIABLES, *card.used_variables()}
    room = DESIGN_VALUES * min(FULL_SAMPLES / len(card.with_role("signal") + card.with_role("background")), 1)
    most = int(
        room / len({*card.features.names, *(name for name in settings.extra_features if name in rows)})
    )
    populations = {"split": batch.population}
    if batch.reader.sample in card.analysis.may_be_empty:
        populations["factorised_split"] = rows
    sums = Sums()
    for name, population in populations.items():
        split, share = _split_numbers(population), shares.get(name, settings.design_fraction)
        jets = population.take(split < share).own_jets(wanted).with_columns(**{"split": split[split < share]})
        sums[name] = TrainingSplit(jets, share, most).trimmed()
    return sums


def shares_so_far(sums: Sums) -> dict[str, float]:
    return {name: value.share for name, value in sums.items() if isinstance(value, TrainingSplit)}


@dataclass(frozen=True)
class SplitSample:
    """A sample whose training split lies in `file`."""

    reader: Reader
    file: Path
    share: float
    events_per_weight: float
    tagging: Tagging
    typical_weight: float  # of an event, in expected events

    @classmethod
    def spool(cls, sample: Yields, folder: Path) -> "SplitSample":
        """Takes the splits out of the sample's sums."""
        splits = sample.sums.pop("split"), sample.sums.pop("factorised_split", None)
        split, file = splits[sample.factorised], folder / f"{sample.manifest.sample}-split.npz"
        spool_jets(file, split.jets)
        tagging = sample.card.tagging
        if sample.sample.role == "signal":
            # A signal's common tags are the ones that matter, so a large sample may skip rare ones.
            least = np.clip(sample.population.events / SIGNAL_ROWS, tagging.min_probability, 1)
            tagging = tagging.model_copy(update={"min_probability": float(least)})
        scale, reader = sample.events_per_weight or 0, Reader.of(sample.card, sample.manifest)
        return cls(
            reader, file, split.share, scale, tagging, scale * sample.typical_weight(sample.population)
        )


def fitted_rows(rows: Rows, tagging: Tagging) -> Rows:
    tagged = rows.with_tagging(tagging)
    return tagged.take(tagged.passes(rows.reader.card.likelihood.comparisons))


@dataclass(frozen=True)
class CrossFit:
    """One method's ranking and bin edges for each fold. The folds share the bins, in rising s/b."""

    method: Method
    inputs: Inputs
    rankings: Sequence[Ranking]
    edges: Sequence[np.ndarray]  # as many for each fold; they repeat where it has nothing in a bin
    visible_bins: int  # the first so many hold too little signal to be blinded
    unseen_weights: Mapping[str, float]  # by background: what one more simulated event would add to a bin

    @property
    def bins(self) -> int:
        return len(self.edges[0]) + 1

    @property
    def unseen_weight(self) -> float:
        return math.hypot(*self.unseen_weights.values())

    def bin_of(self, rows: Rows) -> np.ndarray:
        inputs, fold = self.inputs.of(rows, INPUTS[self.method][0]), _fold_of(rows, len(self.rankings))
        bins = np.zeros(rows.size, np.int64)
        for number, (ranking, edges) in enumerate(zip(self.rankings, self.edges, strict=True)):
            if len(own := np.flatnonzero(fold == number)):
                bins[own] = bin_of(ranking.score(inputs[own]), edges)
        return bins


def inputs_and_methods(card: Card, samples: Sequence[Yields]) -> tuple[Inputs, list[Method]]:
    """Of those that the card asks for, the ones that every sample allows."""
    settings, analysis = card.likelihood, card.analysis

    def all_have(*names: str) -> bool:
        return all(name in sample.layout.columns for sample in samples for name in names)

    features = dict.fromkeys([*card.features.names, *filter(all_have, settings.extra_features)])
    regions = [
        region
        for region in sorted(analysis.regions, key=lambda region: region != analysis.headline_region)
        if all_have(
            *(cut.variable for cut in analysis.comparisons(region) if cut.variable not in MAP_COLUMNS)
        )
    ]
    methods = dict.fromkeys((*settings.compare, settings.method))
    return Inputs(tuple(features), tuple(regions)), [
        method for method in methods if method != "tag_counts" or all_have("n_b", "n_c")
    ]


def cross_fit(
    samples: Sequence[SplitSample], grid: Grid, inputs: Inputs, methods: Sequence[Method]
) -> dict[Method, CrossFit] | str:
    """One task. Gives the reason instead, if there is too little to learn from."""
    card = samples[0].reader.card
    # If no sample fits even half into memory, two folds train on plenty.
    is_large = max(sample.share for sample in samples) < card.likelihood.design_fraction / 2
    folds = 2 if is_large else card.likelihood.folds
    rows = _training_rows(samples, inputs, methods, folds)
    is_signal, fold, weight = rows["is_signal"], rows["fold"], rows["weight"]
    for role, own in (("signal", is_signal), ("background", ~is_signal)):
        by_fold = np.bincount(fold[own], weight[own], folds)
        if not (by_fold.sum() - by_fold > 0).all():
            return f"too few {role} events are left to choose the bins; add events, or loosen likelihood.cuts"

    rankings: dict[Method, list[Ranking]] = {method: [] for method in methods}
    scores = {method: np.zeros(len(weight)) for method in methods}
    for number in range(folds):
        trainer, own = Trainer(card, grid, take_rows(rows, fold != number)), np.flatnonzero(fold == number)
        for method in methods:
            rankings[method].append(ranking := trainer.ranking(method))
            if len(own):
                scores[method][own] = ranking.score(rows[INPUTS[method][0]][own])
    unseen = {
        sample.reader.sample: _row_weight(
            weight[rows["sample"] == index] * sample.share, sample.typical_weight
        )
        for index, sample in enumerate(samples)
        if sample.reader.role == "background"
    }
    # The whole sample's variance is less than that of the rows here, but a bin should not rest on a mere few.
    shares = np.array([max(sample.share * (1 - 1 / folds), 0.5) for sample in samples])
    rows = rows | {"error": weight * np.sqrt(shares)[rows["sample"]]}
    return {
        method: CrossFit(
            method, inputs, rankings[method], *_edges(card, rows, scores[method], folds, unseen), unseen
        )
        for method in methods
    }


def _edges(
    card: Card, rows: Columns, score: np.ndarray, folds: int, unseen: Mapping[str, float]
) -> tuple[list[np.ndarray], int]:
    """Each fold's, and the number of visible bins."""
    settings, is_signal = card.likelihood, rows["is_signal"]
    starts = slice_edges(score[is_signal], rows["weight"][is_signal])
    slices = bin_of(score, starts)

    def of_other_folds(chosen: np.ndarray) -> list[Histogram]:
        each = []
        for own in (chosen & (rows["fold"] == number) for number in range(folds)):
            errors = Histogram.fill(slices[own], len(starts) + 1, rows["error"][own], rows["event"][own])
            each.append(replace(errors, expected=np.bincount(slices[own], rows["weight"][own], len(errors))))
        return [
            add_up(each[:number] + each[number + 1 :]).scaled(folds / (folds - 1)) for number in range(folds)
        ]

    bins, signal, background = common_bins(
        of_other_folds(is_signal),
        of_other_folds(~is_signal),
        settings.max_bins,
        MARGIN * settings.min_effective_events,
        math.hypot(*unseen.values()),
    )
    # A score is a probability or a sum of a few trees' leaves, so it never comes near these ends.
    ends = np.concatenate([[-1e30], starts, [1e30]])
    edges = [ends[np.searchsorted(own, np.arange(1, len(signal)))] for own in bins]
    ratio = signal / np.where(background > 0, background, np.inf)
    is_visible = np.cumsum(signal * ratio) <= VISIBLE_SIGNIFICANCE**2 * (signal @ ratio)
    return edges, int(np.cumprod(is_visible & (ratio <= settings.blind_above)).sum())


def _split_numbers(rows: Rows) -> np.ndarray:
    return rows.reader.uniform("design", rows["event"])


def _fold_of(rows: Rows, folds: int) -> np.ndarray:
    return (rows.reader.uniform("fold", rows["event"]) * folds).astype(np.int64)


def _row_weight(weight: np.ndarray, with_none: float) -> float:
    """The weight of a typical row: with truth tagging, an event spreads its own over several."""
    total = np.abs(weight).sum()
    return float(weight @ weight / total) if total else with_none


def _training_rows(
    samples: Sequence[SplitSample], inputs: Inputs, methods: Sequence[Method], folds: int
) -> Columns:
    """Weighted to the events that each whole sample expects."""
    kinds = {kind for method in methods for kind in INPUTS[method]}
    batches, first_event = [], 0
    for index, sample in enumerate(samples):
        for jets in bounded_batches(read_spooled_jets(sample.file), sample.tagging):
            rows = fitted_rows(sample.reader.rows(jets), sample.tagging)
            batches.append(
                {kind: inputs.of(rows, kind) for kind in kinds}
                | {
                    "event": first_event + rows.jet_numbers,
                    "fold": _fold_of(rows, folds),
                    "sample": np.full(rows.size, index),
                    "weight": rows["weight"] * (sample.events_per_weight / sample.share),
                    "is_signal": np.full(rows.size, sample.reader.role == "signal"),
                }
            )
            first_event += len(jets)
    return concatenate_columns(batches)
