"""`hepsom init`."""

from pathlib import Path
from typing import Annotated

import typer

from hepsom.errors import ConfigError, StoreError


def init(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A new file to write. Default: standard output.")
    ] = None,
    card: Annotated[
        str | None, typer.Option(metavar="PRESET", help="The preset that the card builds on. Default: paper.")
    ] = None,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write a site profile instead, from local or slurm.")
    ] = None,
) -> None:
    """Write a card or a site profile in which every setting is explained."""
    from hepsom.config.base import unknown_name
    from hepsom.config.card import load_card, preset_names
    from hepsom.config.commented import commented_toml
    from hepsom.config.site import load_site

    if card and site:
        raise ConfigError("a card and a site profile are separate files; give --card or --site, not both")
    if site:
        profile = load_site(site)
        text = commented_toml(profile, keep_set=True)
    elif (preset := card or "paper") in preset_names():
        text = commented_toml(load_card(preset), f'\nbase = "{preset}"\n')
    else:
        raise ConfigError(unknown_name("preset", preset, preset_names()))
    if file is None:
        print(text, end="")
        return
    try:
        with file.open("x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        raise ConfigError(f"{file} exists already; choose another name") from None
    except OSError as error:
        raise StoreError.unwritable(file, error) from error
    print(f"Wrote {file}")
