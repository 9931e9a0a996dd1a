"""The scan's sentences, tables and figures."""

import numpy as np

from hepsom.report.drawing import (
    MAX_PANELS,
    Drawing,
    literal,
    new_panels,
    on_map,
    outline,
    show_map,
    variable_label,
)
from hepsom.report.findings import Findings
from hepsom.report.likelihood import METHOD_NAMES
from hepsom.report.table import Table, plain, with_error
from hepsom.results.analysis import Results
from hepsom.results.scan import ScanResult

PULLED = 1


def summarise_scan(scan: ScanResult) -> str:
    first, *others = sentences(scan)
    return "\n".join([first, *(f"  {sentence}" for sentence in others)])


def sentences(scan: ScanResult) -> list[str]:
    origin = "a smooth fit to the data" if scan.resonance else "the background"
    source = f"sample {scan.data}" if scan.data else f"pseudo-data drawn from {origin}"
    added = "".join(f", with {events:g} events of {name} injected" for name, events in scan.injected.items())
    window = {scan.resonance: scan.window} if scan.resonance and scan.window else {}
    place = [] if scan.limits else [f"{len(scan.nodes):,} nodes"]
    place += [_range(name, *ends) for name, ends in {**scan.limits, **window}.items()]
    pulled = ", ".join(
        f"{name} {pull.value:+.1f}" for name, pull in scan.pulls.items() if abs(pull.value or 0) > PULLED
    )
    background = (
        f"The background is from the sidebands in {scan.resonance}"
        if scan.resonance
        else f"The background is from {scan.simulated_events:,.0f} effective simulated events"
        + (f", scaled by {plain(scan.scale)} to that total" if scan.scale != 1 else "")
    )
    return [
        f"Scan of {source}{added}: global p {_p_value(scan, scan.global_p)} ({scan.global_z:.1f} sigma), "
        f"local p {_p_value(scan, scan.local_p)}.",
        f"The most significant of {scan.regions:,} regions ({', '.join(place)}) holds "
        f"{scan.observed:,} events where {with_error(scan.expected)} are expected (z = {scan.z:.2f}).",
        _what_it_is(scan),
        *([f"Nuisances pulled by more than their uncertainty, in units of it: {pulled}."] if pulled else []),
        f"The data are {scan.events:,} events in {scan.cells} cells. {background}.",
        *scan.notes,
    ]


def _range(name: str, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return (
            f"{name} < {high:.4g}"
            if high is not None
            else f"{name} >= {low:.4g}"
            if low is not None
            else "all"
        )
    return f"{low:.4g} <= {name} < {high:.4g}"


def _what_it_is(scan: ScanResult) -> str:
    shifts = scan.features[:3]
    means = ", ".join(
        f"{shift.name} {with_error(shift.of_excess) if shift.of_excess else plain(shift.in_region)} against "
        f"{plain(shift.everywhere)}"
        for shift in shifts
    )
    if shifts[0].of_excess:
        return f"The excess events against the whole background, by the mean: {means}."
    return f"The region's background against all of it, by the mean: {means}."


def label(results: Results, name: str) -> str:
    return results.samples[name].label if name in results.samples else "All signals"


def features(findings: Findings) -> Table:
    scan = findings.scan
    table = Table(
        "What sets the excess apart",
        "Means of the map's features. The excess is the region's data less its background. The shift is its "
        "distance from the whole background, in standard deviations; if the excess is too small to tell, "
        "it is that of the region's background.",
        ["Feature", "Background", "Background in the region", "Data in the region", "The excess", "Shift"],
    )
    for shift in scan.features if scan else ():
        table.add(
            shift.name,
            shift.everywhere,
            shift.in_region,
            shift.of_data,
            shift.of_excess,
            round(shift.pull, 2),
        )
    return table


def pulls(findings: Findings) -> Table:
    table = Table(
        "The scan's nuisances",
        "Fitted to the data outside the region, in units of each one's stated uncertainty. A pull of several "
        "units means that the simulation is further off than the scan allows for.",
        ["Nuisance", "Pull"],
    )
    for name, pull in findings.scan.pulls.items() if findings.scan else ():
        table.add(name, pull)
    return table


def power_table(findings: Findings) -> Table:
    results, scan = findings.results, findings.scan
    table = Table(
        "What the scan would find",
        "The preselected signal events at which half of the pseudo-experiments reach a global p-value of "
        "0.05.",
        [
            "Signal",
            "Events",
            "Per cent of the data",
            "The card expects",
            findings.card.analysis.parameter_name,
        ],
    )
    for name, curve in scan.power.items() if scan else ():
        half, expected = curve.events_for_half, curve.expected_events
        if scan and half:
            needed = half / expected * findings.card.analysis.signal_branching if expected else None
            numbers = (half, 100 * half / scan.events, expected, needed)
            table.add(label(results, name), *(value and float(f"{value:.2g}") for value in numbers))
    return table


def anomaly_scores(findings: Findings) -> Table:
    results, scan = findings.results, findings.scan
    table = Table(
        "Anomaly scores of single jets",
        "All are trained on the map's training jets. The map's and k-means' are distances to the nearest "
        "node or centre. The improvement is the largest signal efficiency / sqrt(background efficiency) of "
        "a cut.",
        ["Signal", "Score", "AUC", "Significance improvement"],
    )
    for name, scores in scan.anomaly_scores.items() if scan else ():
        for method, score in scores.items():
            table.add(label(results, name), METHOD_NAMES[method], score.auc, score.improvement)
    return table


def _p_value(scan: ScanResult, p: float) -> str:
    # Earlier scans, which had no spectra, counted pseudo-experiments, and could show no less than one in all.
    if not scan.features[0].edges and p * (scan.pseudo_experiments + 1) < 1.5:
        return f"<= {1 / scan.pseudo_experiments:.2g}"
    return f"= {p:.2g}" if p > 1e-300 else "< 1e-300"


def excess(findings: Findings) -> Drawing:
    results, scan = findings.results, findings.scan
    if scan is None:
        return None
    figure, (left, right) = new_panels(2, 2, (5.8, 4.5))
    most = max(np.abs(scan.node_pulls).max(), 4)
    pulls = on_map(results.map, scan.node_pulls)
    figure.colorbar(
        show_map(left, pulls, "Data against background", cmap="RdBu_r", vmin=-most, vmax=most),
        label="z of the cell",
    )
    outline(left, np.isin(np.arange(pulls.size), scan.nodes).reshape(pulls.shape), "black")
    right.plot(scan.largest_z, np.linspace(1, 0, 101), label="Pseudo-experiments")
    right.axvline(scan.z, color="black", linestyle="--", label="This scan")
    right.set(xlabel="Largest z of any region", ylabel="Share that reach it", ylim=(0, 1.05))
    right.legend()
    return (
        figure,
        "Each cell's excess, with the most significant region outlined; and the largest z that chance gives.",
    )


def spectra(findings: Findings) -> Drawing:
    shifts = [shift for shift in findings.scan.features if shift.edges][:MAX_PANELS] if findings.scan else []
    if not shifts:
        return None
    figure, panels = new_panels(len(shifts), 4, (3.6, 2.9))
    for shift, axes in zip(shifts, panels, strict=True):
        edges, data = np.array(shift.edges), np.array(shift.data)
        axes.stairs(shift.background, edges, fill=True, alpha=0.5, label="Background")
        centres, seen = (edges[1:] + edges[:-1]) / 2, data > 0
        axes.errorbar(centres[seen], data[seen], np.sqrt(data[seen]), fmt="ko", ms=3, lw=1, label="Data")
        axes.set(xlabel=variable_label(shift.name), ylim=(0, None))
    panels[0].set_ylabel("Events")
    panels[0].legend()
    return (
        figure,
        "Data and fitted background in the most significant region. The outer bins hold the overflow.",
    )


def power(findings: Findings) -> Drawing:
    results, scan = findings.results, findings.scan
    if scan is None or not scan.power:
        return None
    figure, (axes,) = new_panels(1, 1, (7, 4.4))
    for name, curve in scan.power.items():
        shares, errors = np.array([(share.value, share.error) for share in curve.found[1:]]).T
        axes.errorbar(curve.events[1:], shares, errors, marker="o", ms=4, label=literal(label(results, name)))
    axes.axhline(0.05, color="0.4", linestyle=":")
    axes.set(xlabel=f"Signal events among {scan.events:,}", xscale="log", ylim=(0, 1.05))
    axes.set_ylabel("Share with global p < 0.05")
    axes.legend(loc="upper left")
    return figure, "The scan's power against injected signal. The dotted line is the level of the test."


FIGURES = {"scan": excess, "scan_spectra": spectra, "scan_power_curves": power}
TABLES = {
    "scan_features": features,
    "scan_pulls": pulls,
    "scan_power": power_table,
    "anomaly_scores": anomaly_scores,
}
