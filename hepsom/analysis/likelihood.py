"""The likelihood of a run: rankings and bins from its design events, and templates from the others."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepsom.analysis.clusters import best_nodes
from hepsom.analysis.expectation import Expectation
from hepsom.analysis.map import TrainedMap
from hepsom.analysis.rankings import Ranking, Trainer, tag_cell
from hepsom.analysis.rows import feature_matrix
from hepsom.config.analysis import JET_VARIABLES
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.errors import ConfigError
from hepsom.records import Columns, concatenate_columns, take_rows
from hepsom.results.estimates import Estimate, rounded
from hepsom.som.classifier import SOMClassifier
from hepsom.stats.binning import best_starts, bin_of, slice_edges, supported_bins
from hepsom.stats.histogram import VARIED, Spectrum
from hepsom.stats.likelihood import Templates, workspace
from hepsom.stats.likelihood_results import LikelihoodResult, MethodResult
from hepsom.stats.sensitivity import by_luminosity, method_result
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder

log = logging.getLogger(__name__)

# Jets x features of one sample that the design holds in memory. Further events go to the result.
DESIGN_VALUES = 4_000_000
# Bins are cut to this many times the least events, so that few fall short on the other events.
MARGIN = 1.5
SCORED_ROWS = 500_000  # at a time


@dataclass(frozen=True)
class Fitted:
    result: LikelihoodResult | None
    workspace: dict[str, Any] | None = None
    classifier: SOMClassifier | None = None

    def write_files(self, folder: Folder) -> None:
        """Those of an earlier analysis are removed if this one has none."""
        if self.workspace:
            write_atomically(folder.workspace_file, json.dumps(self.workspace, indent=1).encode())
        else:
            folder.workspace_file.unlink(missing_ok=True)
        if self.classifier:
            self.classifier.save(folder.supervised_map_file)
        else:
            folder.supervised_map_file.unlink(missing_ok=True)


def fit_likelihood(
    card: Card,
    trained: TrainedMap,
    samples: Mapping[str, Expectation],
    variables: Mapping[str, Sequence[str]],
    obstacle: str | None,
    reference: Estimate,
) -> Fitted:
    """`reference` is S / sqrt(B) of the headline region's cuts."""
    settings = card.likelihood
    if not settings.enabled:
        return Fitted(None)
    if obstacle:
        return Fitted(LikelihoodResult(method=settings.method, reason=obstacle))
    used = {
        name: sample
        for name, sample in samples.items()
        if sample.yields.sample.role in ("signal", "background") and sample.events_per_weight
    }
    analysis = _Analysis(card, trained, used, {name: variables[name] for name in used})
    if reason := analysis.shortage():
        return Fitted(LikelihoodResult(method=settings.method, reason=reason))

    found = {method: analysis.result(method, reference) for method in analysis.methods}
    headline = found[settings.method]
    if headline.reason:
        return Fitted(LikelihoodResult(method=settings.method, reason=headline.reason))
    templates, _ = analysis.supported(settings.method)
    # Room for the limit at a hundredth of the luminosity.
    largest = max(100 * (headline.with_systematics.limit.value or 0) / card.analysis.signal_branching, 10)
    result = LikelihoodResult(
        method=settings.method,
        cuts=list(settings.cuts),
        features=[*card.features.names, *analysis.extra_features],
        reference=reference,
        methods=found,
        luminosities=by_luminosity(templates, card),
    )
    supervised = analysis.rankings.get("supervised_map")
    return Fitted(
        result, workspace(templates, largest_strength=largest), supervised.classifier if supervised else None
    )


@dataclass(frozen=True)
class _Analysis:
    card: Card
    trained: TrainedMap
    samples: Mapping[str, Expectation]
    variables: Mapping[str, Sequence[str]]

    @cached_property
    def extra_features(self) -> list[str]:
        """A feature table need not have the default ones. Any other unknown name is a mistake."""
        wanted = self.card.likelihood.extra_features
        self._require("extra_features", (name for name in wanted if name not in JET_VARIABLES))
        new = dict.fromkeys(name for name in wanted if name not in self.card.features.names)
        return [name for name in new if self._all_have(name)]

    @cached_property
    def methods(self) -> list[Method]:
        settings = self.card.likelihood
        if settings.method == "tag_counts":
            self._require("method", ("n_b", "n_c"))
        methods = dict.fromkeys((*settings.compare, settings.method))
        return [method for method in methods if method != "tag_counts" or self._has_tags]

    def shortage(self) -> str | None:
        self._require("cuts", (cut.variable for cut in self.card.likelihood.comparisons))
        for role, rows in (("signal", self._is_signal), ("background", ~self._is_signal)):
            if not self._design["weight"][rows].sum() > 0:
                return f"no {role} event is left to choose the bins; add events, or loosen likelihood.cuts"
        return None

    @cached_property
    def rankings(self) -> dict[Method, Ranking]:
        log.info("ranking %s ways of tagging jets for the likelihood", f"{len(self._is_signal):,}")
        trainer = Trainer(self.card, self.trained.som, self._design, self._is_signal)
        return {method: trainer.ranking(method) for method in self.methods}

    def supported(self, method: Method) -> tuple[Templates, np.ndarray]:
        """The templates and the edges, after any bin that fell short has joined its neighbour."""
        templates = self._templates[method]
        number = supported_bins(templates.background, self.card.likelihood.min_effective_events)
        return templates.merged(number), self._edges[method][np.diff(number) > 0]

    def result(self, method: Method, reference: Estimate) -> MethodResult:
        (templates, edges), ranking = self.supported(method), self.rankings[method]
        details: dict[str, object] = {"edges": edges.tolist()}
        if ranking.node_scores is not None:
            details["node_bins"] = bin_of(ranking.node_scores, edges).tolist()
        if ranking.classifier:
            details["relevance"] = rounded(ranking.classifier.relevance_)
        return method_result(templates, reference, self.card).model_copy(update=details)

    @property
    def _has_tags(self) -> bool:
        return self._all_have("n_b") and self._all_have("n_c")

    def _all_have(self, variable: str) -> bool:
        return all(variable in known for known in self.variables.values())

    def _require(self, key: str, names: Iterable[str]) -> None:
        for name in names:
            for sample, known in self.variables.items():
                if name not in known:
                    raise ConfigError(
                        f"likelihood.{key}: in sample {sample!r}, {unknown_name('column', name, known)}"
                    )

    def _design_share(self, sample: Expectation) -> float:
        most_jets = DESIGN_VALUES / (len(self.card.features.names) + len(self.extra_features))
        return min(
            self.card.likelihood.design_fraction, most_jets / max(sample.yields.sums.population.events, 1)
        )

    def _batches(self, sample: Expectation, *, design: bool) -> Iterator[Columns]:
        """What the rankings need, weighted to the events that the whole sample expects."""
        share = self._design_share(sample)
        low, high = (0, share) if design else (share, 1)
        for columns in sample.batches(low, high, self.card.likelihood.comparisons, varied=not design):
            matrix = feature_matrix(columns, self.card)
            extra = (_or_zero(columns[name]) for name in self.extra_features)
            yield {
                "event": columns["event"],
                "weight": columns["weight"] * ((sample.events_per_weight or 0) / (high - low)),
                "features": np.concatenate([matrix, *(x[:, None] for x in extra)], axis=1, dtype=np.float32),
                "node": best_nodes(self.trained, matrix),
                **(
                    {"tags": tag_cell(_or_zero(columns["n_b"]), _or_zero(columns["n_c"]))}
                    if self._has_tags
                    else {}
                ),
                **{name: values for name, values in columns.items() if name.startswith(VARIED)},
            }

    @cached_property
    def _design(self) -> Columns:
        batches, first_event = [], 0
        for sample in self.samples.values():
            for rows in self._batches(sample, design=True):
                is_signal = np.full(len(rows["event"]), sample.yields.sample.role == "signal")
                batches.append(rows | {"event": rows["event"] + first_event, "is_signal": is_signal})
            first_event += sample.manifest.generated
        return concatenate_columns(batches)

    @property
    def _is_signal(self) -> np.ndarray:
        return self._design["is_signal"]

    @cached_property
    def _edges(self) -> dict[Method, np.ndarray]:
        settings, found = self.card.likelihood, {}
        least = (
            MARGIN * settings.min_effective_events * settings.design_fraction / (1 - settings.design_fraction)
        )
        weights = {name: self._design[name] for name in ("event", "weight")}
        parts = [(take_rows(weights, rows), rows) for rows in (self._is_signal, ~self._is_signal)]
        for method, ranking in self.rankings.items():
            score = _scores(ranking, self._design)
            edges = slice_edges(score[self._is_signal], weights["weight"][self._is_signal])
            signal, background = (
                Spectrum.of(part, bin_of(score[rows], edges), len(edges) + 1) for part, rows in parts
            )
            found[method] = edges[best_starts(signal, background, settings.max_bins, least) - 1]
        return found

    @cached_property
    def _templates(self) -> dict[Method, Templates]:
        spectra: dict[Method, dict[str, Spectrum]] = {method: {} for method in self.methods}
        for name, sample in self.samples.items():
            for rows in self._batches(sample, design=False):
                for method, edges in self._edges.items():
                    found = Spectrum.of(
                        rows, bin_of(_scores(self.rankings[method], rows), edges), len(edges) + 1
                    )
                    spectra[method][name] = (
                        spectra[method][name] + found if name in spectra[method] else found
                    )
        signals = {name for name, sample in self.samples.items() if sample.yields.sample.role == "signal"}
        uncertainties = {name: sample.uncertainty for name, sample in self.samples.items()}
        return {method: Templates(by_sample, signals, uncertainties) for method, by_sample in spectra.items()}


def _or_zero(values: np.ndarray) -> np.ndarray:
    """A table may leave gaps in columns that are not its features. They count as an absent subjet's do."""
    return np.where(np.isfinite(values), values, 0)


def _scores(ranking: Ranking, rows: Columns) -> np.ndarray:
    starts = range(0, len(rows["event"]), SCORED_ROWS)
    pieces = (
        {name: values[start : start + SCORED_ROWS] for name, values in rows.items()} for start in starts
    )
    return np.concatenate([np.zeros(0), *map(ranking.score, pieces)])
