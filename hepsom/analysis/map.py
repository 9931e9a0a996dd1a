"""The run's map: its training rows, their scale, its training, and loading it again."""

import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hepsom.analysis.rows import Batch, Reader, Rows
from hepsom.analysis.sums import Extremes, Pass, Reading, Sums
from hepsom.config.card import Card
from hepsom.config.keys import keyed_settings
from hepsom.errors import StoreError
from hepsom.physics.tagging import tag_category
from hepsom.random import keyed_uniform
from hepsom.records import Columns, Jets, concatenate_columns
from hepsom.som.locator import Locator
from hepsom.som.outliers import clipped, usual_range
from hepsom.som.spreading import spreading
from hepsom.store.features import read_spooled_jets, spool_jets, write_features
from hepsom.store.files import digest, write_atomically
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest
from hepsom.store.samples import stored_streams

if TYPE_CHECKING:  # workers fill training rows, and need no scikit-learn for it
    import zarr

    from hepsom.cluster.session import Cluster
    from hepsom.som.estimator import SOM

log = logging.getLogger(__name__)

# Raise this with any change to the features or the training that alters the map.
TRAINING_VERSION = 1
# Jets x features that threads of this process train on in about the time that workers take to start.
MOST_VALUES_WITHOUT_WORKERS = 20_000_000
# Training jets x features that are held in memory, to find the scale and the clusters. More are thinned.
MAX_VALUES = 10_000_000
RANGE_ROWS = 200_000


@dataclass(frozen=True)
class Scale:
    """From physical units to the map's, in which the training jets span 0 to 1. One value a feature."""

    minimum: np.ndarray
    maximum: np.ndarray
    # (2, features): whether training jets lay far below, or far above. Such values are then pulled in.
    has_outliers: np.ndarray

    @classmethod
    def of(cls, whole: Extremes, features: np.ndarray, weight: np.ndarray, *, robust: bool) -> "Scale":
        """From the range of all the rows, and some or all of those rows."""
        ends, has_outliers = np.array([whole.low, whole.high]), np.zeros((2, len(whole.low)), bool)
        if robust:
            step = -(-len(weight) // RANGE_ROWS)
            usual = np.array(usual_range(features[::step], weight[::step]))
            # The thinned rows miss the last of a tail, which is no reason to pull it in.
            has_outliers = np.abs(ends - usual) > (usual[1] - usual[0]) / 2
            has_outliers &= usual[1] > usual[0]
            ends = np.where(has_outliers, usual, ends)
        return cls(ends[0], ends[1], has_outliers)

    @property
    def span(self) -> np.ndarray:
        return np.where(self.maximum > self.minimum, self.maximum - self.minimum, 1)

    def of_columns(self, columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        scaled = np.empty((len(columns), len(columns[0])), np.float32)
        for index, (values, low, span) in enumerate(zip(columns, self.minimum, self.span, strict=True)):
            values = (values - low) / span
            below, above = self.has_outliers[:, index]
            if below or above:
                beyond = np.flatnonzero((values < 0) & below | (values > 1) & above)
                values[beyond] = clipped(values[beyond, None], np.zeros(1), np.ones(1))[:, 0]
            scaled[index] = values.clip(-1e12, 1e12, out=values)  # its square must fit single precision
        return np.ascontiguousarray(scaled.T)


@dataclass(frozen=True)
class TrainedMap:
    som: "SOM"
    feature_names: tuple[str, ...]
    units: Scale
    key: str  # a digest of everything that the map depends on

    def scale(self, matrix: np.ndarray) -> np.ndarray:
        """Features of shape (jets, features), from physical units to the map's."""
        return self.units.of_columns(np.asarray(matrix, np.float64).T)

    def unscale(self, rows: np.ndarray) -> np.ndarray:
        return self.units.minimum + rows * self.units.span

    def placement(self, node_cluster: np.ndarray | None = None) -> "MapPlacement":
        """With no `node_cluster`, every row is in cluster 0."""
        clusters = np.zeros(self.som.alive_.size, np.int64) if node_cluster is None else node_cluster
        return MapPlacement(self.units, self.som.locator(), clusters)


@dataclass(frozen=True)
class MapPlacement:
    """What a worker needs of the map."""

    units: Scale
    locator: Locator
    node_cluster: np.ndarray

    def place(self, rows: Rows) -> Columns:
        node, distance = self.locator.nearest(self.units.of_columns(rows.features()))
        return {"node": node, "cluster": self.node_cluster[node], "anomaly_distance": distance}


@dataclass(frozen=True)
class TrainingFill:
    """Gives `training_jets`, `training_weight`, `feature_range` and a thinned `training_rows`.

    With a `spool` folder it also writes every training row there, and lists the files as `spooled`.
    """

    kept: float  # the share that is held in memory
    spool: Path | None

    @classmethod
    def of(cls, card: Card, manifest: Manifest, spool: Path | None = None) -> "TrainingFill":
        room = MAX_VALUES / len(card.features.names) / len(card.training_samples)
        return cls(room / max(manifest.rows * card.map.training_fraction, 1), spool)

    def __call__(self, batch: Batch) -> Sums:
        rows, card, sample = batch.training, batch.card, batch.reader.sample
        # The map needs only where jets lie, so a weight's sign is dropped.
        weight = np.abs(rows["weight"])
        sums = Sums(training_jets=rows.size, training_weight=float(weight.sum()))
        if self.spool and rows.size:
            features = rows.features()
            path = self.spool / f"{sample}-{rows['event'][0]}.npz"
            spool_jets(
                path, Jets({"weight": weight, **{str(n): column for n, column in enumerate(features)}})
            )
            sums.update(spooled=[path], feature_range=Extremes.of(features))
        rows = rows.take(keyed_uniform((card.seed, sample, "survey"), rows["event"]) < self.kept)
        thinned = {
            "features": rows.feature_matrix(),
            "weight": np.abs(rows["weight"]),
            "tags": tag_category(rows),
        }
        return sums + Sums(training_rows=[thinned])


@dataclass(frozen=True)
class TrainingJets:
    """A bounded sample of them. As in training, weights count by size and each sample weighs the same."""

    counts: dict[str, int]  # by sample, before any thinning
    features: np.ndarray  # (jets, features), unscaled
    weight: np.ndarray  # adds up to 1
    tags: np.ndarray  # see `tag_category`

    @classmethod
    def of(cls, manifests: Sequence[Manifest], sums: Mapping[str, Sums]) -> "TrainingJets":
        """`sums` are those of TrainingFill, by sample. Their rows are taken out."""
        batches = []
        for manifest in manifests:
            own = sums[manifest.sample].pop("training_rows")
            if not (total := sum(batch["weight"].sum() for batch in own)):
                raise StoreError(
                    f"sample {manifest.sample!r} has no jet to train on ({manifest.rows} selected from "
                    f"{manifest.generated:,} events). Add events, or change map.samples"
                )
            batches += [batch | {"weight": batch["weight"] / total / len(manifests)} for batch in own]
        counts = {manifest.sample: sums[manifest.sample]["training_jets"] for manifest in manifests}
        return cls(counts, **concatenate_columns(batches))


def training_streams(folder: Folder, card: Card) -> list[Manifest]:
    if not card.training_samples:
        raise StoreError('no sample trains the map; give one role = "background", or set map.samples')
    manifests = []
    for name in card.training_samples:
        manifest = stored_streams(folder, card, name).get("selected")
        if manifest is None:
            raise StoreError(
                f"the map trains on sample {name!r}, of which {folder.root} holds no selected jets. "
                "Add them with `hepsom generate` or `hepsom ingest`, or change map.samples"
            )
        manifests.append(manifest)
    return manifests


def read_training_jets(folder: Folder, card: Card) -> TrainingJets:
    """In this process, for a notebook."""
    manifests = training_streams(folder, card)
    readings = {
        own.sample: Reading.fixed(own, Reader.of(card, own), [TrainingFill.of(card, own)])
        for own in manifests
    }
    one_pass = Pass("training jets", folder.root, readings)
    while task := one_pass.next_task():
        one_pass.record(task, task.call())
    return TrainingJets.of(manifests, one_pass.sums)


def load_map(folder: Folder, card: Card) -> TrainedMap:
    """The folder's map. One that was trained on other jets or with other settings is refused."""
    from hepsom.som.estimator import SOM

    if not folder.map_file.exists():
        raise StoreError(f"{folder.root} holds no map yet; run `hepsom train` on it")
    som = SOM.load(folder.map_file)
    saved = som.metadata_
    if saved.get("key") != _map_key(card, training_streams(folder, card)):
        raise StoreError(
            f"the map in {folder.root} is stale: its jets or settings have changed. Run `hepsom train`"
        )
    has_outliers = np.array(saved.get("has_outliers", np.zeros((2, len(saved["features"])), bool)))
    units = Scale(np.array(saved["minimum"]), np.array(saved["maximum"]), has_outliers)
    return TrainedMap(som, tuple(saved["features"]), units, saved["key"])


def train_map(
    folder: Folder,
    staging: Folder,
    card: Card,
    jets: TrainingJets,
    sums: Mapping[str, Sums],
    cluster: "Cluster",
) -> TrainedMap:
    """Train on what TrainingFill spooled, and write the map's files to `staging`."""
    from hepsom.som.estimator import SOM

    started, samples = time.process_time(), [sums[name] for name in card.training_samples]
    units, rows = _scale(card, jets, samples), sum(jets.counts.values())
    som = SOM(**card.map.som_options, random_state=card.seed, track_topographic_error=True)
    trained = TrainedMap(som, card.features.names, units, _map_key(card, training_streams(folder, card)))
    factor = spreading(trained.scale(jets.features), jets.weight, card.seed, card.map.evenness)

    def scaled_rows() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for sample in samples:
            for path in sample["spooled"]:
                weight, *columns = read_spooled_jets(path).columns.values()
                path.unlink()
                scaled = units.of_columns(columns)
                weight = weight * (rows / len(samples) / sample["training_weight"])
                yield scaled, weight * factor(scaled) if card.map.evenness else weight

    features, weights = write_features(staging.features_store, card.features.names, rows, scaled_rows())
    log.info("training a %d x %d map on %s jets", *card.map.shape, f"{rows:,}")
    on_workers = _fit(som, features, weights, folder.checkpoint_file(trained.key), cluster)
    # Not in the map's file, which is the same for every run of one card.
    cost = {"key": trained.key, "cpu_seconds": time.process_time() - started + on_workers}
    write_atomically(staging.training_file, json.dumps(cost).encode())
    metadata = {"key": trained.key, "features": list(card.features.names)}
    metadata |= {"minimum": units.minimum.tolist(), "maximum": units.maximum.tolist()}
    som.save(staging.map_file, metadata | {"has_outliers": units.has_outliers.tolist()})
    return trained


def training_cpu_seconds(folder: Folder, trained: TrainedMap) -> float | None:
    """Of the driver and of the workers that stayed to the end. None if that was not recorded for this map."""
    try:
        cost = json.loads(folder.training_file.read_bytes())
        return float(cost["cpu_seconds"]) if cost["key"] == trained.key else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _scale(card: Card, jets: TrainingJets, samples: Sequence[Sums]) -> Scale:
    whole = sum((sample["feature_range"] for sample in samples[1:]), samples[0]["feature_range"])
    return Scale.of(whole, jets.features, jets.weight, robust=card.map.scaling == "robust")


def _fit(
    som: "SOM", features: "zarr.Array", weights: "zarr.Array", checkpoint: Path, cluster: "Cluster"
) -> float:
    """The map is the same either way. Returns the CPU seconds that workers spent on it."""
    with cluster.showing("training", som.epochs, "epochs") as advance:
        options: dict[str, Any] = {"checkpoint": checkpoint, "on_epoch": lambda _: advance()}
        if cluster.is_optional and features.size <= MOST_VALUES_WITHOUT_WORKERS:
            som.set_params(n_jobs=cluster.workers).fit(features, sample_weight=weights, **options)
            som.set_params(n_jobs=1)
            return 0
        from hepsom.cluster.training import fit_on_cluster

        before = cluster.worker_cpu_seconds()
        fit_on_cluster(som, features, weights, client=cluster.client, **options)
    return sum(seconds - before.get(worker, 0) for worker, seconds in cluster.worker_cpu_seconds().items())


def _map_key(card: Card, manifests: list[Manifest]) -> str:
    tagging = card.tagging
    b_cut, c_cut = tagging.min_b_score, tagging.min_c_score
    if b_cut is None and (scored := [m for m in manifests if "b" in m.provenance.get("scores", {})]):
        b_cut = Reader.of(card, scored[0]).min_score("b")
    settings = {"seed": card.seed, "features": keyed_settings(card.features), "map": keyed_settings(card.map)}
    return digest(
        {
            "version": TRAINING_VERSION,
            "card": settings,
            # A cut that is not needed enters as format 1's default.
            "tags": [
                keyed_settings(tagging.taggers[tagging.tagger]),
                *(0.5 if cut is None else cut for cut in (b_cut, c_cut)),
            ],
            "jets": [
                [(part.file, part.rows, part.weight_scale) for part in manifest.parts]
                for manifest in manifests
            ],
        }
    )
