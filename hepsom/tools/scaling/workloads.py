"""The work that is timed: the pipeline's own generation plan and training loop."""

import os
import shutil
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import zarr
from sklearn.preprocessing import minmax_scale

from hepsom.analysis.rows import Reader
from hepsom.cluster.session import Cluster
from hepsom.cluster.training import fit_on_cluster
from hepsom.config.card import Card
from hepsom.errors import ConfigError
from hepsom.produce.generate import GenerationPlan
from hepsom.produce.partition import Partition
from hepsom.som.estimator import SOM
from hepsom.store.features import CHUNK_ROWS, write_features
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.tools.estimate import measure_stream
from hepsom.tools.scaling.results import Timing

SEED_JETS = 250  # of each training sample
JITTER = 0.05
EMPTY_TASKS, EMPTY_ROUNDS = 200, 30


def warm_up(cluster: Cluster, card: Card, sample: str) -> None:
    """Have every worker load Pythia and the compiled code, which a run pays for once."""
    cluster.map(
        "warm-up", [partial(measure_stream, Partition(card, sample, "selected"), 20)] * cluster.workers
    )


def time_generation(cluster: Cluster, folder: Folder, card: Card, sample: str, events: int) -> Timing:
    sized = card.with_overrides([f"samples.{sample}.events={events}"])
    shutil.rmtree(folder.root / "samples", ignore_errors=True)  # or the parts would be reused
    start = time.perf_counter()
    cluster.run([GenerationPlan(folder, sized, sample, "selected")])
    return Timing(
        stage="generation", workers=cluster.workers, size=events, seconds=time.perf_counter() - start
    )


def driver_seconds_a_task(cluster: Cluster) -> float:
    start = time.process_time()
    cluster.map("empty", [int] * EMPTY_TASKS)
    return (time.process_time() - start) / EMPTY_TASKS


def seed_rows(cluster: Cluster, folder: Folder, card: Card) -> np.ndarray:
    """Features of a few simulated jets of the map's samples, scaled to span 0 to 1."""
    if read := [name for name in card.training_samples if card.sample(name).input]:
        raise ConfigError(f"a scaling study makes its own jets, but sample {read[0]!r} comes from files")
    card = card.with_overrides(
        [
            "generation.part_events=500",
            *(f"samples.{name}.jets={SEED_JETS}" for name in card.training_samples),
        ]
    )
    cluster.run([GenerationPlan(folder, card, name, "selected") for name in card.training_samples])
    matrices = []
    for name in card.training_samples:
        manifest = folder.read_manifest(name, "selected")
        assert manifest
        matrices.append(Reader.of(card, manifest).rows(read_jets(folder.root, manifest)).feature_matrix())
    return minmax_scale(np.concatenate(matrices)).astype(np.float32)


def write_rows(folder: Folder, card: Card, seeds: np.ndarray, rows: int) -> zarr.Array:
    """Jittered copies of `seeds`. Simulating millions of jets would take far longer than the study."""

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        random = np.random.default_rng(card.seed)
        for first in range(0, rows, 8 * CHUNK_ROWS):
            batch = seeds[random.integers(len(seeds), size=min(8 * CHUNK_ROWS, rows - first))]
            # By a factor, so that the zeros of absent subjets stay, and with them the clusters.
            batch *= 1 + JITTER * (2 * random.random(batch.shape, dtype=np.float32) - 1)
            yield batch, np.ones(len(batch), np.float32)

    features, _ = write_features(folder.root / f"rows-{rows}.zarr", card.features.names, rows, batches())
    os.sync()  # or the kernel would still be writing gigabytes out during the first timing
    return features


def time_training(cluster: Cluster, card: Card, rows: zarr.Array, epochs: int) -> Timing:
    start, ends = time.perf_counter(), _fit(cluster, card, rows, epochs)
    epoch = (ends[-1][0] - ends[0][0]) / (len(ends) - 1)  # the first also loads the rows
    return Timing(
        stage="training",
        workers=cluster.workers,
        size=rows.shape[0],
        seconds=epoch,
        setup_seconds=max(ends[-1][0] - start - epoch * len(ends), 0),
    )


def round_cost(cluster: Cluster, card: Card, few_rows: zarr.Array) -> tuple[float, float]:
    """Wall time and the driver's CPU time of a round with next to nothing to compute."""
    ends = _fit(cluster, card, few_rows, EMPTY_ROUNDS)
    wall, cpu = np.diff(ends, axis=0).mean(axis=0)
    return wall, cpu


def _fit(cluster: Cluster, card: Card, rows: zarr.Array, epochs: int) -> list[tuple[float, float]]:
    """The wall clock and the driver's CPU clock at the end of each epoch."""
    som = SOM(**card.map.som_options, random_state=card.seed).set_params(epochs=epochs, batch_size=None)
    ends: list[tuple[float, float]] = []
    fit_on_cluster(
        som,
        rows,
        client=cluster.client,
        on_epoch=lambda _: ends.append((time.perf_counter(), time.process_time())),
    )
    return ends
