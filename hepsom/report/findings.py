"""What a report is written from."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hepsom.config.card import Card
from hepsom.report.table import Table, percent
from hepsom.results.analysis import Results
from hepsom.results.scan import ScanResult


@dataclass(frozen=True)
class Addendum:
    """What a client of the analysis adds to the report, to set it beside a published search."""

    heading: str = ""
    introduction: str = ""
    tables: dict[str, Table] = field(default_factory=dict)  # by the name of their files
    account: list[str] = field(default_factory=list)  # sentences under the headline
    cluster_names: dict[int, str] = field(default_factory=dict)  # by number
    map_scores: list[Any] = field(default_factory=list)  # a row of the table of the map's quality
    limits: dict[str, tuple[float, float]] = field(
        default_factory=dict
    )  # observed and expected, by experiment


@dataclass(frozen=True)
class Findings:
    results: Results
    scan: ScanResult | None = None
    addendum: Addendum = Addendum()

    @cached_property
    def card(self) -> Card:
        return Card.model_validate(self.results.provenance["card"])

    @property
    def parameter(self) -> str:
        """The parameter of interest, as a sentence names it."""
        return self.card.analysis.parameter or f"the {self.card.analysis.parameter_name}"

    @property
    def symbol(self) -> str:
        """The same, for a heading."""
        name = self.card.analysis.parameter_name
        return "BR" if re.match(r"BR\b|branching", name) else name

    def value(self, number: float) -> str:
        return percent(number) if self.symbol == "BR" else f"{number:g}"

    def at(self, number: float | None = None) -> str:
        """As in "BR = 0.05%". With no number, the card's value."""
        return (
            f"{self.symbol} = {self.value(self.card.analysis.signal_branching if number is None else number)}"
        )
