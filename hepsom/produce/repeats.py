"""Counting once a real event that several files hold, as overlapping primary datasets do."""

from pathlib import Path

import numpy as np

from hepsom.readers.nanoaod import EVENT_ID
from hepsom.store.manifest import PartRecord
from hepsom.store.parts import read_part

SIMULATED_RUN = 1  # whose event numbers repeat from one sample to the next


def without_repeated_events(
    root: Path, files: list[list[PartRecord]]
) -> tuple[list[list[PartRecord]], list[str]]:
    """Each file's parts, less the selected events that came before, and a note if there were any."""
    ids, events = [], []
    for part in (part for parts in files for part in parts):
        columns = read_part(root, part.file)[0].columns
        ids.append(np.column_stack([columns[name][columns["rank"] == 0] for name in EVENT_ID]))
        events.append({name: columns[name] for name in ("event", "rank", "weight")})
    every_id = np.concatenate(ids)
    is_repeat = every_id[:, 0] != SIMULATED_RUN
    is_repeat[np.unique(every_id, axis=0, return_index=True)[1]] = False
    if not is_repeat.any():
        return files, []
    by_part = zip(events, np.split(is_repeat, np.cumsum([len(part) for part in ids])[:-1]), strict=True)
    note = f"{is_repeat.sum():,} selected events come again, by run, block and number, and count once."
    return [[_without(part, *next(by_part)) for part in parts] for parts in files], [note]


def _without(part: PartRecord, columns: dict[str, np.ndarray], is_repeat: np.ndarray) -> PartRecord:
    leading = np.flatnonzero(columns["rank"] == 0)[is_repeat]
    rows, weight = (
        np.flatnonzero(np.isin(columns["event"], columns["event"][leading])),
        columns["weight"][leading],
    )
    tally = {
        "generated": part.tally.generated - len(leading),
        "sum_weights": part.tally.sum_weights - float(weight.sum()),
        "sum_squared_weights": part.tally.sum_squared_weights - float(weight @ weight),
    }
    return part.model_copy(
        update={
            "rows": part.rows - len(rows),
            "repeated_rows": tuple(rows.tolist()),
            "tally": part.tally.model_copy(update=tally),
        }
    )
