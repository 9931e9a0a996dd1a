"""Starting Pythia: settings, random state and its printed output."""

import contextlib
import ctypes
import functools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pythia8mc

from hepsom.config.simulation import split_setting
from hepsom.errors import ConfigError
from hepsom.random import random_stream

MAX_PYTHIA_SEED = 900_000_000
RANDOM_STATE_WORDS = 97
# Print:quiet would hide the errors too, whatever Print:errors says.
PRINTING = (
    "Print:quiet = off",
    "Print:init = off",
    "Print:next = off",
    "Print:errors = on",
    "Print:verbosity = 2",
    "Print:useErrorStream = off",
    *(f"Next:number{what} = 0" for what in ("Count", "ShowLHA", "ShowInfo", "ShowProcess", "ShowEvent")),
)
# These load libraries, read further settings from files, write files, or make Pythia skip what follows.
UNSAFE_SETTING = re.compile(r"include|xmlpath|main:subrun|.*(plugin|reuse|initfile).*")
# Pythia finds a name in odder spellings too, such as with control characters or stray colons.
PLAIN_NAME = re.compile(r"(\w+(:[\w()+-]+)*)?", re.ASCII)


class Console:
    """Catches what Pythia prints, which goes to the C++ stdout."""

    def __init__(self) -> None:
        self._complaints: dict[str, None] = {}

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        sys.stdout.flush()
        with tempfile.TemporaryFile() as file:
            saved = os.dup(1)
            os.dup2(file.fileno(), 1)
            try:
                yield
            except (IndexError, RuntimeError) as error:  # as which C++ exceptions arrive
                raise ConfigError(f"Pythia cannot handle these events or settings: {error}") from error
            finally:
                ctypes.CDLL(None).fflush(None)
                os.dup2(saved, 1)
                os.close(saved)
                file.seek(0)
                lines = (line.strip() for line in file.read().decode(errors="replace").splitlines())
                self._complaints |= {
                    line.removeprefix("PYTHIA "): None
                    for line in lines
                    if line.startswith(("PYTHIA Error", "PYTHIA Abort")) and "reached end of" not in line
                }

    @property
    def complaints(self) -> str:
        return "; ".join(list(self._complaints)[:5]) or "Pythia gave no reason"


def configured_pythia(settings: Iterable[str], console: Console) -> pythia8mc.Pythia:
    """Pythia with the settings read, before `init`."""
    _refuse_stand_ins()
    with console.catching():
        pythia = pythia8mc.Pythia(_data_folder(), False)
        for setting in (*settings, *PRINTING):
            _refuse_unsafe(setting)
            if not pythia.readString(setting):
                raise ConfigError(
                    f"Pythia does not accept the setting {setting!r}; check it against Pythia's manual"
                )
    if pythia.settings.unfinishedInput():
        raise ConfigError("a Pythia setting opens a { that none closes")
    return pythia


def _refuse_unsafe(setting: str) -> None:
    name = split_setting(setting)[0]
    if not (PLAIN_NAME.fullmatch(name) and " ".join(setting.split()).isprintable()):
        raise ConfigError(f"write the Pythia setting {setting!r} as Group:name = value, in plain characters")
    if UNSAFE_SETTING.fullmatch(name):
        raise ConfigError(
            f"a card cannot hold the Pythia setting {setting!r}, which can load code or further settings. "
            "List the settings themselves in the card, or run Pythia yourself and ingest its HepMC file"
        )


def _refuse_stand_ins() -> None:
    """Pythia looks for its tunes in the working folder first, and so may the linker for its plugins."""
    own = Path(_data_folder()).parent / "tunes"
    tunes = [path for path in Path("tunes").glob("*.cmnd") if (own / path.name).exists()]
    for path in (*tunes, *Path().glob("libpythia8*.so")):
        if path.resolve().parent != own.resolve():
            raise ConfigError(
                f"Pythia would load {path.absolute()} in place of its own file, and that can run code. "
                "Start hepsom in another folder"
            )


@functools.cache
def _data_folder() -> str:
    """The installed Pythia's own tables, which it misses after `pip install --user` or `--target`."""
    for parent in Path(pythia8mc.__file__).resolve().parents:
        if (folder := parent / "share" / "Pythia8" / "xmldoc").is_dir():
            os.environ["PYTHIA8DATA"] = str(folder)  # a site's modules may have set it to another version's
            return str(folder)
    return ""


def initialise(pythia: pythia8mc.Pythia, seed: int, console: Console) -> None:
    """Call `init`, and give the generator a random stream of its own for each `seed`, of any size."""
    rng = random_stream(seed, "pythia")
    pythia.readString("Random:setSeed = on")
    pythia.readString(f"Random:seed = {rng.integers(1, MAX_PYTHIA_SEED)}")
    with console.catching():
        ready = pythia.init()
    if not ready:
        raise ConfigError(f"Pythia could not start with these settings: {console.complaints}")
    # Among 100,000 parts, several would share one of Pythia's 9e8 seeds. So fill its whole state instead:
    # a table of 48-bit fractions, which ends the state file and can be set in no other way from Python.
    table = (rng.integers(1, 2**48, RANDOM_STATE_WORDS) / 2**48).tobytes()
    with tempfile.TemporaryDirectory() as scratch, console.catching():
        state = Path(scratch, "state")
        pythia.rndm.dumpState(str(state))
        state.write_bytes(state.read_bytes()[: -len(table)] + table)
        pythia.rndm.readState(str(state))
