"""The command files that steer MadGraph and MadSpin."""

import io
import itertools
import re
import tarfile
from pathlib import Path

from hepsom.config.inputs import MadGraphProcess
from hepsom.errors import ConfigError
from hepsom.generators.programs import require_trust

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

# MadGraph evaluates some values as Python, and hands others to a compiler. These are the forms that only
# describe physics.
PHYSICS_OPTIONS = (
    "group_subprocesses|ignore_six_quark_processes|complex_mass_scheme|include_lepton_initiated_processes|gauge|"
    "EWscheme|max_npoint_for_channel|max_t_for_channel|zerowidth_tchannel|default_unset_couplings|"
    "nlo_mixed_expansion|loop_optimized_output|loop_color_flows|low_mem_multicore_nlo_generation"
)
PLAIN_PROCESS = r"[\w +~>,()/$@=<^{}|.*\[\]-]+"
PLAIN_COMMAND = re.compile(
    rf"(define|generate|add process) {PLAIN_PROCESS}|set ({PHYSICS_OPTIONS}) [\w~ ]+|"
    r"import model [\w/.+-]+( --?(modelname|noprefix))*"
)
CODE_SETTING = re.compile(r"custom_fcts|bias_module|boost_event|_flag")
PLAIN_VALUE = re.compile(r"[A-Za-z]\w*|(?!.*\.\.)([-+*/.,:\d {}\[\]eEd]|True|False|['\"]default['\"])+")
PLAIN_PARAMETER = re.compile(r"((block|decay|xsection) [\w .=+-]*|[-+.\d][\w .+-]*)?", re.IGNORECASE)


def require_plain_or_trusted(process: MadGraphProcess) -> None:
    """Refuse whatever can run code, unless the user has vouched for it."""
    if process.gridpack:
        require_trust(process.gridpack, "is a gridpack, which is a program")
    if process.model:
        require_trust(process.model, "is a UFO model, which is Python code")
    if process.param_card:
        for line in _read(Path(process.param_card)).splitlines():
            if not PLAIN_PARAMETER.fullmatch(entry := " ".join(line.partition("#")[0].split())):
                require_trust(process.param_card, f"holds {entry!r}, which MadGraph may evaluate")
    commands = _commands(_read(Path(process.process_card))) if process.process_card else []
    unusual = [command for command in commands if not PLAIN_COMMAND.fullmatch(command)]
    unusual += [f"decay {chain}" for chain in process.decays if not re.fullmatch(PLAIN_PROCESS, chain)]
    unusual += [
        f"set {name} {value}"
        for name, value in process.settings.items()
        if CODE_SETTING.search(name.lower()) or not PLAIN_VALUE.fullmatch(str(value))
    ]
    if unusual and process.process_card:
        require_trust(process.process_card, f"comes with the command {unusual[0]!r}, which can run code")


def adds_multiplicities(process: MadGraphProcess) -> bool:
    """Whether its processes have different numbers of final particles. False if its file cannot be read."""
    try:
        if process.gridpack:
            with tarfile.open(process.gridpack) as archive:
                card = next(member for member in archive if member.name.endswith("Cards/proc_card_mg5.dat"))
                text = (archive.extractfile(card) or io.BytesIO()).read().decode()
        else:
            text = _read(Path(str(process.process_card)))
    except (ConfigError, OSError, EOFError, tarfile.TarError, StopIteration, UnicodeDecodeError):
        return False
    finals = (re.match(r"(generate|add process) [^>]*>([^,$/@]*)", command) for command in _commands(text))
    return len({sum("=" not in word for word in final[2].split()) for final in finals if final}) > 1


def _read(card: Path) -> str:
    try:
        return card.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"cannot read the MadGraph card {card}: {error}") from error


def _commands(text: str) -> list[str]:
    """Those of a process card up to its `output`, without the options that hepsom sets itself."""
    # MadGraph's own proc_card_mg5.dat breaks long lines with a backslash.
    lines = (line.partition("#")[0] for line in text.replace("\\\n", "").splitlines())
    commands = filter(None, (part.split() for line in lines for part in line.split(";")))
    ours = [["set", name] for name in CONFIGURATION]
    wanted = itertools.takewhile(lambda words: words[0] not in ("output", "launch"), commands)
    return [" ".join(words) for words in wanted if words[:2] not in ours]


def process_commands(process: MadGraphProcess, models: Path) -> list[str]:
    """The process card's commands, refusing what would make MadGraph download or ask."""
    card, commands = Path(str(process.process_card)), []
    for command in _commands(_read(card)):
        if not command.startswith(tuple(f"{start} " for start in PROCESS_COMMANDS)):
            raise ConfigError(f"{card}: {command!r} is not one of {', '.join(PROCESS_COMMANDS)}; remove it")
        if "[" in command and not command.startswith("set "):
            raise ConfigError(f"{card}: {command!r} is beyond tree level; run it yourself and ingest the LHE")
        if command.startswith("import model "):
            commands.append(_import_model(command, card, process.model, models))
        else:
            commands.append(command)
    if process.model and not any(command.startswith("import model ") for command in commands):
        commands.insert(0, f"import model {USER_MODEL}")
    if not any(command.startswith("generate ") for command in commands):
        raise ConfigError(f"{card} has no `generate` command, such as: generate p p > t t~")
    return commands


def check_installed(name: str, card: Path | str, models: Path) -> None:
    """MadGraph would try to download a model that it lacks."""
    # A restriction follows the last hyphen, as in sm-no_b_mass.
    if (
        "/" in name
        or name.startswith(".")
        or not any((models / model).is_dir() for model in (name, name.rpartition("-")[0] or name))
    ):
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
