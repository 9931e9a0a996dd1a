"""One part of a sample as one file: a zarr group in a zip archive, whose comment is its SHA-256.

One file a part keeps within inode quotas, has one writer, and cannot lose a chunk unnoticed.
"""

import hashlib
import io
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.core.buffer import Buffer, cpu
from zarr.storage import MemoryStore

from hepsom.errors import StoreError
from hepsom.records import Columns, Jets
from hepsom.store.files import write_atomically
from hepsom.store.manifest import PartRecord, Tally

PART_FORMAT = 1
CHECKSUM_LENGTH = 64
LENGTHS_IN_HEADER = 26  # of a zip member; its name, its extra field and its bytes follow them
CHUNK_ROWS = 100_000


def write_part(root: Path, file: str, jets: Jets, tally: Tally) -> PartRecord:
    members: dict[str, Buffer] = {}
    group = zarr.create_group(MemoryStore(members), attributes={"format": PART_FORMAT, **tally.model_dump()})
    _write_table(group, "jets", jets.columns)
    if jets.subjets:
        _write_table(group, "subjets", jets.subjets)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.comment = bytes(CHECKSUM_LENGTH)
        for name in sorted(members):
            zipped.writestr(zipfile.ZipInfo(name), members[name].to_bytes())
    body = archive.getvalue()[:-CHECKSUM_LENGTH]
    write_atomically(root / file, body + _seal(body))
    return PartRecord(file=file, checksum=_content_checksum(members), rows=len(jets), tally=tally)


def sealed_bytes(path: Path) -> bytes:
    """A part's file. Raises StoreError if it is missing or damaged."""
    remedy = "Repeat the `hepsom run`, `generate` or `ingest` that made it: only this part is redone"
    try:
        content = path.read_bytes()
    except OSError as error:
        raise StoreError(f"cannot read the part {path}: {error.strerror}. {remedy}") from error
    if content[-CHECKSUM_LENGTH:] != _seal(memoryview(content)[:-CHECKSUM_LENGTH]):
        raise StoreError(f"the part {path} is damaged: its checksum is wrong. {remedy}")
    return content


def read_part(root: Path, file: str) -> tuple[Jets, PartRecord]:
    """A whole part, verified. Raises StoreError if it is missing or damaged."""
    content = sealed_bytes(path := root / file)
    with zipfile.ZipFile(io.BytesIO(content)) as zipped:
        members = {member.filename: _stored_bytes(content, member) for member in zipped.infolist()}
    group = zarr.open_group(MemoryStore(members), mode="r", zarr_format=3)
    if group.attrs["format"] != PART_FORMAT:
        raise StoreError(f"the part {path} has format {group.attrs['format']}; upgrade hepsom")
    subjets = _read_table(group, "subjets") if "subjets/zarr.json" in members else {}
    jets = Jets(_read_table(group, "jets"), subjets)
    tally = Tally.model_validate(
        {name: group.attrs[name] for name in Tally.model_fields if name in group.attrs}
    )
    return jets, PartRecord(file=file, checksum=_content_checksum(members), rows=len(jets), tally=tally)


def find_part(root: Path, file: str) -> tuple[Jets, PartRecord] | None:
    """The part if an earlier run left it whole."""
    try:
        return read_part(root, file)
    except StoreError:
        return None


def _stored_bytes(archive: bytes, member: zipfile.ZipInfo) -> Buffer:
    """With no copy and no CRC: members are not compressed, and the seal has covered them."""
    name_length, extra_length = struct.unpack_from("<HH", archive, member.header_offset + LENGTHS_IN_HEADER)
    start = member.header_offset + LENGTHS_IN_HEADER + 4 + name_length + extra_length
    return cpu.Buffer.from_bytes(memoryview(archive)[start : start + member.file_size])


def _seal(body: bytes | memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _content_checksum(members: Mapping[str, Buffer]) -> str:
    """Of the tables alone. The attributes hold the CPU time, which differs if a part is made twice."""
    checksum = hashlib.sha256()
    for name in sorted(members.keys() - {"zarr.json"}):
        checksum.update(members[name].as_buffer_like())
    return checksum.hexdigest()[:16]


def _write_table(group: zarr.Group, name: str, columns: Columns) -> None:
    """All columns as one float64 array: zarr's cost is by the array, and counts are exact up to 2**53."""
    values = np.array(list(columns.values()), dtype=np.float64)
    integers = [column for column, array in columns.items() if array.dtype.kind in "iub"]
    group.create_array(
        name,
        data=values,
        chunks=(len(columns), min(max(values.shape[1], 1), CHUNK_ROWS)),
        compressors=BloscCodec(cname="zstd", clevel=3, shuffle="shuffle"),
        attributes={"columns": list(columns), "integer_columns": list(integers)},
        config={"write_empty_chunks": True},
    )


def _read_table(group: zarr.Group, name: str) -> Columns:
    array = zarr.open_array(group.store, path=name, mode="r", zarr_format=3)
    attributes: dict = array.attrs.asdict()
    return {
        column: values.astype(np.int64) if column in attributes["integer_columns"] else values
        for column, values in zip(attributes["columns"], np.asarray(array[:]), strict=True)
    }
