"""Cuts on columns, the preselection, and the one cut flow."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hepsom.config.analysis import COMPARISONS, Comparison
from hepsom.config.card import Card
from hepsom.errors import ConfigError
from hepsom.stats.histogram import BinContent, Histogram

LEPTON, MET = 1, 2  # a jet's bin is the sum of those that it passes


def passes_cuts(columns: Mapping[str, np.ndarray], cuts: Sequence[Comparison]) -> np.ndarray:
    """A row whose variable is NaN fails."""
    passes = np.ones(len(columns["weight"]), dtype=bool)
    for variable, sign, value in cuts:
        passes &= COMPARISONS[sign](columns[variable], value)
        if sign == "!=":
            passes &= ~np.isnan(columns[variable])
    return passes


def preselection_cuts(card: Card, sample: str, columns: Container[str]) -> list[Comparison]:
    """Those that a sample with these columns must pass. A cut of 0 is no cut."""
    cuts = [Comparison(name, ">=", value) for name, value in card.preselection if value]
    lacking = [cut.variable for cut in cuts if cut.variable not in columns]
    if lacking and not card.analysis.tables_are_preselected:
        raise ConfigError(
            f"preselection.{lacking[0]}: sample {sample!r} has no column {lacking[0]!r}. Set that cut to "
            "0 or, if such tables have passed it already, set analysis.tables_are_preselected = true"
        )
    return [cut for cut in cuts if cut.variable in columns]


@dataclass(frozen=True)
class CutCounts:
    """Jets by the cuts of the preselection that they pass."""

    histogram: Histogram

    @classmethod
    def of(cls, card: Card, sample: str, columns: Mapping[str, np.ndarray]) -> "CutCounts":
        passed = np.full(len(columns["weight"]), LEPTON + MET)
        for cut in preselection_cuts(card, sample, columns):
            passed -= ~passes_cuts(columns, [cut]) * (MET if cut.variable == "met" else LEPTON)
        return cls(Histogram.fill(passed, 4, columns["weight"]))

    def __add__(self, other: "CutCounts") -> "CutCounts":
        return CutCounts(self.histogram + other.histogram)

    @property
    def jet(self) -> BinContent:
        return self.histogram.content()

    @property
    def lepton(self) -> BinContent:
        return self.histogram.content([LEPTON, LEPTON + MET])

    @property
    def met_alone(self) -> BinContent:
        return self.histogram.content([MET, LEPTON + MET])

    @property
    def preselected(self) -> BinContent:
        return self.histogram.content([LEPTON + MET])
