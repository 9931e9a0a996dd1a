"""Hard events from MadGraph, decayed by MadSpin.

A process is compiled and integrated once, into a gridpack in the user's cache. Each part unpacks a copy.
The cache, not the output folder, holds it because it is executable code and folders get passed around.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from hepsom.config.inputs import MADGRAPH_PATHS, MadGraphProcess
from hepsom.errors import ConfigError, StoreError
from hepsom.generators import madgraph_scripts as scripts
from hepsom.generators.programs import end_of_log, environment_for, find_program, quoted

# Raise this with any change to what a cached gridpack holds.
GRIDPACK_VERSION = 1
LARGEST_SEED = 30081 * 30081 - 1
# MadSpin finds its largest weight from the first events that it sees.
WARM_UP_EVENTS = 500
EVENTS, DECAYED_EVENTS = "events.lhe.gz", "events_decayed.lhe.gz"
# MadGraph reports these and carries on with a default.
IGNORED_INPUT = ("invalid set command", "not recognized", "with error:", "is not valid for")


def find_madgraph(process: MadGraphProcess) -> Path:
    """The executable. Raises ConfigError if it, a compiler or the model is missing, or the card is wrong."""
    executable = _executable()
    for tool in ("gfortran", "make", "perl"):
        if not shutil.which(tool, path=environment_for(executable)["PATH"]):
            raise ConfigError(f"MadGraph needs {tool}, which is not on the PATH; see docs/backends.md")
    if process.process_card:
        scripts.process_commands(process, _home(executable) / "models")
    scripts.require_plain_or_trusted(process)
    return executable


def madgraph_version() -> str:
    return (_home(_executable()) / "VERSION").read_text().partition("version")[2].strip(" =").split()[0]


@contextlib.contextmanager
def madgraph_events(process: MadGraphProcess, energy: float, events: int, seed: int) -> Iterator[Path]:
    """A gzipped LHE file of unweighted events, which lasts as long as the context."""
    executable = find_madgraph(process)
    seed = seed % LARGEST_SEED + 1
    with tempfile.TemporaryDirectory(prefix="hepsom-madgraph-") as scratch:
        _unpack(_cached_gridpack(executable, process, energy), Path(scratch))
        yield _generate(executable, process, Path(scratch), events, seed)


def _executable() -> Path:
    return find_program("mg5_aMC", "HEPSOM_MADGRAPH", "MadGraph5_aMC@NLO 3")


def _home(executable: Path) -> Path:
    return executable.resolve().parent.parent


def _cached_gridpack(executable: Path, process: MadGraphProcess, energy: float) -> Path:
    settings = process.model_dump_json(exclude=set(process.checksums) & set(MADGRAPH_PATHS))
    key = hashlib.sha256(
        f"{GRIDPACK_VERSION} {settings} {energy} {_home(executable)} {madgraph_version()}".encode()
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hepsom" / "gridpacks"
    gridpack = cache / f"{key.hexdigest()[:16]}.tar.gz"
    partial = cache / f"{uuid.uuid4().hex}.partial"
    if gridpack.exists():
        return gridpack
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with gridpack.with_suffix(".lock").open("w") as lock:
            # Without locks, as on some Lustre mounts, tasks build the same gridpack side by side.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not gridpack.exists():
                _build(executable, process, energy, partial)
                partial.replace(gridpack)
    except OSError as error:
        raise StoreError(
            f"cannot build a gridpack in {cache}: {error}. Free some space, or set XDG_CACHE_HOME"
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return gridpack


def _build(executable: Path, process: MadGraphProcess, energy: float, gridpack: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="hepsom-madgraph-") as scratch:
        folder = Path(scratch)
        source = (
            Path(process.gridpack) if process.gridpack else _integrate(executable, process, energy, folder)
        )
        if process.decays:
            _unpack(source, folder)
            if process.gridpack:
                card = (folder / "madevent" / "Cards" / "proc_card_mg5.dat").read_text(errors="replace")
                for model in re.findall(r"^import model (\S+)", card, re.MULTILINE):
                    scripts.check_installed(model, process.gridpack, _home(executable) / "models")
            _generate(executable, process, folder, WARM_UP_EVENTS, seed=1)
            # That run changed the grids; every part must start from the same ones.
            shutil.rmtree(folder / "madevent")
        _unpack(source, folder)
        with tarfile.open(gridpack, "w:gz", compresslevel=1) as archive:
            for name in ("run.sh", "madevent", scripts.MADSPIN_FOLDER, scripts.MODEL_FOLDER):
                if (folder / name).exists():
                    archive.add(folder / name, name)


def _integrate(executable: Path, process: MadGraphProcess, energy: float, folder: Path) -> Path:
    if process.model:
        # MadGraph writes into a model's folder, so it gets a copy.
        shutil.copytree(
            process.model,
            folder / scripts.MODEL_FOLDER / scripts.USER_MODEL,
            ignore=shutil.ignore_patterns("*.pkl", "__pycache__"),
            copy_function=shutil.copyfile,
        )
    if process.param_card:
        shutil.copyfile(process.param_card, folder / scripts.PARAM_CARD)
    (folder / "build.mg5").write_text(scripts.gridpack_script(process, _home(executable) / "models", energy))
    gridpack = folder / scripts.PROCESS_FOLDER / "run_01_gridpack.tar.gz"
    _run(executable, [executable, "build.mg5"], folder, gridpack, f"MadGraph, with {process.process_card},")
    return gridpack


def _unpack(gridpack: Path, folder: Path) -> None:
    try:
        with tarfile.open(gridpack) as archive:
            archive.extractall(folder, filter="tar")
    except (tarfile.TarError, EOFError, OSError) as error:
        raise ConfigError(f"cannot unpack the gridpack {gridpack}: {error}") from error
    if not (folder / "run.sh").is_file() or not (folder / "madevent").is_dir():
        raise ConfigError(
            f"{gridpack} is not a leading-order MadGraph gridpack: it lacks run.sh or madevent/"
        )


def _generate(executable: Path, process: MadGraphProcess, folder: Path, events: int, seed: int) -> Path:
    _run(executable, ["./run.sh", str(events), str(seed)], folder, folder / EVENTS, "the gridpack")
    if (folder / "madevent" / "Cards" / "madspin_card.dat").exists():
        raise ConfigError(
            f"the gridpack {process.gridpack} holds a MadSpin card, whose decays its run.sh drops. "
            "Make it without MadSpin, and give the decays in the sample's `decays`"
        )
    if not process.decays:
        return folder / EVENTS
    (folder / "decay.madspin").write_text(scripts.madspin_script(process, folder, EVENTS, seed))
    madspin = _home(executable) / "MadSpin" / "madspin"
    _run(executable, [madspin, "decay.madspin"], folder, folder / DECAYED_EVENTS, "MadSpin")
    return folder / DECAYED_EVENTS


def _run(executable: Path, command: Sequence[Path | str], folder: Path, product: Path, title: str) -> None:
    """These programs exit with 0 whatever happens, so success is judged by the product and the log."""
    configuration = "".join(f"{name} = {value}\n" for name, value in scripts.CONFIGURATION.items())
    (folder / "mg5_configuration.txt").write_text(configuration)
    (folder / "mend.mk").write_text(scripts.MEND_MADSPIN)
    environment = environment_for(executable) | {
        "MAKEFILES": str(folder / "mend.mk"),
        "MADGRAPH_BASE": str(folder),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(folder / scripts.MODEL_FOLDER), os.getenv("PYTHONPATH")])
        ),
        # Today's gfortran refuses some of MadGraph's format strings.
        "FFLAGS": os.environ.get("FFLAGS", "-w -fPIC") + " -std=legacy",
    }
    log = folder / "hepsom.log"
    with log.open("wb") as output:
        subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=folder, env=environment
        )
    lines = log.read_text(errors="replace").splitlines()
    for number, line in enumerate(lines):
        if any(complaint in line for complaint in IGNORED_INPUT):
            raise ConfigError(f"{title} refused its input:\n{quoted(lines[max(number - 1, 0) : number + 3])}")
    if not product.exists():
        raise ConfigError(f"{title} failed:\n{end_of_log(log)}")
