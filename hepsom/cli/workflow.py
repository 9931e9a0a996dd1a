"""The commands that run the search, whole or stage by stage."""

from pathlib import Path
from typing import Annotated

import typer

from hepsom.cli.options import (
    CardArgument,
    FolderArgument,
    OutOption,
    SampleOption,
    SchedulerOption,
    SetOption,
    SiteOption,
    WorkersOption,
    compute_from,
)
from hepsom.errors import ConfigError


def run(
    card: CardArgument,
    out: OutOption = Path("hepsom-run"),
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Run the whole search, resuming what DIR holds."""
    from hepsom.config.card import load_card
    from hepsom.store.folder import Folder

    folder = Folder.at(out)
    resolved = load_card(card, overrides or (), folder.ingested_samples())

    from hepsom import pipeline

    results = pipeline.run(resolved, folder, compute_from(site, workers, scheduler))

    from hepsom.report.summary import summarise

    print(summarise(results))
    print(f"\nReport: {folder.report_file}")


def generate(
    card: CardArgument,
    sample: SampleOption,
    out: OutOption,
    events: Annotated[int | None, typer.Option(min=1, metavar="N", help="Events to generate.")] = None,
    jets: Annotated[int | None, typer.Option(min=1, metavar="N", help="Selected jets to generate.")] = None,
    preselected: Annotated[
        bool,
        typer.Option("--preselected", help="Count only jets whose event passes the lepton and MET cuts."),
    ] = False,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Generate one sample. Without --events or --jets, to the card's size."""
    from hepsom.config.card import load_card
    from hepsom.store.folder import Folder

    if events and (jets or preselected):
        raise ConfigError("--events goes with neither --jets nor --preselected; give one size")
    folder = Folder.at(out)
    kept = {name: ingested for name, ingested in folder.ingested_samples().items() if name != sample}
    resolved = load_card(card, overrides or (), kept)
    resolved.sample(sample)
    if size := events or jets:
        key = "events" if events else "preselected_jets" if preselected else "jets"
        resolved = resolved.with_overrides([f"samples.{sample}.{key}={size}"])

    from hepsom import pipeline
    from hepsom.cli.cutflow import print_table
    from hepsom.store.samples import requested_streams
    from hepsom.tools.cutflow import stream_counts

    streams = requested_streams(resolved, sample)
    if size or preselected:
        streams = [stream for stream in streams if (stream == "preselected") == preselected]
        if not streams:
            raise ConfigError(f"--preselected needs --jets N, or `preselected_jets` in samples.{sample}")
    manifests = pipeline.generate(resolved, sample, streams, folder, compute_from(site, workers, scheduler))
    print_table([(sample, stream_counts(folder, resolved, manifest)) for manifest in manifests])


def train(
    directory: FolderArgument,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Train the map on the jets that DIR holds."""
    from hepsom.store.folder import Folder

    folder = Folder.at(directory)
    card = folder.read_card().with_overrides(overrides or ())

    from hepsom import pipeline

    pipeline.train(card, folder, compute_from(site, workers, scheduler))
    print(f"Map: {folder.map_file}")


def analyse(
    directory: FolderArgument,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Compute clusters, yields and significances. Trains first if the map is missing or stale."""
    from hepsom.store.folder import Folder

    folder = Folder.at(directory)
    card = folder.read_card().with_overrides(overrides or ())

    from hepsom import pipeline
    from hepsom.report.summary import summarise

    print(summarise(pipeline.analyse(card, folder, compute_from(site, workers, scheduler))))


def report(directory: FolderArgument) -> None:
    """Write DIR/report.html from the last analysis."""
    from hepsom import pipeline
    from hepsom.store.folder import Folder

    print(f"Report: {pipeline.report(Folder.at(directory))}")
