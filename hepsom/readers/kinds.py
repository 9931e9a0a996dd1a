"""Telling what a file is from its content. Each reader is imported only when a file needs it."""

import re
from pathlib import Path

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.readers.sources import is_remote
from hepsom.readers.survey import Survey, blaming
from hepsom.readers.text import is_compressed, open_bytes

FIRST_BYTES = 2**16
BINARY_FORMATS: dict[bytes, str] = {b"root\0": "root", b"PAR1": "parquet", b"PK\3\4": "npz"}
CSV_NAME = re.compile(r"\.[ct]sv(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)


def survey_file(source: str, card: Card, settings: FileInput) -> Survey:
    """Check a file as far as can be done without reading its events. Raises InputError, naming it."""
    with blaming(source):
        survey = (
            _survey_root(source, card, settings)
            if is_remote(source)
            else _survey_local(source, card, settings)
        )
    if not survey.slices:
        raise InputError(f"{source} holds no events")
    return survey


def _survey_local(source: str, card: Card, settings: FileInput) -> Survey:
    if Path(source).is_dir():
        raise InputError(f"{source} is a folder; name its files, as in '{source}/*.root'")
    if Path(source).exists() and not Path(source).is_file():
        raise InputError(f"{source} is a pipe or device, and inputs are read twice; save it as a file")
    with open_bytes(source) as file:
        start = file.read(FIRST_BYTES)
    if not start.strip():
        raise InputError(f"{source} is empty")
    table_format = next((name for magic, name in BINARY_FORMATS.items() if start.startswith(magic)), None)
    if table_format and is_compressed(source):
        raise InputError(f"{source} is a compressed {table_format} file; decompress it")
    if table_format == "root":
        return _survey_root(source, card, settings)
    if b"<LesHouchesEvents" in start:
        from hepsom.readers.lhe import survey_lhe

        return survey_lhe(source, card, settings)
    if b"HepMC::" in start:
        from hepsom.readers.hepmc import survey_hepmc

        return survey_hepmc(source, card, settings)
    if table_format or CSV_NAME.search(source):
        from hepsom.readers.tables.features import survey_table

        return survey_table(source, table_format or "csv", card, settings)
    raise InputError(
        f"{source} is not a ROOT, LHE, HepMC, Parquet or npz file: it starts with {start[:24]!r}. "
        "If it is a text table, end its name with .csv"
    )


def _survey_root(source: str, card: Card, settings: FileInput) -> Survey:
    from hepsom.readers import delphes, nanoaod
    from hepsom.readers.root import open_root, tree_names

    with open_root(source) as directory:
        trees = [] if settings.tree else tree_names(directory)
        if delphes.TREE in trees:
            return delphes.survey_delphes(source, directory, settings)
        if nanoaod.TREE in trees and nanoaod.is_nanoaod(directory[nanoaod.TREE]):
            return nanoaod.survey_nanoaod(source, directory, settings)
    from hepsom.readers.tables.features import survey_table

    return survey_table(source, "root", card, settings)
