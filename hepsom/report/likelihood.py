"""The likelihood's sentences, tables and figures."""

import numpy as np

from hepsom.report.drawing import Drawing, expected_bands, literal, new_panels, on_map, show_map, stack
from hepsom.report.findings import Findings
from hepsom.report.table import Cell, Table, with_error
from hepsom.results.analysis import LikelihoodResult, MethodResult, Reach, Results
from hepsom.results.estimates import Estimate
from hepsom.stats.significance import FEW_EVENTS

METHOD_NAMES = {
    "map": "background-trained map",
    "supervised_map": "supervised map",
    "tag_counts": "tag counts",
    "k_means": "k-means",
    "boosted_trees": "boosted trees",
    "isolation_forest": "isolation forest",
}
PROJECTION = "leading-order, fast-simulation projection"


def fitted(results: Results) -> LikelihoodResult | None:
    fit = results.likelihood
    return fit if fit and not fit.reason else None


def sentences(findings: Findings) -> list[str]:
    """The first is the headline."""
    results = findings.results
    if results.likelihood is None:
        return []
    if not (fit := fitted(results)):
        return [f"Likelihood: no result, because {results.likelihood.reason}."]
    ours = fit.methods[fit.method]
    shown = [with_error(cell) for cell in sensitivity_cells(ours)]
    said = [
        f"Likelihood in {len(ours.bins)} bins of the {METHOD_NAMES[fit.method]}: {shown[0]} sigma, "
        f"{shown[1]} with systematics, and {shown[2]} with the MC statistics as well. "
        f"Expected 95% limit on {findings.parameter}: {shown[3]}, {shown[4]} and {shown[5]}."
    ]
    if fit.left_out:
        said[0] += f" This leaves out {', '.join(fit.left_out)}, of which no simulated event is preselected."
    if fit.enlarge:
        wanted = ", ".join(
            f"{factor:,.0f} times the events of {name}" for name, factor in fit.enlarge.items()
        )
        said[0] += f" For the MC statistics to cost under a tenth of Z, simulate {wanted}."
    said += [
        "No event is ranked by a model that it trained, or put in bins that it chose. "
        "workspace.json holds the model for pyhf.",
        "The systematics are each sample's rate, those that the card adds and, where tags are simulated, the "
        "tagger's rates and the rate of background jets with two true b subjets. The fit may constrain them "
        "more than one with shower and detector uncertainties could.",
    ]
    if fit.cuts:
        said.append(f"Only jets with {' and '.join(fit.cuts)} are fitted.")
    if few := [reach.luminosity for reach in fit.luminosities if reach.least_background < FEW_EVENTS]:
        said.append(
            f"Up to {max(few):g}/fb a bin expects under {FEW_EVENTS} background events, "
            "so asymptotic limits are too low there."
            + f" Those at {results.luminosity:g}/fb come from pseudo-experiments."
            * bool(ours.statistical.pseudo_experiments)
        )
    if limits := findings.addendum.limits:
        published = (f"{name} {seen:.1e} ({expected:.1e})" for name, (seen, expected) in limits.items())
        said.append(f"This is a {PROJECTION}. Published limits, observed (expected): {', '.join(published)}.")
    return said


def methods(findings: Findings) -> Table:
    results = findings.results
    fit = fitted(results)
    table = Table(
        "Ways to rank the jets",
        f"At {results.luminosity:g}/fb and {findings.at()}, on the same events. "
        "S/sqrt(B) adds the bins in quadrature, and the gain is over that of the cuts. Limits are the "
        f"expected 95% CLs ones on {findings.parameter}.",
        ["Method", "Bins", "S/sqrt(B)", "Gain", *_SENSITIVITY],
    )
    if fit and results.headline_region:
        z = results.regions[results.headline_region].expected.significances[0].statistical
        table.add(f"{results.headline_region} cuts", 1, fit.reference, None, z, *[None] * 5)
    for method, ours in fit.methods.items() if fit else ():
        numbers = [
            ours.signal_over_root_background,
            ours.gain,
            *sensitivity_cells(ours),
        ]
        cells = [Estimate(reason=ours.reason)] * len(numbers) if ours.reason else numbers
        table.add(METHOD_NAMES[method], len(ours.bins), *cells)
    return table


def luminosities(findings: Findings) -> Table:
    results = findings.results
    fit = fitted(results)
    table = Table(
        "Against luminosity",
        f"In the bins chosen for {results.luminosity:g}/fb. The last columns are the ±1 sigma expected "
        "band of the last limit.",
        ["Luminosity, 1/fb", *_SENSITIVITY, "From", "To"],
    )
    for reach in fit.luminosities if fit else ():
        band: list[Cell] = [float(f"{edge:.3g}") for edge in reach.with_systematics.bands[1::2]]
        table.add(reach.luminosity, *sensitivity_cells(reach), *(band or [None, None]))
    return table


def bin_table(findings: Findings) -> Table:
    results = findings.results
    fit = fitted(results)
    ours = fit.methods[fit.method].bins if fit else []
    backgrounds = [
        name for name in (ours[0].samples if ours else ()) if results.samples[name].role == "background"
    ]
    table = Table(
        "The bins",
        f"Events at {results.luminosity:g}/fb, the signal at {findings.at()}. Heavy "
        "flavour is the share of the background whose jet has two or more true b subjets.",
        [
            "Bin",
            "S",
            "B",
            "Effective events in B",
            "Heavy flavour, %",
            *(results.samples[name].label for name in backgrounds),
        ],
    )
    for number, entry in enumerate(ours, start=1):
        heavy = None if entry.heavy_flavour_share is None else round(100 * entry.heavy_flavour_share, 1)
        counts = [
            Estimate(value=count.value, error=count.error)
            for count in (entry.signal, entry.background, *map(entry.samples.get, backgrounds))
            if count
        ]
        table.add(number, *counts[:2], int(entry.background.effective_events), heavy, *counts[2:])
    return table


def relevance(findings: Findings) -> Table:
    results = findings.results
    table = Table(
        "What the supervised map uses",
        "The length of one standard deviation of each feature in the map's distance, as it learned them.",
        ["Feature", "Relevance"],
    )
    if (fit := fitted(results)) and (ours := fit.methods.get("supervised_map")):
        for value, name in sorted(zip(ours.relevance, fit.features, strict=True), reverse=True):
            table.add(name, round(value, 2))
    return table


_SENSITIVITY = [
    f"{what}, {level}" for what in ("Z", "Limit") for level in ("stat. only", "+ syst.", "+ MC stat.")
]


def sensitivity_cells(ours: MethodResult | Reach) -> list[Estimate]:
    """The three significances, and then the three limits."""
    levels = ours.statistical, ours.without_mc_statistics, ours.with_systematics
    return [*(level.significance for level in levels), *(level.limit for level in levels)]


def bins(findings: Findings) -> Drawing:
    from matplotlib.ticker import MaxNLocator

    results = findings.results
    if not (fit := fitted(results)):
        return None
    ours = fit.methods[fit.method].bins
    figure, (left, right) = new_panels(2, 2, (5.8, 4.4))
    edges = np.arange(len(ours) + 1) + 0.5
    yields = {
        name: [entry.samples[name].value or 0 for entry in ours]
        for name in ours[0].samples
        if results.samples[name].role == "background"
    }
    stack(left, results, yields, edges)
    s, b, error = np.array(
        [(entry.signal.value, entry.background.value, entry.background.error) for entry in ours]
    ).T
    left.stairs(s, edges, color="black", linewidth=1.5, label=literal(f"Signal, {findings.at()}"))
    left.set(yscale="log", ylabel="Events", ylim=(min(s[s > 0].min(), b.min()) / 5, b.max() * 50))
    left.legend(ncols=2, fontsize=9)
    right.stairs(s / b, edges, color="black", linewidth=1.5, label="S / B")
    right.stairs(error / b, edges, color="C1", linestyle="--", label="Relative error of B")
    right.set(yscale="log")
    right.legend(loc="upper left")
    for axes in (left, right):
        axes.set(xlabel="Bin", xlim=edges[[0, -1]])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.tick_params(axis="x", which="minor", bottom=False, top=False)
    return (
        figure,
        f"The bins of the {METHOD_NAMES[fit.method]} at {results.luminosity:g}/fb, backgrounds stacked.",
    )


def maps(findings: Findings) -> Drawing:
    import matplotlib
    from matplotlib.ticker import MaxNLocator

    results = findings.results
    fit = fitted(results)
    shown = {name: ours for name, ours in fit.methods.items() if ours.node_bins and ours.bins} if fit else {}
    if not shown:
        return None
    figure, panels = new_panels(len(shown), 2, (5.8, 4.5))
    for axes, (name, ours) in zip(panels, shown.items(), strict=True):
        numbers, count = np.array(ours.node_bins) + 1, len(ours.bins)
        grid = on_map(results.map, numbers.ravel().tolist()) if name == "map" else numbers
        colours = matplotlib.colormaps["viridis"].resampled(count)
        image = show_map(
            axes, grid, METHOD_NAMES[name].capitalize(), cmap=colours, vmin=0.5, vmax=count + 0.5
        )
        figure.colorbar(image, label="Bin", ticks=MaxNLocator(integer=True, min_n_ticks=1)).minorticks_off()
    return (
        figure,
        "The bin of each node in the first fold, by its events' mean score. s/b rises with the number.",
    )


def reach(findings: Findings) -> Drawing:
    results = findings.results
    fit = fitted(results)
    points = [entry for entry in fit.luminosities if entry.with_systematics.bands] if fit else []
    if len(points) < 2:
        return None
    figure, (left, right) = new_panels(2, 2, (5.8, 4.4))
    luminosity = [entry.luminosity for entry in points]
    bands = np.array([entry.with_systematics.bands for entry in points]).T
    expected_bands(right, luminosity, bands)
    for label, style, each in (
        ("All uncertainties", "-", [entry.with_systematics for entry in points]),
        ("Stat. only", "--", [entry.statistical for entry in points]),
    ):
        left.plot(
            luminosity,
            np.array([entry.significance.value for entry in each], float),
            "ko" + style,
            ms=4,
            label=label,
        )
        right.plot(
            luminosity,
            np.array([entry.limit.value for entry in each], float),
            "ko" + style,
            ms=4,
            label=label,
        )
    caption = "The expected significance and 95% CLs limit against luminosity."
    if findings.addendum.limits:
        for index, (name, (seen, _)) in enumerate(findings.addendum.limits.items()):
            right.axhline(seen, color=f"C{2 * index}", linestyle=":", label=f"{name}, observed")
        right.set_title(PROJECTION.capitalize(), fontsize=11)
        caption += f" Ours is a {PROJECTION}; the experiments' limits are from their data."
    left.set(ylabel=literal(f"Significance at {findings.at()}"), ylim=(0, None))
    right.set(ylabel=literal(f"Limit on {findings.parameter}"), yscale="log")
    right.set_ylim(top=right.get_ylim()[1] * 3)
    for axes in (left, right):
        axes.set(xlabel=r"Luminosity [fb$^{-1}$]", xscale="log")
        axes.set_xticks(luminosity, [f"{value:g}" for value in luminosity])
        axes.set_xticks([], minor=True)
    left.legend(loc="upper left")
    right.legend(ncols=2, fontsize=9, loc="upper right")
    return figure, caption


FIGURES = {"likelihood_bins": bins, "likelihood_maps": maps, "likelihood_reach": reach}
TABLES = {
    "likelihood_methods": methods,
    "likelihood_luminosities": luminosities,
    "likelihood_yields": bin_table,
    "likelihood_relevance": relevance,
}
