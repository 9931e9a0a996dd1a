import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

from hepsom.errors import ConfigError, StoreError
from hepsom.store.tables import write_table


def read_csv(path):
    header, *rows = (line.split(",") for line in path.read_text().splitlines())
    return dict(zip(header, np.array(rows, dtype=float).reshape(-1, len(header)).T, strict=True))


def read_root(path):
    with uproot.open(path) as file:
        assert file.classnames() == {"jets;1": "TTree"}
        return {branch.name: branch.array(library="np") for branch in file["jets"].branches}


def read_npz(path):
    with np.load(path) as file:
        return dict(file)


READERS = {
    ".csv": read_csv,
    ".root": read_root,
    ".npz": read_npz,
    ".parquet": lambda p: pq.read_table(p).to_pydict(),
}
COLUMNS = {"event": np.arange(7), "x y": np.random.default_rng(0).normal(size=7), "passes": np.arange(7) > 2}


def rows(start, stop):
    return {name: values[start:stop] for name, values in COLUMNS.items()}


@pytest.mark.parametrize("suffix", READERS)
@pytest.mark.parametrize("edges", [(0, 0, 3, 7), (0, 0)])
def test_batches_come_back_exactly(tmp_path, suffix, edges):
    path = tmp_path / f"a: b{suffix}"
    write_table(path, map(rows, edges[:-1], edges[1:]))
    found = READERS[suffix](path.open("rb") if suffix == ".root" else path)
    assert list(found) == list(COLUMNS)
    for name, values in rows(0, edges[-1]).items():
        assert list(found[name]) == list(values)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", READERS)
def test_a_failure_leaves_the_earlier_file(tmp_path, suffix):
    def batches():
        yield COLUMNS
        raise StoreError("a damaged part")

    path = tmp_path / f"a{suffix}"
    path.write_text("earlier")
    with pytest.raises(StoreError, match="a damaged part"):
        write_table(path, batches())
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_awkward_names_stay_names(tmp_path):
    columns = {"event": np.arange(2), "=1+1": np.ones(2), "pt/m": np.ones(2)}
    write_table(tmp_path / "a.csv", [columns])
    assert list(read_csv(tmp_path / "a.csv")) == ["event", "'=1+1", "pt/m"]
    write_table(tmp_path / "a.root", [columns])
    assert list(read_root(tmp_path / "a.root")) == ["event", "=1+1", "pt_m"]
    with pytest.raises(ConfigError, match=r"did you mean '\.parquet'"):
        write_table(tmp_path / "a.parqet", [columns])
