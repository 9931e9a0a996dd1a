"""One seed gives one map, however the rows are stored and shared out, and however often the fit stops."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import zarr

from hepsom.som import data
from hepsom.som.errors import MapError
from hepsom.som.estimator import SOM

METHODS = [
    {},
    {"init": "sample", "metric": "cosine", "topology": "hexagonal"},
    {"init": "pca", "metric": "mahalanobis", "toroidal": True},
    {"batch_size": 500},
]


@pytest.fixture(scope="module")
def weights(jets):
    return np.random.default_rng(0).lognormal(0, 3, len(jets)) * (np.arange(len(jets)) > 700)


def make(**parameters):
    return SOM(**{"shape": (14, 16), "epochs": 4, "track_topographic_error": True} | parameters)


def assert_same(first, second):
    assert first.weights_.tobytes() == second.weights_.tobytes()
    np.testing.assert_equal(first.history_, second.history_)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_storage_blocks_threads_and_cache_change_no_bit(jets, weights, method, tmp_path, monkeypatch):
    expected = make(**method).fit(jets, sample_weight=weights)
    winners = expected.predict(jets)
    on_disk = zarr.create_array(tmp_path / "x", data=jets, chunks=(777, 5))
    for X, w, block_rows, options in [
        (np.asfortranarray(jets, np.float64), weights.tolist(), 333, {"n_jobs": 3}),
        (on_disk, zarr.create_array(tmp_path / "w", data=weights), 1500, {"cache_mb": 0.2}),
        (da.from_array(jets, chunks=(901, 7)), da.from_array(weights, chunks=1100), 2500, {"cache_mb": 0}),
    ]:
        monkeypatch.setattr(data, "_BLOCK_BYTES", block_rows * 64)
        monkeypatch.setattr(data, "_FEWEST_ROWS_A_THREAD", 100)
        som = make(**method, **options).fit(X, sample_weight=w)
        assert_same(som, expected)
        np.testing.assert_array_equal(som.predict(X), winners)


def test_tracking_the_topographic_error_does_not_change_the_map(jets):
    plain = make(track_topographic_error=False).fit(jets)
    assert list(plain.history_) == ["quantization_error"]
    np.testing.assert_array_equal(plain.weights_, make().fit(jets).weights_)


def test_memory_does_not_grow_with_the_rows_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_BLOCK_BYTES", 2**19)
    rows = np.random.default_rng(0).random((400_000, 13), np.float32)
    X = zarr.create_array(tmp_path / "x", data=rows, chunks=(8000, 13), compressors=None)
    som = SOM((4, 4), 1, cache_mb=1).fit(rows[:100])
    tracemalloc.start()
    som.fit(X).quantization_error(X), som.topographic_error(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 4


def interrupt(som, X, path, after, **arguments):
    def stop(done):
        if done == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        som.fit(X, checkpoint=path, on_epoch=stop, **arguments)


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("after", [1, 4])
def test_an_interrupted_fit_resumes_from_its_last_epoch(jets, weights, method, after, tmp_path):
    interrupt(make(**method), jets, tmp_path / "fit", after, sample_weight=weights)
    done = []
    resumed = make(**method, n_jobs=2).fit(
        jets, None, weights, checkpoint=tmp_path / "fit", on_epoch=done.append
    )
    assert done == list(range(after + 1, 5))
    assert_same(resumed, make(**method).fit(jets, sample_weight=weights))
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_a_fit_without_a_seed_resumes_with_the_seed_it_drew(jets, tmp_path):
    interrupt(make(random_state=None, batch_size=500), jets, tmp_path / "a", 2)
    (tmp_path / "b").write_bytes((tmp_path / "a").read_bytes())
    assert_same(
        *(make(random_state=None, batch_size=500).fit(jets, checkpoint=tmp_path / name) for name in "ab")
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"epochs": 5}, "epochs"),
        ({"random_state": 1}, "random_state"),
        ({"shape": (16, 14)}, "grid"),
        ({"sigma": (3, 1)}, "sigma"),
        ({"metric": "cosine"}, "metric"),
        ({"init": np.zeros((14, 16, 13))}, "init"),
    ],
)
def test_a_checkpoint_of_other_settings_is_refused_and_kept(jets, change, named, tmp_path):
    interrupt(make(), jets, tmp_path / "fit", 1)
    before = (tmp_path / "fit").read_bytes()
    with pytest.raises(MapError, match=f"other {named}"):
        make(**change).fit(jets, checkpoint=tmp_path / "fit")
    assert (tmp_path / "fit").read_bytes() == before


def test_a_checkpoint_of_other_data_is_refused(jets, tmp_path):
    interrupt(make(), jets, tmp_path / "fit", 1)
    nudged, heavier, signs = jets.copy(), np.ones(len(jets)), jets.copy()
    nudged[1234, 12] = np.nextafter(nudged[1234, 12], 1)
    heavier[5] = 2
    signs[7, 11:] *= -1
    for X, w in [
        (nudged, None),
        (jets, heavier),
        (signs, None),
        (jets[::-1], None),
        (jets[:, ::-1], None),
        (jets[:-1], None),
    ]:
        with pytest.raises(MapError, match="other rows or weights"):
            make().fit(X, sample_weight=w, checkpoint=tmp_path / "fit")
