"""The report's figures, numbered as in the paper. Each is drawn from the results alone."""

import io
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import distance_transform_edt

from hepsom.config.analysis import parse_cut
from hepsom.report.search_tables import counted_samples
from hepsom.stats import paper
from hepsom.stats.results import MapResult, Results, SampleResult

MAX_PANELS = 40
SIZES = {"font.size": 12, "axes.labelsize": 13, "axes.titlesize": 13, "legend.fontsize": 11}
TICKS = {f"{axis}tick.{key}": size for axis in "xy" for key, size in (("major.size", 6), ("minor.size", 3))}
LABELS = {f"{axis}tick.labelsize": 11 for axis in "xy"}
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


@dataclass(frozen=True)
class Picture:
    caption: str
    png: bytes
    pdf: bytes


Drawing = tuple[Figure, str] | None


def draw(figure_of: Callable[[Results], Drawing], results: Results) -> Picture | None:
    """One figure in the field's style. None if the results hold nothing for it."""
    style: dict[Any, Any] = (
        mplhep.style.CMS | SIZES | TICKS | LABELS | {"axes.linewidth": 1, "pdf.fonttype": 42}
    )
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawing = figure_of(results)
        if drawing is None:
            return None
        figure, caption = drawing
        stamp = f"hepsom, tagger: {results.tagger}"
        figure.text(0.995, 0.005, _literal(stamp), ha="right", va="bottom", fontsize=8, color="0.4")
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=110)
        figure.set_layout_engine("none")  # laying out is most of the cost, and once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(caption, png.getvalue(), pdf.getvalue())


def hits_and_u_matrix(results: Results) -> Drawing:
    found = results.map
    figure, (left, right) = _panels(2, 2, (5.8, 4.5))
    _show_shares(left, found, found.node_shares, "Training jets", _share_range([found.node_shares]))
    figure.colorbar(left.images[0], label="Share of jets")
    figure.colorbar(
        _show(right, found, found.u_matrix, "U-matrix", cmap="magma"), label="Distance to neighbours"
    )
    return figure, (
        "Figure 1. Where the training jets land (black nodes hold none), and each node's mean distance to "
        "its neighbours in scaled features."
    )


def training_errors(results: Results) -> Drawing:
    found = results.map
    figure, (left, right) = _panels(2, 2, (5.8, 3.8))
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
    figure, (axes,) = _panels(1, 1, (9.2, 5.4))
    shades = matplotlib.colormaps["tab20"]
    colours = [shades((2 * i + 1 - i // 10) % 20) for i in range(len(found.clusters))]
    _show(
        axes,
        found,
        found.node_cluster,
        "Clusters",
        cmap=ListedColormap(colours),
        vmin=0.5,
        vmax=len(colours) + 0.5,
    )
    _outline(axes, found, "black")
    numbers, handles = np.reshape(found.node_cluster, found.shape), []
    for cluster, colour in zip(found.clusters, colours, strict=True):
        depth = distance_transform_edt(np.pad(numbers == cluster.number, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        axes.text(float(column), float(row), str(cluster.number), ha="center", va="center", weight="bold")
        match = f" ({cluster.paper_name})" if cluster.paper_name else ""
        handles.append(Patch(color=colour, label=_literal(f"{cluster.number}: {cluster.content}{match}")))
    figure.legend(handles=handles[:20], loc="outside right center")
    return figure, "Figure 3. The clusters and what they hold, with the paper's names in brackets."


def weight_planes(results: Results) -> Drawing:
    planes = list(results.map.weight_planes.items())[:MAX_PANELS]
    figure, panels = _panels(len(planes), 4 if len(planes) < 13 else 5, (2.9, 2.3))
    for axes, (name, plane) in zip(panels, planes, strict=True):
        title = FEATURE_LABELS.get(name) or _literal(name)
        figure.colorbar(_show(axes, results.map, plane, title, ticks=False), shrink=0.85).minorticks_off()
    return figure, "Figures 4 and 5. Each node's weight for each feature, in that feature's own units."


def projections(results: Results) -> Drawing:
    samples = [sample for sample in results.samples.values() if any(sample.projection.node_shares)][
        :MAX_PANELS
    ]
    if not samples:
        return None
    figure, panels = _panels(len(samples), 4, (3.3, 3.1), margin=1)
    norm = _share_range([sample.projection.node_shares for sample in samples])
    for axes, sample in zip(panels, samples, strict=True):
        title = f"{_literal(sample.label)}\n{sample.projection.jets:,} {sample.projection.population}"
        _show_shares(axes, results.map, sample.projection.node_shares, title, norm, ticks=False)
        _outline(axes, results.map, "white")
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
    figure, panels = _panels(len(regions[:MAX_PANELS]), 2, (5.8, 4.4))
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
                    label=_literal(sample.label),
                    linestyle="-" if sample.role == "signal" else "--",
                )
        for cut in (cut for text in results.regions[name].cuts for cut in parse_cut(text)):
            if cut.variable == "m_bb":
                axes.axvline(cut.value, color="0.4", linestyle=":")
        axes.set(title=_literal(name), xlabel=FEATURE_LABELS["m_bb"], ylabel="Share of jets in a bin")
        axes.set(xlim=(results.m_bb_edges[0], results.m_bb_edges[-1]), ylim=(0, axes.get_ylim()[1] * 1.2))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", fontsize=10)
    return figure, (
        "Figure 7. The mass of the two leading b-tagged subjets after every other cut, each sample scaled "
        "to unit area. Dotted lines mark the cut. Samples below 1% of S or B are left out."
    )


def _matters(results: Results, sample: SampleResult, region: str) -> bool:
    totals, own = results.regions[region].expected, sample.regions[region].expected.value
    whole = (totals.signal if sample.role == "signal" else totals.background).value
    return own is None or whole is None or own >= 0.01 * whole


def _panels(
    count: int, across: int, size: tuple[float, float], margin: float = 0
) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure(figsize=(size[0] * across + margin, size[1] * down + 0.2))
    figure.set_layout_engine("constrained", rect=(0, 0.025, 1, 0.975))
    grid = figure.add_gridspec(down, across)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def _show(
    axes: Axes, found: MapResult, values: Sequence[float], title: str, ticks: bool = True, **colours: Any
) -> Any:
    image = axes.imshow(np.reshape(values, found.shape), origin="lower", interpolation="none", **colours)
    axes.set_title(title)
    axes.minorticks_off()
    if ticks:
        axes.set(xlabel="Column", ylabel="Row")
        axes.locator_params(integer=True)
    else:
        axes.set(xticks=[], yticks=[])
    return image


def _show_shares(
    axes: Axes, found: MapResult, shares: Sequence[float], title: str, norm: LogNorm, ticks: bool = True
) -> None:
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="black")
    _show(axes, found, shares, title, ticks, cmap=colours, norm=norm)


def _share_range(maps: Sequence[Sequence[float]]) -> LogNorm:
    shares = np.concatenate(maps)
    most = shares.max()
    return LogNorm(np.clip(shares[shares > 0].min(), most / 1000, most / 10), most)


def _outline(axes: Axes, found: MapResult, colour: str) -> None:
    numbers = np.reshape(found.node_cluster, found.shape)
    upright = [[(x + 0.5, y - 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(numbers, axis=1))]
    level = [[(x - 0.5, y + 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(numbers, axis=0))]
    axes.add_collection(
        LineCollection(upright + level, colors=colour, linewidths=0.7, capstyle="projecting"), autolim=False
    )


def _literal(text: str) -> str:
    """A user's text, which matplotlib must neither read as a formula nor hide for a leading underscore."""
    return re.sub("^_", " _", text[:60].replace("$", r"\$").replace("->", "\N{RIGHTWARDS ARROW}"))
