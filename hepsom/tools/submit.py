"""A whole run as a SLURM job."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomli_w

from hepsom.cluster.slurm.scripts import Command, driver_script
from hepsom.cluster.slurm.submission import driver_log, follow, queue_driver, try_jobs
from hepsom.config.card import Card, CardSource, load_card, preset_names, read_card_table
from hepsom.config.loading import Overrides
from hepsom.config.site import Site, load_site
from hepsom.errors import ConfigError, StoreError
from hepsom.store.folder import Folder
from hepsom.store.lock import is_held
from hepsom.store.outputs import check_logs_and_samples

log = logging.getLogger(__name__)


def job_script(words: Sequence[str], card: CardSource, overrides: Overrides, site: Site, out: Path) -> str:
    """A script that runs `hepsom WORDS` on a card. It carries copies of the card and the site profile."""
    if site.launch == "local":
        raise ConfigError('a job needs a SLURM site: use --site slurm, or a profile with launch = "jobs"')
    files = {}
    if isinstance(overrides, Mapping):  # a command line cannot carry every Python value
        card, overrides = load_card(card, overrides), ()
    if card not in preset_names():
        files["card.toml"] = tomli_w.dumps(read_card_table(card))
    if site != load_site("slurm"):
        files["site.toml"] = tomli_w.dumps(site.model_dump(mode="json", exclude_unset=True))
    arguments = [
        *words,
        "card.toml" if "card.toml" in files else str(card),
        *("--site", "site.toml" if "site.toml" in files else "slurm"),
        f"--out={out}",
        *(f"--set={assignment}" for assignment in overrides),
    ]
    return driver_script(site, Command(arguments, files))


def submit(script: str, card: Card, site: Site, folder: Folder) -> str:
    """Queue a driver job, and return its id."""
    from hepsom.produce.preflight import check_maps, check_run

    # MadGraph or Delphes may appear only once the site's modules are loaded; `hepsom check` tries that.
    (check_maps if site.slurm.modules or site.slurm.setup else check_run)(card)
    if is_held(folder):
        raise StoreError(f"{folder.root} is in use by another hepsom run; see `hepsom status`")
    check_logs_and_samples(folder, card.samples)
    try_jobs(site, folder)
    job_id = queue_driver(script, folder)
    log.info("submitted job %s, which logs to %s", job_id, driver_log(folder, job_id))
    return job_id


def exit_status(job_id: str, site: Path | str, out: Path | str) -> int:
    """Follow a job's log to its end."""
    try:
        return follow(job_id, Folder.at(out), 3600 * load_site(site).slurm.queue_hours)
    except KeyboardInterrupt:
        log.info("job %s goes on; stop it with: scancel %s", job_id, job_id)
        raise
