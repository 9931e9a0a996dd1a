"""How far the clusters depend on the seed: the adjusted Rand index between maps, and what each one finds.

    python hpc/reproduction/seeds.py RUN [--set tagging.tagger=table3] [--seeds 5]

Each seed draws its own tags, training split and initial weights, in a copy of the finished RUN. Every map
then labels the same jets: those of the training samples, under one further draw of tags.
"""

import argparse
import itertools
import shutil
import tempfile

import numpy as np
from sklearn.metrics import adjusted_rand_score

from hepsom.cluster.session import open_cluster
from hepsom.config.card import Card
from hepsom.config.site import load_site
from hepsom.records import Columns, concatenate_columns
from hepsom.stages.clusters import best_nodes, find_clusters
from hepsom.stages.features import describe, feature_matrix
from hepsom.stages.samples import stored_streams
from hepsom.stages.train import train
from hepsom.stats import paper
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets


def probe_jets(folder: Folder, card: Card) -> Columns:
    manifests = [stored_streams(folder, card, name)["selected"] for name in card.map.samples]
    return concatenate_columns([describe(read_jets(folder.root, m), card, m) for m in manifests])


def compare(folder: Folder, card: Card, seeds: int) -> None:
    columns = probe_jets(folder, card.with_overrides(["seed=0"]))
    by_tags = np.array(list(map(paper.cluster_of, columns["n_b"], columns["n_c"], columns["n_light"])))
    labels = []
    print("seed, clusters, and the share of the jets with each of the paper's clusters' tags that land in it")
    with open_cluster(load_site("local"), folder, 1, None) as cluster:
        for seed in range(1, seeds + 1):
            seeded = card.with_overrides([f"seed={seed}"])
            trained = train(folder, seeded, cluster)
            found = find_clusters(folder, seeded, trained)
            labels.append(found.node_cluster[best_nodes(trained, feature_matrix(columns, card))])
            names = np.array([ours.paper_name for ours in found.clusters])[labels[-1] - 1]
            caught = (f"{name} {np.mean(names[by_tags == name] == name):.3f}" for name in paper.CLUSTERS)
            print(seed, len(found.clusters), *caught, sep="  ")
    pairs = list(itertools.combinations(labels, 2))
    scores = [adjusted_rand_score(*pair) for pair in pairs]
    print(
        f"adjusted Rand index on {len(by_tags):,} jets: least {min(scores):.3f}, mean {np.mean(scores):.3f}"
    )
    print(f"jets with the same cluster number: least {min(np.mean(a == b) for a, b in pairs):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Folder.at)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy = Folder.at(shutil.copytree(options.run.root, scratch, dirs_exist_ok=True))
        compare(copy, copy.read_card().with_overrides(options.set), options.seeds)
