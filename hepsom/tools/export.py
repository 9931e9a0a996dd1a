"""A sample as one table: a row a selected jet, with its features and its place on the map."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from hepsom.analysis.rows import describe, feature_matrix
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.config.samples import STREAMS, Stream
from hepsom.errors import ConfigError, StoreError
from hepsom.records import Columns, Jets
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets
from hepsom.store.manifest import Manifest
from hepsom.store.samples import cross_section_fb, stored_streams
from hepsom.store.tables import check_table_name, write_table

log = logging.getLogger(__name__)

Placement = Callable[[Columns], Columns]


def export(folder: Folder, name: str, path: Path, stream: Stream | None = None) -> Manifest:
    """Write the sample's table to `path`, and return what it was made from."""
    check_table_name(path)
    card = folder.read_card()
    manifest = chosen_stream(folder, card, name, stream)
    precious = [
        folder.map_file,
        folder.supervised_map_file,
        *(Path(file["path"]) for file in manifest.provenance.get("files", [])),
    ]
    if path.resolve() in [file.resolve() for file in precious]:
        raise ConfigError(f"{path} is a map of the run or one of the sample's inputs; choose another name")
    write_table(path, jet_rows(folder, card, manifest, placement(folder, card)))
    return manifest


def chosen_stream(folder: Folder, card: Card, name: str, stream: Stream | None) -> Manifest:
    """The stream asked for; if none is, `selected` where it is stored."""
    if stream is not None and stream not in STREAMS:
        raise ConfigError(unknown_name("stream", stream, STREAMS))
    streams = stored_streams(folder, card, name)
    for candidate in [stream] if stream else STREAMS:
        if candidate in streams:
            return streams[candidate]
    raise StoreError(
        f"{folder.root} holds no {stream or 'stored'} jets of sample {name!r}; "
        "make them with `hepsom generate` or `hepsom ingest`"
    )


def jet_rows(folder: Folder, card: Card, manifest: Manifest, place: Placement | None) -> Iterator[Columns]:
    """Batches of the table."""
    taggable = manifest.provenance.get("taggable", True)
    sigma, total = cross_section_fb(card, manifest), manifest.sum_weights
    for jets in iter_jets(folder.root, manifest):
        columns = describe(jets if taggable else Jets(jets.columns), card, manifest)
        if sigma and total:
            columns["weight_fb"] = columns["weight"] * (
                sigma * card.sample(manifest.sample).branching_ratio / total
            )
        yield columns | place(columns) if place and taggable else columns


def placement(folder: Folder, card: Card) -> Placement | None:
    """What gives jets their columns from the map, if the folder holds one that fits the card."""
    if not folder.map_file.exists():
        return None
    from hepsom.analysis.clusters import node_clusters  # these load scikit-learn
    from hepsom.analysis.map import load_map

    try:
        trained = load_map(folder, card)
    except StoreError as error:
        log.warning("no node or cluster is given: %s", error)
        return None
    clusters = node_clusters(folder, card, trained)

    def place(columns: Columns) -> Columns:
        rows = trained.scale(feature_matrix(columns, card))
        node = trained.som.predict(rows)
        return {"node": node, "cluster": clusters[node], "anomaly_distance": trained.som.distance(rows)}

    return place
