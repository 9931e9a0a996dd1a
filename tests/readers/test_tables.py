import gzip
import itertools
import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import uproot

from hepsom.errors import InputError
from hepsom.readers.tables import csv, table
from tests.readers.ingesting import DATA, ingest

pytestmark = pytest.mark.filterwarnings("ignore:.*(pickle|natural naming|valid Python identifier)")

FEATURES = 'features.names=["mass", "n"]'
RNG = np.random.default_rng(0)
COLUMNS = {"n": RNG.integers(9, size=50), "weight": RNG.normal(1, 1, 50), "mass": RNG.normal(100, 9, 50)}
CLEAN = "mass,label,n,weight\n1125.5,a b,2,1.5\n80.25,c,0,-0.5\n"


def write_csv(path, columns):
    np.savetxt(path, matrix(columns), "%.17g", ",", header=",".join(columns))


def write_matrix(path, columns, order="C"):
    np.savez_compressed(path, features=np.array(matrix(columns), order=order), feature_names=list(columns))


def write_root(path, columns, method="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, method)("folder/rows", columns | {"vector": np.zeros((50, 3))})


def records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def write_hdf5(path, datasets, **attributes):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in datasets.items():
            file[name] = values
        file[next(iter(datasets))].attrs.update(attributes)


def write_frame(path, columns, **options):
    others = {"label": "top", "day": pd.Timestamp("2020-01-01"), "passed": columns["n"] > 4}
    pd.DataFrame(columns | others).to_hdf(path, key="jets/all", **options)


def write_stream(path, columns):
    with pa.ipc.new_stream(path, pa.table(columns).schema) as stream:
        stream.write_table(pa.table(columns), max_chunksize=7)


def matrix(columns):
    return np.column_stack(list(columns.values()))


def stored(tmp_path, file, *overrides, **settings):
    jets, _ = ingest(tmp_path / "out", tmp_path / file, FEATURES, *overrides, **settings)
    return {name: list(values) for name, values in jets.columns.items() if name not in ("event", "rank")}


WRITERS = {
    "a.feather": lambda path, columns: pa.feather.write_feather(pa.table(columns), path, chunksize=11),
    "stream.arrow": write_stream,
    "records.npy": lambda path, columns: np.save(path, records(columns)),
    "records.npz": lambda path, columns: np.savez_compressed(path, jets=records(columns), edges=np.ones(3)),
    "datasets.h5": lambda path, columns: write_hdf5(path, columns | {"version": 1, "edges": np.ones(3)}),
    "group.h5": lambda path, columns: write_hdf5(path, {f"a/b/{n}": v[:, None] for n, v in columns.items()}),
    "compound.h5": lambda path, columns: write_hdf5(path, {"jets": records(columns)}),
    "attribute.h5": lambda path, columns: write_hdf5(path, {"X": matrix(columns)}, columns=list(columns)),
    "matrix.h5": lambda path, columns: write_hdf5(
        path, {"jets": matrix(columns), "jetFeatureNames": [*columns]}
    ),
    "fixed.h5": write_frame,
    "table.h5": lambda path, columns: write_frame(path, columns, format="table", complevel=1),
    "data_columns.h5": lambda path, columns: write_frame(path, columns, format="table", data_columns=["n"]),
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
    is_frame = name in ("fixed.h5", "table.h5", "data_columns.h5")
    (tmp_path / "other.csv").write_text(
        "Weight,MASS,N,passed\n3,1,2,0\n" if is_frame else "Weight,MASS,N\n3,1,2\n"
    )
    jets, manifest = ingest(tmp_path / "out", [tmp_path / name, tmp_path / "other.csv"], FEATURES)
    assert len(manifest.parts) == 4
    assert list(jets.columns["event"]) == list(range(51))
    for column, last in (("mass", 1), ("n", 2), ("weight", 3)):
        assert list(jets.columns[column]) == [*COLUMNS[column], last]
    assert manifest.sum_weights == pytest.approx(COLUMNS["weight"].sum() + 3)
    if is_frame:
        assert list(jets.columns["passed"]) == [*(COLUMNS["n"] > 4), 0]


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
        "sep=;\nExported;2024-01-05\nRows;2\n\n" + CLEAN.replace(",", ";"),
        "The mass and n of jets\nLuminosity 139\n" + CLEAN,
        "jet,jet,event,event\n" + CLEAN,
        "My jets\n# " + CLEAN.replace("weight\n", "weight\n# GeV,text,count,pb\n"),
        CLEAN.replace("weight\n", 'weight\n# GeV,5",count,pb\n'),
        CLEAN.replace("\n80", "\n#9,top,9,50\n  # 9,top,9,50\n80") + "# the end",
        CLEAN.replace("a b", '"a\n# b"').replace(",c,", ",#c,"),
        CLEAN.replace("a b", '"a, b"').replace("5,", "5, "),
        CLEAN.replace("weight\n", "weight,\n"),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("\n", ",,\n", 2),
        CLEAN.replace("a b", "2017").replace(",c,", ",2016APV,"),
        CLEAN.replace("a b", "total").replace(",c,", ",total,"),
        CLEAN.replace("1125.5", "1.1255D+03"),
        'label,mass,n,weight\n"a ""b""\nc",1125.5,2,1.5\nmass,80.25,0,-0.5\n',
        "label,mass,n,weight\n#N/A,1125.5,2,1.5\nc,80.25,0,-0.5\n",
        "#    mass   n  weight\n 1125.500   2     1.5\n   80.250   0    -0.5 \n",
        "mass\t\tn\tweight\n1125.5\t2\t1.5\n80.25\t\t0\t-0.5\n",
        '"mass" "label" "n" "weight"\n"4" 1125.5 "a  b" 2 1.5\n"9" 80.25 "c" 0 -0.5\n',
        '"mass";"n";"weight"\n"1";1125,5;2;1,5\n"2";80,25;0;-0,5\n',
        '"","mass","n","weight"\n"1",1125.5,2,1.5\n"2",80.25,0,-0.5\n',
        "      mass  n  weight\n0  1125.50  2     1.5\n1    80.25  0    -0.5",
        "mass;n;weight\n1125,5;2,0;1,5\n80,25;0,0;-0,5\n",
        "mass|n|weight\n1125.5|2|1.5\n80.25|0|-0.5\n\x1a",
    ],
    ids=itertools.count(),
)
def test_a_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_text(text, newline="")
    assert stored(tmp_path, "a.csv") == {"mass": [1125.5, 80.25], "n": [2, 0], "weight": [1.5, -0.5]}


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
        (b"mass,n\n1,2\n3\n4,5\n6,7\n", "'3' has 1 values for 2 columns"),
        (b"mass,n\n1,5,2\n2,5,3\n", "'1,5,2' has 3 values for 2 columns"),
        (b"mass  n  x\n1  2  3\n4     6\n", "'4 6' has 2 values for 3 columns"),
        (b"7,8\nmass,n\n1,2\n", "line 1 is a row above the header"),
        (b"mass,n\n1,2\nmass,n\n3,4\n", "'mass' holds 'mass'"),
        (b"mass,n\nNA,NA\n3,4\n", "is missing, NaN or infinite"),
        (b'mass,n,label\n1,2,"a\n3,4,b\n5,6,c\n', "a quote encloses whole rows"),
        (b'label,mass,n\n"a,1,2\nb",3,4\nc,5,7\n', "a quote encloses whole rows"),
        (CLEAN.encode() + b"1205.75,Total,2,1\n,,,\n", "the row labelled 'Total'"),
        (b"id,mass,n\n1,5,1\ntop total:,5,1\n2,7,1\n", "the row labelled 'top total:'"),
        (CLEAN.encode() + b"1205.75,,2,1\n", "is the total of the others"),
        (b"mass;n\n" + b"1,5;2\n" * 300 + b"450;600\n;\n", "is the total of the others"),
        (b"mass,n,genWeight\n1,2,3\n4,5,x\n", "'genWeight' holds 'x'"),
        (b"mass,n,weight\n1,2,heavy\n", "the weight 'weight' does not hold one number"),
        (b"mass,n,pu_weight\n1,2,3\n", "--weight NAME"),
        (b"mass,n,genWeight,EventWeight\n1,2,3,4\n", "--weight NAME"),
    ],
    ids=itertools.count(),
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


def test_a_matrix_goes_before_an_array_of_the_same_name(tmp_path):
    arrays = {"features": [[1, 2]], "feature_names": ["mass", "n"], "mass": [9], "subjet": [[7, 8]]}
    np.savez(tmp_path / "a.npz", **arrays)
    assert stored(tmp_path, "a.npz") == {"mass": [1], "n": [2], "weight": [1]}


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


@pytest.mark.parametrize(
    ("name", "masses", "weight"),
    [
        ("extra-row.csv", [171, 175, 88], 4),
        ("csv-split.csv", [171.25, 88.125, 175], 3),
        ("csv-comment.csv", [171.25, 88.125], 2),
        ("label-column.csv", [171.25, 88.125, 175], 3),
    ],
)
def test_comments_and_labels_are_no_events(tmp_path, name, masses, weight):
    jets, manifest = ingest(tmp_path, DATA / "tables" / name, 'features.names=["mass", "pt"]')
    assert (list(jets.columns["mass"]), manifest.sum_weights) == (masses, weight)
    notes = [note for note in manifest.notes if "cross section" not in note]
    # Only there could the comment be an event whose label starts with #.
    assert ["'#top,999,9000,50', are left out" in note for note in notes] == [True] * (
        name == "extra-row.csv"
    )


def test_a_late_label_is_refused_only_in_a_column_that_is_used(tmp_path):
    (tmp_path / "a.csv").write_text("era,mass,n\n" + "2017,1,2\n" * 300 + "2016APV,3,4\n")
    with pytest.raises(InputError, match="'era' holds '2016APV'"):
        stored(tmp_path, "a.csv", 'analysis.regions.late=["era > 2016"]')
    np.testing.assert_equal(stored(tmp_path, "a.csv")["era"], [2017] * 300 + [np.nan])


def test_comments_and_quotes_at_every_slice_boundary(tmp_path, monkeypatch):
    rows = "".join(f'{n},"a\nb",1\n#{n},"c",9\n\n' for n in range(12))
    (tmp_path / "a.csv").write_text("mass,label,n\n" + rows + "# the end\n" * 9)
    for size in range(60, 82, 3):
        monkeypatch.setattr(csv, "SLICE_BYTES", size)
        assert stored(tmp_path / str(size), tmp_path / "a.csv")["mass"] == list(range(12))


def test_a_path_is_never_a_pattern(tmp_path):
    for name, mass in (("a[1]*.csv", 1), ("a1.csv", 2)):
        (tmp_path / name).write_text(f"mass,n\n{mass},0\n")
    assert stored(tmp_path, "a[1]*.csv")["mass"] == [1]


@pytest.mark.parametrize("name", ["genWeight", "EventWeight"])
def test_a_well_known_weight_is_used_unless_it_is_declined_or_a_feature(tmp_path, name):
    (tmp_path / "a.csv").write_text(f"mass,n,{name}\n1,2,-3\n")
    plain = {"mass": [1], "n": [2]}
    assert stored(tmp_path, "a.csv") == plain | {"weight": [-3]}
    assert stored(tmp_path, "a.csv", weight="none") == plain | {"weight": [1], name: [-3]}
    as_feature = f'features.names=["mass", "{name}"]'
    assert stored(tmp_path, "a.csv", as_feature) == plain | {"weight": [1], name: [-3]}
    assert stored(tmp_path, "a.csv", as_feature, weight=name) == plain | {"weight": [-3], name: [-3]}


@pytest.mark.parametrize("use", ['analysis.regions.first=["rank < 1"]', 'features.names=["mass", "weight"]'])
def test_the_card_cannot_mistake_a_column_of_hepsom_for_the_tables(tmp_path, use):
    (tmp_path / "a.csv").write_text("mass,n,rank,weight\n1,2,3,4\n")
    with pytest.raises(InputError, match="call the table's 'input_"):
        stored(tmp_path, "a.csv", use)


@pytest.mark.parametrize(
    ("text", "released_part", "was_right"),
    [
        (CLEAN, "7db12cc24b715ff2/69b5e7ca32f207db-20-52", True),
        (CLEAN.replace("weight", "genWeight"), "7db12cc24b715ff2/02cd2706478fb8ff-23-55", False),
        ("label,mass,n\na,1,2\n#b,3,4\n", "7db12cc24b715ff2/21f285cac4480635-13-26", False),
    ],
    ids=itertools.count(),
)
def test_only_parts_that_were_read_rightly_keep_their_names(tmp_path, text, released_part, was_right):
    (tmp_path / "a.csv").write_text(text)
    _, manifest = ingest(tmp_path / "out", tmp_path / "a.csv", FEATURES)
    assert (manifest.parts[0].file == f"samples/mine/{released_part}.zarr.zip") == was_right


@pytest.mark.parametrize("options", [{}, {"format": "table"}])
def test_hdf5_keys_from_pandas_and_blosc(tmp_path, options):
    for key, sign in (("signal", 1), ("background", -1)):
        frame = pd.DataFrame({"mass": sign * np.arange(3000.0), "n": 2, "jet pt é": 3.5})
        frame.to_hdf(tmp_path / "a.h5", key=key, complib="blosc", complevel=5, **options)
    with pytest.raises(InputError, match="the tables background, signal; choose one"):
        stored(tmp_path, "a.h5")
    pytest.importorskip("hdf5plugin")
    expected = pd.read_hdf(tmp_path / "a.h5", "background").assign(weight=1).to_dict("list")
    assert stored(tmp_path, "a.h5", tree="/background") == expected


def test_hdf5_structured_arrays_are_chosen_by_name(tmp_path):
    one, other = (records({"mass": [mass], "n": [0]}) for mass in (1, 2))
    write_hdf5(tmp_path / "a.h5", {"a/train": one, "a/test": other, "b/jets": other})
    for tree, mass in (("a/train", 1), ("a/test", 2), ("b", 2), ("b/jets", 2)):
        assert stored(tmp_path, "a.h5", tree=tree)["mass"] == [mass]


def test_hdf5_weights_in_another_group_are_not_overlooked(tmp_path):
    write_hdf5(tmp_path / "a.h5", {"jets/mass": [1, 2], "jets/n": [0, 0], "events/weight": [3, 4]})
    with pytest.raises(InputError, match="it has events/weight"):
        stored(tmp_path, "a.h5")
    assert stored(tmp_path, "a.h5", weight="events/weight")["weight"] == [3, 4]
    write_hdf5(tmp_path / "b.h5", {"mass": [1, 2], "n": [0, 0], "weight": [3, 4, 5]})
    with pytest.raises(InputError, match="'weight' does not hold one number a row"):
        stored(tmp_path, "b.h5")


def test_codes_of_categories_are_not_taken_for_values(tmp_path):
    pd.DataFrame({"mass": [1.0], "n": pd.Categorical([7])}).to_hdf(tmp_path / "a.h5", key="a", format="table")
    with pytest.raises(InputError, match="These do not hold one number a row: n"):
        stored(tmp_path, "a.h5")


def test_a_pickled_attribute_is_never_run(tmp_path):
    write_frame(tmp_path / "a.h5", COLUMNS, format="table")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        making_a_folder = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR."
        file["jets/all/table"].attrs["values_block_0_kind"] = np.bytes_(making_a_folder)
    with pytest.raises(InputError, match="do not have plain names"):
        stored(tmp_path, "a.h5")
    assert not (tmp_path / "made").exists()


def test_hdf5_data_in_a_missing_file_is_not_filled_in(tmp_path):
    layout = h5py.VirtualLayout((2,), float)
    layout[:] = h5py.VirtualSource(tmp_path / "gone.h5", "mass", (2,))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["n"] = [1, 2]
        file.create_virtual_dataset("mass", layout)
    with pytest.raises(InputError, match="keeps mass in another file"):
        stored(tmp_path, "a.h5")


@pytest.mark.parametrize("name", ["a.feather", "stream.arrow", "records.npy", "records.npz", "table.h5"])
def test_a_cut_file_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, COLUMNS)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-8])
    with pytest.raises(InputError, match=f"{name} is .*truncated"):
        stored(tmp_path, name)


def write_archive(path, member):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "")


def write_hepmc_tree(path):
    with uproot.recreate(path) as file:
        file.mktree("hepmc3_tree", {"event_number": np.arange(2)})


def write_twice(path):
    with path.open("wb") as file:
        for _ in range(2):
            np.save(file, records(COLUMNS))


@pytest.mark.parametrize(
    ("name", "write", "advice"),
    [
        ("a.xlsx", lambda path: write_archive(path, "xl/workbook.xml"), "Excel workbook; save the sheet"),
        ("a.zip", lambda path: write_archive(path, "a.csv"), "zip archive with no numpy arrays; unpack"),
        ("a.pkl", lambda path: path.write_bytes(pickle.dumps(COLUMNS)), "a Python pickle"),
        ("a.csv", lambda path: pd.DataFrame(COLUMNS).to_json(path, orient="records"), "is JSON; save"),
        ("a.root", write_hepmc_tree, "HepMC3 ROOT tree; write the events as HepMC3 text"),
        ("a.npy", lambda path: np.save(path, matrix(COLUMNS)), "no column names"),
        ("b.npy", write_twice, "more after its first array"),
        ("c.npy", lambda path: np.save(path, np.zeros(2, "f8,O")), "Python objects"),
        ("a.h5", lambda path: write_hdf5(path, {"X": matrix(COLUMNS)}), "needs `feature_names`"),
        ("a.bin", lambda path: path.write_bytes(b"\1\0\2"), "Convert it"),
    ],
)
def test_what_is_not_read_is_named_with_the_remedy(tmp_path, name, write, advice):
    write(tmp_path / name)
    with pytest.raises(InputError, match=advice):
        stored(tmp_path, name)
