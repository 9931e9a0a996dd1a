"""The tables of docs/reproduction.md that need the jets themselves."""

import itertools

import numpy as np
from hepsom.stats.counting import Events, passes_cuts, share
from sklearn.metrics import adjusted_rand_score

from hepsom.analysis.clusters import best_nodes, find_clusters
from hepsom.analysis.map import train
from hepsom.analysis.rows import describe, feature_matrix, tag_outcomes
from hepsom.cluster.session import Cluster
from hepsom.config.card import Card
from hepsom.paper import published as paper
from hepsom.physics.selection import passes_preselection
from hepsom.records import concatenate_columns
from hepsom.report.table import times
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.samples import stored_streams
from hpc.pages import Rows

SEEDS = range(1, 6)


def stability(folder: Folder, cards: list[Card], cluster: Cluster) -> Rows:
    """Each seed draws its own tags, training split and first weights. All then label the same jets."""
    yield (
        "Tagger",
        "Clusters",
        "Least adjusted Rand index",
        "Same number, %",
        *(f"{name}, %" for name in paper.CLUSTERS),
    )
    for card in cards:
        probe = card.with_overrides(["seed=0"])
        manifests = [stored_streams(folder, card, name)["selected"] for name in card.map.samples]
        columns = concatenate_columns([describe(read_jets(folder.root, m), probe, m) for m in manifests])
        by_tags = np.array(list(map(paper.cluster_of, columns["n_b"], columns["n_c"], columns["n_light"])))
        labels, counts, caught = [], [], []
        for seed in SEEDS:
            seeded = card.with_overrides([f"seed={seed}"])
            trained = train(folder, seeded, cluster)
            found = find_clusters(folder, seeded, trained)
            labels.append(found.node_cluster[best_nodes(trained, feature_matrix(columns, card))])
            names = np.array([ours.paper_name for ours in found.clusters])[labels[-1] - 1]
            counts.append(len(found.clusters))
            caught.append([100 * np.mean(names[by_tags == name] == name) for name in paper.CLUSTERS])
        pairs = list(itertools.combinations(labels, 2))
        index = min(adjusted_rand_score(*pair) for pair in pairs)
        same = [100 * np.mean(a == b) for a, b in pairs]
        yield (
            f"`{card.tagging.tagger}`",
            _span(counts),
            f"{index:.3f}",
            _span(same),
            *map(_span, np.transpose(caught)),
        )


def boost(folder: Folder, fitted: Card) -> Rows:
    """What the lepton and MET cuts do to the SM top's jets."""
    yield "Jets", "Mean pT, GeV", "Under 3 subjets, %", *(f"{region}, %" for region in paper.YIELDS)
    produced = paper.PRODUCTION["tw_sm"][1]
    yield (
        "paper",
        None,
        None,
        *(f"{100 * sum(row['tw_sm'].values()) / produced:.3g}" for row in paper.YIELDS.values()),
    )
    for stream, manifest in stored_streams(folder, fitted, "tw_sm").items():
        jets = read_jets(folder.root, manifest)
        passing = passes_preselection(jets, fitted.preselection) | (stream == "selected")
        jets = jets.take(passing & (jets.columns["rank"] == 0))
        columns = concatenate_columns(list(tag_outcomes(jets, fitted, manifest, fitted.tagging)))
        events = Events(columns["event"], columns["weight"])
        cuts = (passes_cuts(columns, fitted.analysis.comparisons(region)) for region in paper.YIELDS)
        shares = (share(events.count(rows), events.count()) for rows in (columns["n_subjets"] < 3, *cuts))
        yield (
            stream,
            round(np.average(columns["jet_pt"], weights=columns["weight"])),
            *(times(found, 100) for found in shares),
        )


def _span(values: list) -> str:
    return " to ".join(dict.fromkeys(f"{value:.0f}" for value in (min(values), max(values))))
