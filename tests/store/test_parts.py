import json

import numpy as np
import pytest
import zarr

from hepsom.config.card import load_card
from hepsom.errors import StoreError
from hepsom.records import Jets
from hepsom.store.folder import Folder
from hepsom.store.jets import iter_jets, read_jets
from hepsom.store.manifest import Manifest, Tally
from hepsom.store.parts import find_part, read_part, write_part

TALLY = Tally(generated=100, sum_weights=90, sum_squared_weights=85, cross_section_fb=3.5)


def random_jets(count, seed=0):
    rng = np.random.default_rng(seed)
    n_subjets = rng.integers(0, 5, count)
    columns = {
        "event": np.sort(rng.integers(0, 100, count)),
        "weight": rng.normal(size=count),
        "n_subjets": n_subjets,
    }
    return Jets(columns, {"px": rng.normal(size=n_subjets.sum()), "flavour": np.zeros(n_subjets.sum(), int)})


@pytest.mark.parametrize("count", [0, 1, 50])
def test_a_part_comes_back_exactly(tmp_path, count):
    jets = random_jets(count)
    written = write_part(tmp_path, "part.zarr.zip", jets, TALLY)
    found, record = read_part(tmp_path, "part.zarr.zip")
    assert record == written
    np.testing.assert_equal((found.columns, found.subjets), (jets.columns, jets.subjets))
    assert found.columns["event"].dtype == np.int64


def test_plain_zarr_reads_a_part(tmp_path):
    jets = random_jets(20)
    write_part(tmp_path, "part.zarr.zip", jets, TALLY)
    with zarr.storage.ZipStore(tmp_path / "part.zarr.zip") as store:
        table = zarr.open_group(store, mode="r")["jets"]
        np.testing.assert_equal(dict(zip(table.attrs["columns"], table[:], strict=True)), jets.columns)


def test_any_flipped_bit_or_truncation_is_noticed(tmp_path):
    write_part(tmp_path, "part", random_jets(20), TALLY)
    whole = (tmp_path / "part").read_bytes()
    for position in [*range(0, len(whole), 29), len(whole) - 1]:
        for damaged in (
            whole[:position],
            whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :],
        ):
            (tmp_path / "part").write_bytes(damaged)
            assert find_part(tmp_path, "part") is None


def test_parts_join_with_running_event_numbers_and_scaled_weights(tmp_path):
    first, second = random_jets(10, 1), random_jets(10, 2)
    parts = [
        write_part(tmp_path, "a", first, TALLY),
        write_part(tmp_path, "b", second, TALLY).model_copy(update={"rows": 4, "weight_scale": 2}),
    ]
    manifest = Manifest(sample="s", stream="selected", physics={}, cross_section_fb=1, parts=parts)
    jets = read_jets(tmp_path, manifest)
    assert list(jets.columns["event"]) == [*first.columns["event"], *second.columns["event"][:4] + 100]
    assert list(jets.columns["weight"][10:]) == list(2 * second.columns["weight"][:4])
    assert len(jets.subjets["px"]) == jets.columns["n_subjets"].sum()
    assert (manifest.generated, manifest.sum_weights) == (200, 270)
    assert [len(batch) for batch in iter_jets(tmp_path, manifest, batch_rows=5)] == [10, 4]

    write_part(tmp_path, "b", first, TALLY)
    with pytest.raises(StoreError, match="is not the part that its sample recorded"):
        read_jets(tmp_path, manifest)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda index: index | {"format": 99}, "format 99.*upgrade"),
        (lambda index: index | {"card": index["card"] | {"seed": 9}}, "damaged or was edited"),
        (lambda index: [], "damaged"),
    ],
)
def test_a_newer_or_altered_folder_is_refused(tmp_path, edit, message):
    folder = Folder.at(tmp_path)
    folder.write_card(load_card("quick"))
    index = tmp_path / "hepsom.json"
    index.write_text(json.dumps(edit(json.loads(index.read_text()))))
    with pytest.raises(StoreError, match=message):
        folder.read_card()
