"""The commands that compute: the search, whole or stage by stage."""

from pathlib import Path
from typing import Annotated, Any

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
from hepsom.errors import ConfigError


def _option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, **limits)


def run(
    card: CardArgument,
    out: OutOption = Path("hepsom-run"),
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Run the whole search, resuming what DIR holds."""
    done = hepsom.run(card, out, overrides or (), site=site, workers=workers, scheduler=scheduler)
    print(f"{done.summary}\n\nReport: {done.path / 'report.html'}")


def generate(
    card: CardArgument,
    sample: SampleOption,
    out: OutOption,
    events: Annotated[int | None, _option("N", "Events to generate.", min=1)] = None,
    jets: Annotated[int | None, _option("N", "Selected jets to generate.", min=1)] = None,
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
    hepsom.generate(
        card, sample, out, overrides or (), events=events, jets=jets, preselected=preselected,
        site=site, workers=workers, scheduler=scheduler,
    )  # fmt: skip
    _print_sample(out, sample)


def ingest(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, globs, .txt lists or root:// addresses.")
    ],
    sample: SampleOption,
    out: OutOption,
    card: Annotated[
        str | None, _option("CARD", "Default: the card that DIR holds, or else a neutral one.", "--card")
    ] = None,
    role: Annotated[
        str | None,
        _option("ROLE", "signal, background, control or data. Default: the card's, or control.", "--role"),
    ] = None,
    cross_section_fb: Annotated[float | None, _option("FB", "Replaces the files' cross section.")] = None,
    branching: Annotated[float | None, _option("FACTOR", "A factor that the cross section lacks.")] = None,
    combine: Annotated[
        str | None, _option("mean|sum", "Whether the files are runs of one process, or different ones.")
    ] = None,
    skip_bad_files: Annotated[
        bool, typer.Option("--skip-bad-files", help="Leave them out, normalise to the rest and list them.")
    ] = False,
    tree: Annotated[
        str | None, _option("NAME", "The ROOT tree, or HDF5 group, to read as a feature table.")
    ] = None,
    weight: Annotated[
        str | None, _option("NAME", "The nominal weight's column, branch or name, or none.")
    ] = None,
    b_score: Annotated[str | None, _option("BRANCH", "NanoAOD's SubJet branch for the b tag.")] = None,
    c_score: Annotated[str | None, _option("BRANCH", "NanoAOD's SubJet branch for the c tag.")] = None,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Store Delphes, LHE, HepMC, NanoAOD or feature-table files as a sample, replacing one of that name."""
    hepsom.ingest(
        files, sample, out, overrides or (), card=card, role=role, cross_section_fb=cross_section_fb,
        branching=branching, combine=combine, skip_bad_files=skip_bad_files, tree=tree, weight=weight,
        b_score=b_score, c_score=c_score, site=site, workers=workers, scheduler=scheduler,
    )  # fmt: skip
    _print_sample(out, sample)


def train(
    directory: FolderArgument,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Train the map on the jets that DIR holds."""
    done = hepsom.train(directory, overrides or (), site=site, workers=workers, scheduler=scheduler)
    print(f"Map: {done.path / 'map.npz'}")


def analyse(
    directory: FolderArgument,
    unblind: Annotated[
        bool, typer.Option("--unblind", help="Show and fit the data where a signal is expected.")
    ] = False,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Compute clusters, yields and significances. Trains first if the map is missing or stale."""
    done = hepsom.analyse(
        directory, overrides or (), unblind=unblind, site=site, workers=workers, scheduler=scheduler
    )
    print(done.summary)


def scan(
    directory: FolderArgument,
    data: Annotated[
        str | None, _option("NAME", "The sample to scan. Default: the data sample, or else pseudo-data.")
    ] = None,
    inject: Annotated[
        list[str] | None,
        _option(
            "NAME=EVENTS",
            "Add events of a sample, or of `signal`, to pseudo-data or to --data. May be repeated.",
        ),
    ] = None,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Look for an excess anywhere on the map, with no signal in mind."""
    injected: dict[str, float] = {}
    for text in inject or ():
        name, _, events = text.partition("=")
        try:
            injected[name] = injected.get(name, 0) + float(events)
        except ValueError:
            raise ConfigError(f"--inject {text!r}: write it as NAME=EVENTS, such as signal=5000") from None
    done = hepsom.scan(
        directory,
        overrides or (),
        data=data,
        inject=injected,
        site=site,
        workers=workers,
        scheduler=scheduler,
    )

    from hepsom.report.scan import summarise_scan

    print(f"{summarise_scan(done.scan)}\n\nReport: {done.path / 'report.html'}")


def report(directory: FolderArgument) -> None:
    """Write DIR/report.html from the last analysis."""
    from hepsom import api

    print(f"Report: {api.report(directory).path / 'report.html'}")


def _print_sample(out: Path, sample: str) -> None:
    from hepsom.store.folder import Folder
    from hepsom.tools.cutflow import as_text, cutflow

    print(as_text(cutflow(Folder.at(out), [sample])))
