"""The likelihood's part in an analysis, for each signal hypothesis: its tasks, its fills and its files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from hepsom.analysis.cross_fit import CrossFit, SplitSample, cross_fit, fitted_rows, inputs_and_methods
from hepsom.analysis.cut_and_count import CutAndCount
from hepsom.analysis.data import count_events, data_rows
from hepsom.analysis.likelihood import Binned, fit_likelihood
from hepsom.analysis.map import MapPlacement
from hepsom.analysis.rows import Batch
from hepsom.analysis.sums import Fill, Sums
from hepsom.analysis.variations import Binning, expected_events, varied_histograms
from hepsom.analysis.yields import Yields
from hepsom.config.analysis import Tagging
from hepsom.config.card import Card
from hepsom.config.searches import Method
from hepsom.errors import ConfigError
from hepsom.results.analysis import LikelihoodResult, Totals
from hepsom.som.grid import Grid
from hepsom.stats.templates import Templates
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.work import add_up

if TYPE_CHECKING:
    from hepsom.cluster.session import Cluster


@dataclass(eq=False)
class Likelihoods:
    """Use it in this order: `spool` after the first pass, `rank`, `fills` in the second pass, and `fit`."""

    card: Card
    staging: Folder
    cluster: "Cluster"
    in_process: bool
    _splits: dict[str, SplitSample] = field(default_factory=dict)
    # By the number of the hypothesis: each method's bins, or why there are none.
    _ranked: dict[int, dict[Method, CrossFit]] = field(default_factory=dict)
    _reasons: dict[int, str] = field(default_factory=dict)

    def spool(self, sample: Yields) -> None:
        split = SplitSample.spool(sample, self.staging.root)
        if split.events_per_weight:
            self._splits[sample.manifest.sample] = split

    def rank(self, samples: Mapping[str, Yields], grid: Grid, placement: MapPlacement) -> None:
        """`samples` are all that will be put in the bins."""
        card, calls, owners = self.card, [], []
        inputs, methods = inputs_and_methods(card, list(samples.values()))
        if card.likelihood.method not in methods:
            raise ConfigError("likelihood.method: tag_counts needs `n_b` and `n_c` in the data too")
        for number in range(len(card.hypotheses)):
            if obstacle := CutAndCount(card, samples, number).obstacle():
                self._reasons[number] = obstacle
                continue
            splits = [
                replace(self._splits[name], reader=replace(self._splits[name].reader, placement=placement))
                for name in self._fitted(number)
            ]
            wanted = [card.likelihood.method] if number else methods
            tasks = 1 if self.in_process else min(self.cluster.workers, len(wanted))
            calls += [partial(cross_fit, splits, grid, inputs, wanted[task::tasks]) for task in range(tasks)]
            owners += [number] * tasks
        outcomes = self.cluster.map("rankings", calls, in_process=self.in_process)
        for number, outcome in zip(owners, outcomes, strict=True):
            if isinstance(outcome, str):
                self._reasons[number] = outcome
            else:
                both = self._ranked.get(number, {}) | outcome
                self._ranked[number] = {method: both[method] for method in methods if method in both}

    @property
    def cross_fits(self) -> list[CrossFit]:
        """Of the card's method, for each hypothesis that has bins."""
        return [by_method[self.card.likelihood.method] for by_method in self._ranked.values()]

    def fills(self, name: str) -> list[Fill]:
        """They give `templates`, by hypothesis and method. The data's are plain counts."""
        is_data, replaced = self.card.sample(name).role == "data", self.card.alternatives.get(name, name)
        binnings = {
            _key(number, method): Binning(own.bin_of, own.bins)
            for number, by_method in self._ranked.items()
            if is_data or replaced in self._fitted(number)
            for method, own in by_method.items()
        }
        tagging = self._splits[replaced].tagging if replaced in self._splits else self.card.tagging
        return [partial(_fill_templates, tagging, binnings)] if binnings else []

    def fit(
        self,
        samples: Mapping[str, Yields],
        headlines: Sequence[Totals | None],
        data: Sequence[str],
        unblind: bool,
    ) -> list[LikelihoodResult]:
        """One for each hypothesis, given its totals in the headline region. Writes the files too."""
        card, method = self.card, self.card.likelihood.method
        if not (card.hypotheses and card.with_role("background")):
            reason = f"no {'background' if card.hypotheses else 'signal'} sample gives a yield"
            return [LikelihoodResult(method=method, reason=reason)] * max(len(card.hypotheses), 1)
        calls = [
            partial(
                fit_likelihood,
                card,
                {name: self._binned(samples, number, own, data) for name, own in by_method.items()},
                CutAndCount(card, samples, number).signal_over_root_background(headlines[number]),
                data,
                luminosities=number == 0,
                unblind=unblind,
            )
            for number, by_method in self._ranked.items()
        ]
        outcomes = self.cluster.map("fits", calls, in_process=self.in_process or len(calls) == 1)
        fitted = dict(zip(self._ranked, outcomes, strict=True))
        self._write({number: workspace for number, (_, workspace) in fitted.items() if workspace})
        left_out = [name for name in card.with_role("background") if name not in self._splits]
        return [
            fitted[number][0].model_copy(update={"left_out": left_out})
            if number in fitted
            else LikelihoodResult(method=method, reason=self._reasons[number])
            for number in range(len(card.hypotheses))
        ]

    def _fitted(self, number: int) -> list[str]:
        """In the card's order."""
        wanted = {*self.card.hypotheses[number].samples, *self.card.with_role("background")}
        return [name for name in self.card.samples if name in wanted and name in self._splits]

    def _binned(
        self, samples: Mapping[str, Yields], number: int, own: CrossFit, data: Sequence[str]
    ) -> Binned:
        card, key, names = self.card, _key(number, own.method), self._fitted(number)
        templates = Templates(
            expected_events(samples, names, lambda sums: sums["templates"][key]),
            set(card.hypotheses[number].samples),
            {name: samples[name].uncertainty for name in names},
            card.systematics.floating if card.systematics.enabled else {},
        )
        counts = add_up(samples[name].sums["templates"][key] for name in data) if data else None
        return Binned(own, templates, counts, card.likelihood.min_effective_events)

    def _write(self, workspaces: Mapping[int, dict[str, Any]]) -> None:
        hypotheses = self.card.hypotheses
        if len(hypotheses) > 1:
            by_label = {hypotheses[number].label: workspace for number, workspace in workspaces.items()}
            write_atomically(self.staging.point_workspaces_file, json.dumps(by_label).encode())
        if 0 in workspaces:
            write_atomically(self.staging.workspace_file, json.dumps(workspaces[0], indent=1).encode())
            supervised = self._ranked[0].get("supervised_map")
            if supervised and (classifier := supervised.rankings[0].classifier):
                classifier.save(self.staging.supervised_map_file)


def _key(number: int, method: Method) -> str:
    return f"{number} {method}"


def _fill_templates(tagging: Tagging, binnings: Mapping[str, Binning], batch: Batch) -> Sums:
    if batch.reader.role == "data":
        rows = data_rows(batch)
        return Sums(
            templates=count_events(rows.take(rows.passes(batch.card.likelihood.comparisons)), binnings)
        )
    return Sums(templates=Sums(varied_histograms(batch, partial(fitted_rows, tagging=tagging), binnings)))
