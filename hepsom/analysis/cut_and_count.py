"""Signal against background in the card's regions: totals and significances."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hepsom.analysis.yields import Yields
from hepsom.config.card import Card
from hepsom.config.samples import Role
from hepsom.results.analysis import RegionResult, Significance, Totals
from hepsom.results.estimates import Count, Estimate, scaled, total
from hepsom.stats.significance import asimov_significance

Counting = Callable[[Yields], Count]


def in_region(region: str) -> Counting:
    return lambda sample: sample.expected(sample.in_region(region))


@dataclass(frozen=True)
class CutAndCount:
    card: Card
    samples: Mapping[str, Yields]  # those of the card that the folder holds
    hypothesis: int = 0  # which of the card's is the signal

    def region_result(self, region: str) -> RegionResult:
        bounds = [sample.bounds(region) for sample in self.with_role("background").values()]
        bound = sum(limits.independent_jet for limits in bounds if limits) if any(bounds) else None
        return RegionResult(
            cuts=list(self.card.analysis.regions[region]), expected=self.totals(in_region(region), bound)
        )

    def obstacle(self) -> str | None:
        """Why not even all preselected jets could support a significance, if they could not."""

        def everything(sample: Yields) -> Count:
            return sample.expected(sample.population)

        direct = (self.sum("signal", everything, False), self.sum("background", everything, False))
        return self.sum("background", everything).reason or self.objection(*direct)

    def signal_over_root_background(self, totals: Totals | None) -> Estimate:
        if totals is None:
            return Estimate(reason="there is no signal region")
        signal, background = totals.signal, totals.background
        if reason := self.objection(signal, background):
            return Estimate(reason=reason)
        s, b = signal.value or 0, background.value or 0
        value = s * self.card.analysis.signal_branching / math.sqrt(b)
        return Estimate(
            value=value, error=value * math.hypot((signal.error or 0) / s, (background.error or 0) / b / 2)
        )

    def totals(self, count: Counting, bound: float | None = None, with_factorised: bool = True) -> Totals:
        """`bound` is an upper limit on the factorised backgrounds."""
        settings = self.card.analysis
        signal, background = self.sum("signal", count), self.sum("background", count, with_factorised)
        direct, significances = self.sum("background", count, with_factorised=False), []
        for value in dict.fromkeys((settings.signal_branching, *settings.other_branchings)):
            at_value = scaled(signal, value)
            significances.append(
                Significance(
                    branching=value,
                    statistical=self.significance(at_value, background),
                    with_systematic=self.significance(at_value, background, settings.background_systematic),
                    with_bounds=Estimate(reason="no background is bounded")
                    if bound is None
                    else self.significance(at_value, direct, unseen=bound),
                )
            )
        return Totals(signal=signal, background=background, significances=significances)

    def names(self, role: Role) -> list[str]:
        hypotheses = self.card.hypotheses
        return (
            hypotheses[self.hypothesis].samples
            if role == "signal" and hypotheses
            else self.card.with_role(role)
        )

    def with_role(self, role: Role) -> dict[str, Yields]:
        return {name: self.samples[name] for name in self.names(role) if name in self.samples}

    def sum(self, role: Role, count: Counting, with_factorised: bool = True) -> Count:
        if lacking := [name for name in self.names(role) if name not in self.samples]:
            remedy = "generate each, or drop it with samples.NAME.enabled=false"
            return Count(reason=f"the folder lacks {', '.join(lacking)}; {remedy}")
        counts = []
        for name, sample in self.with_role(role).items():
            if with_factorised or not sample.factorised:
                own = count(sample)
                counts.append(Count(reason=f"sample {name}: {own.reason}") if own.value is None else own)
        return total(counts) if counts else Count(reason=f"no {role} sample gives a yield")

    def significance(
        self, signal: Count, background: Count, systematic: float = 0, unseen: float = 0
    ) -> Estimate:
        if reason := self.objection(signal, background):
            return Estimate(reason=reason)
        s, b = signal.value or 0, (background.value or 0) + unseen

        def z(s: float, b: float) -> float:
            return asimov_significance(s, b, systematic * b)

        # First-order propagation, with slopes from a small relative step.
        value, step = z(s, b), 1e-6
        from_signal = (z(s * (1 + step), b) - value) / (s * step) * (signal.error or 0)
        from_background = (z(s, b * (1 + step)) - value) / (b * step) * (background.error or 0)
        return Estimate(value=value, error=math.hypot(from_signal, from_background))

    def objection(self, signal: Count, background: Count) -> str | None:
        """Why these yields cannot support a significance, if they cannot."""
        least = self.card.analysis.min_effective_events
        for count in (background, signal):
            if count.value is None:
                return count.reason
        for name, sample in self.with_role("background").items():
            passing = sample.counts.preselected.effective_events
            if passing < least and not sample.factorised:
                return f"{name} has {_too_few(passing, least)} after the preselection"
        for role, count in (("background", background), ("signal", signal)):
            if (count.value or 0) <= 0 or (count.error and count.effective_events < least):
                return f"the {role} rests on {_too_few(count.effective_events, least)}"
        return None


def _too_few(events: float, least: float) -> str:
    """Rounded down, so that a number below the limit never reads as the limit."""
    return f"only {math.floor(events * 10 + 1e-9) / 10:g} of the {least:g} effective events needed"
