"""The scan's figures."""

import numpy as np

from hepsom.report.drawing import Drawing, literal, new_panels, on_map, outline, show_map
from hepsom.report.scan import label
from hepsom.results.analysis import Results
from hepsom.results.scan import ScanResult


def excess(scan: ScanResult | None, results: Results) -> Drawing:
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
    right.set(xlabel="Largest z of any region", ylabel="Share that reach it", ylim=(0, 1.05))
    right.legend()
    return (
        figure,
        "Each cell's excess, with the most significant region outlined; and how often chance does as much.",
    )


def power(scan: ScanResult | None, results: Results) -> Drawing:
    if scan is None or not scan.power:
        return None
    figure, (axes,) = new_panels(1, 1, (7, 4.4))
    for name, curve in scan.power.items():
        shares, errors = np.array([(found.value, found.error) for found in curve.found[1:]]).T
        axes.errorbar(curve.events[1:], shares, errors, marker="o", ms=4, label=literal(label(results, name)))
    axes.axhline(0.05, color="0.4", linestyle=":")
    axes.set(xlabel=f"Signal events among {scan.events:,}", xscale="log", ylim=(0, 1.05))
    axes.set_ylabel("Share with global p < 0.05")
    axes.legend(loc="upper left")
    return figure, "The scan's power against injected signal. The dotted line is chance."
