"""The tables of docs/reproduction.md that follow from the results with the stated and the fitted tagger."""

from hepsom.config.card import load_card
from hepsom.paper import published as paper
from hepsom.report.table import limit, percent
from hepsom.results.analysis import Results
from hepsom.results.estimates import scaled
from hpc.pages import Rows


def sizes(stated: Results, _: Results) -> Rows:
    full, made = load_card("paper"), stated.provenance["card"]["samples"]
    yield (
        "Sample",
        "Share of the `paper` card",
        "Training jets",
        "Events for the yields",
        "Preselected jets",
        "Effective",
        "Passing all cuts, %",
    )
    for name, sample in stated.samples.items():
        wanted = {key: getattr(full.sample(name), key) for key in ("jets", "preselected_jets")}
        shares = dict.fromkeys(percent(made[name][key] / size) for key, size in wanted.items() if size)
        met = sample.cut_flow.met
        counts = round(sample.generated * sample.held_out), met.events, round(met.effective_events)
        yield f"`{name}`", ", ".join(shares), stated.map.training_jets.get(name), *counts, scaled(met, 100)


def honest_account(*both: Results) -> Rows:
    yield "Region", "Tagger", "S", "B", "Z", "Z, 5% systematic", "QCD limit", "Z at that limit"
    for name in paper.TOTALS:
        for results in both:
            totals, bounds = results.regions[name].expected, results.samples["qcd"].regions[name].bounds
            z = totals.significances[0]
            yields = scaled(totals.signal, z.branching), totals.background
            qcd = limit(bounds.independent_jet), z.with_bounds
            yield name, f"`{results.tagger}`", *yields, z.statistical, z.with_systematic, *qcd


def walk(stated: Results, _: Results) -> Rows:
    signal, background, by_branching = paper.TOTALS["SR-II"]
    yield "Step", "S", "B", "Z"
    yield "As published", signal * 5e-4, background, by_branching[5e-4]
    for step in stated.walk:
        yield step.change, step.signal, step.background, step.significance


def scores(*both: Results) -> Rows:
    yield "", "Clusters", "Silhouette", "k-means", "Davies-Bouldin", "k-means", "Topographic error, %"
    yield "paper", 7, paper.SILHOUETTE, None, paper.DAVIES_BOULDIN, None, paper.TOPOGRAPHIC_ERROR * 100
    for results in both:
        found = results.map
        ours = (
            f"{getattr(s, name).value:.2f}"
            for name in ("silhouette", "davies_bouldin")
            for s in (found.scores, found.k_means_scores)
        )
        yield f"`{results.tagger}`", len(found.clusters), *ours, f"{found.topographic_error[-1] * 100:.1f}"


def table3(*both: Results) -> Rows:
    yield "Sample", "", *paper.CLUSTERS
    for name, published in paper.CLUSTER_SHARES.items():
        yield f"`{name}`", "paper", *map(float, published)
        for results in both:
            shares = results.samples[name].projection.paper_cluster_shares
            yield (
                "",
                f"`{results.tagger}`",
                *(scaled(shares[c], 100) if c in shares else None for c in paper.CLUSTERS),
            )


def table5(stated: Results, _: Results) -> Rows:
    yield "Sample", "Paper, fb", "Ours, fb", "Ratio", "Paper, events", "Ours, events"
    for name, (cross_section, events) in paper.PRODUCTION.items():
        ours = stated.samples[name]
        ratio = f"{ours.cross_section_fb / cross_section:.3f}"
        yield (
            f"`{name}`",
            float(cross_section),
            ours.cross_section_fb,
            ratio,
            float(events),
            ours.produced_paper_convention,
        )


def tables6to8(*both: Results) -> Rows:
    clusters = ("C-3", "C-4", "C-5", "C-6")
    yield "Region", "Sample", "", *clusters, "All clusters"
    for region, samples in paper.YIELDS.items():
        for name, published in samples.items():
            cells = (float(published[c]) if c in published else "-" for c in clusters)
            yield region, f"`{name}`", "paper", *cells, float(sum(published.values()))
            for results in both:
                ours = results.samples[name].regions[region]
                yield (
                    "",
                    "",
                    f"`{results.tagger}`",
                    *map(ours.paper_convention_by_cluster.get, clusters),
                    ours.paper_convention,
                )


def table9(*both: Results) -> Rows:
    branchings = (1e-3, 5e-4, 3e-4)
    yield "Region", "", "S at BR = 100%", "B", *(f"Z at {percent(branching)}" for branching in branchings)
    for name, (signal, background, by_branching) in paper.TOTALS.items():
        yield name, "paper", float(signal), background, *map(by_branching.get, branchings)
        for results in both:
            totals = results.regions[name].paper_convention
            z = {found.branching: found.statistical for found in totals.significances}
            yield "", f"`{results.tagger}`", totals.signal, totals.background, *map(z.get, branchings)


def tag_check(*both: Results) -> Rows:
    yield "Sample", "Tagger", "Weighted, %", "Drawn, %", "Drawn events"
    for name in ("tw_sm", "tt_sm", "tw_hbb", "tt_hbb"):
        for results in both:
            region = results.samples[name].regions["SR-II"]
            shares = scaled(region.share, 100), scaled(region.drawn_share, 100)
            yield f"`{name}`", f"`{results.tagger}`", *shares, region.drawn_share.events


TABLES = (sizes, honest_account, walk, tag_check, scores, table3, table5, tables6to8, table9)
