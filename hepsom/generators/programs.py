"""Finding and running the external programs."""

import os
import re
import shlex
import shutil
from pathlib import Path

from hepsom.errors import ConfigError

LOG_LINES = 15
TRUSTED = "HEPSOM_TRUSTED"


def require_trust(path: str | Path, reason: str) -> None:
    """Refuse a file that can run code, unless the user has vouched for it outside the card."""
    path = Path(path).resolve()
    trusted = [Path(entry) for entry in os.environ.get(TRUSTED, "").split(os.pathsep)]
    if not any(entry.is_absolute() and path.is_relative_to(entry.resolve()) for entry in trusted):
        raise ConfigError(
            f"{path} {reason}, and a card alone runs no code. If you trust it, name it or a folder above it "
            f"in the environment: export {TRUSTED}={shlex.quote(str(path))}"
        )


def find_program(executable: str, variable: str, title: str) -> Path:
    """`executable` in the installation that the environment variable names, or else on the PATH."""
    folder = os.environ.get(variable)
    search = os.pathsep.join([f"{folder}/bin", folder]) if folder else None
    if program := shutil.which(executable, path=search):
        return Path(program).absolute()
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
