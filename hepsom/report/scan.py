"""The scan's sentences, tables and figures."""

import numpy as np

from hepsom.report.drawing import Drawing, literal, new_panels, on_map, outline, show_map
from hepsom.report.findings import Findings
from hepsom.report.likelihood import METHOD_NAMES
from hepsom.report.table import Table, plain, with_error
from hepsom.results.analysis import Results
from hepsom.results.scan import ScanResult


def summarise_scan(scan: ScanResult) -> str:
    first, *others = sentences(scan)
    return "\n".join([first, *(f"  {sentence}" for sentence in others)])


def sentences(scan: ScanResult) -> list[str]:
    source = f"sample {scan.data}" if scan.data else "pseudo-data drawn from the background"
    added = "".join(f", with {events:g} events of {name} injected" for name, events in scan.injected.items())
    apart = ", ".join(
        f"{shift.name} {plain(shift.in_region)} against {plain(shift.everywhere)}"
        for shift in scan.features[:3]
    )
    return [
        f"Scan of {source}{added}: global p {_p_value(scan, scan.global_p)}, local p "
        f"{_p_value(scan, scan.local_p)}.",
        f"The most significant of {scan.regions:,} connected regions has {len(scan.nodes):,} nodes and holds "
        f"{scan.observed:,} events where {with_error(scan.expected)} are expected (z = {scan.z:.2f}).",
        f"What sets it apart from the whole background, by the mean: {apart}.",
        f"{scan.events:,} events in {scan.cells} cells, against {scan.simulated_events:,.0f} effective "
        f"simulated ones, which were scaled by {plain(scan.scale)} to that total. The p-values are from "
        f"{scan.pseudo_experiments:,} pseudo-experiments that vary the data, the simulation and the "
        "systematics.",
        *scan.notes,
    ]


def label(results: Results, name: str) -> str:
    return results.samples[name].label if name in results.samples else "All signals"


def features(findings: Findings) -> Table:
    scan = findings.scan
    table = Table(
        "What sets the region apart",
        "Means of the map's features. The shift is of the background in the region from all of it, in "
        "standard deviations.",
        ["Feature", "Background", "Background in the region", "Data in the region", "Shift"],
    )
    for shift in scan.features if scan else ():
        table.add(shift.name, shift.everywhere, shift.in_region, shift.of_data, round(shift.pull, 2))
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
    none_reached_it = p * (scan.pseudo_experiments + 1) < 1.5
    return f"<= {1 / scan.pseudo_experiments:.2g}" if none_reached_it else f"= {p:.2g}"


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
    right.plot(
        scan.largest_z,
        np.linspace(1, 0, 101).clip(min=1 / scan.pseudo_experiments),
        label="Pseudo-experiments",
    )
    right.axvline(scan.z, color="black", linestyle="--", label="This scan")
    right.set(xlabel="Largest z of any region", ylabel="Global p-value", ylim=(0, 1.05))
    right.legend()
    return (
        figure,
        "Each cell's excess, with the most significant region outlined; and how often chance does as much.",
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
    return figure, "The scan's power against injected signal. The dotted line is chance."


FIGURES = {"scan": excess, "scan_power_curves": power}
TABLES = {"scan_features": features, "scan_power": power_table, "anomaly_scores": anomaly_scores}
