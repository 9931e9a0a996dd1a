"""Trains a map on dask workers. Rows stay on the workers; only nodes and per-node sums travel."""

import socket
import time
import uuid
from collections.abc import Callable, Container, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client, Future, KilledWorker, default_client
from zarr.storage import LocalStore, MemoryStore

from hepsom.cluster.training_shares import rebalance, useful_workers
from hepsom.errors import ClusterError
from hepsom.som.data import Chunk, Dataset, Span, check_chunk
from hepsom.som.engines import Engine, Round, in_threads
from hepsom.som.settings import check_cache
from hepsom.work import Result, add_up

if TYPE_CHECKING:  # workers import this module, and need nothing that the archive loads
    from hepsom.som.archive import PathLike

_FAN_IN = 8  # results that one task, or the driver, adds up
_POLL_SECONDS = 1.0
_TIMEOUT = 3600  # seconds without any worker
_ATTEMPTS = 5
_REMEDY = "Give the workers more memory or time, or lower cache_mb."
_SHARE_OF_MEMORY_LIMIT = 1 / 4  # leaves room for a lost worker's rows and for the block in hand


class Trainable(Protocol):
    """What a cluster needs of a `SOM`."""

    cache_mb: float

    def fit_with(
        self,
        make_engine: Callable[[Dataset], Engine],
        X: Any,
        sample_weight: Any,
        checkpoint: "PathLike | None",
        on_epoch: Callable[[int], object] | None,
    ) -> Self: ...


Map = TypeVar("Map", bound=Trainable)


def active_engine(cache_mb: float) -> Callable[[Dataset], Engine] | None:
    """How `SOM.fit` trains on a dask array: on the workers of the active client, if there is one."""
    try:
        client = default_client()
    except ValueError:
        return None
    return partial(ClusterEngine, client=client, cache_bytes=check_cache(cache_mb), worker_timeout=_TIMEOUT)


def fit_on_cluster(
    som: Map,
    X: Any,
    sample_weight: Any = None,
    *,
    client: Client,
    checkpoint: "PathLike | None" = None,
    on_epoch: Callable[[int], object] | None = None,
    worker_timeout: float = _TIMEOUT,
) -> Map:
    """Fit `som` on the client's workers, to the very map that `som.fit` gives.

    X and sample_weight are zarr arrays that the workers can open, or dask arrays. Workers may come and
    go; with none for `worker_timeout` seconds the fit stops. Mini-batch updates are too small to share
    out, and run in this process.
    """
    make_engine = partial(
        ClusterEngine, client=client, cache_bytes=check_cache(som.cache_mb), worker_timeout=worker_timeout
    )
    return som.fit_with(make_engine, X, sample_weight, checkpoint, on_epoch)


def _read_and(job: Callable[[Chunk], Result], dataset: Dataset, span: Span) -> Result:
    return job(dataset.read(span))


def _check_and(job: Callable[[Chunk], Result], *chunk: Any) -> Result:
    return job(check_chunk(*chunk))


def _prepare_and(job: Callable[[Any], Result], prepare: Callable[[Chunk], Any], chunk: Chunk) -> Result:
    return job(prepare(chunk))


def _sum_share(
    job: Callable[[Any], Result], blocks: list[Any], unread: list[Callable[[], Any]], threads: int
) -> Result:
    """One worker's part of a round: the blocks it holds, then those that did not fit its memory."""
    return add_up(in_threads(lambda item: job(item() if callable(item) else item), blocks + unread, threads))


def _identity(value: Result) -> Result:
    return value


class _Stranded(Exception):
    """A task that once had no worker at all waits for its preferred one, even if that is gone."""


class ClusterEngine:
    """`hepsom.som.engines.Engine` over a dask client.

    Every task is a pure function, and a worker is only its preferred place. If one is lost in mid-round,
    dask reruns its tasks elsewhere; the next round shares its rows out among the rest.
    """

    def __init__(self, dataset: Dataset, client: Client, cache_bytes: float, worker_timeout: float) -> None:
        self._client, self._cache_bytes, self._worker_timeout = client, cache_bytes, worker_timeout
        self._dataset = replace(
            dataset, values=portable(dataset.values, client), weights=portable(dataset.weights, client)
        )
        arrays = (self._dataset.values, self._dataset.weights)
        self._workers_can_read = not any(isinstance(array, da.Array) for array in arrays)

    def total(self, job: Callable[[Chunk], Result], name: str) -> Result:
        threads = sum(worker["nthreads"] for worker in self._crew(()).values())
        return self._add_up(
            self._client.compute([self._task(job, span, name) for span in self._dataset.spans(threads)])
        )

    def resident(self, prepare: Callable[[Chunk], Any]) -> Round:
        shares: dict[str, list[Span]] = {}
        held: dict[tuple[str, Span], Future] = {}

        def submit_round(job: Callable[[Any], Any]) -> list[Future]:
            nonlocal shares, held
            workers = self._crew(shares)
            shares = self._share_out(shares, workers)
            wanted = [
                (name, span)
                for name in shares
                for span in self._dataset.fitting(shares[name], self._room(workers[name]))
            ]
            held = {place: held.get(place) or self._load(prepare, *place) for place in wanted}
            # With many workers, they fetch the nodes from each other rather than all from the scheduler.
            sent = self._submit("nodes", _identity, job) if len(shares) > _FAN_IN else job
            results = []
            for name, spans in shares.items():
                blocks = [held[name, span] for span in spans if (name, span) in held]
                rest = [span for span in spans if (name, span) not in held]
                if rest and not self._workers_can_read:
                    both = partial(_prepare_and, job, prepare)
                    results += self._client.compute([self._task(both, span, "epoch") for span in rest])
                    rest = []
                unread = [partial(_read_and, prepare, self._dataset, span) for span in rest]
                if blocks or unread:
                    arguments = (sent, blocks, unread, workers[name]["nthreads"])
                    results.append(self._submit("epoch", _sum_share, *arguments, worker=name))
            return results

        def run_round(job: Callable[[Any], Result]) -> Result:
            for _ in range(_ATTEMPTS):
                with suppress(_Stranded):
                    return self._add_up(submit_round(job), placed_on=shares.keys())
            raise ClusterError(f"Every worker was lost {_ATTEMPTS} times in one epoch. {_REMEDY}")

        return run_round

    def _crew(self, holders: Container[str]) -> dict[str, Any]:
        """As many of the workers present as are of use, those that already hold rows first."""
        workers, dataset = self._workers(), self._dataset
        room = min(map(self._room, workers.values()))
        size = useful_workers(
            dataset.n_rows * dataset.n_features, dataset.kept_bytes((0, dataset.n_rows)), room
        )
        return {name: workers[name] for name in sorted(workers, key=lambda name: name not in holders)[:size]}

    def _share_out(self, shares: dict[str, list[Span]], workers: dict[str, Any]) -> dict[str, list[Span]]:
        threads = {name: worker["nthreads"] for name, worker in workers.items()}
        balanced = rebalance(shares, threads, self._dataset.n_rows)
        return {
            name: [
                piece
                for span in spans
                for piece in (
                    [span] if span in shares.get(name, []) else self._dataset.spans(threads[name], span)
                )
            ]
            for name, spans in balanced.items()
        }

    def _room(self, worker: dict[str, Any]) -> float:
        """Bytes in which a worker may keep rows."""
        return min(self._cache_bytes, _SHARE_OF_MEMORY_LIMIT * (worker["memory_limit"] or np.inf))

    def _task(self, job: Callable[[Chunk], Any], span: Span, name: str) -> Any:
        """`job` on one span, as a delayed value."""
        dataset, key = self._dataset, _key(name)
        if self._workers_can_read:
            return dask.delayed(partial(_read_and, job, dataset, span))(dask_key_name=key)
        values, weights = lazy_rows(dataset.values, span), lazy_rows(dataset.weights, span)
        return dask.delayed(partial(_check_and, job))(
            values, weights, span[0], dataset.negative_weights, dask_key_name=key
        )

    def _load(self, prepare: Callable[[Chunk], Any], worker: str, span: Span) -> Future:
        return self._client.compute(
            self._task(prepare, span, "load"), workers=[worker], allow_other_workers=True
        )

    def _submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, worker: str | None = None
    ) -> Future:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(function, *arguments, key=_key(name), **place)

    def _add_up(self, results: list[Future], placed_on: Set[str] = frozenset()) -> Any:
        while len(results) > _FAN_IN:
            groups = [results[i : i + _FAN_IN] for i in range(0, len(results), _FAN_IN)]
            results = [self._submit("add", add_up, group) for group in groups]
        while True:
            try:
                for result in results:
                    result.exception(timeout=_POLL_SECONDS)  # waits, and needs no default client
                return add_up(self._client.gather(results))
            except TimeoutError:
                if placed_on - self._workers().keys() and not self._busy():
                    raise _Stranded from None
            except KilledWorker as error:
                raise ClusterError(f"Workers kept dying while running {error.task}. {_REMEDY}") from None

    def _busy(self) -> bool:
        return any(str(key).startswith("som-") for keys in self._client.processing().values() for key in keys)

    def _workers(self) -> dict[str, Any]:
        """The workers present, once there is one."""
        deadline = time.monotonic() + self._worker_timeout
        while not (workers := _present(self._client)):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"No worker has been connected for {self._worker_timeout:g} s. "
                    "Check the queue, then train again."
                )
            time.sleep(_POLL_SECONDS / 10)
        return workers


def _present(client: Client) -> dict[str, Any]:
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {name: worker for name, worker in workers.items() if worker["status"] in ("running", "paused")}


def _key(name: str) -> str:
    """The dashboard groups tasks by the words before the hexadecimal part."""
    return f"som-{name}-{uuid.uuid4().hex}"


class StoredArray:
    """A zarr array that each worker reads for itself."""

    def __init__(self, array: zarr.Array) -> None:
        self.shape = array.shape
        self._array, self._folder = array, None
        if isinstance(array.store, LocalStore):  # workers may start in another folder
            store = LocalStore(array.store.root.resolve(), read_only=True)
            self._array = zarr.open_array(
                store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format
            )
            self._folder = store.root / array.path

    def __getitem__(self, rows: slice) -> Any:
        # Where the folder is not mounted, zarr would find no chunks and return zeros.
        if self._folder is not None and not self._folder.is_dir():
            raise ClusterError(
                f"A worker on {socket.gethostname()} cannot see {self._folder}. "
                "Keep the array on a file system that all nodes share."
            )
        return self._array[rows]


def portable(array: Any, client: Client) -> StoredArray | da.Array | None:
    """The array as one that workers read for themselves, or that dask brings to them."""
    if array is None or isinstance(array, da.Array):
        return array
    if isinstance(array, zarr.Array) and not isinstance(array.store, MemoryStore):
        return StoredArray(array)
    return client.persist(
        da.from_array(np.asarray(array), chunks=("32MiB", -1)[: len(array.shape)], name=False)
    )


def lazy_rows(array: StoredArray | da.Array | None, span: Span) -> Any:
    """A span of a portable array, as an argument for a delayed call."""
    if isinstance(array, StoredArray):
        return dask.delayed(partial(array.__getitem__, slice(*span)))()
    return None if array is None else array[slice(*span)]
