"""The tables of the search, with every efficiency counted."""

from hepsom.paper import published as paper
from hepsom.report.numbers import limit, percent, times
from hepsom.report.table import Table
from hepsom.results.analysis import Results, SampleResult


def counted_samples(results: Results) -> dict[str, SampleResult]:
    """The backgrounds, and then the signals."""
    samples = results.samples.items()
    return {
        name: sample for role in ("background", "signal") for name, sample in samples if sample.role == role
    }


def bounded_samples(results: Results) -> dict[str, SampleResult]:
    return {name: sample for name, sample in results.samples.items() if sample.factorised}


def has_paper_signal(results: Results) -> bool:
    return not paper.SIGNALS.isdisjoint(results.samples)


def has_paper_samples(results: Results) -> bool:
    """Whether the paper's convention is of any interest. It has no meaning for backgrounds that it lacks."""
    backgrounds = {name for name, sample in results.samples.items() if sample.role == "background"}
    return has_paper_signal(results) and backgrounds <= paper.BACKGROUNDS


def significance(results: Results) -> Table:
    bounded = ", ".join(bounded_samples(results))
    table = Table(
        "Expected significance",
        f"Events at {results.luminosity:g}/fb and the Asimov significance Z, with every efficiency counted.",
        ["Region", "BR", "S", "B", "Z", f"Z, {percent(results.background_systematic)} systematic"]
        + ([f"Z, {bounded} at its limit"] if bounded else []),
    )
    for name, region in results.regions.items():
        totals = region.expected
        for z in sorted(totals.significances, key=lambda z: -z.branching):
            yields = times(totals.signal, z.branching), totals.background
            at_limit = [z.with_bounds] if bounded else []
            table.add(name, percent(z.branching), *yields, z.statistical, z.with_systematic, *at_limit)
    return table


def walk(results: Results) -> Table:
    table = Table(
        f"From the paper's convention to ours in {results.headline_region}",
        "Each line adds one correction to those above it. The paper's convention counts every produced event "
        "as if it had passed the jet, lepton and MET cuts.",
        ["Step", "S", "B", "Z"],
    )
    if results.comparable_with_paper and results.headline_region in paper.TOTALS:
        signal, background, by_branching = paper.TOTALS[results.headline_region]
        branching = results.regions[results.headline_region].expected.significances[0].branching
        table.add("As published", signal * branching, background, by_branching.get(branching), published=True)
    for step in results.walk if has_paper_samples(results) else ():
        table.add(step.change, step.signal, step.background, step.significance)
    return table


def cut_flow(results: Results) -> Table:
    table = Table(
        "Cut flow",
        "Per cent of generated events that pass each cut and those before it, from the events held out of "
        "the map's training. Produced is cross section x branching ratios x luminosity, with every "
        "simulated lepton flavour and both assignments of ttbar's hadronic top; a signal's is for BR = "
        "100%. The jet cuts' figure is from a sample's selected stream if the other was filtered.",
        ["Sample", "Produced", "Generated", "Held out", "Jet cuts, %", "Lepton cut, %", "MET cut, %"],
    )
    for sample in results.samples.values():
        passing = (times(count, 100) for _, count in sample.cut_flow)
        table.add(sample.label, sample.produced, sample.generated, percent(sample.held_out), *passing)
    return table


def yields(results: Results) -> Table:
    table = Table(
        "Yields",
        f"Events at {results.luminosity:g}/fb with every efficiency; signals at BR = 100%. "
        "Control samples enter no total.",
        ["Sample", "Role", *results.regions],
    )
    for sample in (counted_samples(results) | results.samples).values():
        table.add(sample.label, sample.role, *(region.expected for region in sample.regions.values()))
    table.add("B", "total", *(region.expected.background for region in results.regions.values()))
    table.add("S", "total", *(region.expected.signal for region in results.regions.values()))
    return table if results.regions else Table(table.title, table.caption, table.headings)


def yields_by_cluster(results: Results) -> Table:
    samples = counted_samples(results).values()
    table = Table(
        "Yields by cluster",
        "Events with every efficiency, by the cluster of their best node; signals at BR = 100%. Clusters "
        "that hold none are left out.",
        ["Region", "Cluster", *(sample.label for sample in samples)],
    )
    for name in results.regions:
        for cluster in results.map.clusters:
            counts = [sample.regions[name].expected_by_cluster[cluster.number - 1] for sample in samples]
            if any(count.events for count in counts):
                table.add(name, f"{cluster.number}: {cluster.content}", *counts)
    return table


def bounds(results: Results) -> Table:
    table = Table(
        "Backgrounds with too few preselected events",
        "The estimate is the preselected yield times the region's share of all selected jets. The 95% upper "
        "limits assume nothing; that the preselection does not depend on the jet (the limit used for Z); and "
        "that the lepton and MET cuts are independent too. They are set by the size of the sample.",
        [
            "Sample",
            "Region",
            "Preselected",
            "Estimate",
            "Limit",
            "Limit, jet independent",
            "Limit, all independent",
        ],
    )
    for sample in bounded_samples(results).values():
        for name, region in sample.regions.items():
            if region.bounds:
                limits = (limit(value) for _, value in region.bounds)
                table.add(sample.label, name, sample.cut_flow.met.events, region.expected, *limits)
    return table


def tag_check(results: Results) -> Table:
    table = Table(
        "Weighted against drawn tags",
        "Per cent of preselected jets in each region (of all selected jets, for a sample with too few): "
        "summed over every way of tagging a jet, and with tags drawn once. The two should agree within the "
        "larger error.",
        ["Region", "Sample", "Weighted, %", "Drawn, %"],
    )
    for name in results.regions:
        for sample in counted_samples(results).values():
            region = sample.regions[name]
            if region.share != region.drawn_share:
                table.add(name, sample.label, times(region.share, 100), times(region.drawn_share, 100))
    return table
