"""`hepsom export`."""

from pathlib import Path
from typing import Annotated

import typer

from hepsom.cli.options import FolderArgument, SampleOption


def export(
    directory: FolderArgument,
    sample: SampleOption,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .npz, .root, .parquet or .csv.")
    ],
    preselected: Annotated[
        bool, typer.Option("--preselected", help="The stream that gives the yields, where a sample has two.")
    ] = False,
) -> None:
    """Write a sample as a table: one row a selected jet, with features, weight, node and cluster."""
    from hepsom.store.folder import Folder
    from hepsom.tools import export

    manifest = export.export(Folder.at(directory), sample, output, "preselected" if preselected else None)
    print(f"{manifest.rows:,} jets from the {manifest.stream} stream of {sample}: {output}")
