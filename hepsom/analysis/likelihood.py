"""From the templates and the data in the likelihood's bins to its results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepsom.analysis.cross_fit import CrossFit
from hepsom.analysis.variations import HEAVY_FLAVOUR
from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.random import random_stream
from hepsom.results.analysis import (
    Bin,
    FittedBin,
    FittedParameter,
    FitToData,
    LikelihoodResult,
    MethodResult,
    Observed,
    Reach,
    Sensitivity,
    Yield,
)
from hepsom.results.estimates import Count, Estimate, rounded
from hepsom.stats.binning import bin_of, signal_over_root_background, supported_bins
from hepsom.stats.histogram import Histogram
from hepsom.stats.likelihood import Fit, enlargements
from hepsom.stats.observed import DataFit, is_thin
from hepsom.stats.templates import Templates, Uncertainties, smoothed, workspace

SENSITIVITIES: dict[str, Uncertainties] = {
    "statistical": "statistical",
    "without_mc_statistics": "systematics",
    "with_systematics": "all",
}
NO_LIMIT = Estimate(reason="the uncertainties allow any rate")


@dataclass(frozen=True)
class Binned:
    """One hypothesis in one method's bins, as they were filled."""

    cross_fit: CrossFit
    filled: Templates
    counts: np.ndarray | None  # of the data
    least_events: float

    @cached_property
    def number(self) -> np.ndarray:
        """Each bin's number after those on too few events have joined a neighbour."""
        return supported_bins(self.filled.background, self.least_events, self.cross_fit.unseen_weight)

    @cached_property
    def templates(self) -> Templates:
        merged, unseen = self.filled.merged(self.number), self.cross_fit.unseen_weights
        samples = {
            name: smoothed(own).with_unseen_event(unseen.get(name, 0)) for name, own in merged.samples.items()
        }
        return Templates(samples, merged.signals, merged.normalisations, merged.floating)

    @property
    def data(self) -> np.ndarray:
        return np.bincount(self.number, self.counts)

    @property
    def visible_bins(self) -> int:
        return int(np.append(self.number, self.number[-1] + 1)[self.cross_fit.visible_bins])


def fit_likelihood(
    card: Card,
    binned: Mapping[Method, Binned],
    reference: Estimate,
    data: Sequence[str],
    *,
    luminosities: bool,
    unblind: bool,
) -> tuple[LikelihoodResult, dict[str, Any] | None]:
    """One task: the results and the workspace. `reference` is S / sqrt(B) of the headline region."""
    settings, chosen = card.likelihood, binned[card.likelihood.method]
    methods = {method: _method_result(card, one, reference) for method, one in binned.items()}
    headline, templates = methods[settings.method], chosen.templates
    if headline.reason:
        return LikelihoodResult(method=settings.method, reason=headline.reason), None
    observed = _observed(card, templates, chosen.data, data) if data and unblind else None
    limits = [headline.with_systematics.limit.value, observed.limit.value if observed else None]
    # Room for the limit at a hundredth of the luminosity.
    largest = max(100 * max(limit or 0 for limit in limits) / card.analysis.signal_branching, 10)
    result = LikelihoodResult(
        method=settings.method,
        cuts=list(settings.cuts),
        features=list(chosen.cross_fit.inputs.features),
        reference=reference,
        methods=methods,
        luminosities=[
            _reach(card, templates, headline, luminosity)
            for luminosity in sorted({*settings.luminosities, card.analysis.luminosity})
            if luminosities
        ],
        folds=len(chosen.cross_fit.rankings),
        enlarge=enlargements(templates),
        visible_fit=_visible_fit(card, chosen, data) if data and chosen.visible_bins else None,
        observed=observed,
    )
    return result, workspace(templates, "all", chosen.data if observed else None, largest)


def _method_result(card: Card, binned: Binned, reference: Estimate) -> MethodResult:
    templates, least, least_signal = binned.templates, binned.least_events, card.analysis.min_effective_events
    if templates.background.effective_events.min() < least:
        return MethodResult(reason=f"the background rests on fewer than {least:g} effective events")
    if templates.signal.content().effective_events < least_signal:
        return MethodResult(reason=f"the signal rests on fewer than {least_signal:g} effective events")
    value, error = signal_over_root_background(templates.signal, templates.background)
    gain = Estimate(reason=reference.reason)
    if reference.value:
        spread = math.hypot(error / value, (reference.error or 0) / reference.value)
        gain = Estimate(value=value / reference.value, error=value / reference.value * spread)
    ranking, edges = binned.cross_fit.rankings[0], binned.cross_fit.edges[0][np.diff(binned.number) > 0]
    return MethodResult(
        bins=_bins(card, templates),
        edges=edges.tolist(),
        signal_over_root_background=Estimate(value=value, error=error),
        gain=gain,
        node_bins=[] if ranking.node_scores is None else bin_of(ranking.node_scores, edges).tolist(),
        relevance=rounded(ranking.classifier.relevance_) if ranking.classifier else [],
        **_sensitivities(card, templates, toys=binned.cross_fit.method == card.likelihood.method),
    )


def _reach(card: Card, templates: Templates, headline: MethodResult, luminosity: float) -> Reach:
    templates = templates.scaled(luminosity / card.analysis.luminosity)
    return Reach(
        luminosity=luminosity,
        least_background=templates.background.expected.min(),
        **{key: getattr(headline, key) for key in SENSITIVITIES}
        if luminosity == card.analysis.luminosity
        else _sensitivities(card, templates, toys=False),
    )


def _sensitivities(card: Card, templates: Templates, *, toys: bool) -> dict[str, Any]:
    return {key: _sensitivity(card, Fit(templates, level), toys) for key, level in SENSITIVITIES.items()}


def _sensitivity(card: Card, fit: Fit, toys: bool) -> Sensitivity:
    """The Asimov significance holds in thin bins too, but the Asimov limit does not."""
    value, error = fit.significance()
    significance, limits = Estimate(value=value, error=error), fit.limits()
    if limits is None:
        return Sensitivity(significance=significance, limit=NO_LIMIT)
    bands, relative_error, count = limits[0], limits[1] / limits[0][2], 0
    if toys and is_thin(fit):
        count = card.likelihood.pseudo_experiments
        if not (from_toys := _data_fit(card, fit, fit.templates.background.expected).limits()):
            return Sensitivity(significance=significance, limit=NO_LIMIT)
        bands = from_toys.bands
    bands = bands * card.analysis.signal_branching
    return Sensitivity(
        significance=significance,
        limit=Estimate(value=bands[2], error=relative_error * bands[2]),
        bands=_listed(bands),
        pseudo_experiments=count,
    )


def _listed(bands: np.ndarray) -> list[float]:
    return bands.tolist() if np.isfinite(bands).all() else []


def _bins(card: Card, templates: Templates) -> list[Bin]:
    def counts(histogram: Histogram) -> list[Count]:
        columns = histogram.expected, histogram.errors, histogram.effective_events
        return [
            Count(value=value, error=error, effective_events=n)
            for value, error, n in zip(*columns, strict=True)
        ]

    background, heavy = templates.background, [None] * len(templates.background)
    if HEAVY_FLAVOUR in background.varied and card.systematics.heavy_flavour:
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


def _data_fit(card: Card, fit: Fit, counts: np.ndarray, *, signal: bool = True) -> DataFit:
    random = random_stream(card.seed, "likelihood")
    return DataFit(fit, counts, random, card.likelihood.pseudo_experiments, signal=signal)


def _visible_fit(card: Card, binned: Binned, samples: Sequence[str]) -> FitToData:
    count = binned.visible_bins
    fit = _data_fit(card, Fit(binned.templates.first_bins(count)), binned.data[:count], signal=False)
    return FitToData(**_fit_record(card, fit, samples, None))


def _observed(card: Card, templates: Templates, counts: np.ndarray, samples: Sequence[str]) -> Observed:
    fit, parameter = _data_fit(card, Fit(templates), counts), card.analysis.signal_branching
    limits, (low, high) = fit.limits(), fit.strength_interval()
    best = fit.best[0]
    return Observed(
        strength=Estimate(value=best, error=high and ((high - low) / 2 if low else high - best)),
        strength_interval=(low, high),
        significance=Estimate(value=fit.significance()),
        limit=Estimate(value=limits.observed * parameter) if limits else NO_LIMIT,
        bands=_listed(limits.bands * parameter) if limits else [],
        **_fit_record(card, fit, samples, fit.impacts()),
    )


def _fit_record(
    card: Card, fit: DataFit, samples: Sequence[str], impacts: np.ndarray | None
) -> dict[str, Any]:
    model = fit.model

    def yields(events: np.ndarray, errors: np.ndarray) -> list[Yield]:
        return [
            Yield(samples=dict(zip(model.samples, own, strict=True)), background_error=error)
            for own, error in zip(events.T.tolist(), errors, strict=True)
        ]

    pulls = np.abs(fit.best - model.start(0))
    order = np.argsort(-(pulls if impacts is None else np.abs(impacts).max(axis=0)), kind="stable")
    columns = fit.data.counts[0], yields(*fit.yields(fitted=False)), yields(*fit.yields(fitted=True))
    return {
        "samples": list(samples),
        "bins": [
            FittedBin(data=round(n), prefit=pre, postfit=post) for n, pre, post in zip(*columns, strict=True)
        ],
        "goodness_of_fit_p": fit.goodness_of_fit(),
        "parameters": [
            FittedParameter(
                name=model.names[index],
                value=fit.best[index],
                error=math.sqrt(fit.covariance[index, index]),
                is_free=not model.is_pull[index],
                impact=None if impacts is None else (impacts[0, index], impacts[1, index]),
            )
            for index in order
            if index and (impacts is not None or pulls[index])
        ],
        "pseudo_experiments": card.likelihood.pseudo_experiments * fit.uses_toys,
    }
