"""From the map and the stored samples to results.json."""

import platform
import time
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hepsom.analysis import notes
from hepsom.analysis.clusters import Clustering
from hepsom.analysis.counting import M_BB_EDGES, Counter
from hepsom.analysis.cut_and_count import Search
from hepsom.analysis.expectation import Expectation
from hepsom.analysis.likelihood import fit_likelihood
from hepsom.analysis.map import TrainedMap, load_map, training_cpu_seconds
from hepsom.analysis.rows import describe, training_share, uses_tagger
from hepsom.analysis.yields import Yields
from hepsom.config.analysis import PAPER_REGIONS, Analysis
from hepsom.config.card import Card
from hepsom.config.samples import Stream
from hepsom.paper import published as paper
from hepsom.records import Jets
from hepsom.results.analysis import MapResult, Results, SampleResult
from hepsom.results.estimates import rounded
from hepsom.stats.quality import cluster_scores, k_means_labels, scored_rows
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.results import Streams, for_yields, inputs_key, stored_samples, write_record

LIBRARIES = (
    "hepsom",
    "pythia8mc",
    "fastjet",
    "numpy",
    "numba",
    "scipy",
    "scikit-learn",
    "pyhf",
    "zarr",
    "distributed",
)


def analyse(folder: Folder, card: Card) -> Results:
    """Cluster the map, count every stored sample, and write results.json."""
    started = time.process_time()
    stored = stored_samples(folder, card)
    trained = load_map(folder, card)
    layouts = {name: _layout(folder, for_yields(streams)) for name, streams in stored.items()}
    variables = {name: list(describe(layouts[name], card, for_yields(stored[name]))) for name in stored}
    left_out = notes.regions_left_out(card, variables)
    regions = [region for region in card.analysis.regions if region not in left_out]

    counter = Counter(folder, card, trained)
    yields = {
        name: counter.yields(for_yields(streams), streams.get("selected"), regions)
        for name, streams in stored.items()
    }
    missing = [name for name in card.samples if name not in stored]
    search = Search(yields, {name: card.sample(name).role for name in missing}, card.analysis)
    headline = _headline_region(card.analysis, regions)
    tagger = card.tagging.label if any(map(uses_tagger, layouts.values())) else "none"
    expectations = {
        name: Expectation(folder, card, for_yields(stored[name]), yields[name]) for name in stored
    }
    reference = search.signal_over_root_background(headline)
    with threadpool_limits(1):  # the last digits depend on the order of sums
        fitted = fit_likelihood(card, trained, expectations, variables, search.obstacle(), reference)

    results = Results(
        luminosity=card.analysis.luminosity,
        tagger=tagger,
        weighted_tags=card.tagging.weighted,
        background_systematic=card.analysis.background_systematic,
        notes=[
            *notes.on_card(card, missing, len(counter.clustering.clusters)),
            *(
                note
                for name in stored
                for note in notes.on_sample(card, stored[name], layouts[name], yields[name])
            ),
            *left_out.values(),
        ],
        missing_samples=missing,
        comparable_with_paper=_is_paper_search(card, regions),
        headline_region=headline,
        regions={region: search.in_region(region) for region in regions},
        walk=search.walk(headline, tagger) if headline else [],
        likelihood=fitted.result,
        m_bb_edges=M_BB_EDGES.tolist(),
        samples={name: _sample_result(counter, stored[name], yields[name]) for name in stored},
        map=_map_result(trained, counter.clustering, card.seed),
        provenance=_provenance(folder, card, stored, trained, time.process_time() - started),
    )
    fitted.write_files(folder)
    write_record(folder.results_file, results)
    return results


def _layout(folder: Folder, manifest: Manifest) -> Jets:
    """A sample's columns, with no rows."""
    return next(iter_jets(folder.root, manifest, batch_rows=1)).take(np.arange(0))


def _headline_region(settings: Analysis, regions: list[str]) -> str | None:
    return next((name for name in (settings.headline_region, "SR-II", *regions) if name in regions), None)


def _sample_result(counter: Counter, streams: Streams, yields: Yields) -> SampleResult:
    manifest, sample = for_yields(streams), yields.sample
    # The paper validates the map on unseen jets of the samples that it was trained on.
    projected = streams["selected"] if manifest.sample in counter.card.map.samples else manifest
    return SampleResult(
        label=sample.label or manifest.sample,
        role=sample.role,
        stream=manifest.stream,
        generated=manifest.generated,
        held_out=1 - training_share(counter.card, manifest),
        cross_section_fb=yields.cross_section_fb,
        branching=sample.branching,
        lepton_flavours=yields.multiplicity.lepton_flavours,
        assignments=yields.multiplicity.assignments,
        paper_branching_ratio=yields.paper_branching_ratio,
        produced=yields.produced(),
        produced_paper_convention=yields.produced(paper_convention=True),
        cut_flow=yields.cut_flow(),
        factorised=yields.sums.factorised,
        regions={
            region: yields.in_region(region, counter.clustering.paper_names) for region in yields.sums.regions
        },
        projection=counter.projection(projected),
    )


def _map_result(trained: TrainedMap, clustering: Clustering, seed: int) -> MapResult:
    som, survey = trained.som, clustering.survey
    rows, columns, features = som.weights_.shape
    planes = trained.unscale(som.weights_.reshape(-1, features))
    chosen = scored_rows(survey.weight, seed)
    subset = survey.rows[chosen].astype(np.float64)
    return MapResult(
        shape=(rows, columns),
        training_jets=survey.jets,
        quantization_error=rounded(som.history_["quantization_error"]),
        topographic_error=rounded(som.history_.get("topographic_error", ())),
        clusters=clustering.clusters,
        scored_jets=len(subset),
        scores=cluster_scores(subset, clustering.node_cluster[survey.node[chosen]]),
        k_means_scores=cluster_scores(subset, k_means_labels(subset, len(clustering.clusters), seed)),
        node_cluster=clustering.node_cluster.tolist(),
        node_shares=rounded(np.bincount(survey.node, survey.weight, rows * columns)),
        u_matrix=rounded(som.u_matrix().ravel()),
        weight_planes={
            name: rounded(plane) for name, plane in zip(trained.feature_names, planes.T, strict=True)
        },
        unborn_nodes=np.flatnonzero(~som.alive_).tolist(),
    )


def _is_paper_search(card: Card, regions: list[str]) -> bool:
    usual = Card.model_construct()
    by_role = {
        role: {name for name, sample in card.samples.items() if sample.role == role}
        for role in ("signal", "background")
    }
    return (
        by_role == {"signal": paper.SIGNALS, "background": paper.BACKGROUNDS}
        and all(
            card.sample(name).process in ("tw", "ttbar") or name in card.analysis.included
            for name in (paper.SIGNALS | paper.BACKGROUNDS) - {"qcd"}
        )
        and (card.jets, card.preselection) == (usual.jets, usual.preselection)
        and card.analysis.trigger_efficiency == 1
        and (card.generation.energy, card.analysis.luminosity)
        == (usual.generation.energy, usual.analysis.luminosity)
        and all(
            card.analysis.regions[name] == PAPER_REGIONS[name] for name in regions if name in PAPER_REGIONS
        )
    )


def _provenance(
    folder: Folder, card: Card, stored: dict[str, Streams], trained: TrainedMap, cpu_seconds: float
) -> dict[str, Any]:
    def made(manifest: Manifest) -> dict[str, Any]:
        sizes = {"generated": manifest.generated, "jets": manifest.rows, "parts": len(manifest.parts)}
        return sizes | {"cpu_seconds": manifest.cpu_seconds} | manifest.provenance

    samples: dict[str, dict[Stream, Any]] = {
        name: {stream: made(manifest) for stream, manifest in streams.items()}
        for name, streams in stored.items()
    }
    return {
        "folder": str(folder.root),
        "inputs_key": inputs_key(folder, card.to_table(), stored),
        "seed": card.seed,
        "versions": {"python": platform.python_version()} | {name: _version(name) for name in LIBRARIES},
        "cpu_seconds": {
            "samples": sum(
                manifest.cpu_seconds for streams in stored.values() for manifest in streams.values()
            ),
            "training": training_cpu_seconds(folder, trained),
            "analysis": cpu_seconds,
        },
        "samples": samples,
        "card": card.to_table(),
    }


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
