"""The scikit-learn interface, bad input, and files."""

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

from hepsom.som import archive, data
from hepsom.som.classifier import SOMClassifier
from hepsom.som.errors import MapError
from hepsom.som.estimator import SOM


@pytest.fixture(scope="module")
def som(jets):
    return SOM((5, 6), 3).fit(jets)


@pytest.mark.parametrize("estimator", [SOM((4, 5), 3), pytest.param(SOM(), marks=pytest.mark.slow)], ids=str)
def test_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_works_in_a_pipeline(jets, som):
    raw = jets.astype(np.float64) * 2.0 ** np.arange(13)
    pipeline = make_pipeline(MinMaxScaler(), SOM((5, 6), 3)).fit(raw, som__sample_weight=np.ones(len(raw)))
    np.testing.assert_array_equal(pipeline.predict(raw), som.predict(jets))
    np.testing.assert_array_equal(pipeline.transform(raw), np.transpose(np.divmod(som.predict(jets), 6)))
    assert pipeline.score(raw) == pytest.approx(-som.quantization_error(jets))
    assert list(pipeline.get_feature_names_out()) == ["som0", "som1"]


def test_a_nodes_own_weights_land_on_it(som):
    assert som.predict([som.weights_[3, 4]]) == [3 * 6 + 4]


def test_no_rows_give_no_predictions(som):
    assert som.predict(np.empty((0, 13))).shape == (0,)
    with pytest.raises(MapError, match="no row"):
        som.quantization_error(np.empty((0, 13)))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("wrap", [np.asarray, zarr.array, da.from_array])
def test_bad_values_are_refused_by_row_and_column(jets, som, value, word, wrap, monkeypatch):
    monkeypatch.setattr(data, "_BLOCK_BYTES", 64_000)
    X = jets.copy()
    X[[2345, 3999], [7, 0]] = value
    for method in (SOM(n_jobs=2).fit, som.predict, som.quantization_error, som.topographic_error):
        with pytest.raises(MapError, match=f"{word} at row 2345, column 7"):
            method(wrap(X))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((3, 12)), "12 features.*expecting 13"),
        (zarr.ones((3, 14)), "14 features.*expecting 13"),
        (np.ones(13), "Reshape your data"),
        (zarr.ones((3, 13, 2)), "must have shape"),
        (zarr.ones((3, 13), dtype=complex), "real numbers"),
        ([["a"] * 13], "strings"),
        (np.ma.masked_equal(np.eye(13), 1), "masked"),
        (da.ones((3, 13))[da.ones(3) > 0], "compute_chunk_sizes"),
        (np.eye(13)[::-1] * 1e300, r"1e\+300 at row 0, column 12"),
    ],
    ids=range(9),
)
def test_rows_of_the_wrong_kind_are_refused(som, X, message):
    with pytest.raises(MapError, match=message):
        som.predict(X)


@pytest.mark.parametrize(
    "layout", [{"chunks": (1000, 13)}, {"chunks": (1000, 4)}, {"chunks": (10, 13), "shards": (1000, 13)}]
)
def test_a_missing_zarr_chunk_is_not_read_as_zeros(jets, som, layout, tmp_path):
    X = zarr.create_array(tmp_path, name="x", data=jets, **layout)
    assert len(som.predict(X)) == len(jets)
    (tmp_path / "x" / "c" / "2" / "0").unlink()
    for method in (SOM().fit, som.predict, lambda X: SOMClassifier().fit(X, jets[:, 0] > 0.1)):
        with pytest.raises(MapError, match=r"1 of the \d+ chunks of X"):
            method(X)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_weights_that_were_never_written_are_not_read_as_zeros(jets, zarr_format, tmp_path):
    weights = zarr.create_array(tmp_path, shape=len(jets), chunks=(50,), dtype=float, zarr_format=zarr_format)
    weights[:3000] = 1
    with pytest.raises(MapError, match="20 of the 80 chunks of sample_weight"):
        SOM().fit(jets, sample_weight=weights)


@pytest.mark.parametrize(
    "layout", [{"chunks": (1000, 1)}, {"chunks": (1, 13)}, {"chunks": (100, 13), "shards": (200, 13)}]
)
def test_zeros_that_zarr_leaves_unwritten_are_accepted(jets, som, layout):
    rows = jets[:200].copy()
    rows[7] = rows[:, 3] = 0
    np.testing.assert_array_equal(som.predict(zarr.create_array({}, data=rows, **layout)), som.predict(rows))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 1], "-2 at row 1.*negative_weights"),
        ([1, 1, np.nan], "NaN at row 2"),
        ([0, 0, 0], "no row is left"),
        ([1, 1], "2 rows, but X has 3"),
        ([[1], [1], [1]], "must have shape"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(MapError, match=message):
        SOM().fit(np.eye(3), sample_weight=weights)


@pytest.mark.parametrize(
    "parameters",
    [
        {"shape": 60},
        {"shape": (0, 5)},
        {"shape": (2.5, 5)},
        {"shape": (5, 100_000)},
        {"epochs": 0},
        {"batch_size": -1},
        {"sigma": (2, 0)},
        {"sigma": np.nan},
        {"sigma": "wide"},
        {"learning_rate": 2},
        {"learning_rate": (1, 0)},
        {"schedule": "cubic"},
        {"init": "PCA"},
        {"init": None},
        {"init": np.zeros((70, 60, 3))},
        {"topology": "hex"},
        {"toroidal": "no"},
        {"metric": "manhattan"},
        {"negative_weights": "keep"},
        {"n_jobs": 0},
        {"cache_mb": -1},
        {"random_state": -1},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_bad_settings_are_refused_by_name(parameters):
    with pytest.raises(MapError, match=next(iter(parameters))):
        SOM(**parameters).fit(np.eye(3))


def test_impossible_geometry_is_refused():
    with pytest.raises(MapError, match="even number of rows"):
        SOM((5, 6), topology="hexagonal", toroidal=True).fit(np.eye(3))
    with pytest.raises(MapError, match=r"Row 1 of X.*all zeros"):
        SOM(metric="cosine").fit([[1, 0], [0, 0]])
    with pytest.raises(MapError, match="Column 1 of X reaches"):
        SOM().fit([[1, 0], [0, -1e200]])


def test_a_failed_fit_leaves_the_previous_map(jets):
    som = SOM((3, 3), 1).fit(jets)
    before = som.predict(jets)
    with pytest.raises(MapError):
        som.fit([[np.nan]])
    np.testing.assert_array_equal(som.predict(jets), before)


@pytest.mark.parametrize("method", ["u_matrix", "neighbours"])
def test_an_unfitted_map_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(SOM(), method)()


@pytest.mark.parametrize(
    "parameters",
    [
        {"sigma": (2, 0.5), "track_topographic_error": True, "random_state": np.int64(3)},
        {"metric": "mahalanobis", "topology": "hexagonal", "toroidal": True},
        {"metric": "cosine", "init": np.random.default_rng(0).random((4, 5, 13))},
    ],
    ids=["euclidean", "mahalanobis", "cosine"],
)
def test_a_saved_map_comes_back_whole(jets, parameters, tmp_path):
    som = SOM((4, 5), 3, **parameters).fit(jets)
    som.save(tmp_path / "map", {"names": ["τ21"], "low": np.float32([0.5, 1])})
    SOM.load(tmp_path / "map").save(tmp_path / "again")
    loaded = SOM.load(tmp_path / "again")
    assert loaded.metadata_ == {"names": ["τ21"], "low": [0.5, 1]}
    np.testing.assert_equal(loaded.get_params(), som.get_params())
    np.testing.assert_equal(loaded.history_, som.history_)
    for method in ("predict", "distance", "topographic_error"):
        np.testing.assert_array_equal(getattr(loaded, method)(jets), getattr(som, method)(jets))
    np.testing.assert_array_equal(loaded.u_matrix(), som.u_matrix())


def test_damaged_and_foreign_files_are_refused(som, jets, tmp_path):
    path = tmp_path / "map.npz"
    som.save(path)
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content in (b"", b"text", whole[:-100], flipped):
        path.write_bytes(content)
        with pytest.raises(MapError, match=r"map\.npz"):
            SOM.load(path)
    np.savez(path, header=np.array([{"kind": "hepsom map"}], dtype=object))
    with pytest.raises(MapError, match="not a hepsom map"):
        SOM.load(path)
    archive.write_archive(path, "map", {}, {})
    with pytest.raises(MapError, match="incomplete"):
        SOM.load(path)
    with pytest.raises(MapError, match="No such file"):
        SOM.load(tmp_path / "absent")


def test_another_format_version_is_refused(som, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        som.save(tmp_path / "map")
    with pytest.raises(MapError, match="format version 99"):
        SOM.load(tmp_path / "map")


def test_a_saved_map_is_never_overwritten_by_mistake(som, jets, tmp_path):
    som.save(tmp_path / "map")
    before = (tmp_path / "map").read_bytes()
    with pytest.raises(MapError, match="not JSON"):
        som.save(tmp_path / "map", {"scaler": MinMaxScaler()})
    with pytest.raises(MapError, match="not a hepsom checkpoint"):
        SOM().fit(jets, checkpoint=tmp_path / "map")
    with pytest.raises(MapError, match="Cannot write"):
        som.save(tmp_path / "absent" / "map")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
