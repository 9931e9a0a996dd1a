"""A thread that keeps workers coming, whether the driver is dispatching, training or idle."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from hepsom.cluster.pool import Pool
from hepsom.errors import ClusterError, HepsomError

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

EAGER_SECONDS = 0.02  # between looks while workers are about to join
STEADY_SECONDS = 1.0
REMINDER_SECONDS = 60
ANSWER_SECONDS = 300


class Watch:
    def __init__(
        self, client: "Client", pool: Pool | None, patience: float, on_look: Callable[["Watch"], None]
    ) -> None:
        """`patience` is how many seconds to go with no worker at all."""
        self.workers = 0  # threads, on a user's cluster
        self.waiting_for: str | None = None
        self.error: HepsomError | None = None
        self._client, self._pool, self._patience, self._on_look = client, pool, patience, on_look
        self._started = self._last_worker = time.monotonic()
        self._next_reminder = self._started + 10
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_looking, name="hepsom-watch", daemon=True)

    def check(self) -> None:
        if self.error:
            raise self.error

    def await_workers(self, count: int) -> None:
        start = reminded = time.monotonic()
        while self.workers < count:
            self.check()
            time.sleep(EAGER_SECONDS)
            if self.workers and (now := time.monotonic()) - reminded > REMINDER_SECONDS:
                if now - start > self._patience:
                    raise ClusterError(f"only {self.workers} of {count} workers came; ask for fewer")
                log.info("waiting for workers: %d of %d are here", self.workers, count)
                reminded = now

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stopped.set()
        self._thread.join(60)
        if kind is not None:
            self.check()  # say why the client was closed, not what that did to whoever was using it

    def _keep_looking(self) -> None:
        try:
            while True:
                self._look()
                starting = not self.workers and time.monotonic() - self._started < 10
                if self._stopped.wait(EAGER_SECONDS if starting else STEADY_SECONDS):
                    return
        except Exception as error:
            lost = ClusterError(f"lost touch with the dask scheduler: {error!r}")
            self.error = error if isinstance(error, HepsomError) else lost
            self._client.close()  # wakes whoever waits for a future

    def _look(self) -> None:
        client = self._client
        if client.status != "running":
            raise ClusterError("the dask scheduler has gone; start it again and repeat the command")
        threads = client.sync(client.scheduler.ncores_running, callback_timeout=ANSWER_SECONDS)
        self.workers = sum(threads.values())
        awaited = self._pool.tend(self._names()) if self._pool else "the scheduler has no workers"
        self.waiting_for = None if self.workers else awaited
        self._on_look(self)
        now = time.monotonic()
        if self.workers:
            self._last_worker, self._next_reminder = now, now + 10
        elif now - self._last_worker > self._patience:
            raise ClusterError(f"no worker for {self._patience / 60:.3g} minutes: {awaited}")
        elif now > self._next_reminder:
            log.info("waiting for workers: %s", awaited)
            self._next_reminder = now + REMINDER_SECONDS

    def _names(self) -> set[str]:
        async def names() -> set[str]:
            return {str(worker.name) for worker in self._client.cluster.scheduler.workers.values()}

        return self._client.sync(names)
