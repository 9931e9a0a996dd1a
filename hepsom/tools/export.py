"""Jets as one table: a row a selected jet, with its features and its place on the map."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hepsom.analysis.rows import Reader, Rows
from hepsom.config.card import Card
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.records import Columns, Jets, concatenate_columns, owners
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.outputs import read_ledger
from hepsom.store.results import IGNORED_BY_YIELDS, read_results
from hepsom.store.samples import cross_section_fb

if TYPE_CHECKING:
    from hepsom.analysis.map import MapPlacement, TrainedMap
    from hepsom.results.scan import ScanResult


def jet_rows(
    folder: Folder,
    card: Card,
    manifest: Manifest,
    placement: "MapPlacement | None",
    scan: "ScanResult | None" = None,
) -> Iterator[Columns]:
    """Batches of the table. With a `scan`, it marks the jets in that scan's most significant region."""
    sigma, total = cross_section_fb(card, manifest), manifest.sum_weights
    for rows in _rows(folder, card, manifest, placement):
        columns = dict(rows)
        if sigma and total:
            columns["weight_fb"] = rows["weight"] * (
                sigma * card.sample(manifest.sample).branching_ratio / total
            )
        if scan and "node" in rows and (scan.resonance or "node") in rows:
            if "in_region" in columns:  # a table's own
                columns["input_in_region"] = columns.pop("in_region")
            columns["in_region"] = _in_region(rows, scan)
        yield columns


def _in_region(rows: Rows, scan: "ScanResult") -> np.ndarray:
    node, placement = rows["node"], rows.reader.placement
    if scan.drifts and scan.resonance and placement:
        from hepsom.stats.sidebands import without_drift

        names = rows.reader.card.features.names
        drifts = {names.index(name): np.array(drift) for name, drift in scan.drifts.items()}
        moved = without_drift(
            placement.units.of_columns(rows.features()), np.nan_to_num(rows[scan.resonance]), drifts
        )
        node = placement.locator.nearest(moved)[0]
    inside = (rows["rank"] == 0) & rows["preselected"] & (bool(scan.limits) | np.isin(node, scan.nodes))
    window = {scan.resonance: scan.window} if scan.resonance and scan.window else {}
    for name, (low, high) in {**scan.limits, **window}.items():
        values = rows[name].astype(np.float64)
        inside &= (low is None or values >= low) & (high is None or values < high)
    return inside


def feature_rows(folder: Folder, card: Card, manifest: Manifest) -> np.ndarray:
    return np.concatenate([rows.feature_matrix() for rows in _rows(folder, card, manifest, None)])


def subjet_rows(folder: Folder, card: Card, manifest: Manifest) -> Columns:
    """Tags are those of `jet_rows`. A sample that cannot be tagged has none."""
    batches, first_jet = [], 0
    for jets in iter_jets(folder.root, manifest):
        if not jets.subjets:
            return {}
        jet = owners(jets.subjet_offsets)
        batches.append({"jet": first_jet + jet, "event": jets.columns["event"][jet], **jets.subjets})
        if manifest.provenance.get("taggable", True):
            batches[-1]["tag"] = Reader.of(card, manifest).rows(jets).outcomes.tags.astype(np.int64)
        first_jet += len(jets)
    return concatenate_columns(batches)


def is_table(jets: Any) -> bool:
    """As against one file or several."""
    return not isinstance(jets, str | os.PathLike) and (hasattr(jets, "keys") or hasattr(jets, "shape"))


def placed_table(table: Any, card: Card, placement: "MapPlacement") -> Columns:
    names = card.features.names
    if isinstance(table, np.ndarray) and not table.dtype.names:
        if table.shape[1:] != (len(names),):
            raise InputError(
                f"the table has shape {table.shape}, but the map needs (jets, {len(names)}): "
                + ", ".join(names)
            )
        table = dict(zip(names, table.T, strict=True))
    columns = {
        name: np.asarray(table[name])
        for name in (table.dtype.names if isinstance(table, np.ndarray) else table)
    }
    features = {name: values for name, values in columns.items() if name in names}
    if len({values.shape for values in features.values()}) > 1 or any(
        values.ndim != 1 or values.dtype.kind not in "biuf" for values in features.values()
    ):
        raise InputError(f"the table's {', '.join(features)} must each hold one number a jet")
    event = np.arange(len(next(iter(features.values()), ())))
    jets = Jets({"event": event} | {name: values.astype(np.float64) for name, values in features.items()})
    return columns | placement.place(Reader(card, "the table", "selected").rows(jets))


def node_clusters(folder: Folder, card: Card, trained: "TrainedMap") -> np.ndarray:
    """The cluster of each node, numbered from 1 as in the report."""
    try:
        return np.array(read_results(folder, card, IGNORED_BY_YIELDS).map.node_cluster)
    except StoreError:
        pass
    from hepsom.analysis.clusters import find_clusters
    from hepsom.analysis.map import read_training_jets

    return find_clusters(card, trained, read_training_jets(folder, card)).node_cluster


def check_target(folder: Folder, card: Card, path: Path) -> None:
    manifests: list[Mapping | None] = [folder.read_manifest_table(name, "selected") for name in card.samples]
    inputs = [Path(file["path"]) for own in manifests if own for file in own["provenance"].get("files", [])]
    own_files = [
        folder.map_file,
        folder.supervised_map_file,
        *(folder.root / name for name in read_ledger(folder)),
    ]
    if path.resolve() in {file.resolve() for file in own_files + inputs}:
        raise ConfigError(
            f"{path} is a map or table of the run, or one of its samples' inputs; choose another name"
        )


def _rows(folder: Folder, card: Card, manifest: Manifest, placement: "MapPlacement | None") -> Iterator[Rows]:
    taggable = manifest.provenance.get("taggable", True)
    reader = Reader.of(card, manifest, placement if taggable else None)
    return (
        reader.rows(jets if taggable else Jets(jets.columns)) for jets in iter_jets(folder.root, manifest)
    )
