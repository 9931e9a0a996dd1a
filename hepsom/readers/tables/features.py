"""A table's columns, matched by name to what the card asks for, as jets with no subjets."""

import contextlib
import json
from collections.abc import Iterator, Sequence

import numpy as np

from hepsom.config.analysis import CLUSTER, JET_VARIABLES
from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.readers.survey import Slice, Survey, blaming
from hepsom.readers.tables.table import Table
from hepsom.records import Jets

# hepsom makes columns of these names itself.
RESERVED = (
    "event",
    "rank",
    "weight",
    "preselected",
    "weight_fb",
    "training",
    "node",
    CLUSTER,
    "anomaly_distance",
)
RESERVED_PREFIX = "input_"
MAX_COLUMNS = 10_000


def survey_table(source: str, table_format: str, card: Card, settings: FileInput) -> Survey:
    with contextlib.ExitStack() as stack:
        table = _open(source, table_format, settings, stack)
        if len(table.names) > MAX_COLUMNS:
            raise InputError(f"{source} has {len(table.names):,} columns; at most {MAX_COLUMNS:,} are read")
        columns = _stored_names(source, table.names, card, settings)
        if missing := [name for name in card.features.names if name not in columns]:
            usable = [name for name in columns if name != "weight"]
            raise InputError(
                f"{source} is read as a feature table, and lacks numeric columns for the card's features "
                f"{', '.join(missing)}. It has: {', '.join(usable[:50]) or 'none'}. Choose the features in "
                f"the card, or as in --set 'features.names={json.dumps(usable[:3] or ['a', 'b'])}'"
            )
        notes = _notes(columns, table.others)
        return Survey(
            source,
            "table",
            table.identity(),
            table.slices(),
            sequential=table.sequential,
            notes=notes,
            columns=columns,
            table_format=table_format,
        )


def read_table(
    survey: Survey, slices: Sequence[Slice], settings: FileInput, features: Sequence[str]
) -> Iterator[Jets]:
    """One batch a slice. Each row is an event of its own."""
    assert survey.table_format
    with blaming(survey.source), contextlib.ExitStack() as stack:
        table = _open(survey.source, survey.table_format, settings, stack)
        for piece in slices:
            values = table.read(piece, list(survey.columns.values()))
            for name in (survey.columns[feature] for feature in features):
                if bad := np.count_nonzero(~np.isfinite(values[name])):
                    raise InputError(
                        f"{survey.source}: the feature {name!r} is missing, NaN or infinite in at least "
                        f"{bad:,} of its rows; fill or drop them"
                    )
            rows = len(next(iter(values.values())))
            counters = {
                "event": np.arange(rows),
                "rank": np.zeros(rows, dtype=np.int64),
                "weight": np.ones(rows),
            }
            yield Jets(counters | {stored: values[name] for stored, name in survey.columns.items()})


def _open(source: str, table_format: str, settings: FileInput, stack: contextlib.ExitStack) -> Table:
    if table_format == "csv":
        from hepsom.readers.tables.csv import CsvTable

        return CsvTable(source, stack)
    if table_format == "npz":
        from hepsom.readers.tables.npz import NpzTable

        return NpzTable(source, stack)
    if table_format == "parquet":
        from hepsom.readers.tables.parquet import ParquetTable

        return ParquetTable(source, stack)
    from hepsom.readers.tables.trees import TreeTable

    return TreeTable(source, stack, settings.tree)


def _stored_names(source: str, names: list[str], card: Card, settings: FileInput) -> dict[str, str]:
    """The file's name for each stored column. Where only case differs, the card's spelling is stored."""
    weight = settings.weight or "weight"
    cut_on = [cut.variable for region in card.analysis.regions for cut in card.analysis.comparisons(region)]
    cut_on += [cut.variable for cut in card.likelihood.comparisons] + list(card.likelihood.extra_features)
    spelling = {
        name.lower(): name for name in (*JET_VARIABLES, *RESERVED, *cut_on, *card.features.names, weight)
    }
    columns: dict[str, str] = {}
    for name in names:
        stored = spelling.get(name.lower(), name)
        if stored != name and stored in names:
            stored = name  # such as m and M side by side
        stored = "weight" if stored == weight else RESERVED_PREFIX + stored if stored in RESERVED else stored
        if stored in columns:
            raise InputError(
                f"{source} has two columns for {stored!r}: {columns[stored]!r} and {name!r}; rename one"
            )
        columns[stored] = name
    if settings.weight and "weight" not in columns:
        raise InputError(f"{source} lacks the weight column {weight!r}; it has: {', '.join(names[:50])}")
    return dict(sorted(columns.items()))


def _notes(columns: dict[str, str], others: list[str]) -> list[str]:
    notes = [] if "weight" in columns else ["The table has no `weight` column; each row has weight 1."]
    if renamed := [
        f"{name} as {stored}" for stored, name in columns.items() if stored == RESERVED_PREFIX + name.lower()
    ]:
        notes.append(f"Each row is an event. Columns whose names hepsom uses are kept: {', '.join(renamed)}.")
    if cut := [name for name in ("lepton_pt", "met") if name in columns]:
        notes.append(f"The card's preselection cuts on the table's {' and '.join(cut)}.")
    if others:
        notes.append(f"Columns that do not hold one number a row are left out: {', '.join(others[:20])}.")
    return notes
