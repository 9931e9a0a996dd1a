"""Telling what a file is from its content. Each reader is imported only when a file needs it."""

import re
import zipfile
from pathlib import Path

from hepsom.config.card import Card
from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.readers.sources import is_remote
from hepsom.readers.survey import Survey, blaming
from hepsom.readers.text import is_compressed, open_bytes

FIRST_BYTES = 2**16
# Formats by a pattern for their first bytes. HDF5 may follow a block of the user's own.
BINARY_FORMATS = {
    "ROOT": rb"root\0",
    "Parquet": rb"PAR1",
    "Arrow": rb"ARROW1|\xff\xff\xff\xff",
    "HDF5": rb"(?!MATLAB)(|.{512}|.{1024}|.{2048}|.{4096})\x89HDF\r\n",
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
}
AS_TABLE = "save the table as Parquet, HDF5 or CSV"
AS_HEPMC = "write the events as HepMC3 text, with HepMC3's WriterAscii"
PICKLE = f"a Python pickle, which can run code when it is loaded; if you trust it, load it and {AS_TABLE}"
UNREAD_FORMATS = {
    rb"\x80[\x02-\x05]": PICKLE,
    rb"\xd0\xcf\x11\xe0": "an Excel 97 workbook or other Office file; save the sheet as CSV",
    rb"FEA1": "a Feather file of version 1; save it as version 2, or as Parquet",
    rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])': f"JSON; {AS_TABLE}",
    rb"SQLite format 3": f"an SQLite database; {AS_TABLE}",
    rb".{8}DUCK": f"a DuckDB database; {AS_TABLE}",
    rb"MATLAB \d": f"a MATLAB file; {AS_TABLE}",
    rb"RD[XA]\d\n|X\n\0\0\0": f"an R data file; {AS_TABLE}",
    rb"SIMPLE  =": f"a FITS file; {AS_TABLE}",
    rb"\x0e\x03\x13\x01|CDF[\x01\x02\x05]": f"an HDF4 or netCDF 3 file; {AS_TABLE}",
    rb"hmpb": f"HepMC3 in protobuf form; {AS_HEPMC}",
    rb"(# )?BEGIN YODA_": "a YODA file, which holds histograms; give the events that filled them",
    rb".{257}ustar": "a tar archive; unpack it",
    rb"(?i)\s*<(!doctype html|html)": "not a ROOT, LHE, HepMC or table file but a web page; fetch it again",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
}
# By the name of a member of a zip archive, and of an object in a ROOT file.
UNREAD_ARCHIVES = {
    r"xl/.*": "an Excel workbook; save the sheet as CSV",
    r"content\.xml": "an OpenDocument file; save the sheet as CSV",
    r".*\.pkl": PICKLE,
}
UNREAD_TREES = {
    "hepmc3_tree": f"a HepMC3 ROOT tree; {AS_HEPMC}",
    "podio_metadata": "an EDM4hep file; write a flat tree of features from it",
    "Parentage": "a CMS AOD or MiniAOD file; make NanoAOD from it",
}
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
    table_format = next(
        (name for name, magic in BINARY_FORMATS.items() if re.match(magic, start, re.DOTALL)), None
    )
    if table_format and is_compressed(source):
        raise InputError(f"{source} is a compressed {table_format} file; decompress it")
    if table_format == "ROOT":
        return _survey_root(source, card, settings)
    if table_format == "npz":
        _refuse_other_archives(source)
    if table_format:
        return _survey_table(source, table_format, card, settings)
    for magic, description in UNREAD_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise InputError(f"{source} is {description}")
    if b"<LesHouchesEvents" in start:
        from hepsom.readers.lhe import survey_lhe

        return survey_lhe(source, card, settings)
    if b"HepMC::" in start:
        from hepsom.readers.hepmc import survey_hepmc

        return survey_hepmc(source, card, settings)
    if CSV_NAME.search(source):
        return _survey_table(source, "csv", card, settings)
    raise InputError(
        f"{source} is not a ROOT, LHE, HepMC, Parquet, Arrow, HDF5 or numpy file: it starts with "
        f"{start[:24]!r}. "
        + (
            "Convert it to one of those"
            if b"\0" in start
            else "If it is a text table, end its name with .csv"
        )
    )


def _refuse_other_archives(source: str) -> None:
    with zipfile.ZipFile(source) as archive:
        members = archive.namelist()
    if not any(member.endswith(".npy") for member in members):
        for pattern, description in UNREAD_ARCHIVES.items():
            if any(re.fullmatch(pattern, member) for member in members):
                raise InputError(f"{source} is {description}")
        raise InputError(f"{source} is a zip archive with no numpy arrays; unpack it")


def _survey_root(source: str, card: Card, settings: FileInput) -> Survey:
    from hepsom.readers import delphes, nanoaod
    from hepsom.readers.root import open_root, tree_names

    with open_root(source) as directory:
        trees = [] if settings.tree else tree_names(directory)
        if delphes.TREE in trees:
            return delphes.survey_delphes(source, directory, settings)
        if nanoaod.TREE in trees and nanoaod.is_nanoaod(directory[nanoaod.TREE]):
            return nanoaod.survey_nanoaod(source, directory, settings)
    for tree in UNREAD_TREES.keys() & trees:
        raise InputError(f"{source} is {UNREAD_TREES[tree]}")
    return _survey_table(source, "ROOT", card, settings)


def _survey_table(source: str, table_format: str, card: Card, settings: FileInput) -> Survey:
    from hepsom.readers.tables.features import survey_table

    return survey_table(source, table_format, card, settings)
