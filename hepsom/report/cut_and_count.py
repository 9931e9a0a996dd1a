"""The signal regions, with every efficiency counted: the sentences, the tables and the figure."""

import numpy as np

from hepsom.config.analysis import parse_cut
from hepsom.report.drawing import MAX_PANELS, Drawing, literal, new_panels, variable_label
from hepsom.report.findings import Findings
from hepsom.report.table import Table, limit, percent, plain, with_error
from hepsom.results.analysis import Results, SampleResult
from hepsom.results.estimates import Estimate, scaled


def headline(findings: Findings) -> str:
    results = findings.results
    if results.headline_region is None:
        return "No significance: there is no signal region."
    z = results.regions[results.headline_region].expected.significances[0]
    value = f"{findings.at()} and " if findings.card.analysis.parameter or z.branching != 1 else ""
    where = f"{results.headline_region} at {value}{results.luminosity:g}/fb"
    if z.statistical.value is None:
        return f"{where}: no significance, because {z.statistical.reason}."
    systematic = f"{percent(results.background_systematic)} background systematic"
    return f"{where}: {sigma(z.statistical)}, or {sigma(z.with_systematic)} with a {systematic}."


def account(findings: Findings) -> list[str]:
    """What the headline rests on, and what its background holds and lacks."""
    results = findings.results
    name = results.headline_region
    if name is None:
        return []
    region, sentences = results.regions[name], []
    z = region.expected.significances[0]
    signal, background = scaled(region.expected.signal, z.branching), region.expected.background
    if signal.value is not None and background.value is not None:
        sentences.append(
            f"S = {with_error(signal)} and B = {with_error(background)} events with every efficiency; "
            "the errors are the simulation's."
        )
    sentences += _background(results, name)
    if z.with_bounds.value is not None:
        sentences.append(f"At that limit the significance would be {sigma(z.with_bounds)}.")
    return sentences + findings.addendum.account


def _background(results: Results, region: str) -> list[str]:
    held = [
        name
        for name, sample in results.samples.items()
        if sample.role == "background" and (sample.regions[region].expected.value or not sample.factorised)
    ]
    sentences = [f"B holds {', '.join(held)} and nothing else."] if held else []
    for name, sample in bounded_samples(results).items():
        ours, passing = sample.regions[region], sample.cut_flow.met.events
        seen = f"{passing or 'none'} of its {sample.cut_flow.jet.events:,} jets passed the preselection"
        if passing and not ours.share.events:
            seen += ", and none the region's cuts"
        state = f"adds {with_error(ours.expected)} events to B" if ours.expected.value else "is not in B"
        allowed = (
            f", which allows up to {plain(limit(ours.bounds.independent_jet))} events (95%)"
            if ours.bounds
            else ""
        )
        sentences.append(f"{name} {state}: {seen}{allowed}.")
    return sentences


def sigma(z: Estimate) -> str:
    return f"{with_error(z)} sigma"


def counted_samples(results: Results) -> dict[str, SampleResult]:
    """The backgrounds, and then the signals."""
    samples = results.samples.items()
    return {
        name: sample for role in ("background", "signal") for name, sample in samples if sample.role == role
    }


def bounded_samples(results: Results) -> dict[str, SampleResult]:
    return {name: sample for name, sample in results.samples.items() if sample.factorised}


def significance(findings: Findings) -> Table:
    results = findings.results
    bounded = ", ".join(bounded_samples(results))
    table = Table(
        "Expected significance",
        f"Events at {results.luminosity:g}/fb and the Asimov significance Z, with every efficiency counted.",
        ["Region", findings.symbol, "S", "B", "Z", f"Z, {percent(results.background_systematic)} systematic"]
        + ([f"Z, {bounded} at its limit"] if bounded else []),
    )
    for name, region in results.regions.items():
        totals = region.expected
        for z in sorted(totals.significances, key=lambda z: -z.branching):
            yields = scaled(totals.signal, z.branching), totals.background
            at_limit = [z.with_bounds] if bounded else []
            table.add(name, findings.value(z.branching), *yields, z.statistical, z.with_systematic, *at_limit)
    return table


def cut_flow(findings: Findings) -> Table:
    results = findings.results
    table = Table(
        "Cut flow",
        "Per cent of generated events that pass each cut and those before it, from the events held out of "
        "the map's training. Produced is cross section x branching ratios x luminosity; a signal's is for "
        f"{findings.at(1)}. The jet cuts' figure is from the selected stream if the other was filtered.",
        ["Sample", "Produced", "Generated", "Held out", "Jet cuts, %", "Lepton cut, %", "MET cut, %"],
    )
    for sample in results.samples.values():
        passing = (scaled(count, 100) for _, count in sample.cut_flow)
        table.add(sample.label, sample.produced, sample.generated, percent(sample.held_out), *passing)
    return table


def yields(findings: Findings) -> Table:
    results = findings.results
    table = Table(
        "Yields",
        f"Events at {results.luminosity:g}/fb with every efficiency; signals at {findings.at(1)}. "
        "Control samples enter no total.",
        ["Sample", "Role", *results.regions],
    )
    for sample in (counted_samples(results) | results.samples).values():
        counts = [region.expected for region in sample.regions.values()]
        is_seen = sample.role == "data" and not sample.blind
        table.add(sample.label, sample.role, *(count.events if is_seen else count for count in counts))
    table.add("B", "total", *(region.expected.background for region in results.regions.values()))
    table.add("S", "total", *(region.expected.signal for region in results.regions.values()))
    return table if results.regions else Table(table.title, table.caption, table.headings)


def yields_by_cluster(findings: Findings) -> Table:
    results = findings.results
    samples = counted_samples(results).values()
    table = Table(
        "Yields by cluster",
        f"Events with every efficiency, by the cluster of their best node; signals at {findings.at(1)}. "
        "Clusters that hold none are left out.",
        ["Region", "Cluster", *(sample.label for sample in samples)],
    )
    for name in results.regions:
        for cluster in results.map.clusters:
            counts = [sample.regions[name].expected_by_cluster[cluster.number - 1] for sample in samples]
            if any(count.events for count in counts):
                table.add(name, f"{cluster.number}: {cluster.content}", *counts)
    return table


def bounds(findings: Findings) -> Table:
    results = findings.results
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


def tag_check(findings: Findings) -> Table:
    results = findings.results
    table = Table(
        "Truth tagging against drawn tags",
        "Per cent of preselected jets in each region (of all selected jets, for a sample with too few): "
        "with truth tagging, and with tags drawn once. The two should agree within the "
        "larger error.",
        ["Region", "Sample", "Weighted, %", "Drawn, %"],
    )
    for name in results.regions:
        for sample in counted_samples(results).values():
            region = sample.regions[name]
            if region.share != region.drawn_share:
                table.add(name, sample.label, scaled(region.share, 100), scaled(region.drawn_share, 100))
    return table


def pair_mass(findings: Findings) -> Drawing:
    import mplhep

    results = findings.results
    samples = [sample for sample in counted_samples(results).values() if not sample.factorised]
    regions = [name for name in results.regions if any(sample.regions[name].m_bb for sample in samples)]
    if not regions:
        return None
    figure, panels = new_panels(len(regions[:MAX_PANELS]), 2, (5.8, 4.4))
    for axes, name in zip(panels, regions, strict=False):
        for index, sample in enumerate(samples):
            bins = sample.regions[name].m_bb
            values, errors = np.array([(count.value or 0, count.error or 0) for count in bins]).T
            if values.sum() > 0 and _matters(results, sample, name):
                mplhep.histplot(
                    *(values / values.sum(), results.m_bb_edges),
                    yerr=errors / values.sum(),
                    ax=axes,
                    color=f"C{index}",
                    label=literal(sample.label),
                    linestyle="-" if sample.role == "signal" else "--",
                )
        for cut in (cut for text in results.regions[name].cuts for cut in parse_cut(text)):
            if cut.variable == "m_bb":
                axes.axvline(cut.value, color="0.4", linestyle=":")
        axes.set(title=literal(name), xlabel=variable_label("m_bb"), ylabel="Share of jets in a bin")
        axes.set(xlim=(results.m_bb_edges[0], results.m_bb_edges[-1]), ylim=(0, axes.get_ylim()[1] * 1.2))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", fontsize=10)
    return figure, (
        "The mass of the two leading b-tagged subjets after every other cut, each sample scaled "
        "to unit area. Dotted lines mark the cut. Samples below 1% of S or B are left out."
    )


def _matters(results: Results, sample: SampleResult, region: str) -> bool:
    totals, own = results.regions[region].expected, sample.regions[region].expected.value
    whole = (totals.signal if sample.role == "signal" else totals.background).value
    return own is None or whole is None or own >= 0.01 * whole


FIGURES = {"figure7_m_bb": pair_mass}
TABLES = {
    "significance": significance,
    "cut_flow": cut_flow,
    "yields": yields,
    "yields_by_cluster": yields_by_cluster,
    "bounds": bounds,
    "tag_check": tag_check,
}
