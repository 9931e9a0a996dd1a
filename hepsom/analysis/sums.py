"""The analysis' map-reduce: pure fills of stored parts, whose sums are added in part order as they arrive."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from hepsom.analysis.rows import Batch, Reader, bounded_batches
from hepsom.records import Jets
from hepsom.store.jets import read_sample_part
from hepsom.store.manifest import Manifest, PartRecord
from hepsom.work import Progress, Task, add_up

if TYPE_CHECKING:
    from hepsom.cluster.session import Cluster

Key = TypeVar("Key", bound=Hashable)

# Work is counted in rows of a table. A jet with subjets costs about this many, for its tag outcomes.
JET_COST = 10
# A task is a few tenths of a second: long enough to hide dask's cost, and short enough to share out.
TASK_COST, TASK_PARTS = 400_000, 100
# This process does so much in about the time that workers take to start.
MOST_COST_WITHOUT_WORKERS = 4_000_000
MOST_WAITING = 200  # sums that arrived before an earlier one, beyond which no task is handed out


class Sums(dict[str, Any]):
    """What fills give, by name. Two are added entry by entry; lists are joined."""

    def __add__(self, other: "Sums") -> "Sums":
        both = {name: self[name] + value for name, value in other.items() if name in self}
        return Sums({**self, **other, **both})


@dataclass(frozen=True)
class Extremes:
    """The least and greatest of some values, by column."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "Extremes":
        low, high = zip(*((c.min(), c.max()) if len(c) else (np.inf, -np.inf) for c in columns), strict=True)
        return cls(np.array(low, float), np.array(high, float))

    def __add__(self, other: "Extremes") -> "Extremes":
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


Fill = Callable[[Batch], Sums]


@dataclass(frozen=True)
class Reading:
    """What one pass wants of one stream."""

    manifest: Manifest
    reader: Reader
    # Given the sums so far, by which later tasks may leave out what would be dropped anyway.
    fills: Callable[[Sums], Sequence[Fill]]
    factorised: bool = False
    finish: Callable[[Sums], None] = field(default=lambda sums: None)

    @classmethod
    def fixed(
        cls, manifest: Manifest, reader: Reader, fills: Sequence[Fill], factorised: bool = False
    ) -> "Reading":
        return cls(manifest, reader, lambda sums: fills, factorised)


def fill(
    root: Path,
    parts: Sequence[tuple[PartRecord, int]],
    reader: Reader,
    fills: Sequence[Fill],
    factorised: bool,
) -> Sums:
    """One task. Each part comes with the number of its first event."""
    weights = [name for source in reader.card.systematics.sources for name in source.weight]
    stored = [read_sample_part(root, part, first_event, weights) for part, first_event in parts]
    jets = stored.pop() if len(stored) == 1 else Jets.concatenate(stored)
    batches = (Batch(reader, batch, factorised) for batch in bounded_batches(jets, reader.card.tagging))
    return add_up(one(batch) for batch in batches for one in fills)


def cost(manifest: Manifest) -> int:
    return manifest.rows * _row_cost(manifest)


def is_small(cluster: "Cluster", manifests: Sequence[Manifest]) -> bool:
    """Whether an analysis of these streams is done sooner in this process, and may be."""
    return cluster.is_optional and sum(map(cost, manifests)) <= MOST_COST_WITHOUT_WORKERS


class Pass(Generic[Key]):
    """A plan that reads each part of some streams once. How the parts are grouped depends on them alone."""

    def __init__(self, name: str, root: Path, readings: Mapping[Key, Reading]) -> None:
        self.sums = {key: Sums() for key in readings}
        self._name, self._root, self._readings = name, root, readings
        self._groups = {key: list(_grouped_parts(reading.manifest)) for key, reading in readings.items()}
        order = [(key, index) for key, groups in self._groups.items() for index in range(len(groups))]
        # Every stream's first task goes first, so that a mistyped column is refused at once.
        self._order = sorted(order, key=lambda task: task[1] > 0)
        self._added = dict.fromkeys(readings, 0)
        self._waiting: dict[tuple[Key, int], Sums] = {}
        self._started = self._parts_done = 0
        self._parts = sum(len(reading.manifest.parts) for reading in readings.values())

    def next_task(self) -> Task | None:
        if self._started == len(self._order) or len(self._waiting) > MOST_WAITING:
            return None
        key, index = self._order[self._started]
        reading, self._started = self._readings[key], self._started + 1
        fills = reading.fills(self.sums[key])
        call = partial(fill, self._root, self._groups[key][index], reading.reader, fills, reading.factorised)
        return Task(f"{self._name}-{reading.manifest.sample}", self._started - 1, call)

    def record(self, task: Task, result: Sums) -> None:
        key, index = self._order[task.number]
        self._waiting[key, index] = result
        self._parts_done += len(self._groups[key][index])
        while (key, self._added[key]) in self._waiting:
            self.sums[key] = self.sums[key] + self._waiting.pop((key, self._added[key]))
            self._added[key] += 1
        if self._added[key] == len(self._groups[key]):
            self._readings[key].finish(self.sums[key])

    def progress(self) -> Progress:
        return Progress(self._name, self._parts_done, self._parts, "parts")

    def finish(self) -> None:
        pass


def _row_cost(manifest: Manifest) -> int:
    return 1 if manifest.provenance.get("kind") == "table" else JET_COST


def _grouped_parts(manifest: Manifest) -> Iterator[list[tuple[PartRecord, int]]]:
    first_events = accumulate((part.tally.generated for part in manifest.parts), initial=0)
    group: list[tuple[PartRecord, int]] = []
    rows = 0
    for part, first_event in zip(manifest.parts, first_events, strict=False):
        if group and ((rows + part.rows) * _row_cost(manifest) > TASK_COST or len(group) == TASK_PARTS):
            yield group
            group, rows = [], 0
        group.append((part, first_event))
        rows += part.rows
    yield group
