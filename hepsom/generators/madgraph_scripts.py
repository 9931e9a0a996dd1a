"""The command files that steer MadGraph and MadSpin."""

from pathlib import Path

from hepsom.config.inputs import MadGraphProcess
from hepsom.errors import ConfigError

PROCESS_FOLDER = "process"
MADSPIN_FOLDER = "madspin"
# Found by name on the PYTHONPATH: given as a path, it would be recorded as one, and the gridpack moves.
MODEL_FOLDER, USER_MODEL = "ufo", "hepsom_user_model"
PARAM_CARD = "param_card.dat"
# No update check, no browser, and one core: the task owns no more.
CONFIGURATION = {
    "auto_update": 0,
    "automatic_html_opening": False,
    "notification_center": False,
    "run_mode": 0,
    "nb_core": 1,
    "auto_convert_model": True,  # of our copy, if it was written for Python 2
}
# MadSpin 3.5.7 declares three arguments with the wrong length, finds nothing in the param card, and silently
# decays with the model's default masses and couplings. make reads this first, and mends the working copy.
MEND_MADSPIN = """
lha_read.o: | mend_lha_read
mend_lha_read:
\tperl -pi -e 's/character\\*40 (blockname,val,par),/character*(*) $$1\\n      character*40 /' lha_read.f
"""
PROCESS_COMMANDS = ("import model", "define", "generate", "add process", "set")


def process_commands(process: MadGraphProcess, models: Path) -> list[str]:
    """The process card up to its `output`, refusing what would make MadGraph download or ask."""
    card = Path(str(process.process_card))
    try:
        text = card.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"cannot read the process card {card}: {error}") from error
    commands = []
    # MadGraph's own proc_card_mg5.dat breaks long lines with a backslash.
    lines = (line.partition("#")[0] for line in text.replace("\\\n", "").splitlines())
    for command in (" ".join(part.split()) for line in lines for part in line.split(";")):
        if command.partition(" ")[0] in ("output", "launch"):
            break
        if command and not command.startswith(tuple(f"{start} " for start in PROCESS_COMMANDS)):
            raise ConfigError(f"{card}: {command!r} is not one of {', '.join(PROCESS_COMMANDS)}; remove it")
        if "[" in command and not command.startswith("set "):
            raise ConfigError(f"{card}: {command!r} is beyond tree level; run it yourself and ingest the LHE")
        if command.startswith("import model "):
            commands.append(_import_model(command, card, process.model, models))
        elif command and command.split()[:2] not in [["set", name] for name in CONFIGURATION]:
            commands.append(command)
    if process.model and not any(command.startswith("import model ") for command in commands):
        commands.insert(0, f"import model {USER_MODEL}")
    if not any(command.startswith("generate ") for command in commands):
        raise ConfigError(f"{card} has no `generate` command, such as: generate p p > t t~")
    return commands


def check_installed(name: str, card: Path | str, models: Path) -> None:
    """MadGraph would try to download a model that it lacks."""
    # A restriction follows the last hyphen, as in sm-no_b_mass.
    if "/" in name or not any((models / model).is_dir() for model in (name, name.rpartition("-")[0] or name)):
        raise ConfigError(
            f"{card}: {name!r} is not a model in {models}. Put it there, or use a process card and name "
            "your UFO folder with the sample's `model` key"
        )


def _import_model(command: str, card: Path, user_model: str | None, models: Path) -> str:
    name, *options = command.split()[2:]
    if user_model is None:
        check_installed(name, card, models)
        return command
    _, hyphen, restriction = Path(name).name.removeprefix(Path(user_model).name).rpartition("-")
    if hyphen and restriction != "full" and not Path(user_model, f"restrict_{restriction}.dat").exists():
        raise ConfigError(f"{card} imports {name}, but {user_model} has no restrict_{restriction}.dat")
    return " ".join(["import model", f"{USER_MODEL}-{restriction}" if hyphen else USER_MODEL, *options])


def gridpack_script(process: MadGraphProcess, models: Path, energy: float) -> str:
    """Reads the user's model and param card from MODEL_FOLDER and PARAM_CARD in the working folder."""
    settings = {"use_syst": False, **process.settings}
    settings |= {"ebeam1": energy / 2, "ebeam2": energy / 2, "iseed": 1, "gridpack": True}
    return _script(
        *(f"set {name} {value} --no_save" for name, value in CONFIGURATION.items()),
        *process_commands(process, models),
        f"output {PROCESS_FOLDER} -nojpeg",
        "launch",
        "done",  # no shower, detector or analysis: a gridpack run stops before them
        *([f"./{PARAM_CARD}"] if process.param_card else []),
        *(f"set {name} {value}" for name, value in settings.items()),
        "done",
    )


def madspin_script(process: MadGraphProcess, folder: Path, events: str, seed: int) -> str:
    """MadSpin compiles into MADSPIN_FOLDER on its first run and reuses that afterwards."""
    return _script(
        f"set seed {seed}",
        f"import {events}",
        f"set ms_dir {folder.resolve() / MADSPIN_FOLDER}",
        *(f"decay {chain}" for chain in process.decays),
        "launch",
    )


def _script(*commands: str) -> str:
    return "".join(f"{command}\n" for command in commands)
