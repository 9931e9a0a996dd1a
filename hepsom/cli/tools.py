"""The commands that compute no physics."""

import json
import shlex
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import hepsom
from hepsom.cli.options import (
    CardArgument,
    FolderArgument,
    OutOption,
    SampleOption,
    SchedulerOption,
    SetOption,
    SiteOption,
    WorkersOption,
)


class Stage(StrEnum):
    generation = "generation"
    training = "training"


class Study(StrEnum):
    strong = "strong"
    weak = "weak"
    size = "size"


def cutflow(
    directory: FolderArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Show each sample's events, jets, efficiencies and cross section."""
    from hepsom.tools.cutflow import as_text

    samples = hepsom.cutflow(directory)
    print(json.dumps(samples, indent=2) if as_json else as_text(samples))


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
    manifest = hepsom.export(directory, sample, output, preselected=preselected)
    print(f"{manifest.rows:,} jets from the {manifest.stream} stream of {sample}: {output}")


def init(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A new file to write. Default: standard output.")
    ] = None,
    card: Annotated[
        str | None,
        typer.Option(metavar="PRESET", help="The preset that the card builds on, or none. Default: paper."),
    ] = None,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write a site profile instead, from local or slurm.")
    ] = None,
) -> None:
    """Write a card or a site profile in which every setting is explained."""
    text = hepsom.init(file, card=card, site=site)
    print(text if file is None else f"Wrote {file}\n", end="")


def check(
    card: CardArgument = "quick",
    out: OutOption = Path("hepsom-run"),
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    queue_minutes: Annotated[
        float, typer.Option(min=0.01, metavar="N", help="How long a trial job may wait in the queue.")
    ] = 30,
    in_job: Annotated[bool, typer.Option("--in-job", hidden=True)] = False,
) -> None:
    """Try a card and a site with a few events, and estimate CPU time and disk space."""
    if in_job:
        from hepsom.tools.check import report_from_job

        return report_from_job(card, overrides or (), site, out)
    hepsom.check(
        card, out, overrides or (), site=site, workers=workers, scheduler=scheduler,
        queue_minutes=queue_minutes, say=partial(print, flush=True),
    )  # fmt: skip


def submit(
    card: CardArgument,
    out: OutOption = Path("hepsom-run"),
    overrides: SetOption = None,
    site: SiteOption = "slurm",
    workers: WorkersOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the job script and submit nothing.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the job's log, and exit with its status.")
    ] = False,
) -> None:
    """Run the whole search as a SLURM job, and print the job's id."""
    given = hepsom.submit(card, out, overrides or (), site=site, workers=workers, dry_run=dry_run)
    print(given, end="" if dry_run else "\n", flush=True)
    if wait and not dry_run:
        from hepsom.tools.submit import exit_status

        raise typer.Exit(exit_status(given, site, out))


def status(directory: FolderArgument) -> None:
    """Show the parts done, failed and stale, the jobs, and how to reach the dashboard."""
    print(hepsom.status(directory))


def scaling(
    card: CardArgument = "quick",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the table and plots.")] = Path(
        "hepsom-scaling"
    ),
    stages: Annotated[
        list[Stage] | None, typer.Option("--stage", help="May be repeated. Default: both.")
    ] = None,
    studies: Annotated[
        list[Study] | None, typer.Option("--study", help="May be repeated. Default: all.")
    ] = None,
    sample: Annotated[
        str | None, typer.Option(metavar="NAME", help="Sample to generate. Default: the map's first.")
    ] = None,
    events: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, metavar="N", help="Most events. Default: four parts a worker."),
    ] = None,
    rows: Annotated[
        int, typer.Option(min=1000, max=10**10, metavar="N", help="Most rows to train on.")
    ] = 5_000_000,
    epochs: Annotated[int, typer.Option(min=2, metavar="N", help="Epochs of each fit.")] = 5,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
) -> None:
    """Time generation and training on 1, 2, 4... workers, and write a table and plots."""
    from hepsom.tools.scaling.output import as_text

    measured = hepsom.scaling(
        card, out, overrides or (), stages=[stage.value for stage in stages or Stage],
        studies=[study.value for study in studies or Study], sample=sample, events=events, rows=rows,
        epochs=epochs, site=site, workers=workers, command=shlex.join(["hepsom", *sys.argv[1:]]),
    )  # fmt: skip
    print(as_text(measured), end="")
