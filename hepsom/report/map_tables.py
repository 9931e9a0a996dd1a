"""The tables that describe the map."""

from hepsom.paper import published as paper
from hepsom.report.numbers import times
from hepsom.report.table import Table
from hepsom.results.analysis import Results


def clusters(results: Results) -> Table:
    table = Table(
        "Clusters",
        "Found from the map and its training jets alone. A cluster takes the name of one of the paper's if "
        "most of its training jets have that one's tags; purity is their share.",
        ["Cluster", "Content", "In the paper", "Purity, %", "Nodes", "Training jets, %"],
    )
    for cluster in results.map.clusters:
        purity = None if cluster.purity is None else round(cluster.purity * 100, 1)
        table.add(
            *(str(cluster.number), cluster.content, cluster.paper_name or ""),
            *(purity, cluster.nodes, cluster.training_share * 100),
        )
    return table


def scores(results: Results) -> Table:
    found = results.map
    table = Table(
        "Quality of the map",
        f"Silhouette (higher is better) and Davies-Bouldin (lower is better) on {found.scored_jets:,} "
        "training jets in scaled features. The topographic error is the share of jets whose two best nodes "
        "are not neighbours.",
        ["Clusters from", "Clusters", "Silhouette", "Davies-Bouldin", "Topographic error, %"],
    )
    topographic = found.topographic_error[-1] * 100 if found.topographic_error else None
    table.add(
        "The map", len(found.clusters), found.scores.silhouette, found.scores.davies_bouldin, topographic
    )
    k_means = found.k_means_scores
    table.add("k-means", len(found.clusters), k_means.silhouette, k_means.davies_bouldin, None)
    if results.comparable_with_paper:
        published = paper.SILHOUETTE, paper.DAVIES_BOULDIN, paper.TOPOGRAPHIC_ERROR * 100
        table.add("The paper's map", len(paper.CLUSTERS), *published, published=True)
    return table


def cluster_shares(results: Results) -> Table:
    samples = results.samples.values()
    table = Table(
        "Cluster efficiencies",
        "Per cent of each sample's jets in each cluster, with tags drawn once. The jets are those of "
        "Figure 6.",
        ["Cluster", *(sample.label for sample in samples)],
    )
    for cluster in results.map.clusters:
        shares = (times(sample.projection.cluster_shares[cluster.number - 1], 100) for sample in samples)
        table.add(f"{cluster.number}: {cluster.content}", *shares)
    return table
