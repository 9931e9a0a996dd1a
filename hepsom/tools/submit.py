"""A whole run as a SLURM job."""

from collections.abc import Sequence
from pathlib import Path

import tomli_w

from hepsom.cluster.scripts import Command, driver_script
from hepsom.cluster.submission import queue_driver, try_jobs
from hepsom.config.card import preset_names, read_card_table
from hepsom.config.site import Site, load_site
from hepsom.errors import ConfigError, StoreError
from hepsom.store.folder import Folder
from hepsom.store.lock import is_held


def job_script(words: Sequence[str], card: str, overrides: Sequence[str], site: Site, out: Path) -> str:
    """A script that runs `hepsom WORDS` on a card. It carries copies of the card and the site profile."""
    if site.launch == "local":
        raise ConfigError('a job needs a SLURM site: use --site slurm, or a profile with launch = "jobs"')
    files = {}
    if card not in preset_names():
        files["card.toml"] = tomli_w.dumps(read_card_table(card))
    if site != load_site("slurm"):
        files["site.toml"] = tomli_w.dumps(site.model_dump(mode="json", exclude_unset=True))
    arguments = [
        *words,
        "card.toml" if "card.toml" in files else card,
        *("--site", "site.toml" if "site.toml" in files else "slurm"),
        f"--out={out}",
        *(f"--set={assignment}" for assignment in overrides),
    ]
    return driver_script(site, Command(arguments, files))


def submit(script: str, site: Site, folder: Folder) -> str:
    """Queue a driver job, and return its id."""
    if is_held(folder):
        raise StoreError(f"{folder.root} is in use by another hepsom run; see `hepsom status`")
    try_jobs(site, folder)
    return queue_driver(script, folder)
