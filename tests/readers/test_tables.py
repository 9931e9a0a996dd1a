import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from hepsom.errors import InputError
from hepsom.readers.tables import csv, table
from tests.readers.ingesting import ingest

FEATURES = 'features.names=["mass", "n"]'
RNG = np.random.default_rng(0)
COLUMNS = {"n": RNG.integers(9, size=50), "weight": RNG.normal(1, 1, 50), "mass": RNG.normal(100, 9, 50)}
CLEAN = "mass,label,n,weight\n1125.5,a b,2,1.5\n80.25,c,0,-0.5\n"


def write_csv(path, columns):
    np.savetxt(path, np.column_stack(list(columns.values())), "%.17g", ",", header=",".join(columns))


def write_matrix(path, columns, order="C"):
    matrix = np.array(np.column_stack(list(columns.values())), order=order)
    np.savez_compressed(path, features=matrix, feature_names=list(columns))


def write_root(path, columns, method="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, method)("folder/rows", columns | {"vector": np.zeros((50, 3))})


WRITERS = {
    "a.csv": write_csv,
    "a.csv.gz": write_csv,
    "a.parquet": lambda path, columns: pq.write_table(pa.table(columns), path, row_group_size=11),
    "arrays.npz": lambda path, columns: np.savez(path, **columns, version=1),
    "matrix.npz": write_matrix,
    "fortran.npz": lambda path, columns: write_matrix(path, columns, "F"),
    "tree.root": write_root,
    "rntuple.root": lambda path, columns: write_root(path, columns, "mkrntuple"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_columns_match_by_name_across_files_and_slices(tmp_path, monkeypatch, name):
    monkeypatch.setattr(table, "VALUES_A_SLICE", 16 * 20)
    monkeypatch.setattr(csv, "SLICE_BYTES", 900)
    WRITERS[name](tmp_path / name, COLUMNS)
    (tmp_path / "other.csv").write_text("Weight,MASS,N\n3,1,2\n")
    jets, manifest = ingest(tmp_path / "out", [tmp_path / name, tmp_path / "other.csv"], FEATURES)
    assert len(manifest.parts) == 4
    assert list(jets.columns["event"]) == list(range(51))
    for column, last in (("mass", 1), ("n", 2), ("weight", 3)):
        assert list(jets.columns[column]) == [*COLUMNS[column], last]
    assert manifest.sum_weights == pytest.approx(COLUMNS["weight"].sum() + 3)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("a b", "a").replace(",", " "),
        CLEAN.replace("a b", '"a,\nb"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n").upper(),
        "Run 2024 jets\n\n" + CLEAN,
        "My jets,,,\n# made today\n" + CLEAN,
    ],
    ids=range(12),
)
def test_a_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, newline="")
    jets, _ = ingest(tmp_path / "out", tmp_path / "a.csv", FEATURES)
    found = {name: list(values) for name, values in jets.columns.items()}
    assert found == {
        "event": [0, 1],
        "rank": [0, 0],
        "mass": [1125.5, 80.25],
        "n": [2, 0],
        "weight": [1.5, -0.5],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN[:-6].encode(), "'80.25,c,0' has 3 values for 4 columns"),
        (gzip.compress(CLEAN.encode())[:-9], "truncated"),
        (b"mass,n\n", "no rows"),
        (b"1,2\n3,4\n", "needs a header"),
        (b"mass,n\nGeV,count\n1,2\n", "lines 1 and 2 could both be the header"),
        (b"mass,n,n\n1,2,3\n", "two columns for 'n'"),
        (b"mass,count\n1,2\n", "lacks numeric columns for the card's features n. It has: count, mass"),
        (b"mass,n\n1,2\n3,#DIV/0!\n", "'n' holds '#DIV/0!'"),
        (b"mass,n\n1,2\n3,\n", "'n' is missing, NaN or infinite"),
        (b"mass,n,weight\n1,2,nan\n", "a weight that is missing"),
        (b'mass,n\n"1,125",2\n', "may be a decimal mark or separate thousands"),
    ],
    ids=range(12),
)
def test_an_ambiguous_or_broken_csv_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"a.csv.*{cause}"):
        ingest(tmp_path / "out", tmp_path / "a.csv", FEATURES)


def test_names_that_hepsom_uses_and_a_chosen_weight(tmp_path):
    (tmp_path / "a.csv").write_text("event,rank,weight,w,mass,Mass,n\n77,1,5,2,10,20,0\n")
    jets, _ = ingest(tmp_path / "out", tmp_path / "a.csv", FEATURES, weight="w")
    assert {name: values[0] for name, values in jets.columns.items()} == {
        **{"event": 0, "rank": 0, "weight": 2, "mass": 10, "Mass": 20, "n": 0},
        **{"input_event": 77, "input_rank": 1, "input_weight": 5},
    }
    with pytest.raises(InputError, match="lacks the weight column 'x'"):
        ingest(tmp_path / "out", tmp_path / "a.csv", FEATURES, weight="x")


def test_an_npz_is_never_unpickled_nor_matched_by_position(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, features=np.ones((3, 2)), feature_names=np.array(["mass", "n"], dtype=object))
    with pytest.raises(InputError, match="needs `feature_names`"):
        ingest(tmp_path / "out", path, FEATURES)
    np.savez(path, mass=np.ones(3), n=np.ones(4))
    with pytest.raises(InputError, match="mass has 3, n has 4"):
        ingest(tmp_path / "out", path, FEATURES)


def test_one_of_several_trees_must_be_chosen(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        for number, name in enumerate(("signal", "background")):
            file.mktree(name, {"mass": np.array([number]), "n": np.ones(1)})
    with pytest.raises(InputError, match="the trees signal, background; choose one"):
        ingest(tmp_path / "out", tmp_path / "a.root", FEATURES)
    for number, name in enumerate(("signal", "background")):
        assert ingest(tmp_path / "out", tmp_path / "a.root", FEATURES, tree=name)[0].columns["mass"] == [
            number
        ]
