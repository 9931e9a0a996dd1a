"""Training the map on the stored jets, and loading it again."""

import json
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import zarr

from hepsom.analysis.rows import describe, feature_matrix
from hepsom.config.card import Card
from hepsom.config.keys import keyed_settings
from hepsom.errors import HepsomError, StoreError
from hepsom.som.estimator import SOM
from hepsom.store.features import write_features
from hepsom.store.files import digest, write_atomically
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.samples import stored_streams

if TYPE_CHECKING:
    from hepsom.cluster.session import Cluster

log = logging.getLogger(__name__)

# Raise this with any change to the features or the training that alters the map.
TRAINING_VERSION = 1
# Jets x features that threads of this process train on in about the time that workers take to start.
MOST_VALUES_WITHOUT_WORKERS = 20_000_000


@dataclass(frozen=True)
class TrainedMap:
    som: SOM
    feature_names: tuple[str, ...]
    minimum: np.ndarray  # of each feature over the training jets
    maximum: np.ndarray
    key: str  # a digest of everything that the map depends on

    def scale(self, matrix: np.ndarray) -> np.ndarray:
        """Physical units to the map's, in which the training jets span 0 to 1."""
        span = self.maximum - self.minimum
        return ((matrix - self.minimum) / np.where(span > 0, span, 1)).astype(np.float32)

    def unscale(self, rows: np.ndarray) -> np.ndarray:
        span = self.maximum - self.minimum
        return self.minimum + rows * np.where(span > 0, span, 1)


def load_map(folder: Folder, card: Card) -> TrainedMap:
    """The folder's map. One that was trained on other jets or with other settings is refused."""
    if not folder.map_file.exists():
        raise StoreError(f"{folder.root} holds no map yet; run `hepsom train` on it")
    som = SOM.load(folder.map_file)
    saved = som.metadata_
    if saved["key"] != _map_key(card, _training_streams(folder, card)):
        raise StoreError(
            f"the map in {folder.root} is stale: its jets or settings have changed. Run `hepsom train`"
        )
    return TrainedMap(
        som, tuple(saved["features"]), np.array(saved["minimum"]), np.array(saved["maximum"]), saved["key"]
    )


def train(folder: Folder, card: Card, cluster: "Cluster") -> TrainedMap:
    """The map that fits the card: the stored one if it does, else a new one."""
    manifests = _training_streams(folder, card)
    try:
        return load_map(folder, card)
    except HepsomError:
        pass
    started = time.process_time()
    minimum, maximum, counts, totals = _survey(folder, card, manifests)
    som = SOM(**card.map.som_options, random_state=card.seed, track_topographic_error=True)
    trained = TrainedMap(som, card.features.names, minimum, maximum, _map_key(card, manifests))
    rows = sum(counts)
    scaled = (
        (trained.scale(matrix), weight * (rows / len(manifests) / total))
        for manifest, total in zip(manifests, totals, strict=True)
        for matrix, weight in _training_batches(folder, card, manifest)
    )
    features, weights = write_features(folder.features_store, card.features.names, rows, scaled)

    log.info("training a %d x %d map on %s jets", *card.map.shape, f"{rows:,}")
    checkpoint = folder.root / f"map-{trained.key}.checkpoint"
    on_workers = _fit(som, features, weights, checkpoint, cluster)
    # Not in the map's file, which is the same for every run of one card.
    cost = {"key": trained.key, "cpu_seconds": time.process_time() - started + on_workers}
    write_atomically(folder.training_file, json.dumps(cost).encode())
    scaler = {"features": list(card.features.names), "minimum": minimum.tolist(), "maximum": maximum.tolist()}
    som.save(folder.map_file, metadata={"key": trained.key, **scaler})
    for leftover in folder.root.glob("map-*.checkpoint"):
        leftover.unlink()
    return trained


def _fit(som: SOM, features: zarr.Array, weights: zarr.Array, checkpoint: Path, cluster: "Cluster") -> float:
    """The map is the same either way. Returns the CPU seconds that workers spent on it."""
    if cluster.is_optional and features.size <= MOST_VALUES_WITHOUT_WORKERS:
        som.set_params(n_jobs=cluster.workers).fit(features, sample_weight=weights, checkpoint=checkpoint)
        som.set_params(n_jobs=1)
        return 0
    from hepsom.cluster.training import fit_on_cluster

    before = cluster.worker_cpu_seconds()
    fit_on_cluster(som, features, weights, client=cluster.client, checkpoint=checkpoint)
    return sum(seconds - before.get(worker, 0) for worker, seconds in cluster.worker_cpu_seconds().items())


def training_cpu_seconds(folder: Folder, trained: TrainedMap) -> float | None:
    """Of the driver and of the workers that stayed to the end. None if that was not recorded for this map."""
    try:
        cost = json.loads(folder.training_file.read_bytes())
        return float(cost["cpu_seconds"]) if cost["key"] == trained.key else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _training_streams(folder: Folder, card: Card) -> list[Manifest]:
    manifests = []
    for name in card.map.samples:
        manifest = stored_streams(folder, card, name).get("selected")
        if manifest is None:
            raise StoreError(
                f"the map trains on sample {name!r}, of which {folder.root} holds no selected jets. "
                "Add them with `hepsom generate` or `hepsom ingest`, or change map.samples"
            )
        manifests.append(manifest)
    return manifests


def _map_key(card: Card, manifests: list[Manifest]) -> str:
    tagging = card.tagging
    return digest(
        {
            "version": TRAINING_VERSION,
            "card": {
                "seed": card.seed,
                "features": keyed_settings(card.features),
                "map": keyed_settings(card.map),
            },
            "tags": [
                keyed_settings(tagging.taggers[tagging.tagger]),
                tagging.min_b_score,
                tagging.min_c_score,
            ],
            "jets": [
                [(part.file, part.rows, part.weight_scale) for part in manifest.parts]
                for manifest in manifests
            ],
        }
    )


def _training_batches(
    folder: Folder, card: Card, manifest: Manifest
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Unscaled features and weights. The map needs only where jets lie, so a weight's sign is dropped."""
    for jets in iter_jets(folder.root, manifest):
        columns = describe(jets, card, manifest)
        rows = columns["training"] & (columns["rank"] == 0) & (columns["weight"] != 0)
        if rows.any():
            yield feature_matrix(columns, card)[rows], np.abs(columns["weight"][rows])


def _survey(
    folder: Folder, card: Card, manifests: list[Manifest]
) -> tuple[np.ndarray, np.ndarray, list[int], list[float]]:
    """Each feature's least and greatest value, and each sample's count of jets and sum of weights."""
    minimum, maximum = np.full(len(card.features.names), np.inf), np.full(len(card.features.names), -np.inf)
    counts, totals = [], []
    for manifest in manifests:
        count, total = 0, 0.0
        for matrix, weight in _training_batches(folder, card, manifest):
            minimum, maximum = (
                np.minimum(minimum, matrix.min(axis=0)),
                np.maximum(maximum, matrix.max(axis=0)),
            )
            count, total = count + len(weight), total + float(weight.sum())
        if not count:
            raise StoreError(
                f"sample {manifest.sample!r} has no jet to train on ({manifest.rows} selected from "
                f"{manifest.generated:,} events). Add events, or change map.samples"
            )
        counts.append(count)
        totals.append(total)
    return minimum, maximum, counts, totals
