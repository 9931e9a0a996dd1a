"""The report: one self-contained page, and each figure and table as files of its own."""

import base64
import json
from functools import partial
from pathlib import Path

import jinja2

from hepsom.paper import report as paper_tables
from hepsom.report import cut_and_count as search_tables
from hepsom.report import likelihood as likelihood_tables
from hepsom.report import (
    likelihood_figures,
    map_tables,
    scan_figures,
)
from hepsom.report import map as figures
from hepsom.report import scan as scan_tables
from hepsom.report.drawing import draw
from hepsom.report.numbers import plain
from hepsom.report.summary import account, headline
from hepsom.report.table import Table, as_csv, as_latex, cell_text, simulated_events
from hepsom.results.analysis import Results
from hepsom.results.scan import ScanResult

TEMPLATES = Path(__file__).parent.parent / "templates"
FIGURES = {
    "figure1_map": figures.hits_and_u_matrix,
    "figure2_training": figures.training_errors,
    "figure3_clusters": figures.clusters,
    "figure4_weight_planes": figures.weight_planes,
    "figure6_projections": figures.projections,
    "figure7_m_bb": figures.pair_mass,
    "likelihood_bins": likelihood_figures.bins,
    "likelihood_maps": likelihood_figures.maps,
    "likelihood_reach": likelihood_figures.reach,
}


def build_tables(results: Results, scan: ScanResult | None = None) -> dict[str, Table]:
    """By the name of their files. A table has no rows if the results hold nothing for it."""
    return {
        "significance": search_tables.significance(results),
        "walk": search_tables.walk(results),
        "cut_flow": search_tables.cut_flow(results),
        "yields": search_tables.yields(results),
        "yields_by_cluster": search_tables.yields_by_cluster(results),
        "bounds": search_tables.bounds(results),
        "tag_check": search_tables.tag_check(results),
        "likelihood_methods": likelihood_tables.methods(results),
        "likelihood_luminosities": likelihood_tables.luminosities(results),
        "likelihood_yields": likelihood_tables.bins(results),
        "likelihood_relevance": likelihood_tables.relevance(results),
        "scan_features": scan_tables.features(scan),
        "scan_power": scan_tables.power(results, scan),
        "anomaly_scores": scan_tables.anomaly_scores(results, scan),
        "clusters": map_tables.clusters(results),
        "scores": map_tables.scores(results),
        "cluster_shares": map_tables.cluster_shares(results),
        "table3": paper_tables.cluster_shares(results),
        "table5": paper_tables.production(results),
        "table6": paper_tables.region_yields(results, 6, "SR-I"),
        "table7": paper_tables.region_yields(results, 7, "SR-II"),
        "table8": paper_tables.region_yields(results, 8, "SR-III"),
        "table9": paper_tables.significance(results),
    }


def build_report(results: Results, scan: ScanResult | None = None) -> tuple[str, dict[str, bytes | None]]:
    """The page, and the files beside it by relative path. None marks one that these results do not have."""
    tables = build_tables(results, scan)
    pictures = {name: draw(figure_of, results) for name, figure_of in FIGURES.items()}
    pictures["scan"] = draw(partial(scan_figures.excess, scan), results)
    pictures["scan_power_curves"] = draw(partial(scan_figures.power, scan), results)
    files: dict[str, bytes | None] = {}
    for name, picture in pictures.items():
        files[f"figures/{name}.png"] = picture.png if picture else None
        files[f"figures/{name}.pdf"] = picture.pdf if picture else None
    for name, table in tables.items():
        files[f"tables/{name}.csv"] = as_csv(table).encode() if table.rows else None
        files[f"tables/{name}.tex"] = as_latex(table, results.tagger).encode() if table.rows else None

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell_text": cell_text,
        "simulated_events": simulated_events,
        "plain": plain,
        "base64": lambda content: base64.b64encode(content).decode(),
        "indented": lambda value: json.dumps(value, indent=1, ensure_ascii=False),
    }
    page = environment.get_template("report.html").render(
        results=results,
        headline=headline(results),
        account=account(results),
        likelihood=likelihood_tables.sentences(results),
        scan=scan_tables.sentences(scan) if scan else [],
        tables=tables,
        pictures=pictures,
    )
    return page, files
