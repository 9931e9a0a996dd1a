"""What a worker does with some slices of a user's file: read, reconstruct, store."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from hepsom.config.card import Card
from hepsom.errors import ConfigError, InputError
from hepsom.readers.survey import Slice, Survey, blaming
from hepsom.records import EventRecords, Jets
from hepsom.store.files import digest
from hepsom.store.manifest import PartRecord, Tally
from hepsom.store.parts import write_part
from hepsom.work import cpu_seconds

# Readers and simulation are imported by the kind that needs them: a table needs no Pythia, FastJet or numba.

Parts = Iterator[tuple[Jets, Tally]]


def write_parts(
    root: Path, card: Card, name: str, survey: Survey, files: dict[Slice, str]
) -> list[PartRecord]:
    """Store consecutive slices, each under its file name. Raises InputError if the input is bad."""
    read = {"Delphes": _delphes, "NanoAOD": _nanoaod, "LHE": _lhe, "HepMC": _hepmc, "table": _table}[
        survey.kind
    ]
    records, start = [], cpu_seconds()
    for file, (jets, tally) in zip(files.values(), read(survey, list(files), card, name), strict=True):
        if not np.isfinite(tally.sum_squared_weights):
            raise InputError(
                f"{survey.source} holds a weight that is missing, NaN or infinite; mend or drop it"
            )
        records.append(
            write_part(root, file, jets, tally.model_copy(update={"cpu_seconds": cpu_seconds() - start}))
        )
        start = cpu_seconds()
    return records


def _tally(weight: np.ndarray, survey: Survey) -> Tally:
    return Tally(
        generated=len(weight),
        sum_weights=weight.sum(),
        sum_squared_weights=weight @ weight,
        cross_section_fb=survey.cross_section_fb,
    )


def _from_slice_start(jets: Jets, piece: Slice) -> Jets:
    return jets.with_columns(event=jets.columns["event"] - piece.start)


def _seed(card: Card, survey: Survey) -> int:
    """From the file's content, so that neither its name nor its place among the others matters."""
    return int(digest([card.seed, survey.identity]), 16) << 64


def _delphes(survey: Survey, slices: Sequence[Slice], card: Card, name: str) -> Parts:
    from hepsom.physics.jets import reconstruct
    from hepsom.readers.delphes import read_delphes

    for piece in slices:
        jets, weights = [], []
        for events in read_delphes(survey, piece, card.jets.hadron_min_pt):
            jets.append(reconstruct(events, card.jets))
            weights.append(events.weight)
        yield _from_slice_start(Jets.concatenate(jets), piece), _tally(np.concatenate(weights), survey)


def _nanoaod(survey: Survey, slices: Sequence[Slice], card: Card, name: str) -> Parts:
    from hepsom.readers.nanoaod import TREE, read_nanoaod, sums_before_skim
    from hepsom.readers.root import open_root

    with blaming(survey.source), open_root(survey.source) as directory:
        tree, sums = directory[TREE], sums_before_skim(survey.source, directory, survey.columns.get("weight"))
        for piece in slices:
            jets, weight = read_nanoaod(tree, survey, piece, card.jets)
            tally = _tally(weight, survey)
            if sums:
                share = len(weight) / tree.num_entries if tree.num_entries else 1
                tally = tally.model_copy(
                    update={"sum_weights": sums[0] * share, "sum_squared_weights": sums[1] * share}
                )
            yield jets, tally


def _lhe(survey: Survey, slices: Sequence[Slice], card: Card, name: str) -> Parts:
    from hepsom.generators.processes import shower_lhe
    from hepsom.produce.simulate import jets_of_records

    def shower(piece: Slice, seed: int, tallies: list[Tally]) -> Iterator[EventRecords]:
        """A generator, so that only Pythia's errors are blamed on the file, and not the detector's."""
        try:
            events = shower_lhe(card, name, survey, piece, seed)
            yield from events
        except ConfigError as error:
            raise InputError(f"{survey.source}, events {piece.start} to {piece.stop - 1}: {error}") from error
        tallies.append(events.tally())

    for piece in slices:
        seed, tallies = _seed(card, survey) + piece.start, list[Tally]()
        jets = jets_of_records(shower(piece, seed, tallies), card, seed)
        yield jets, tallies[0]


def _hepmc(survey: Survey, slices: Sequence[Slice], card: Card, name: str) -> Parts:
    from hepsom.produce.simulate import jets_of_records
    from hepsom.readers.hepmc import read_hepmc

    def noting_weights(batches: Iterable[EventRecords], weights: list[np.ndarray]) -> Iterator[EventRecords]:
        for records in batches:
            weights.append(records.weight)
            yield records

    for piece, batches in read_hepmc(survey, slices):
        weights: list[np.ndarray] = []
        jets = jets_of_records(noting_weights(batches, weights), card, _seed(card, survey) + piece.start)
        yield _from_slice_start(jets, piece), _tally(np.concatenate(weights), survey)


def _table(survey: Survey, slices: Sequence[Slice], card: Card, name: str) -> Parts:
    from hepsom.readers.tables.features import read_table

    settings = card.sample(name).input
    assert settings
    for jets in read_table(survey, slices, settings, card.features.names):
        yield jets, _tally(jets.columns["weight"], survey)
