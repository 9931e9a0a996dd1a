"""The tables of docs/reproduction.md that need the jets themselves."""

import itertools

import numpy as np
from sklearn.metrics import adjusted_rand_score

import hepsom
from hepsom.analysis.clusters import TAG_CLASSES
from hepsom.analysis.rows import Batch, Reader
from hepsom.analysis.yields import share
from hepsom.config.card import Card
from hepsom.paper import published as paper
from hepsom.records import concatenate_columns
from hepsom.results.estimates import scaled
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.samples import stored_streams
from hpc.pages import Rows

SEEDS = range(6, 11)  # 1 to 5 were in view when the map's settings were chosen


def stability(folder: Folder, cards: list[Card]) -> Rows:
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
        columns = concatenate_columns(
            [Reader.of(probe, m).rows(read_jets(folder.root, m)) for m in manifests]
        )
        counted = columns["n_b"], columns["n_c"], columns["n_light"]
        by_tags = np.select([holds(*counted) for holds in TAG_CLASSES], paper.CLUSTERS, "")
        labels, counts, caught = [], [], []
        for seed in SEEDS:
            settings = {"seed": seed, "tagging.tagger": card.tagging.tagger, "likelihood.enabled": False}
            run = hepsom.analyse(folder.root, settings)
            found = run.results.map
            labels.append(run.place(columns)["cluster"])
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
        reader, jets = Reader.of(fitted, manifest), read_jets(folder.root, manifest)
        leading = Batch(reader, jets).leading
        rows = leading.take(leading["preselected"] | (stream == "selected")).with_tagging(fitted.tagging)
        cuts = [
            rows["n_subjets"] < 3,
            *(rows.passes(fitted.analysis.comparisons(name)) for name in paper.YIELDS),
        ]
        histograms = (rows.histogram(passes.astype(int), 2) for passes in cuts)
        yield (
            stream,
            round(np.average(rows["jet_pt"], weights=rows["weight"])),
            *(scaled(share(one.content([1]), one.content()), 100) for one in histograms),
        )


def _span(values: list) -> str:
    return " to ".join(dict.fromkeys(f"{value:.0f}" for value in (min(values), max(values))))
