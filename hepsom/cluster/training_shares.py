"""Which worker holds which rows during a fit."""

import math

from hepsom.som.data import Span

# Moving rows means reading and sorting them again, which a slight imbalance does not repay.
_TOLERANCE = 1.1
_FEWEST_WORKERS = 8
# A task costs the driver about 4 ms, in which a worker gets through at least this many values.
_VALUES_A_TASK = 130_000


def useful_workers(n_values: int, n_bytes: int, room: float) -> int:
    """How many workers to use at most, if the rows take `n_bytes` and each worker has `room` for them.

    With k workers a round takes work / k + k * overhead, which is least at k = sqrt(work / overhead).
    Rows that fit no worker's memory cost far more, so there are always enough workers to hold them all.
    """
    to_hold_all = math.ceil(1.25 * n_bytes / max(room, 1))  # blocks are kept whole, so leave some slack
    return max(math.isqrt(n_values // _VALUES_A_TASK), to_hold_all, _FEWEST_WORKERS)


def count(spans: list[Span]) -> int:
    return sum(stop - start for start, stop in spans)


def _gaps(held: list[Span], n_rows: int) -> list[Span]:
    ordered = sorted(held)
    starts, stops = [0, *(stop for _, stop in ordered)], [*(start for start, _ in ordered), n_rows]
    return [(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def _take(spans: list[Span], n_rows: int) -> list[Span]:
    """Remove up to `n_rows` from the front of `spans`, and return them."""
    taken = []
    while spans and n_rows > 0:
        start, stop = spans.pop(0)
        if stop - start > n_rows:
            spans.insert(0, (start + n_rows, stop))
            stop = start + n_rows
        taken.append((start, stop))
        n_rows -= stop - start
    return taken


def rebalance(shares: dict[str, list[Span]], threads: dict[str, int], n_rows: int) -> dict[str, list[Span]]:
    """Give every row to one of the workers in `threads`, in proportion, moving as few rows as possible.

    Workers keep what they hold unless it is well above their due. Rows of workers that are gone, and
    rows that nobody holds yet, go to those below their due.
    """
    due = {worker: -(-n_rows * n // sum(threads.values())) for worker, n in threads.items()}
    kept = {worker: list(shares.get(worker, [])) for worker in threads}
    for worker, spans in kept.items():
        if count(spans) > _TOLERANCE * due[worker]:
            kept[worker] = _take(spans, due[worker])
    free = _gaps([span for spans in kept.values() for span in spans], n_rows)
    for worker, spans in kept.items():
        spans += _take(free, due[worker] - count(spans))
    return {worker: spans for worker, spans in kept.items() if spans}
