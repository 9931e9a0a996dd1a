"""The likelihood's figures."""

import matplotlib
import mplhep
import numpy as np
from matplotlib.ticker import MaxNLocator

from hepsom.paper import published as paper
from hepsom.report.cut_and_count import has_paper_signal
from hepsom.report.drawing import Drawing, literal, new_panels, on_map, show_map
from hepsom.report.likelihood import METHOD_NAMES, PROJECTION, branching, fitted, limited_quantity
from hepsom.report.numbers import percent
from hepsom.results.analysis import Results


def bins(results: Results) -> Drawing:
    if not (found := fitted(results)):
        return None
    ours = found.methods[found.method].bins
    figure, (left, right) = new_panels(2, 2, (5.8, 4.4))
    edges = np.arange(len(ours) + 1) + 0.5
    yields = {
        literal(results.samples[name].label): [max(it.samples[name].value or 0, 0) for it in ours]
        for name in ours[0].samples
        if results.samples[name].role == "background"
    }
    labels = sorted(yields, key=lambda label: sum(yields[label]))
    colours = [matplotlib.colormaps["tab20"](2 * index % 20 + 1) for index in range(len(labels))][::-1]
    mplhep.histplot(
        [yields[label] for label in labels],
        edges,
        stack=True,
        histtype="fill",
        label=labels,
        color=colours,
        ax=left,
    )
    s, b, error = np.array([(it.signal.value, it.background.value, it.background.error) for it in ours]).T
    left.stairs(s, edges, color="black", linewidth=1.5, label=f"Signal, BR = {percent(branching(results))}")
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
        f"The bins of the {METHOD_NAMES[found.method]} at {results.luminosity:g}/fb, backgrounds stacked.",
    )


def maps(results: Results) -> Drawing:
    found = fitted(results)
    shown = (
        {name: ours for name, ours in found.methods.items() if ours.node_bins and ours.bins} if found else {}
    )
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
    return figure, "The bin of each node. s/b rises with the number."


def reach(results: Results) -> Drawing:
    found = fitted(results)
    points = [it for it in found.luminosities if it.with_systematics.bands] if found else []
    if len(points) < 2:
        return None
    figure, (left, right) = new_panels(2, 2, (5.8, 4.4))
    luminosity = [it.luminosity for it in points]
    bands = np.array([it.with_systematics.bands for it in points]).T
    right.fill_between(luminosity, bands[0], bands[4], color="#f5bb54", label="95% of experiments")
    right.fill_between(luminosity, bands[1], bands[3], color="#8fbf6b", label="68%")
    for label, style, each in (
        ("With systematics", "-", [it.with_systematics for it in points]),
        ("Without", "--", [it.statistical for it in points]),
    ):
        left.plot(
            luminosity,
            np.array([it.significance.value for it in each], float),
            "ko" + style,
            ms=4,
            label=label,
        )
        right.plot(
            luminosity, np.array([it.limit.value for it in each], float), "ko" + style, ms=4, label=label
        )
    caption = "The expected significance and 95% CLs limit against luminosity."
    if has_paper_signal(results):
        for colour, (name, (seen, _)) in zip(("C0", "C2"), paper.EXPERIMENTS.items(), strict=True):
            right.axhline(seen, color=colour, linestyle=":", label=f"{name}, observed")
        right.set_title(PROJECTION.capitalize(), fontsize=11)
        caption += f" Ours is a {PROJECTION}; the experiments' limits are from their data."
    left.set(ylabel=f"Significance at BR = {percent(branching(results))}", ylim=(0, None))
    right.set(ylabel=literal(f"Limit on {limited_quantity(results)}"), yscale="log")
    right.set_ylim(top=right.get_ylim()[1] * 3)
    for axes in (left, right):
        axes.set(xlabel=r"Luminosity [fb$^{-1}$]", xscale="log")
        axes.set_xticks(luminosity, [f"{value:g}" for value in luminosity])
        axes.set_xticks([], minor=True)
    left.legend(loc="upper left")
    right.legend(ncols=2, fontsize=9, loc="upper right")
    return figure, caption
