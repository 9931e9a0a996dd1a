"""The records that pass between stages. Momenta are rows of (px, py, pz, E) in GeV."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

Columns = dict[str, np.ndarray]

# True flavour of a subjet, or of a hadron.
LIGHT, CHARM, BOTTOM, UNKNOWN_FLAVOUR = 0, 4, 5, -1


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each group starts, and the last one ends, when groups of `counts` rows lie end to end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def owners(offsets: np.ndarray) -> np.ndarray:
    """The group to which each row belongs."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def rows_of_groups(offsets: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The rows of the chosen groups, group after group."""
    counts = np.diff(offsets)[groups]
    return np.repeat(offsets[groups] - offsets_of(counts)[:-1], counts) + np.arange(counts.sum())


def take_rows(columns: Columns, mask: np.ndarray) -> Columns:
    rows = np.flatnonzero(mask)
    return {name: values[rows] for name, values in columns.items()}


def concatenate_columns(tables: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


@dataclass(frozen=True)
class Particles:
    """Particles of several events, end to end: event i owns rows offsets[i]:offsets[i + 1]."""

    offsets: np.ndarray  # (events + 1,) int64
    momentum: np.ndarray  # (rows, 4) float64
    code: np.ndarray  # (rows,) int32; the meaning is given where the record is used


@dataclass(frozen=True)
class EventRecords:
    """Whole generator records of several events, as Pythia, HepMC or Delphes keep them."""

    event: np.ndarray  # (events,) int64, counted from 0 within the part
    weight: np.ndarray  # (events,) float64
    offsets: np.ndarray  # (events + 1,) int64
    momentum: np.ndarray  # (rows, 4) float64
    pdg_id: np.ndarray  # (rows,) int32
    mother: np.ndarray  # (rows,) int32: the first mother's row counted within the event, or -1
    is_final: np.ndarray  # (rows,) bool
    vertex: np.ndarray | None = None  # (rows, 3) float64: where each was produced, in mm


@dataclass(frozen=True)
class DetectedEvents:
    """What a detector saw of several events, and the truth needed for flavour."""

    event: np.ndarray  # (events,) int64, as in EventRecords
    weight: np.ndarray  # (events,) float64
    objects: Particles  # energy flow; code is the PDG id of an isolated lepton, else 0
    leptons: Particles  # isolated electrons and muons; code is the PDG id
    met: np.ndarray  # (events, 2): x and y
    hadrons: Particles | None  # code is BOTTOM or CHARM; None where there is no truth

    @staticmethod
    def empty() -> DetectedEvents:
        nothing = Particles(np.zeros(1, np.int64), np.zeros((0, 4)), np.zeros(0, np.int32))
        return DetectedEvents(np.zeros(0, np.int64), np.zeros(0), nothing, nothing, np.zeros((0, 2)), nothing)


@dataclass(frozen=True)
class Jets:
    """Selected jets, in order of event and then of falling pT. The columns are listed in docs/store.md.

    A user's feature table is the same record with no subjets: only `event`, `rank` and `weight` are certain.
    """

    columns: Columns
    subjets: Columns = field(default_factory=dict)  # `n_subjets` rows a jet, in falling pT

    def __len__(self) -> int:
        return len(self.columns["event"])

    @property
    def subjet_offsets(self) -> np.ndarray:
        return offsets_of(self.columns["n_subjets"])

    def take(self, which: np.ndarray) -> Jets:
        """The jets picked by a mask, or by row numbers that may repeat."""
        rows = np.arange(len(self))[which]
        columns = {name: values[rows] for name, values in self.columns.items()}
        if not self.subjets:
            return Jets(columns)
        subjet_rows = rows_of_groups(self.subjet_offsets, rows)
        return Jets(columns, {name: values[subjet_rows] for name, values in self.subjets.items()})

    def with_columns(self, **columns: np.ndarray) -> Jets:
        return Jets(self.columns | columns, self.subjets)

    @staticmethod
    def concatenate(batches: Sequence[Jets]) -> Jets:
        return Jets(
            concatenate_columns([jets.columns for jets in batches]),
            concatenate_columns([jets.subjets for jets in batches]),
        )
