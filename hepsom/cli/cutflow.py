"""`hepsom cutflow`."""

import json
from typing import Annotated, Any

import typer

from hepsom.cli.options import FolderArgument

COLUMNS = (
    ("stream", "stream", "s"),
    ("generated", "generated", ",d"),
    ("selected", "selected_jets", ",d"),
    ("efficiency", "selected_efficiency", ".4g"),
    ("preselected", "preselected_jets", ",d"),
    ("efficiency", "preselected_efficiency", ".4g"),
    ("sigma [fb]", "cross_section_fb", ".5g"),
    ("BR", "branching_ratio", ".4g"),
)


def cutflow(
    directory: FolderArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Show each sample's events, jets, efficiencies and cross section."""
    from hepsom.store.folder import Folder
    from hepsom.tools.cutflow import cutflow

    samples = cutflow(Folder.at(directory))
    if as_json:
        print(json.dumps(samples, indent=2))
    else:
        both = (
            (name, row)
            for name, counts in samples.items()
            for row in (counts, counts.get("preselected_stream"))
        )
        print_table([(name, row) for name, row in both if row])


def print_table(rows: list[tuple[str, dict[str, Any]]]) -> None:
    lines = [["sample", *(heading for heading, _, _ in COLUMNS)]]
    for name, counts in rows:
        lines.append(
            [name, *("-" if counts[key] is None else format(counts[key], spec) for _, key, spec in COLUMNS)]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    for name, counts in rows:
        for note in counts["notes"]:
            print(f"{name}: {note}")
