"""A card or site profile as TOML to edit: every setting with its value, commented out, under its meaning."""

import textwrap
from collections.abc import Iterator
from typing import Any

import tomli_w
from pydantic import BaseModel

WIDTH = 100
HOW_TO_EDIT = "# To change a setting, remove the # before its name. One with no value is unset.\n"


def commented_toml(settings: BaseModel, heading: str = "", keep_set: bool = False) -> str:
    """`heading` comes first, as it is. With `keep_set`, the settings that were given stay in force."""
    return HOW_TO_EDIT + heading + "\n".join(_table(settings, (), keep_set, explained=set())) + "\n"


def _table(section: BaseModel, path: tuple[str, ...], keep_set: bool, explained: set[type]) -> Iterator[str]:
    """Of several tables of one kind, such as samples, only the first explains its keys."""
    explain = type(section) not in explained
    explained.add(type(section))
    values = section.model_dump(mode="json", exclude_none=True)
    tables: list[tuple[tuple[str, ...], BaseModel, str | None]] = []
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            tables.append(((*path, name), value, field.description))
        elif isinstance(value, dict) and value and all(isinstance(v, BaseModel) for v in value.values()):
            for index, (key, table) in enumerate(value.items()):
                tables.append(((*path, name, key), table, None if index else field.description))
        elif explain or value != field.get_default(call_default_factory=True):
            if explain:
                yield from ["", *_comment(field.description)]
            text = f" {_inline(values[name])}" if name in values else ""
            yield f"{'' if keep_set and name in section.model_fields_set else '#'}{name} ={text}"
    for names, table, description in tables:
        yield from ["", *_comment(description), f"[{'.'.join(map(_key, names))}]"]
        yield from _table(table, names, keep_set, explained)


def _comment(text: str | None) -> list[str]:
    return textwrap.wrap(" ".join((text or "").split()), WIDTH, initial_indent="# ", subsequent_indent="# ")


def _inline(value: Any) -> str:
    """A value on one line, so that one # comments it out."""
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")
