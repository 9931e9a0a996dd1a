"""Running the studies: one cluster for each number of workers, in a scratch folder."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from hepsom.cluster.launch import wanted_workers
from hepsom.cluster.session import Cluster, open_cluster
from hepsom.cluster.worker.node import machine
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.config.site import Site
from hepsom.errors import ConfigError
from hepsom.produce.partition import Partition
from hepsom.produce.preflight import check_samples
from hepsom.store.folder import Folder
from hepsom.store.outputs import changing, trial_folder
from hepsom.tools.scaling import workloads
from hepsom.tools.scaling.output import FILES, STUDIES, write_scaling
from hepsom.tools.scaling.results import UNITS, Launch, Scaling, Stage, Study, Timing, planned, points_of

log = logging.getLogger(__name__)

ROWS_OF_AN_EMPTY_ROUND = 100  # a worker


@dataclass(frozen=True)
class ScalingRequest:
    card: Card
    sample: str
    sizes: Mapping[Stage, int]  # of the stages wanted
    studies: Sequence[Study]
    epochs: int


def default_events(card: Card, sample: str, workers: int) -> int:
    partition = Partition(card, sample, "selected")
    return sum(partition.size(number) for number in range(4 * workers))


def measure_scaling(
    card: Card,
    site: Site,
    folder: Folder,
    stages: Sequence[str],
    studies: Sequence[str],
    sample: str | None,
    events: int | None,
    rows: int,
    epochs: int,
    command: str,
) -> Scaling:
    sample = sample or next(iter(card.training_samples), "")
    sizes = {"generation": events or default_events(card, sample, wanted_workers(site)), "training": rows}
    for kind, names, known in (("stage", stages, sizes), ("study", studies, STUDIES)):
        if unknown := [name for name in names if name not in known]:
            raise ConfigError(unknown_name(kind, unknown[0], known))
    wanted: Any = {stage: sizes[stage] for stage in stages}, list(dict.fromkeys(studies))
    with changing(folder) as outputs:
        outputs.check(FILES)
        with trial_folder(folder) as scratch:
            measured = run_studies(
                ScalingRequest(card, sample, wanted[0], wanted[1], epochs), site, scratch, command
            )
        write_scaling(measured, outputs)
    return measured


def run_studies(request: ScalingRequest, site: Site, scratch: Folder, command: str) -> Scaling:
    if request.card.sample(request.sample).input:
        raise ConfigError(f"sample {request.sample!r} comes from files; choose a generated one with --sample")
    check_samples(request.card, [request.sample])
    most = wanted_workers(site)
    plan = {
        (stage, study): planned(study, size, most)
        for stage, size in request.sizes.items()
        for study in request.studies
    }
    wanted = sorted(
        {(workers, stage, size) for (stage, _), points in plan.items() for workers, size in points}
    )
    bench = _Bench(request, scratch)
    timings, launches = {}, []
    # The largest cluster comes first: it makes the jets for training, and a refusal should come early.
    for workers in sorted({workers for workers, _, _ in wanted}, reverse=True):
        with open_cluster(site, scratch, workers) as cluster:
            launches.append(bench.prepare(cluster))
            for point in (point for point in wanted if point[0] == workers):
                timings[point] = bench.time(cluster, *point[1:])
    return Scaling(
        command=command,
        processor=bench.processor,
        launch=site.launch,
        sample=request.sample,
        launches=launches[::-1],
        points=[
            point
            for (stage, study), points in plan.items()
            for point in points_of(study, [timings[workers, stage, size] for workers, size in points])
        ],
    )


class _Bench:
    def __init__(self, request: ScalingRequest, scratch: Folder) -> None:
        self.processor = ""
        self._request, self._scratch = request, scratch
        self._seeds: np.ndarray | None = None
        self._stored: dict[int, zarr.Array] = {}

    def prepare(self, cluster: Cluster) -> Launch:
        card, start = self._request.card, time.perf_counter()
        cluster.await_all_workers()
        joined = time.perf_counter()
        machines = set(cluster.client.run(machine).values())
        self.processor = ", ".join(sorted({processor for _, processor in machines}))
        if "generation" in self._request.sizes:  # training is warmed up by its empty rounds
            workloads.warm_up(cluster, card, self._request.sample)
        launch = Launch(
            workers=cluster.workers,
            hosts=len(machines),
            wait_seconds=joined - start,
            warm_up_seconds=time.perf_counter() - joined,
            driver_seconds_a_task=workloads.driver_seconds_a_task(cluster),
        )
        if "training" in self._request.sizes:
            few_rows = self._rows(cluster, ROWS_OF_AN_EMPTY_ROUND * cluster.workers)
            launch.round_seconds, launch.driver_seconds_a_round = workloads.round_cost(
                cluster, card, few_rows
            )
        return launch

    def time(self, cluster: Cluster, stage: Stage, size: int) -> Timing:
        log.info("timing %s of %s %s on %d workers", stage, f"{size:,}", UNITS[stage], cluster.workers)
        request = self._request
        if stage == "generation":
            return workloads.time_generation(cluster, self._scratch, request.card, request.sample, size)
        return workloads.time_training(cluster, request.card, self._rows(cluster, size), request.epochs)

    def _rows(self, cluster: Cluster, count: int) -> zarr.Array:
        if self._seeds is None:
            self._seeds = workloads.seed_rows(cluster, self._scratch, self._request.card)
        if count not in self._stored:
            self._stored[count] = workloads.write_rows(self._scratch, self._request.card, self._seeds, count)
        return self._stored[count]
