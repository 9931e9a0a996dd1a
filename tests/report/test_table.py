import csv
import io

import pytest

from hepsom.report.table import Table, as_csv, as_latex, limit, plain, with_error
from hepsom.results.estimates import Count, Estimate


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1.9411, 0.1234, "1.94 ± 0.12"),
        (1.135, 0.0999, "1.14 ± 0.10"),
        (127384.2, 912, "127,384 ± 912"),
        (1.171e10, 2e8, "(1.171 ± 0.020)e10"),
        (-3.2e-5, 4.1e-5, "(-3.2 ± 4.1)e-5"),
        (0, 2.5, "0.0 ± 2.5"),
        (0.25, None, "0.25"),
        (None, None, "n/a"),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, text):
    assert with_error(Estimate(value=value, error=error)) == text


def test_plain_numbers_and_limits():
    assert [plain(x) for x in (0, 0.012345, 999.9, 24174, 9.999e9)] == [
        "0",
        "0.0123",
        "1,000",
        "24,200",
        "1.00e10",
    ]
    assert [limit(x) for x in (0, 0.0301, 24174, 300)] == [0, 0.031, 25000, 300]


@pytest.fixture
def table():
    table = Table("50% of t_1", "", ["Sample", "=B"])
    table.add("=1+1", Count(value=-1.23456789, error=0.5, events=7))
    table.add(r"[a] \input{x} & $y$", Count(reason="no #"))
    table.add("published", 1.2e10, published=True)
    return table


def test_csv_keeps_every_digit_and_text_stays_text(table):
    assert list(csv.reader(io.StringIO(as_csv(table)))) == [
        ["Sample", "'=B", "'=B error", "'=B events"],
        ["'=1+1", "-1.23456789", "0.5", "7"],
        [r"[a] \input{x} & $y$", "", "", "0"],
        ["published", "12000000000.0", "", ""],
    ]


def test_latex_sets_numbers_as_formulas_and_text_as_text(table):
    lines = as_latex(table, "stated").splitlines()
    assert r"=1+1 & $-1.23 \pm 0.50$ (7) \\" in lines
    assert r"{[}a] \textbackslash{}input\{x\} \& \$y\$ & n/a \\" in lines
    assert r"published & $1.200 \times 10^{10}$ \\" in lines
    assert lines[-2].startswith(r"\caption{50\% of t\_1 (tagger: stated).")
    assert r"n/a: no \#." in lines[-2]
