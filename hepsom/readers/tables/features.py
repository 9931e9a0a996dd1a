"""A table's columns, matched by name to what the card asks for, as jets with no subjets."""

import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.normalisation import nominal_weight
from hepsom.readers.survey import Slice, Survey, blaming
from hepsom.readers.tables.table import TableFile, among
from hepsom.records import Jets
from hepsom.variables import MAP_COLUMNS, SPLIT_COLUMNS, VARIABLES

WEIGHT = "weight"
# hepsom makes columns of these names itself.
RESERVED = ("event", "rank", WEIGHT, "weight_fb", *SPLIT_COLUMNS, *MAP_COLUMNS)
RESERVED_PREFIX = "input_"
MAX_COLUMNS = 10_000
NAMES_SHOWN = 50


@dataclass(frozen=True)
class TableSurvey(Survey):
    checked: tuple[str, ...] = ()  # the file's names for the columns that must hold no text


def survey_table(source: str, table_format: str, card: Card, settings: FileInput) -> Survey:
    features, used = card.features.names, card.used_variables()
    with contextlib.ExitStack() as stack:
        table = _open(source, table_format, settings, features, (), stack)
        if not table.names and not table.others:
            raise InputError(f"{source} holds no events")
        if len(table.names) > MAX_COLUMNS:
            raise InputError(f"{source} has {len(table.names):,} columns; at most {MAX_COLUMNS:,} are read")
        columns = _stored_names(source, table, features, used, settings.weight)
        if missing := [name for name in features if name not in columns]:
            usable = [name for name in columns if name != WEIGHT]
            raise InputError(_lacking(source, table_format, table, missing, usable))
        identity, slices = table.scan()
    return TableSurvey(
        source,
        "table",
        identity,
        slices,
        sequential=table.sequential,
        notes=list(table.notes),
        columns=columns,
        table_format=table_format,
        checked=tuple(name for stored, name in columns.items() if stored in (*used, WEIGHT)),
    )


def read_table(
    survey: Survey, slices: Sequence[Slice], settings: FileInput, features: Sequence[str]
) -> Iterator[Jets]:
    """One batch a slice. Each row is an event of its own."""
    assert isinstance(survey, TableSurvey) and survey.table_format
    with blaming(survey.source), contextlib.ExitStack() as stack:
        table = _open(survey.source, survey.table_format, settings, features, survey.checked, stack)
        for piece in slices:
            values = table.read(piece, list(dict.fromkeys(survey.columns.values())))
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
                WEIGHT: np.ones(rows),
            }
            yield Jets(counters | {stored: values[name] for stored, name in survey.columns.items()})


def _open(
    source: str,
    table_format: str,
    settings: FileInput,
    features: Sequence[str],
    checked: Collection[str],
    stack: contextlib.ExitStack,
) -> TableFile:
    features = [
        bare if (bare := name.removeprefix(RESERVED_PREFIX)) in RESERVED else name for name in features
    ]
    if table_format == "csv":
        from hepsom.readers.tables.csv import CsvTable

        return CsvTable(source, stack, features, checked)
    if table_format in ("Parquet", "Arrow"):
        from hepsom.readers.tables.arrow import ArrowTable, ParquetTable

        return (ParquetTable if table_format == "Parquet" else ArrowTable)(source, stack)
    if table_format == "ROOT":
        from hepsom.readers.tables.trees import TreeTable

        return TreeTable(source, stack, settings.tree)
    from hepsom.readers.tables.arrays import ArrayTable, npy_tables, npz_tables

    if table_format == "HDF5":
        from hepsom.readers.tables.hdf5 import hdf5_tables

        return ArrayTable(source, hdf5_tables(source, stack), settings.tree, features)
    tables = (npy_tables if table_format == "npy" else npz_tables)(source, stack)
    # `tree` may be meant for other files of the sample.
    return ArrayTable(source, tables, settings.tree if len(tables) > 1 else None, features)


def _stored_names(
    source: str, table: TableFile, features: Sequence[str], used: Sequence[str], chosen_weight: str | None
) -> dict[str, str]:
    """The file's name for each stored column. Where only case differs, the card's spelling is stored."""
    spelling = {name.lower(): name for name in (*VARIABLES, *RESERVED, *used)}

    def stored_name(name: str) -> str:
        stored = spelling.get(name.lower(), name)
        if stored in table.names:
            stored = name  # such as m and M side by side
        return RESERVED_PREFIX + stored if stored in RESERVED else stored

    every = list(dict.fromkeys((*table.names, *table.others)))
    as_features = [name for name in every if {stored_name(name), name} & set(features)]
    candidates = every if chosen_weight else [name for name in every if name not in as_features]
    weight = nominal_weight(source, candidates, chosen_weight, all_are_weights=False)
    if weight is not None and weight not in table.names:
        raise InputError(
            f"{source}: the weight {weight!r} does not hold one number a row. Mend it, name another column "
            "with --weight NAME (`input.weight`), or give --weight none if every event counts as 1"
        )
    columns: dict[str, str] = {}
    for name in table.names:
        stored, is_weight = stored_name(name), name == weight
        is_kept = stored in used or not (is_weight or name in table.partly_text)
        for key in [WEIGHT] * is_weight + [stored] * is_kept:
            if key in columns:
                raise InputError(
                    f"{source} has two columns for {key!r}: {columns[key]!r} and {name!r}; rename one"
                )
            columns[key] = name
    for name in RESERVED:
        if name in used and name != "cluster" and RESERVED_PREFIX + name in columns:
            raise InputError(
                f"{source}: hepsom makes a column {name!r} of its own, so in the card call the table's "
                f"{RESERVED_PREFIX + name!r}"
            )
    return dict(sorted(columns.items()))


def _lacking(source: str, table_format: str, table: TableFile, missing: list[str], usable: list[str]) -> str:
    message = (
        f"{source} is read as a feature table, and lacks numeric columns for the card's features "
        f"{', '.join(missing)}. "
    )
    if usable:
        message += (
            f"It has: {', '.join(usable[:NAMES_SHOWN])}. Choose the features in the card, or as in "
            f"--set 'features.names={json.dumps(usable[:3])}'. "
        )
    if others := among(table.others, missing) or table.others:
        message += f"These do not hold one number a row: {', '.join(others[:NAMES_SHOWN])}. "
    if table_format in ("npz", "HDF5") and table.others:
        message += (
            "A matrix needs `feature_names` beside it, an array with a different string for each column "
            "(of dtype str, not object)"
        )
    return message.rstrip(". ")
