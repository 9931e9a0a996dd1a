"""The searches, repeated over seeds. A seed redraws the tags, every split of the events and every fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import hepsom
from hepsom.config.card import Card
from hepsom.report.findings import Findings
from hepsom.report.likelihood import METHOD_NAMES, luminosities
from hepsom.report.table import with_error
from hepsom.results.analysis import MethodResult, Results
from hepsom.results.estimates import Estimate, scaled
from hepsom.store.folder import Folder
from hpc.pages import Rows, copy_pictures

SEEDS = (1, 2, 3, 4, 5)
ALONE = ("likelihood.compare=[]", "likelihood.luminosities=[]")
SUPERVISED = (*ALONE, "likelihood.method=supervised_map")
LESSER_INPUTS = {
    "supervised map, the paper's 13 features": (*SUPERVISED, "likelihood.extra_features=[]"),
    "supervised map, those and M(bb)": (*SUPERVISED, 'likelihood.extra_features=["m_bb"]'),
    "tag counts in the M(bb) window": (
        *ALONE,
        "likelihood.method=tag_counts",
        'likelihood.cuts=["110 <= m_bb <= 140"]',
    ),
}
MAPS = {
    "Euclidean (default)": (),
    "Growing, `spread = 0.5`": ("map.spread=0.5",),
    "Cosine": ("map.metric=cosine",),
    "Mahalanobis": ("map.metric=mahalanobis",),
}
PICTURES = {"likelihood_maps": "likelihood_maps", "likelihood_reach": "reach"}


@dataclass(frozen=True)
class Bench:
    folder: Folder
    card: Card

    def analysed(self, seed: int, *overrides: str) -> Results:
        print("seed", seed, *overrides, flush=True)
        self.folder.write_card(self.card.with_overrides([f"seed={seed}", *overrides]))
        return hepsom.analyse(self.folder.root).results


def over_seeds(each: Sequence[Any], pick: Callable[[Any], Estimate | float], digits: int = 2) -> str:
    """The first seed's value with its error, and in brackets the range of all."""
    found = [pick(one) for one in each]
    values = [one.value if isinstance(one, Estimate) else one for one in found]
    first = with_error(found[0]) if isinstance(found[0], Estimate) else f"{found[0]:,.{digits}f}"
    return f"{first} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def methods_table(results: Sequence[Results], others: Iterable[tuple[str, list[MethodResult]]] = ()) -> Rows:
    rows: Rows = [
        ["Method", "Gain in S/sqrt(B)", "Z", "Z, systematics", "Limit, 1e-3", "Limit, systematics, 1e-3"]
    ]
    rows.append(
        ["SR-II cuts", "1", results[0].regions["SR-II"].expected.significances[0].statistical, "", "", ""]
    )
    usual = [
        (METHOD_NAMES[name], [one.likelihood.methods[name] for one in results])
        for name in results[0].likelihood.methods
    ]
    for name, each in (*usual, *others):
        columns = (
            lambda one: one.gain,
            lambda one: one.statistical.significance,
            lambda one: one.with_systematics.significance,
            lambda one: scaled(one.statistical.limit, 1e3),
            lambda one: scaled(one.with_systematics.limit, 1e3),
        )
        rows.append([name, *(over_seeds(each, pick) for pick in columns)])
    return rows


def headline(results: Results) -> MethodResult:
    return results.likelihood.methods[results.likelihood.method]


def paper(bench: Bench) -> dict[str, Rows]:
    results, lesser = [], {name: [] for name in LESSER_INPUTS}
    for seed in SEEDS:
        results.append(bench.analysed(seed, "likelihood.luminosities=[]"))
        for name, overrides in LESSER_INPUTS.items():
            lesser[name].append(headline(bench.analysed(seed, *overrides)))
    return {"paper_methods": methods_table(results, lesser.items())}


def reach(bench: Bench) -> dict[str, Rows]:
    results = []
    for seed in SEEDS:
        results.append(bench.analysed(seed))
        if seed == SEEDS[0]:
            hepsom.report(bench.folder.root)
            copy_pictures(bench.folder, PICTURES)
    first = results[0]
    by_luminosity = luminosities(Findings(first))
    return {
        "reach_yields": yields_table(first),
        "reach_methods": methods_table(results),
        "reach_luminosities": [row[:7] for row in (by_luminosity.headings, *by_luminosity.rows)],
    }


def yields_table(results: Results) -> Rows:
    best = headline(results).bins[-3:]
    rows: Rows = [
        ["Sample", "Preselected jets simulated", "Events preselected", "In SR-II", "In the three best bins"]
    ]
    for name, sample in results.samples.items():
        if name in best[0].samples:
            factor = (
                results.provenance["card"]["analysis"]["signal_branching"] if sample.role == "signal" else 1
            )
            counts = [one.samples[name] for one in best]
            in_best = Estimate(
                value=sum(it.value for it in counts), error=sum(it.error**2 for it in counts) ** 0.5
            )
            passing, in_region = (
                scaled(sample.cut_flow.met, sample.produced.value * factor),
                sample.regions["SR-II"].expected,
            )
            rows.append([sample.label, passing.events, passing, scaled(in_region, factor), in_best])
    shares = [
        sum(it.heavy_flavour_share * it.background.value for it in bins)
        / sum(it.background.value for it in bins)
        for bins in (headline(results).bins, best)
    ]
    return [*rows, ["Background with two true b subjets", "", f"{shares[0]:.1%}", "", f"{shares[1]:.0%}"]]


def maps(bench: Bench) -> dict[str, Rows]:
    rows: Rows = [["Map", "Nodes", "Topographic error, %", "Gain in S/sqrt(B)"]]
    for name, overrides in MAPS.items():
        results = [bench.analysed(seed, *overrides, *ALONE, "likelihood.method=map") for seed in SEEDS[:3]]
        rows.append(
            [
                name,
                over_seeds(results, lambda one: len(one.map.u_matrix) - len(one.map.unborn_nodes), 0),
                over_seeds(results, lambda one: 100 * one.map.topographic_error[-1], 1),
                over_seeds(results, lambda one: headline(one).gain),
            ]
        )
    return {"maps": rows}
