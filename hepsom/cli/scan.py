"""`hepsom scan`."""

from typing import Annotated

import typer

from hepsom.cli.options import (
    FolderArgument,
    SchedulerOption,
    SetOption,
    SiteOption,
    WorkersOption,
    compute_from,
)
from hepsom.errors import ConfigError


def scan(
    directory: FolderArgument,
    data: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The sample to scan. Default: the data sample, or else pseudo-data."
        ),
    ] = None,
    inject: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=EVENTS", help="Add events of a sample, or of `signal`. May be repeated."),
    ] = None,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Look for an excess anywhere on the map, with no signal in mind."""
    from hepsom.store.folder import Folder

    injected: dict[str, float] = {}
    for text in inject or ():
        name, _, events = text.partition("=")
        try:
            injected[name] = injected.get(name, 0) + float(events)
        except ValueError:
            raise ConfigError(f"--inject {text!r}: write it as NAME=EVENTS, such as signal=5000") from None
    folder = Folder.at(directory)
    card = folder.read_card().with_overrides(overrides or ())

    from hepsom import pipeline
    from hepsom.report.scan import summarise_scan

    found = pipeline.scan(card, folder, compute_from(site, workers, scheduler), data, injected)
    print(summarise_scan(found))
    print(f"\nReport: {folder.report_file}")
