"""The report: a summary for the terminal, one self-contained page, and each figure and table as files."""

import base64
import json
from pathlib import Path

from hepsom.report import cut_and_count, data, likelihood, points, scan
from hepsom.report import map as som
from hepsom.report.drawing import draw
from hepsom.report.findings import Findings
from hepsom.report.table import Table, as_csv, as_latex, cell_text, plain, simulated_events

TEMPLATES = Path(__file__).parent.parent / "templates"
TOPICS = cut_and_count, likelihood, points, data, scan, som
FIGURES = {name: figure for topic in TOPICS for name, figure in topic.FIGURES.items()}
TABLES = {name: table for topic in TOPICS for name, table in topic.TABLES.items()}


def summarise(findings: Findings) -> str:
    headline, *others = lead(findings)
    notes = (f"Note: {note}" for note in findings.results.notes)
    return "\n".join([headline, *(f"  {sentence}" for sentence in others), som.sentence(findings), *notes])


def lead(findings: Findings) -> list[str]:
    """The headline, and the sentences under it. An observed result comes first, and then the cuts'."""
    results, of_data = findings.results, data.sentences(findings)
    expected = likelihood.sentences(findings)[:1]
    if results.headline_region or not expected:
        expected = [cut_and_count.headline(findings), *cut_and_count.account(findings), *expected]
    return of_data + expected if results.likelihood and results.likelihood.observed else expected + of_data


def file_names(further_tables: tuple[str, ...] = ()) -> list[str]:
    """All that a report may write beside its page."""
    figures = [f"figures/{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf")]
    return figures + [
        f"tables/{name}.{suffix}" for name in (*TABLES, *further_tables) for suffix in ("csv", "tex")
    ]


def build_tables(findings: Findings) -> dict[str, Table]:
    """By the name of their files. A table has no rows if the results hold nothing for it."""
    return {name: table_of(findings) for name, table_of in TABLES.items()} | findings.addendum.tables


def build_report(findings: Findings) -> tuple[str, dict[str, bytes]]:
    """The page, and the files beside it by relative path."""
    import jinja2

    tables, files = build_tables(findings), dict[str, bytes]()
    pictures = {name: draw(figure_of, findings) for name, figure_of in FIGURES.items()}
    for name, picture in pictures.items():
        if picture:
            files |= {f"figures/{name}.png": picture.png, f"figures/{name}.pdf": picture.pdf}
    for name, table in tables.items():
        if table.rows:
            files[f"tables/{name}.csv"] = as_csv(table).encode()
            files[f"tables/{name}.tex"] = as_latex(table, findings.results.tagger).encode()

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
        results=findings.results,
        addendum=findings.addendum,
        lead=lead(findings),
        likelihood=likelihood.sentences(findings),
        data=data.sentences(findings),
        scan=scan.sentences(findings.scan) if findings.scan else [],
        tables=tables,
        pictures=pictures,
    )
    return page, files
