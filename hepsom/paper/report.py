"""The paper's Tables 3 and 5 to 9 in its own convention, with its numbers beside ours where they compare."""

from hepsom.paper import published as paper
from hepsom.report.cut_and_count import counted_samples, has_paper_samples
from hepsom.report.numbers import percent, times
from hepsom.report.table import Table
from hepsom.results.analysis import Results

PUBLISHED = "published"


def cluster_shares(results: Results) -> Table:
    table = Table(
        "Table 3: cluster efficiencies",
        "Per cent of jets, summed over our clusters that match each of the paper's. An empty cell has no "
        "match.",
        ["Sample", *paper.CLUSTERS],
    )
    for name, sample in results.samples.items():
        if shares := sample.projection.paper_cluster_shares:
            table.add(sample.label, *(times(shares[c], 100) if c in shares else None for c in paper.CLUSTERS))
            if results.comparable_with_paper and name in paper.CLUSTER_SHARES:
                table.add(PUBLISHED, *map(float, paper.CLUSTER_SHARES[name]), published=True)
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
        if results.comparable_with_paper and name in paper.PRODUCTION:
            cross_section, events = map(float, paper.PRODUCTION[name])
            table.add(PUBLISHED, None, cross_section, None, events, published=True)
    return table


def region_yields(results: Results, number: int, region: str) -> Table:
    table = Table(
        f"Table {number}: {region} in the paper's convention",
        "Table 5's events times the share of preselected jets in the region; signals at BR = 100%.",
        ["Sample", *paper.CLUSTERS, "All clusters"],
    )
    if region not in results.regions or not has_paper_samples(results):
        return table
    for name, sample in counted_samples(results).items():
        if not sample.factorised:
            ours = sample.regions[region]
            table.add(
                sample.label,
                *map(ours.paper_convention_by_cluster.get, paper.CLUSTERS),
                ours.paper_convention,
            )
            if results.comparable_with_paper and (theirs := paper.YIELDS[region].get(name)):
                cells = (float(theirs[c]) if c in theirs else None for c in paper.CLUSTERS)
                table.add(PUBLISHED, *cells, float(sum(theirs.values())), published=True)
    return table


def significance(results: Results) -> Table:
    table = Table(
        "Table 9: significance in the paper's convention",
        "For comparison only: these yields hold no selection efficiency, so they overstate the reach. "
        "S is at BR = 100%.",
        ["Region", "BR", "S", "B", "Z", f"Z, {percent(results.background_systematic)} systematic"],
    )
    for name, region in results.regions.items() if has_paper_samples(results) else ():
        totals = region.paper_convention
        for z in sorted(totals.significances, key=lambda z: -z.branching):
            table.add(
                name, percent(z.branching), totals.signal, totals.background, z.statistical, z.with_systematic
            )
            if results.comparable_with_paper and name in paper.TOTALS:
                signal, background, by_branching = paper.TOTALS[name]
                if z.branching in by_branching:
                    numbers = float(signal), background, by_branching[z.branching]
                    table.add(PUBLISHED, percent(z.branching), *numbers, None, published=True)
    return table
