"""`hepsom submit`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from hepsom.cli.options import CardArgument, OutOption, SetOption, SiteOption, WorkersOption

log = logging.getLogger(__name__)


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
    from hepsom.cluster.submission import driver_log, follow
    from hepsom.config.card import load_card
    from hepsom.config.site import load_site
    from hepsom.store.folder import Folder
    from hepsom.tools import submit as stage

    folder, profile = Folder.at(out), load_site(site).with_workers(workers)
    resolved = load_card(card, overrides or (), folder.ingested_samples())
    script = stage.job_script(["run"], card, overrides or (), profile, out)
    if dry_run:
        print(script, end="")
        return

    from hepsom.produce.preflight import check_maps, check_run

    # MadGraph or Delphes may appear only once the site's modules are loaded; `hepsom check` tries that.
    if profile.slurm.modules or profile.slurm.setup:
        check_maps(resolved)
    else:
        check_run(resolved)
    job_id = stage.submit(script, profile, folder)
    print(job_id, flush=True)
    log.info("submitted job %s, which logs to %s", job_id, driver_log(folder, job_id))
    if not wait:
        log.info("follow it with: hepsom status %s", shlex.quote(str(out)))
        return
    try:
        raise typer.Exit(follow(job_id, folder, 3600 * profile.slurm.queue_hours))
    except KeyboardInterrupt:
        log.info("job %s goes on; stop it with: scancel %s", job_id, job_id)
        raise
