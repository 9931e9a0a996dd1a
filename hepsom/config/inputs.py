"""Card settings for users' files and for the external programs."""

import contextlib
import hashlib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hepsom.config.base import Section
from hepsom.config.loading import Table, user_path
from hepsom.errors import ConfigError

REMOTE_PREFIX = "root://"
MADGRAPH_PATHS = ("process_card", "gridpack", "model", "param_card")

# Each of these becomes one line of a MadGraph or MadSpin script.
OneLine = Annotated[str, Field(pattern=r"^[^\n\r;#]+$")]
SettingName = Annotated[str, Field(pattern=r"^[A-Za-z][\w ]*$")]


class FileInput(Section):
    files: Annotated[tuple[str, ...], Field(min_length=1)]
    """Paths, globs, root:// addresses, or .txt files that list one of these a line."""
    combine: Literal["mean", "sum"] | None = None
    """`mean` for runs of one process, `sum` for different processes. Unset: the files must agree."""
    skip_bad_files: bool = False
    """Leave out files that cannot be read, normalise to the rest, and list them."""
    tree: str | None = None
    """The ROOT tree or HDF5 group to read as a feature table, in a file that has several."""
    weight: str | None = None
    """The event weight: its name, its number in a Delphes file, or `none`. Unset: the nominal one."""
    b_score: str | None = None
    """NanoAOD's SubJet branch for the b tag. Unset: that of the newest tagger in the file."""
    c_score: str | None = None
    """NanoAOD's SubJet branch for the c tag. Unset: no subjet is c-tagged."""
    distinct_processes: bool = False
    """LHE events that differ only in their number of partons do not overlap, so they need no merging."""
    ingested: bool = False
    """Set by `hepsom ingest`: the sample then outlasts a change of card."""


class MadGraphProcess(Section):
    process_card: str | None = None
    """A file of MadGraph commands that define the process: `import model`, `define`, `generate`, `add`."""
    gridpack: str | None = None
    """A gridpack made by MadGraph, instead of `process_card`. It fixes the model, beams and cuts."""
    model: str | None = None
    """A UFO model folder, which replaces the process card's `import model`."""
    param_card: str | None = None
    """Masses, widths and couplings. Unset: the model's defaults."""
    settings: dict[SettingName, bool | int | float | OneLine] = Field(default_factory=dict)
    """Entries of the run card or param card, as MadGraph's `set NAME VALUE` takes them."""
    decays: tuple[OneLine, ...] = ()
    """MadSpin decay chains, such as "t > w+ b, w+ > j j". The cross section then includes them."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """Filled in when the card is read, so that editing one of the files makes the sample stale."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.process_card is None) == (self.gridpack is None):
            raise ValueError("set one of process_card and gridpack")
        if self.gridpack and (self.model or self.param_card or self.settings):
            raise ValueError("a gridpack fixes model, param_card and settings; remove those keys")
        for name in self.settings:
            if re.fullmatch(r"nevents|iseed|gridpack|ebeam[12]?", name.lower()):
                raise ValueError(f"hepsom sets {name} itself, from events, seed and generation.energy")
        return self


class DelphesProgram(Section):
    card: str = "delphes_card_CMS.tcl"
    """A Delphes card: a file of your own, or the name of one that comes with Delphes."""
    checksums: dict[str, str] = Field(default_factory=dict)
    """Filled in when the card is read, so that editing your Delphes card makes the samples stale."""


def anchor_source(source: str, folder: Path) -> str:
    """An entry of `files`, with a relative path taken from `folder`."""
    return source if "://" in source else _anchor(source, folder)


def anchor_paths(table: Table, folder: Path) -> None:
    """Make the paths in one card's raw table absolute, and note the content of its steering files.

    Values of the wrong type are left for validation to name.
    """
    delphes = _subtable(table, "detector", "delphes")
    if isinstance(card := delphes.get("card"), str):
        if Path(_anchor(card, folder)).is_file():
            _anchor_steering_file(delphes, "card", folder)
        else:
            delphes["checksums"] = {"card": "stock"}
    for name in _subtable(table, "samples"):
        files = _subtable(table, "samples", name, "input").get("files")
        if isinstance(files, str):
            files = [files]
        if isinstance(files, list) and all(isinstance(source, str) for source in files):
            table["samples"][name]["input"]["files"] = [anchor_source(source, folder) for source in files]
        madgraph = _subtable(table, "samples", name, "madgraph")
        for key in MADGRAPH_PATHS:
            if isinstance(madgraph.get(key), str):
                _anchor_steering_file(madgraph, key, folder)


def _subtable(table: Any, *names: str) -> Table:
    for name in names:
        table = table.get(name) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _anchor(path: str, folder: Path) -> str:
    return str((folder / user_path(path)).absolute())


def _anchor_steering_file(section: Table, key: str, folder: Path) -> None:
    path = Path(_anchor(section[key], folder)).resolve()
    # MadGraph leaves caches in a model's folder; only its sources and restrictions define it.
    files = sorted([*path.glob("*.py"), *path.glob("*.dat")]) if key == "model" else [path]
    if key == "card":
        files = _with_sourced_files(path)
    if not files:
        raise ConfigError(f"model: {path} is not a folder that holds a UFO model")
    checksum = hashlib.sha256()
    for file in files:
        try:
            with file.open("rb") as content:
                checksum.update(hashlib.file_digest(content, "sha256").digest())
        except OSError as error:
            raise ConfigError(f"{key}: cannot read {file}: {error.strerror}") from error
    section[key] = str(path)
    section["checksums"] = _subtable(section, "checksums") | {key: checksum.hexdigest()[:16]}


def _with_sourced_files(card: Path) -> list[Path]:
    """A Delphes card and the files that it reads in, which Delphes looks for beside it."""
    files = [card]
    for file in files:
        with contextlib.suppress(OSError):  # reported when its checksum is taken
            names = re.findall(r"^\s*source\s+\"?([^\s\"]+)", file.read_text(errors="replace"), re.MULTILINE)
            sourced = dict.fromkeys((card.parent / name).resolve() for name in names)
            files += [path for path in sourced if path.is_file() and path not in files]
    return files
