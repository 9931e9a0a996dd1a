"""A run's output folder, for a notebook."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hepsom.analysis.rows import feature_matrix
from hepsom.config.samples import STREAMS, Stream
from hepsom.records import Columns, concatenate_columns
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.store.manifest import Manifest
from hepsom.tools.export import Placement, chosen_stream, jet_rows, placement

if TYPE_CHECKING:
    from hepsom.analysis.map import TrainedMap
    from hepsom.results.analysis import Results
    from hepsom.results.scan import ScanResult


def open_run(path: Path | str) -> "Run":
    """Open the output folder of `hepsom run`, `generate` or `ingest`. Nothing in it is changed."""
    return Run(Folder.at(path))


class Run:
    """Where `stream` is left out, it is `selected`, or `preselected` if the sample has only that."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.card = folder.read_card()

    def __repr__(self) -> str:
        return f"<hepsom run in {self._folder.root}: {', '.join(self.samples) or 'no samples'}>"

    @property
    def samples(self) -> list[str]:
        """The samples that have stored jets."""
        stored = self._folder.manifest_file
        return [
            name for name in self.card.samples if any(stored(name, stream).exists() for stream in STREAMS)
        ]

    def manifest(self, sample: str, stream: Stream | None = None) -> Manifest:
        """Events generated, sum of weights, cross section, notes and provenance."""
        return chosen_stream(self._folder, self.card, sample, stream)

    def jets(self, sample: str, stream: Stream | None = None) -> Columns:
        """The columns of `hepsom export`, by name, ready for `pandas.DataFrame` or `awkward.zip`."""
        return concatenate_columns(
            list(jet_rows(self._folder, self.card, self.manifest(sample, stream), self._placement))
        )

    def subjets(self, sample: str, stream: Stream | None = None) -> Columns:
        """`n_subjets` rows for each row of `jets`, end to end."""
        return read_jets(self._folder.root, self.manifest(sample, stream)).subjets

    def features(self, sample: str, stream: Stream | None = None) -> np.ndarray:
        """Shape (jets, features), unscaled, in the order of `card.features.names`."""
        batches = jet_rows(self._folder, self.card, self.manifest(sample, stream), None)
        return np.concatenate([feature_matrix(columns, self.card) for columns in batches])

    @cached_property
    def _placement(self) -> Placement | None:
        return placement(self._folder, self.card)

    @cached_property
    def map(self) -> "TrainedMap":
        """The trained `som`, its `feature_names`, and `scale`, which takes features to its units."""
        from hepsom.analysis.map import load_map

        return load_map(self._folder, self.card)

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each node's cluster, in the shape of the map."""
        from hepsom.analysis.clusters import node_clusters

        return node_clusters(self._folder, self.card, self.map).reshape(self.card.map.shape)

    @cached_property
    def results(self) -> "Results":
        """What results.json holds."""
        from hepsom.store.results import read_results

        return read_results(self._folder)

    @cached_property
    def scan(self) -> "ScanResult":
        """What scan.json holds."""
        from hepsom.store.results import read_scan

        return read_scan(self._folder)
