"""TOML files and `--set` overrides, turned into validated models."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hepsom.errors import ConfigError

Table = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

MAX_TOML_BYTES = 16 * 2**20


def user_path(path: Path | str) -> Path:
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


def parse_overrides(assignments: Iterable[str]) -> Table:
    """The table that `section.key=value` assignments describe. A value that is not TOML is a string."""
    table: Table = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        names = key.strip().split(".")
        if not equals or not all(names) or len(names) > 16:
            raise ConfigError(f"--set {assignment!r}: write it as key=value, such as map.epochs=20")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = text.strip()
        for name in reversed(names):
            value = {name: value}
        table = merge(table, value)
    return table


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
