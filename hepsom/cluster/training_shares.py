"""Which worker holds which rows during a fit."""

from hepsom.som.data import Span

# Moving rows means reading and sorting them again, which a slight imbalance does not repay.
_TOLERANCE = 1.1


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
