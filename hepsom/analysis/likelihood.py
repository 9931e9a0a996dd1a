"""The likelihood of a run: rankings and bins from its training split, and templates from the other events."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hepsom.analysis.rankings import INPUTS, Ranking, Trainer, ranking_input
from hepsom.analysis.rows import Batch, Reader, Rows, bounded_batches
from hepsom.analysis.sums import Fill, Sums
from hepsom.analysis.variations import HEAVY_FLAVOUR, Binning, varied_histograms
from hepsom.analysis.yields import Yields
from hepsom.config.analysis import Tagging
from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.records import Columns, Jets, concatenate_columns
from hepsom.results.analysis import Bin, LikelihoodResult, MethodResult, Reach, Sensitivity
from hepsom.results.estimates import Count, Estimate, rounded
from hepsom.som.grid import Grid
from hepsom.stats.binning import best_starts, bin_of, signal_over_root_background, slice_edges, supported_bins
from hepsom.stats.histogram import Histogram
from hepsom.stats.likelihood import Fit, Templates, workspace
from hepsom.store.features import read_spooled_jets, spool_jets
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.variables import VARIABLES

# Jets x features of one sample that the training split holds in memory. Further events go to the result.
DESIGN_VALUES = 4_000_000
FULL_SAMPLES = 8  # more samples than these share the room of so many
# Bins are cut to this many times the least events, so that few fall short on the other events.
MARGIN = 1.5
SIGNAL_ROWS = 300_000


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
        return cls(
            Reader.of(sample.card, sample.manifest), file, split.share, sample.events_per_weight or 0, tagging
        )

    def fitted_rows(self, rows: Rows) -> Rows:
        tagged = rows.with_tagging(self.tagging)
        return tagged.take(tagged.passes(self.reader.card.likelihood.comparisons))


@dataclass(frozen=True)
class BinnedRanking:
    ranking: Ranking
    edges: np.ndarray


def features_and_methods(card: Card, samples: Sequence[Yields]) -> tuple[list[str], list[Method]]:
    """Of those that the card asks for, the ones that every sample allows."""
    settings = card.likelihood

    def all_have(*names: str) -> bool:
        return all(name in sample.layout.columns for sample in samples for name in names)

    features = dict.fromkeys([*card.features.names, *filter(all_have, settings.extra_features)])
    methods = dict.fromkeys((*settings.compare, settings.method))
    return list(features), [method for method in methods if method != "tag_counts" or all_have("n_b", "n_c")]


def train_rankings(
    samples: Sequence[SplitSample], grid: Grid, features: Sequence[str], methods: Sequence[Method]
) -> dict[Method, BinnedRanking] | str:
    """One task. Gives the reason instead, if there is too little to learn from."""
    card, rows = samples[0].reader.card, _training_rows(samples, features, methods)
    is_signal, settings = rows["is_signal"], card.likelihood
    for role, own in (("signal", is_signal), ("background", ~is_signal)):
        if not rows["weight"][own].sum() > 0:
            return f"no {role} event is left to choose the bins; add events, or loosen likelihood.cuts"
    least = MARGIN * settings.min_effective_events * settings.design_fraction / (1 - settings.design_fraction)
    trainer, binned = Trainer(card, grid, rows), {}
    for method in methods:
        ranking, inputs = trainer.ranking(method), rows[INPUTS[method][0]]
        score = np.concatenate(
            [ranking.score(piece) for piece in np.array_split(inputs, 1 + inputs.size // 2**22)]
        )
        edges = slice_edges(score[is_signal], rows["weight"][is_signal])
        signal, background = (
            Histogram.fill(bin_of(score[own], edges), len(edges) + 1, rows["weight"][own], rows["event"][own])
            for own in (is_signal, ~is_signal)
        )
        binned[method] = BinnedRanking(
            ranking, edges[best_starts(signal, background, settings.max_bins, least) - 1]
        )
    return binned


def template_fill(
    sample: SplitSample, features: Sequence[str], rankings: Mapping[Method, BinnedRanking]
) -> Fill:
    """The fill that gives `templates`, by method, from the events outside the training split."""
    binnings: dict[str, Binning] = {
        method: Binning(partial(_bin, method, features, one.ranking.score, one.edges), len(one.edges) + 1)
        for method, one in rankings.items()
    }
    return partial(_fill_templates, sample, binnings)


def fit_likelihood(
    card: Card,
    samples: Mapping[str, tuple[SplitSample, Yields]],
    features: Sequence[str],
    rankings: Mapping[Method, BinnedRanking],
    reference: Estimate,
    staging: Folder,
) -> LikelihoodResult:
    """Writes the workspace and any supervised map. `reference` is S / sqrt(B) of the headline region."""
    settings, methods, templates = card.likelihood, {}, {}
    uncertainties = {name: yields.uncertainty for name, (_, yields) in samples.items()}
    for method, binned in rankings.items():
        histograms = {
            name: yields.sums["templates"][method].scaled(split.events_per_weight / (1 - split.share))
            for name, (split, yields) in samples.items()
        }
        unmerged = Templates(histograms, set(card.with_role("signal")), uncertainties)
        number = supported_bins(unmerged.background, settings.min_effective_events)
        templates[method] = unmerged.merged(number)
        merged = replace(binned, edges=binned.edges[np.diff(number) > 0])
        methods[method] = _method_result(card, templates[method], merged, reference)
    headline = methods[settings.method]
    if headline.reason:
        return LikelihoodResult(method=settings.method, reason=headline.reason)

    # Room for the limit at a hundredth of the luminosity.
    largest = max(100 * (headline.with_systematics.limit.value or 0) / card.analysis.signal_branching, 10)
    model = workspace(templates[settings.method], largest_strength=largest)
    write_atomically(staging.workspace_file, json.dumps(model, indent=1).encode())
    if "supervised_map" in rankings and (classifier := rankings["supervised_map"].ranking.classifier):
        classifier.save(staging.supervised_map_file)
    return LikelihoodResult(
        method=settings.method,
        cuts=list(settings.cuts),
        features=list(features),
        reference=reference,
        methods=methods,
        luminosities=[
            _reach(card, templates[settings.method], headline, luminosity)
            for luminosity in sorted({*settings.luminosities, card.analysis.luminosity})
        ],
    )


def _split_numbers(rows: Rows) -> np.ndarray:
    return rows.reader.uniform("design", rows["event"])


def _training_rows(
    samples: Sequence[SplitSample], features: Sequence[str], methods: Sequence[Method]
) -> Columns:
    """Weighted to the events that each whole sample expects."""
    kinds = {kind for method in methods for kind in INPUTS[method]}
    batches, first_event = [], 0
    for sample in samples:
        for jets in bounded_batches(read_spooled_jets(sample.file), sample.tagging):
            rows = sample.fitted_rows(sample.reader.rows(jets))
            batches.append(
                {kind: ranking_input(rows, kind, features) for kind in kinds}
                | {
                    "event": first_event + rows.jet_numbers,
                    "weight": rows["weight"] * (sample.events_per_weight / sample.share),
                    "is_signal": np.full(rows.size, sample.reader.role == "signal"),
                }
            )
            first_event += len(jets)
    return concatenate_columns(batches)


def _bin(
    method: Method, features: Sequence[str], score: Callable, edges: np.ndarray, rows: Rows
) -> np.ndarray:
    return bin_of(score(ranking_input(rows, INPUTS[method][0], features)), edges)


def _fill_templates(sample: SplitSample, binnings: Mapping[str, Binning], batch: Batch) -> Sums:
    def choose(population: Rows) -> Rows:
        return sample.fitted_rows(population.take(_split_numbers(population) >= sample.share))

    return Sums(templates=Sums(varied_histograms(batch, choose, binnings)))


def _method_result(
    card: Card, templates: Templates, binned: BinnedRanking, reference: Estimate
) -> MethodResult:
    least, least_signal = card.likelihood.min_effective_events, card.analysis.min_effective_events
    if templates.background.effective_events.min() < least:
        return MethodResult(reason=f"the background rests on fewer than {least:g} effective events")
    if templates.signal.content().effective_events < least_signal:
        return MethodResult(reason=f"the signal rests on fewer than {least_signal:g} effective events")
    value, error = signal_over_root_background(templates.signal, templates.background)
    gain, ranking = Estimate(reason=reference.reason), binned.ranking
    if reference.value:
        spread = math.hypot(error / value, (reference.error or 0) / reference.value)
        gain = Estimate(value=value / reference.value, error=value / reference.value * spread)
    return MethodResult(
        bins=_bins(card, templates),
        edges=binned.edges.tolist(),
        signal_over_root_background=Estimate(value=value, error=error),
        gain=gain,
        statistical=_sensitivity(card, templates, systematics=False),
        with_systematics=_sensitivity(card, templates, systematics=True),
        node_bins=[] if ranking.node_scores is None else bin_of(ranking.node_scores, binned.edges).tolist(),
        relevance=rounded(ranking.classifier.relevance_) if ranking.classifier else [],
    )


def _reach(card: Card, templates: Templates, headline: MethodResult, luminosity: float) -> Reach:
    statistical, with_systematics = headline.statistical, headline.with_systematics
    if luminosity != card.analysis.luminosity:
        templates = templates.scaled(luminosity / card.analysis.luminosity)
        statistical, with_systematics = (
            _sensitivity(card, templates, systematics=on) for on in (False, True)
        )
    return Reach(
        luminosity=luminosity,
        least_background=templates.background.expected.min(),
        statistical=statistical,
        with_systematics=with_systematics,
    )


def _sensitivity(card: Card, templates: Templates, *, systematics: bool) -> Sensitivity:
    fit, parameter = Fit(templates, systematics=systematics), card.analysis.signal_branching
    value, error = fit.significance()
    significance, limits = Estimate(value=value, error=error), fit.limits()
    if limits is None:
        return Sensitivity(
            significance=significance, limit=Estimate(reason="the uncertainties allow any rate")
        )
    bands, error = limits[0] * parameter, limits[1] * parameter
    return Sensitivity(
        significance=significance, limit=Estimate(value=bands[2], error=error), bands=bands.tolist()
    )


def _bins(card: Card, templates: Templates) -> list[Bin]:
    def counts(histogram: Histogram) -> list[Count]:
        columns = histogram.expected, histogram.errors, histogram.effective_events
        return [
            Count(value=value, error=error, effective_events=n)
            for value, error, n in zip(*columns, strict=True)
        ]

    background, heavy = templates.background, [None] * len(templates.background)
    if HEAVY_FLAVOUR in background.varied:
        up, down = background.varied[HEAVY_FLAVOUR]
        heavy = list((up - down) / (2 * card.systematics.heavy_flavour) / background.expected)
    samples = {name: counts(histogram) for name, histogram in templates.samples.items()}
    return [
        Bin(
            signal=signal,
            background=total,
            samples={name: own[index] for name, own in samples.items()},
            heavy_flavour_share=heavy[index],
        )
        for index, (signal, total) in enumerate(
            zip(counts(templates.signal), counts(background), strict=True)
        )
    ]
