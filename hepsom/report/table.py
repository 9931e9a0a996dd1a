"""A table of results, and its CSV and LaTeX forms."""

import csv
import io
import re
from dataclasses import dataclass, field

from hepsom.report.numbers import plain, with_error
from hepsom.results.estimates import Count, Estimate

Cell = str | int | float | Estimate | None

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or it would be read as an argument of the line break before it
    "*": "{*}",
    "\n": " ",
    "\r": " ",
}


@dataclass
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    published: set[int] = field(default_factory=set)  # rows that quote the paper

    def add(self, *cells: Cell, published: bool = False) -> None:
        if published:
            self.published.add(len(self.rows))
        self.rows.append(list(cells))

    @property
    def reasons(self) -> list[str]:
        """Why some cells have no number."""
        estimates = (cell for row in self.rows for cell in row if isinstance(cell, Estimate))
        return list(dict.fromkeys(cell.reason for cell in estimates if cell.reason))

    def holds(self, column: int, kind: type) -> bool:
        return any(isinstance(row[column], kind) for row in self.rows)


def cell_text(cell: Cell) -> str:
    match cell:
        case None:
            return ""
        case Count(value=0, error=0, events=0):
            return "-"
        case Estimate():
            return with_error(cell)
        case int():
            return f"{cell:,}"
        case float():
            return plain(cell, digits=4)
    return cell


def simulated_events(cell: Cell) -> int | None:
    return cell.events if isinstance(cell, Count) and cell.events else None


def as_csv(table: Table) -> str:
    """Full precision. An estimate takes a column for its error, and a count another for its raw events."""
    fields = [
        (column, name)
        for column in range(len(table.headings))
        for name, kind in (("value", object), ("error", Estimate), ("events", Count))
        if name == "value" or table.holds(column, kind)
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        _inert(table.headings[column] + ("" if name == "value" else f" {name}")) for column, name in fields
    )
    for row in table.rows:
        cells = ((row[column], name) for column, name in fields)
        writer.writerow(
            _inert(getattr(cell, name, cell if name == "value" else None)) for cell, name in cells
        )
    return text.getvalue()


def as_latex(table: Table, tagger: str) -> str:
    """A table float, shrunk to the line's width if it is wider."""
    alignment = "".join("l" if table.holds(column, str) else "r" for column in range(len(table.headings)))
    rows: list[list[Cell]] = [[*table.headings], *table.rows]
    head, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in rows)
    reasons = "".join(f" n/a: {reason}." for reason in table.reasons)
    caption = f"{table.title} (tagger: {tagger}). {table.caption}{reasons}"
    if any(simulated_events(cell) for row in table.rows for cell in row):
        caption += " Simulated events are in brackets."
    lines = [
        r"% needs \usepackage{graphicx}",
        r"\begin{table}",
        r"\centering\small",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\hline", head, r"\hline", *body, r"\hline"),
        r"\end{tabular}}",
        rf"\caption{{{_latex_text(caption)}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading quote."""
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _latex_cell(cell: Cell) -> str:
    text = cell_text(cell)
    if isinstance(cell, str) or not re.search(r"\d", text):
        return _latex_text(text)
    formula = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", text).replace("±", r"\pm").replace(",", r"\,")
    events = simulated_events(cell)
    return f"${formula}$" + (f" ({events})" if events else "")
