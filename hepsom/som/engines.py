"""Where the map step runs: the interface that training needs, and its form for one machine."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from hepsom.som.data import Chunk, Dataset, Span
from hepsom.work import Result, add_up

Item = TypeVar("Item")

# Applies a job to every prepared block, and returns the sum of the results.
Round = Callable[[Callable[[Any], Any]], Any]


class Engine(Protocol):
    """Map-reduce over the rows of a dataset. Jobs are picklable, and their results add with `+`."""

    def total(self, job: Callable[[Chunk], Result], name: str) -> Result:
        """The sum of `job` over all chunks, which are read for this call alone."""

    def resident(self, prepare: Callable[[Chunk], Any]) -> Round:
        """A way to run many rounds over prepared chunks, which are kept as far as memory allows."""


def in_threads(job: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Results in order, with at most one item more in hand than there are threads."""
    if threads == 1:
        yield from map(job, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(job, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class LocalEngine:
    """Threads of this process."""

    def __init__(self, dataset: Dataset, threads: int, cache_bytes: float) -> None:
        self._dataset = dataset
        self._threads = threads
        self._cache_bytes = cache_bytes
        self._spans = dataset.spans(threads)

    def total(self, job: Callable[[Chunk], Result], name: str) -> Result:
        return add_up(in_threads(lambda span: job(self._dataset.read(span)), self._spans, self._threads))

    def resident(self, prepare: Callable[[Chunk], Any]) -> Round:
        fitting = set(self._dataset.fitting(self._spans, self._cache_bytes))
        kept: dict[Span, Any] = {}

        def block(span: Span) -> Any:
            if span in kept:
                return kept[span]
            prepared = prepare(self._dataset.read(span))
            if span in fitting:
                kept[span] = prepared
            return prepared

        return lambda job: add_up(in_threads(lambda span: job(block(span)), self._spans, self._threads))
