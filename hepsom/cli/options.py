"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

CardArgument = Annotated[
    str, typer.Argument(metavar="CARD", help="A preset (quick, paper, reach) or a TOML file.")
]
FolderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The output folder of a run.")]
OutOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Output folder. What it holds is reused.")
]
SampleOption = Annotated[str, typer.Option("--sample", metavar="NAME", help="The sample's name.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a card setting. May be repeated."),
]
SiteOption = Annotated[
    str, typer.Option("--site", metavar="SITE", help="local, slurm or a TOML site profile.")
]
WorkersOption = Annotated[
    int | None,
    typer.Option("--workers", min=1, metavar="N", help="Workers, one core each. Default: the site's."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        "--scheduler", metavar="ADDRESS", help="Use this running dask scheduler, or scheduler file."
    ),
]
