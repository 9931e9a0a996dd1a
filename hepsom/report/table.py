"""Numbers as text, with no more digits than their errors support, and tables of them as CSV and LaTeX."""

import csv
import io
import math
import re
from dataclasses import dataclass, field

from hepsom.results.estimates import Count, Estimate

NO_NUMBER = "n/a"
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


def plain(value: float, digits: int = 3) -> str:
    value = float(f"{value:.{digits}g}")
    if value == 0:
        return "0"
    power = _power(value)
    if _needs_exponent(power):
        return f"{value / 10**power:.{digits - 1}f}e{power}"
    return f"{value:,.0f}" if power >= digits - 1 else f"{value:.{digits}g}"


def with_error(estimate: Estimate) -> str:
    """The error to two digits and the value to match, as in "1.94 ± 0.12" or "(1.171 ± 0.020)e10"."""
    value, error = estimate.value, estimate.error
    if value is None:
        return NO_NUMBER
    if not error:
        return plain(value, digits=4)
    power = _power(max(abs(value), error))
    power = power if _needs_exponent(power) else 0
    decimals = min(max(power + 1 - _power(float(f"{error:.2g}")), 0), 6)
    both = " ± ".join(f"{number / 10**power:,.{decimals}f}" for number in (value, error))
    return f"({both})e{power}" if power else both


def limit(value: float) -> float:
    """Rounded up to two digits, which is all that an upper limit deserves."""
    unit = 10.0 ** (_power(value) - 1) if value else 1
    return float(f"{math.ceil(value / unit - 1e-9) * unit:.2g}")


def percent(value: float) -> str:
    return f"{value * 100:.3g}%"


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _needs_exponent(power: int) -> bool:
    return not -4 < power < 7


@dataclass
class Table:
    title: str
    caption: str
    headings: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    published: set[int] = field(default_factory=set)  # rows that quote another work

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
