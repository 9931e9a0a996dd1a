"""The paper's Tables 3 and 5 to 9 in its own convention, with its numbers beside ours where they compare."""

from hepsom.config.card import Card
from hepsom.paper import published
from hepsom.report.cut_and_count import counted_samples, sigma
from hepsom.report.findings import Addendum, Findings
from hepsom.report.table import Table, percent
from hepsom.results.analysis import Results
from hepsom.results.estimates import scaled
from hepsom.results.scan import ScanResult

PUBLISHED = "published"
TABLE_NAMES = ("walk", "table3", "table5", "table6", "table7", "table8", "table9")


def findings_of(results: Results, scan: ScanResult | None = None) -> Findings:
    """With what the paper adds, for a card that asks for it, and the experiments' limits on its parameter."""
    card = Card.model_validate(results.provenance["card"])
    limits = published.EXPERIMENTS if card.analysis.parameter == published.PARAMETER else {}
    if not published.applies_to(card):
        return Findings(results, scan, Addendum(limits=limits))
    by_region = (region_yields(results, number, region) for number, region in enumerate(published.YIELDS, 6))
    tables = walk(results), cluster_shares(results), production(results), *by_region, significance(results)
    scores = (
        len(published.CLUSTERS),
        published.SILHOUETTE,
        published.DAVIES_BOULDIN,
        published.TOPOGRAPHIC_ERROR * 100,
    )
    addendum = Addendum(
        heading="The paper's tables",
        introduction="Counted as arXiv:2503.09247 counts, for comparison, with its numbers in italics. The "
        'yields to quote are those under "The search".',
        tables=dict(zip(TABLE_NAMES, tables, strict=True)),
        account=_account(results),
        cluster_names={own.number: own.paper_name for own in results.map.clusters if own.paper_name},
        map_scores=["The paper's map", *scores] if results.comparable_with_paper else [],
        limits=limits,
    )
    return Findings(results, scan, addendum)


def _has_paper_samples(results: Results) -> bool:
    """Whether the paper's convention is of any interest. It has no meaning for backgrounds that it lacks."""
    backgrounds = {name for name, sample in results.samples.items() if sample.role == "background"}
    return not published.SIGNALS.isdisjoint(results.samples) and backgrounds <= published.BACKGROUNDS


def _account(results: Results) -> list[str]:
    name = results.headline_region
    totals = results.regions[name].paper_convention if name else None
    sentences = ["W + jets and ttH are not simulated."] if results.comparable_with_paper else []
    if name and totals and (z := totals.significances[0]).statistical.value and _has_paper_samples(results):
        theirs = published.TOTALS[name][2].get(z.branching) if name in published.TOTALS else None
        beside = f" (published: {theirs:g})" if theirs and results.comparable_with_paper else ""
        sentences.append(
            "In the paper's convention, which omits the selection efficiency: "
            f"{sigma(z.statistical)}{beside}."
        )
    return sentences


def walk(results: Results) -> Table:
    table = Table(
        f"From the paper's convention to ours in {results.headline_region}",
        "Each line adds one correction to those above it. The paper's convention counts every produced event "
        "as if it had passed the jet, lepton and MET cuts.",
        ["Step", "S", "B", "Z"],
    )
    if results.comparable_with_paper and results.headline_region in published.TOTALS:
        signal, background, by_branching = published.TOTALS[results.headline_region]
        branching = results.regions[results.headline_region].expected.significances[0].branching
        table.add("As published", signal * branching, background, by_branching.get(branching), published=True)
    for step in results.walk if _has_paper_samples(results) else ():
        table.add(step.change, step.signal, step.background, step.significance)
    return table


def cluster_shares(results: Results) -> Table:
    table = Table(
        "Table 3: cluster efficiencies",
        "Per cent of jets, summed over our clusters that match each of the paper's. An empty cell has no "
        "match.",
        ["Sample", *published.CLUSTERS],
    )
    for name, sample in results.samples.items():
        if shares := sample.projection.paper_cluster_shares:
            table.add(
                sample.label, *(scaled(shares[c], 100) if c in shares else None for c in published.CLUSTERS)
            )
            if results.comparable_with_paper and name in published.CLUSTER_SHARES:
                table.add(PUBLISHED, *map(float, published.CLUSTER_SHARES[name]), published=True)
    return table


def production(results: Results) -> Table:
    table = Table(
        "Table 5: cross sections",
        f"Events are at {results.luminosity:g}/fb for one lepton flavour and one assignment of ttbar's "
        "hadronic top, a signal's at BR = 100%.",
        ["Sample", "Generated", "Cross section, fb", "Branching ratios", "Events"],
    )
    for name, sample in results.samples.items():
        table.add(
            sample.label,
            sample.generated,
            sample.cross_section_fb,
            sample.paper_branching_ratio,
            sample.produced_paper_convention,
        )
        if results.comparable_with_paper and name in published.PRODUCTION:
            cross_section, events = map(float, published.PRODUCTION[name])
            table.add(PUBLISHED, None, cross_section, None, events, published=True)
    return table


def region_yields(results: Results, number: int, region: str) -> Table:
    table = Table(
        f"Table {number}: {region} in the paper's convention",
        "Table 5's events times the share of preselected jets in the region; signals at BR = 100%.",
        ["Sample", *published.CLUSTERS, "All clusters"],
    )
    if region not in results.regions or not _has_paper_samples(results):
        return table
    for name, sample in counted_samples(results).items():
        if not sample.factorised:
            ours = sample.regions[region]
            table.add(
                sample.label,
                *map(ours.paper_convention_by_cluster.get, published.CLUSTERS),
                ours.paper_convention,
            )
            if results.comparable_with_paper and (theirs := published.YIELDS[region].get(name)):
                cells = (float(theirs[c]) if c in theirs else None for c in published.CLUSTERS)
                table.add(PUBLISHED, *cells, float(sum(theirs.values())), published=True)
    return table


def significance(results: Results) -> Table:
    table = Table(
        "Table 9: significance in the paper's convention",
        "For comparison only: these yields hold no selection efficiency, so they overstate the reach. "
        "S is at BR = 100%.",
        ["Region", "BR", "S", "B", "Z", f"Z, {percent(results.background_systematic)} systematic"],
    )
    for name, region in results.regions.items() if _has_paper_samples(results) else ():
        totals = region.paper_convention
        assert totals
        for z in sorted(totals.significances, key=lambda z: -z.branching):
            table.add(
                name, percent(z.branching), totals.signal, totals.background, z.statistical, z.with_systematic
            )
            if results.comparable_with_paper and name in published.TOTALS:
                signal, background, by_branching = published.TOTALS[name]
                if z.branching in by_branching:
                    numbers = float(signal), background, by_branching[z.branching]
                    table.add(PUBLISHED, percent(z.branching), *numbers, None, published=True)
    return table
