"""The paper's figures, under its numbers. Each is drawn from the results alone."""

from collections.abc import Sequence

import matplotlib
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import distance_transform_edt
from scipy.spatial.distance import cdist

from hepsom.config.analysis import parse_cut
from hepsom.paper import published as paper
from hepsom.report.cut_and_count import counted_samples
from hepsom.report.drawing import Drawing, literal, new_panels, on_map, outline, show_map
from hepsom.results.analysis import MapResult, Results, SampleResult

MAX_PANELS = 40
FEATURE_LABELS = {
    "n_b": r"$N_b$",
    "n_c": r"$N_c$",
    "n_light": r"$N_\mathrm{light}$",
    "pt_b": r"$p_\mathrm{T}^{b}$ [GeV]",
    "pt_c": r"$p_\mathrm{T}^{c}$ [GeV]",
    "de_b1": r"$\Delta E^{b_1}$",
    "de_b2": r"$\Delta E^{b_2}$",
    "de_c": r"$\Delta E^{c}$",
    "dx_cj": r"$\Delta X_{cj}$",
    "dx_bj": r"$\Delta X_{bj}$",
    "dx_cb": r"$\Delta X_{cb}$",
    "tau21": r"$\tau_{21}$",
    "tau32": r"$\tau_{32}$",
    "m_bb": r"$M_{bb}$ [GeV]",
}


def hits_and_u_matrix(results: Results) -> Drawing:
    found = results.map
    figure, (left, right) = new_panels(2, 2, (5.8, 4.5))
    _show_shares(left, found, found.node_shares, "Training jets", _share_range([found.node_shares]))
    figure.colorbar(left.images[0], label="Share of jets")
    figure.colorbar(
        show_map(right, on_map(found, found.u_matrix), "U-matrix", cmap="magma"),
        label="Distance to neighbours",
    )
    return figure, (
        "Figure 1. Where the training jets land (black nodes hold none), and each node's mean distance to "
        "its neighbours in scaled features."
    )


def training_errors(results: Results) -> Drawing:
    found = results.map
    figure, (left, right) = new_panels(2, 2, (5.8, 3.8))
    for axes, values, label in (
        (left, 100 * np.array(found.topographic_error), "Topographic error [%]"),
        (right, np.array(found.quantization_error), "Quantization error"),
    ):
        axes.plot(np.arange(1, len(values) + 1), values, marker="o", markersize=3)
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if results.comparable_with_paper:
        left.axhline(
            100 * paper.TOPOGRAPHIC_ERROR, color="0.4", linestyle="--", label="The paper's final value"
        )
        left.legend()
    for axes in (left, right):
        axes.set_ylim(0, axes.get_ylim()[1] * 1.15)
    return figure, (
        "Figure 2. After each epoch: the share of training jets whose two best nodes are not neighbours, and "
        "their mean distance to the best node."
    )


def clusters(results: Results) -> Drawing:
    found = results.map
    figure, (axes,) = new_panels(1, 1, (9.2, 5.4))
    numbers = on_map(found, found.node_cluster)
    shades = matplotlib.colormaps["tab20"]
    colours = [shades((2 * i + 1 - i // 10) % 20) for i in range(len(found.clusters))]
    show_map(
        axes,
        numbers,
        "Clusters",
        cmap=ListedColormap(colours),
        vmin=0.5,
        vmax=len(colours) + 0.5,
    )
    outline(axes, numbers, "black")
    handles, labelled = [], list[np.ndarray]()
    for cluster, colour in zip(found.clusters, colours, strict=True):
        depth = distance_transform_edt(np.pad(numbers == cluster.number, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        labelled.append(
            _label(axes, str(cluster.number), np.array([column, row], float), depth.max() < 2, labelled)
        )
        match = f" ({cluster.paper_name})" if cluster.paper_name else ""
        handles.append(Patch(color=colour, label=literal(f"{cluster.number}: {cluster.content}{match}")))
    figure.legend(handles=handles[:20], loc="outside right center")
    return figure, "Figure 3. The clusters and what they hold, with the paper's names in brackets."


def weight_planes(results: Results) -> Drawing:
    planes = list(results.map.weight_planes.items())[:MAX_PANELS]
    figure, panels = new_panels(len(planes), 4 if len(planes) < 13 else 5, (2.9, 2.3))
    for axes, (name, plane) in zip(panels, planes, strict=True):
        title = FEATURE_LABELS.get(name) or literal(name)
        figure.colorbar(
            show_map(axes, on_map(results.map, plane), title, ticks=False), shrink=0.85
        ).minorticks_off()
    return figure, "Figures 4 and 5. Each node's weight for each feature, in that feature's own units."


def projections(results: Results) -> Drawing:
    samples = [sample for sample in results.samples.values() if any(sample.projection.node_shares)][
        :MAX_PANELS
    ]
    if not samples:
        return None
    figure, panels = new_panels(len(samples), 4, (3.3, 3.1), margin=1)
    norm = _share_range([sample.projection.node_shares for sample in samples])
    for axes, sample in zip(panels, samples, strict=True):
        title = f"{literal(sample.label)}\n{sample.projection.jets:,} {sample.projection.population}"
        _show_shares(axes, results.map, sample.projection.node_shares, title, norm, ticks=False)
        outline(axes, on_map(results.map, results.map.node_cluster), "white")
    figure.colorbar(panels[0].images[0], ax=panels, label="Share of jets", aspect=30, pad=0.02)
    return (
        figure,
        "Figure 6. Each sample's jets on the map, with the clusters' outlines. None trained the map.",
    )


def pair_mass(results: Results) -> Drawing:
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
        axes.set(title=literal(name), xlabel=FEATURE_LABELS["m_bb"], ylabel="Share of jets in a bin")
        axes.set(xlim=(results.m_bb_edges[0], results.m_bb_edges[-1]), ylim=(0, axes.get_ylim()[1] * 1.2))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", fontsize=10)
    return figure, (
        "Figure 7. The mass of the two leading b-tagged subjets after every other cut, each sample scaled "
        "to unit area. Dotted lines mark the cut. Samples below 1% of S or B are left out."
    )


def _label(axes: Axes, text: str, place: np.ndarray, small: bool, taken: list[np.ndarray]) -> np.ndarray:
    """Write on a cluster, or beside a small one, as far from the other labels as can be. Returns where."""
    spot, size = place, np.array([axes.get_xlim()[1], axes.get_ylim()[1]])
    if small and size.min() > 20:
        turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        spots = np.clip(
            place + size.max() / 14 * np.column_stack([np.cos(turns), np.sin(turns)]), 1.5, size - 2
        )
        spot = spots[cdist(spots, [place, *taken]).min(axis=1).argmax()]
    line = None if spot is place else {"arrowstyle": "-", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
    axes.annotate(text, tuple(place), tuple(spot), ha="center", va="center", weight="bold", arrowprops=line)
    return spot


def _matters(results: Results, sample: SampleResult, region: str) -> bool:
    totals, own = results.regions[region].expected, sample.regions[region].expected.value
    whole = (totals.signal if sample.role == "signal" else totals.background).value
    return own is None or whole is None or own >= 0.01 * whole


def _show_shares(
    axes: Axes, found: MapResult, shares: Sequence[float], title: str, norm: LogNorm, ticks: bool = True
) -> None:
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="black")
    show_map(axes, on_map(found, shares), title, ticks, cmap=colours, norm=norm)


def _share_range(maps: Sequence[Sequence[float]]) -> LogNorm:
    shares = np.concatenate(maps)
    most = shares.max()
    return LogNorm(np.clip(shares[shares > 0].min(), most / 1000, most / 10), most)
