"""`hepsom scaling`."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hepsom.cli.options import CardArgument, SetOption, SiteOption, WorkersOption


class Stage(StrEnum):
    generation = "generation"
    training = "training"


class Study(StrEnum):
    strong = "strong"
    weak = "weak"
    size = "size"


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
    from hepsom.cluster.launch import wanted_workers
    from hepsom.cluster.trial import trial_folder
    from hepsom.config.card import load_card
    from hepsom.config.site import load_site
    from hepsom.store.folder import Folder
    from hepsom.tools.scaling.output import write_scaling
    from hepsom.tools.scaling.studies import Request, default_events, run_studies

    folder, profile = Folder.at(out), load_site(site).with_workers(workers)
    resolved = load_card(card, overrides or ())
    sample = sample or resolved.map.samples[0]
    sizes = {
        "generation": events or default_events(resolved, sample, wanted_workers(profile)),
        "training": rows,
    }
    request = Request(
        card=resolved,
        sample=sample,
        sizes={stage.value: sizes[stage] for stage in stages or Stage},
        studies=[study.value for study in dict.fromkeys(studies or Study)],
        epochs=epochs,
    )
    with trial_folder(folder) as scratch:
        measured = run_studies(request, profile, scratch, shlex.join(["hepsom", *sys.argv[1:]]))
    print(write_scaling(measured, folder.root), end="")
