"""Finding and running the external programs."""

import os
import re
import shutil
from pathlib import Path

from hepsom.errors import ConfigError

LOG_LINES = 15


def find_program(executable: str, variable: str, title: str) -> Path:
    """`executable` in the installation that the environment variable names, or else on the PATH."""
    folder = os.environ.get(variable)
    search = os.pathsep.join([f"{folder}/bin", folder]) if folder else None
    if found := shutil.which(executable, path=search):
        return Path(found).absolute()
    where = f"in {variable}={folder}" if folder else "on the PATH"
    raise ConfigError(
        f"the card needs {title}, but there is no {executable} {where}. Install it (see docs/backends.md) "
        f"and put it on the PATH, or set {variable} to the folder where it is installed"
    )


def environment_for(program: Path) -> dict[str, str]:
    """Ours with the program's folder first on the PATH: conda keeps its compilers and Python there."""
    return os.environ | {"PATH": f"{program.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}


def end_of_log(log: Path) -> str:
    return quoted(
        [line for line in log.read_text(errors="replace").splitlines() if line.strip()][-LOG_LINES:]
    )


def quoted(lines: list[str]) -> str:
    """A program's output for an error message, without its colours."""
    return "\n".join("  | " + re.sub(r"\x1b\[[\d;]*m", "", line)[:200] for line in lines)
