"""The command files that steer MadGraph and MadSpin."""

from pathlib import Path

from hepsom.config.inputs import MadGraphProcess
from hepsom.errors import ConfigError

PROCESS_FOLDER = "process"
MADSPIN_FOLDER = "madspin"
MODEL_FOLDER = "user_model"
PARAM_CARD = "param_card.dat"
# No update check, no browser, and one core: the task owns no more.
CONFIGURATION = {
    "auto_update": 0,
    "automatic_html_opening": False,
    "notification_center": False,
    "run_mode": 0,
    "nb_core": 1,
}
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
            if not process.model:
                commands.append(_import_local_model(command, card, models))
        elif command:
            commands.append(command)
    if not any(command.startswith("generate ") for command in commands):
        raise ConfigError(f"{card} has no `generate` command, such as: generate p p > t t~")
    return commands


def _import_local_model(command: str, card: Path, models: Path) -> str:
    name = command.split()[2]
    # A restriction follows the last hyphen, as in sm-no_b_mass.
    if "/" in name or not any((models / model).is_dir() for model in (name, name.rpartition("-")[0] or name)):
        raise ConfigError(
            f"{card}: {name!r} is not a model in {models}. Name your UFO folder with the sample's `model` key"
        )
    return command


def gridpack_script(process: MadGraphProcess, models: Path, energy: float) -> str:
    """Reads the user's model and param card from MODEL_FOLDER and PARAM_CARD in the working folder."""
    settings = {"use_syst": False, **process.settings}
    settings |= {"ebeam1": energy / 2, "ebeam2": energy / 2, "iseed": 1, "gridpack": True}
    return _script(
        *(
            ["set auto_convert_model True --no_save", f"import model ./{MODEL_FOLDER}"]
            if process.model
            else []
        ),
        *process_commands(process, models),
        *(f"set {name} {value} --no_save" for name, value in CONFIGURATION.items()),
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
