"""TOML files and `--set` overrides, turned into validated models."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hepsom.errors import ConfigError

Table = dict[str, Any]
Overrides = Iterable[str] | Mapping[str, Any]  # "map.epochs=20", or {"map.epochs": 20}
Model = TypeVar("Model", bound=BaseModel)

MAX_TOML_BYTES = 16 * 2**20
MAX_DEPTH = 16


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded. `Path.expanduser` would raise on a user who does not exist."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_toml(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise ConfigError(f"{path} is over 16 MiB, too large for a settings file; check the path")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error


def merge(base: Table, changes: Table) -> Table:
    """`base` with `changes` laid over it. Tables merge key by key; lists and values are replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def plain_table(value: Any, depth: int = 0) -> Any:
    """A copy of Python values as TOML would give them: paths as text, and arrays and tuples as lists."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"the card's dicts and lists are nested over {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {str(key): plain_table(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_table(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def parse_overrides(overrides: Overrides) -> Table:
    """The table that `section.key=value` assignments describe. A value that is not TOML is a string."""
    if isinstance(overrides, Mapping):
        pairs = list(plain_table(overrides).items())
    else:
        pairs = [_assignment(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]
    table: Table = {}
    for key, value in pairs:
        for name in reversed(key.split(".")):
            value = {name: value}
        table = merge(table, value)
    return table


def _assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    names = key.strip().split(".")
    if not equals or not all(names) or len(names) > MAX_DEPTH:
        raise ConfigError(f"--set {assignment!r}: write it as key=value, such as map.epochs=20")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), text.strip()


def validate(model: type[Model], table: Table, source: str) -> Model:
    """Build `model`, or raise a ConfigError that names `source` and each wrong key."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(name) for name in problem["loc"])
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing"):
                message += f" (got {problem['input']!r:.80})"
            problems.append(f"{key}: {message}" if key else message)
        raise ConfigError(f"{source}: " + "\n  ".join(problems)) from None
