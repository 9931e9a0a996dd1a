"""The map and its clusters: the sentence, the figures and the tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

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
from hepsom.report.table import Table
from hepsom.results.analysis import MapResult
from hepsom.results.estimates import scaled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import LogNorm


def sentence(findings: Findings) -> str:
    som = findings.results.map
    return (
        f"Map: {som.shape[0]} x {som.shape[1]} nodes, {sum(som.training_jets.values()):,} training jets, "
        f"{len(som.clusters)} clusters. Tagger: {findings.results.tagger}."
    )


def hits_and_u_matrix(findings: Findings) -> Drawing:
    results = findings.results
    som = results.map
    figure, (left, right) = new_panels(2, 2, (5.8, 4.5))
    _show_shares(left, som, som.node_shares, "Training jets", _share_range([som.node_shares]))
    figure.colorbar(left.images[0], label="Share of jets")
    figure.colorbar(
        show_map(right, on_map(som, som.u_matrix), "U-matrix", cmap="magma"),
        label="Distance to neighbours",
    )
    return figure, (
        "Where the training jets land (black nodes hold none), and each node's mean distance to "
        "its neighbours in scaled features."
    )


def training_errors(findings: Findings) -> Drawing:
    from matplotlib.ticker import MaxNLocator

    results = findings.results
    som = results.map
    figure, (left, right) = new_panels(2, 2, (5.8, 3.8))
    for axes, values, label in (
        (left, 100 * np.array(som.topographic_error), "Topographic error [%]"),
        (right, np.array(som.quantization_error), "Quantization error"),
    ):
        axes.plot(np.arange(1, len(values) + 1), values, marker="o", markersize=3)
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if published := findings.addendum.map_scores:
        left.axhline(published[-1], color="0.4", linestyle="--", label=published[0])
        left.legend()
    for axes in (left, right):
        axes.set_ylim(0, axes.get_ylim()[1] * 1.15)
    return figure, (
        "After each epoch: the share of training jets whose two best nodes are not neighbours, and "
        "their mean distance to the best node."
    )


def clusters(findings: Findings) -> Drawing:
    import matplotlib
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch
    from scipy.ndimage import distance_transform_edt

    results = findings.results
    som = results.map
    figure, (axes,) = new_panels(1, 1, (9.2, 5.4))
    numbers = on_map(som, som.node_cluster)
    shades = matplotlib.colormaps["tab20"]
    colours = [shades((2 * i + 1 - i // 10) % 20) for i in range(len(som.clusters))]
    show_map(
        axes,
        numbers,
        "Clusters",
        cmap=ListedColormap(colours),
        vmin=0.5,
        vmax=len(colours) + 0.5,
    )
    outline(axes, numbers, "black")
    names = findings.addendum.cluster_names
    handles, labelled = [], list[np.ndarray]()
    for cluster, colour in zip(som.clusters, colours, strict=True):
        depth = distance_transform_edt(np.pad(numbers == cluster.number, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        labelled.append(
            _label(axes, str(cluster.number), np.array([column, row], float), depth.max() < 2, labelled)
        )
        match = f" ({names[cluster.number]})" if cluster.number in names else ""
        handles.append(Patch(color=colour, label=literal(f"{cluster.number}: {cluster.content}{match}")))
    figure.legend(handles=handles[:20], loc="outside right center")
    return figure, "The clusters and what they hold" + (
        ", with their published names in brackets." if names else "."
    )


def weight_planes(findings: Findings) -> Drawing:
    results = findings.results
    planes = list(results.map.weight_planes.items())[:MAX_PANELS]
    figure, panels = new_panels(len(planes), 4 if len(planes) < 13 else 5, (2.9, 2.3))
    for axes, (name, plane) in zip(panels, planes, strict=True):
        title = variable_label(name)
        figure.colorbar(
            show_map(axes, on_map(results.map, plane), title, ticks=False), shrink=0.85
        ).minorticks_off()
    return figure, "Each node's weight for each feature, in that feature's own units."


def projections(findings: Findings) -> Drawing:
    results = findings.results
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
        "Each sample's jets on the map, with the clusters' outlines. None trained the map.",
    )


def _label(axes: "Axes", text: str, place: np.ndarray, small: bool, taken: list[np.ndarray]) -> np.ndarray:
    """Write on a cluster, or beside a small one, as far from the other labels as can be. Returns where."""
    from scipy.spatial.distance import cdist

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


def _show_shares(
    axes: "Axes", som: MapResult, shares: Sequence[float], title: str, norm: "LogNorm", ticks: bool = True
) -> None:
    import matplotlib

    colours = matplotlib.colormaps["viridis"].with_extremes(bad="black")
    show_map(axes, on_map(som, shares), title, ticks, cmap=colours, norm=norm)


def _share_range(maps: Sequence[Sequence[float]]) -> "LogNorm":
    from matplotlib.colors import LogNorm

    shares = np.concatenate(maps)
    most = shares.max()
    return LogNorm(np.clip(shares[shares > 0].min(), most / 1000, most / 10), most)


def cluster_table(findings: Findings) -> Table:
    names = findings.addendum.cluster_names
    table = Table(
        "Clusters",
        "Found from the map and its training jets alone. Where a cluster is described by its tags, purity is "
        "the share of its training jets that have them.",
        ["Cluster", "Content", *["Published as"] * bool(names), "Purity, %", "Nodes", "Training jets, %"],
    )
    for cluster in findings.results.map.clusters:
        purity = None if cluster.purity is None else round(cluster.purity * 100, 1)
        table.add(
            *(str(cluster.number), cluster.content, *[names.get(cluster.number, "")] * bool(names)),
            *(purity, cluster.nodes, cluster.training_share * 100),
        )
    return table


def scores(findings: Findings) -> Table:
    results = findings.results
    som = results.map
    table = Table(
        "Quality of the map",
        f"Silhouette (higher is better) and Davies-Bouldin (lower is better) on {som.scored_jets:,} "
        "training jets in scaled features. The topographic error is the share of jets whose two best nodes "
        "are not neighbours.",
        ["Clusters from", "Clusters", "Silhouette", "Davies-Bouldin", "Topographic error, %"],
    )
    topographic = som.topographic_error[-1] * 100 if som.topographic_error else None
    table.add("The map", len(som.clusters), som.scores.silhouette, som.scores.davies_bouldin, topographic)
    k_means = som.k_means_scores
    table.add("k-means", len(som.clusters), k_means.silhouette, k_means.davies_bouldin, None)
    if findings.addendum.map_scores:
        table.add(*findings.addendum.map_scores, published=True)
    return table


def cluster_shares(findings: Findings) -> Table:
    results = findings.results
    samples = results.samples.values()
    table = Table(
        "Cluster efficiencies",
        "Per cent of each sample's jets in each cluster, with tags drawn once. None trained the map.",
        ["Cluster", *(sample.label for sample in samples)],
    )
    for cluster in results.map.clusters:
        shares = (scaled(sample.projection.cluster_shares[cluster.number - 1], 100) for sample in samples)
        table.add(f"{cluster.number}: {cluster.content}", *shares)
    return table


FIGURES = {
    "figure1_map": hits_and_u_matrix,
    "figure2_training": training_errors,
    "figure3_clusters": clusters,
    "figure4_weight_planes": weight_planes,
    "figure6_projections": projections,
}
TABLES = {"clusters": cluster_table, "scores": scores, "cluster_shares": cluster_shares}
