"""Starting Pythia: settings, random state and its printed output."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pythia8mc

from hepsom.errors import ConfigError
from hepsom.random import random_stream

MAX_PYTHIA_SEED = 900_000_000
RANDOM_STATE_WORDS = 97


class Console:
    """Catches what Pythia prints, which goes to the C++ stdout whatever `Print:quiet` says."""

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
            finally:
                os.dup2(saved, 1)
                os.close(saved)
                file.seek(0)
                lines = (line.strip() for line in file.read().decode(errors="replace").splitlines())
                self._complaints |= {
                    line: None for line in lines if line.startswith(("PYTHIA Error", "PYTHIA Abort"))
                }

    @property
    def complaints(self) -> str:
        return "; ".join(list(self._complaints)[:5]) or "Pythia gave no reason"


def configured_pythia(settings: Iterable[str], console: Console) -> pythia8mc.Pythia:
    """Pythia with the settings read, before `init`."""
    with console.catching():
        pythia = pythia8mc.Pythia(_data_folder(), False)
        # Print:quiet would also hide the errors.
        for setting in ("Print:quiet = on", "Print:errors = on", *settings):
            if not pythia.readString(setting):
                raise ConfigError(
                    f"Pythia does not accept the setting {setting!r}; check it against Pythia's manual"
                )
    return pythia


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
