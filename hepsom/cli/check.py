"""`hepsom check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hepsom.cli.options import CardArgument, OutOption, SchedulerOption, SetOption, SiteOption, WorkersOption

if TYPE_CHECKING:
    from hepsom.tools.estimate import StreamEstimate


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
    from hepsom.cluster.launch import wanted_workers
    from hepsom.cluster.submission import try_jobs
    from hepsom.cluster.trial import trial_folder
    from hepsom.config.card import load_card
    from hepsom.config.site import load_site
    from hepsom.store.folder import Folder
    from hepsom.tools import check as stage

    folder, profile = Folder.at(out), load_site(site).with_workers(workers)
    real_folder = Folder(folder.root.parent) if in_job else folder
    resolved = load_card(card, overrides or (), real_folder.ingested_samples())
    if in_job:
        stage.report_from_job(resolved, profile, folder)
        return
    print(f"ok: the card ({len(resolved.samples)} samples) and the site profile", flush=True)
    with trial_folder(folder) as trial:
        if profile.launch == "local" or scheduler:
            estimates = stage.try_here(resolved, profile, trial, scheduler)
        else:
            try_jobs(profile, folder)
            print("ok: SLURM accepts the jobs and their time limits", flush=True)
            estimates = stage.try_as_job(card, overrides or (), profile, trial, queue_minutes)
        print(f"ok: workers start, simulate events and write to {folder.root}\n")
        _print_estimates(estimates, None if scheduler else wanted_workers(profile))
        if read := [name for name, sample in resolved.samples.items() if sample.input]:
            print(f"Not estimated, since they come from files: {', '.join(read)}")
        stage.check_estimates(estimates, profile, folder)


def _print_estimates(estimates: "list[StreamEstimate]", workers: int | None) -> None:
    width = max(len(name) for name in ["sample", *(stream.sample for stream in estimates)])
    print(f"{'sample':{width}}  {'stream':11}  {'events':>13}  {'parts':>6}  CPU hours  {'MB':>8}  within")
    for stream in estimates:
        if stream.pilot_jets == 0:
            within = "a lower bound: the trial made no such jet"
        else:
            within = f"{stream.pilot_jets**-0.5:.0%}" if stream.pilot_jets else ""
        print(
            f"{stream.sample:{width}}  {stream.stream:11}  {stream.events:13,}  {stream.parts:6,}  "
            f"{stream.cpu_seconds / 3600:9.3f}  {stream.disk_bytes / 1e6:8,.1f}  {within}".rstrip()
        )
    seconds = sum(stream.cpu_seconds for stream in estimates)
    megabytes = sum(stream.disk_bytes for stream in estimates) / 1e6
    wall = f", or {seconds / workers / 60:,.1f} minutes on {workers} workers" if workers else ""
    print(f"\nGeneration from scratch: about {seconds / 3600:,.2f} CPU hours{wall}.")
    print(f"Disk: up to {megabytes:,.0f} MB in {sum(stream.parts for stream in estimates):,} parts.")
