"""Turning a sample with a `sweep` into one sample for each point of its grid."""

import itertools
import json
import math
import re
from typing import Any

from hepsom.config.loading import Table
from hepsom.errors import ConfigError

MOST_POINTS = 1000


def with_sweeps_expanded(table: Table, source: str) -> Table:
    """A systematic source that names such a sample gets all its points."""
    expanded = {name: _points(name, sample, source) for name, sample in table["samples"].items()}
    samples: Table = {}
    for name, sample in (pair for points in expanded.values() for pair in points.items()):
        if name in samples:
            raise ConfigError(
                f"{source}: a `sweep` makes a second sample {name!r}; rename one, or drop a value"
            )
        samples[name] = sample

    def with_points(entry: Any) -> Any:
        names = entry.get("samples") if isinstance(entry, dict) else None
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list):
            return entry
        return entry | {"samples": [one for name in names for one in expanded.get(str(name), [name])]}

    systematics = table["systematics"]
    if isinstance(systematics, dict) and isinstance(systematics.get("sources"), list):
        systematics = systematics | {"sources": list(map(with_points, systematics["sources"]))}
    return table | {"samples": samples, "systematics": systematics}


def _points(name: str, sample: Table, source: str) -> dict[str, Table]:
    sweep = sample.get("sweep")
    if not sweep:
        return {name: sample}
    key, template = f"{source}: samples.{name}.sweep", {**sample, "sweep": {}}
    if not isinstance(sweep, dict) or not all(map(_is_list_of_numbers, sweep.values())):
        raise ConfigError(f"{key} must give a list of numbers for each name, as in {{ mass = [60, 80] }}")
    if math.prod(map(len, sweep.values())) > MOST_POINTS:
        raise ConfigError(f"{key} has more than {MOST_POINTS:,} points")
    used = json.dumps({**template, "label": ""}, ensure_ascii=False, default=str)
    for parameter in sweep:
        if f"{{{parameter}}}" not in used:
            raise ConfigError(
                f"{key}: no setting of the sample holds {{{parameter}}}, so its points are alike"
            )
    given = sample.get("point", {})
    points = {}
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        suffix = "_".join(
            str(value).removesuffix(".0").replace(".", "p").replace("+", "") for value in values
        )
        points[f"{name}_{suffix}"] = _filled(template, point) | {
            "point": given | point if isinstance(given, dict) else given
        }
    return points


def _is_list_of_numbers(values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(type(value) in (int, float) for value in values)


def _filled(value: Any, point: dict[str, float]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, point) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, point) for item in value]
    if not isinstance(value, str):
        return value
    placeholder = re.compile("{(" + "|".join(map(re.escape, point)) + ")}")
    if whole := placeholder.fullmatch(value):
        return point[whole[1]]
    return placeholder.sub(lambda match: str(point[match[1]]), value)
