"""Signal against background: totals, significances, and the walk from the paper's convention to ours."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hepsom.analysis.yields import Yields
from hepsom.config.analysis import Analysis
from hepsom.config.samples import Role
from hepsom.results.analysis import RegionResult, Significance, Step, Totals
from hepsom.results.estimates import Count, Estimate
from hepsom.stats.counting import scaled, total
from hepsom.stats.significance import asimov_significance

Convention = Callable[[Yields], Count]


@dataclass(frozen=True)
class Search:
    samples: Mapping[str, Yields]
    missing: Mapping[str, Role]  # samples of the card that were not made
    settings: Analysis

    def in_region(self, region: str) -> RegionResult:
        bound = self._bound(region)
        return RegionResult(
            cuts=list(self.settings.regions[region]),
            expected=self._totals(_expected(region), bound, with_factorised=True),
            paper_convention=self._totals(_as_in_paper(region), None, with_factorised=False),
        )

    def obstacle(self) -> str | None:
        """Why not even all preselected jets could support a significance, if they could not."""

        def everything(sample: Yields) -> Count:
            return sample.expected(sample.sums.population)

        unnormalised = self._sum("background", everything, with_factorised=True).reason
        return unnormalised or self._objection(
            *(self._sum(role, everything, with_factorised=False) for role in ("signal", "background"))
        )

    def signal_over_root_background(self, region: str | None) -> Estimate:
        if region is None:
            return Estimate(reason="there is no signal region")
        signal, background = (
            self._sum(role, _expected(region), with_factorised=True) for role in ("signal", "background")
        )
        if reason := self._objection(signal, background):
            return Estimate(reason=reason)
        s, b = signal.value or 0, background.value or 0
        value = s * self.settings.signal_branching / math.sqrt(b)
        return Estimate(
            value=value, error=value * math.hypot((signal.error or 0) / s, (background.error or 0) / b / 2)
        )

    def walk(self, region: str, tagger: str) -> list[Step]:
        """The paper's way of counting, and then one correction at a time."""
        expected, as_in_paper = _expected(region), _as_in_paper(region)

        def with_fitted_tagger(sample: Yields) -> Count:
            sums = sample.sums.regions[region]
            return sample.paper_convention(sample.never_certain(sums.fitted_tagger or sums.total))

        def with_jet_cuts(sample: Yields) -> Count:
            jet = sample.jet_efficiency
            return jet if jet.value is None else scaled(as_in_paper(sample), jet.value, jet.error or 0)

        def with_one_flavour(sample: Yields) -> Count:
            return scaled(expected(sample), 1 / sample.multiplicity.lepton_flavours)

        def with_one_assignment(sample: Yields) -> Count:
            return scaled(with_one_flavour(sample), 1 / sample.multiplicity.assignments)

        steps = []
        if any(sample.sums.regions[region].fitted_tagger for sample in self.samples.values()):
            steps.append(self._step("The paper's convention, table3 tagger", with_fitted_tagger))
        steps += [
            self._step(f"The paper's convention, {tagger} tagger", as_in_paper),
            self._step("Efficiency of the jet cuts", with_jet_cuts),
            self._step("Efficiency of the lepton and MET cuts", with_one_assignment),
        ]
        counted = [sample.multiplicity for sample in (self._of("signal") | self._of("background")).values()]
        if any(sample.assignments > 1 for sample in counted):
            steps.append(self._step("Both assignments of ttbar's hadronic top", with_one_flavour))
        if any(sample.lepton_flavours > 1 for sample in counted):
            steps.append(self._step("Electrons as well as muons", expected))
        estimated = (name for name, sample in self._of("background").items() if sample.sums.factorised)
        if names := [name for name in estimated if self.samples[name].sums.preselected.events]:
            steps.append(self._step(f"Estimate of {', '.join(names)}", expected, with_factorised=True))
        systematic = self.settings.background_systematic
        change = f"{systematic * 100:g}% systematic on the background"
        return [*steps, self._step(change, expected, with_factorised=True, systematic=systematic)]

    def _step(
        self, change: str, count: Convention, with_factorised: bool = False, systematic: float = 0
    ) -> Step:
        signal = scaled(self._sum("signal", count, with_factorised), self.settings.signal_branching)
        background = self._sum("background", count, with_factorised)
        return Step(
            change=change,
            signal=Estimate(value=signal.value, error=signal.error, reason=signal.reason),
            background=Estimate(value=background.value, error=background.error, reason=background.reason),
            significance=self._significance(signal, background, systematic),
        )

    def _totals(self, count: Convention, bound: float | None, with_factorised: bool) -> Totals:
        signal = self._sum("signal", count, with_factorised)
        background = self._sum("background", count, with_factorised)
        direct = self._sum("background", count, with_factorised=False)
        significances = []
        for branching in dict.fromkeys((self.settings.signal_branching, *self.settings.other_branchings)):
            some = scaled(signal, branching)
            significances.append(
                Significance(
                    branching=branching,
                    statistical=self._significance(some, background),
                    with_systematic=self._significance(some, background, self.settings.background_systematic),
                    with_bounds=Estimate(reason="no background is bounded")
                    if bound is None
                    else self._significance(some, direct, unseen=bound),
                )
            )
        return Totals(signal=signal, background=background, significances=significances)

    def _of(self, role: Role) -> dict[str, Yields]:
        return {name: sample for name, sample in self.samples.items() if sample.sample.role == role}

    def _sum(self, role: Role, count: Convention, with_factorised: bool) -> Count:
        if lacking := [name for name, its_role in self.missing.items() if its_role == role]:
            remedy = "generate each, or drop it with samples.NAME.enabled=false"
            return Count(reason=f"the folder lacks {', '.join(lacking)}; {remedy}")
        counts = []
        for name, sample in self._of(role).items():
            if with_factorised or not sample.sums.factorised:
                found = count(sample)
                counts.append(
                    Count(reason=f"sample {name}: {found.reason}") if found.value is None else found
                )
        return total(counts) if counts else Count(reason=f"no {role} sample gives a yield")

    def _bound(self, region: str) -> float | None:
        bounds = [sample.bounds(region) for sample in self._of("background").values()]
        return sum(found.independent_jet for found in bounds if found) if any(bounds) else None

    def _significance(
        self, signal: Count, background: Count, systematic: float = 0, unseen: float = 0
    ) -> Estimate:
        if reason := self._objection(signal, background):
            return Estimate(reason=reason)
        s, b = signal.value or 0, (background.value or 0) + unseen

        def z(s: float, b: float) -> float:
            return asimov_significance(s, b, systematic * b)

        # First-order propagation, with slopes from a small relative step.
        value, step = z(s, b), 1e-6
        from_signal = (z(s * (1 + step), b) - value) / (s * step) * (signal.error or 0)
        from_background = (z(s, b * (1 + step)) - value) / (b * step) * (background.error or 0)
        return Estimate(value=value, error=math.hypot(from_signal, from_background))

    def _objection(self, signal: Count, background: Count) -> str | None:
        """Why these yields cannot support a significance, if they cannot."""
        least = self.settings.min_effective_events
        for count in (background, signal):
            if count.value is None:
                return count.reason
        for name, sample in self._of("background").items():
            passing = sample.sums.preselected.effective_events
            if passing < least and not sample.sums.factorised:
                return f"{name} has {_too_few(passing, least)} after the preselection"
        for role, count in (("background", background), ("signal", signal)):
            if (count.value or 0) <= 0 or (count.error and count.effective_events < least):
                return f"the {role} rests on {_too_few(count.effective_events, least)}"
        return None


def _expected(region: str) -> Convention:
    return lambda sample: sample.expected(sample.never_certain(sample.sums.regions[region].total))


def _as_in_paper(region: str) -> Convention:
    return lambda sample: sample.paper_convention(sample.never_certain(sample.sums.regions[region].total))


def _too_few(events: float, least: float) -> str:
    """Rounded down, so that a number below the limit never reads as the limit."""
    return f"only {math.floor(events * 10 + 1e-9) / 10:g} of the {least:g} effective events needed"
