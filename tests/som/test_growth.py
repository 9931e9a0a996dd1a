import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from hepsom import SOM
from hepsom.som.errors import MapError


def grow(rows, spread=0.2, **parameters):
    return SOM((24, 24), 30, spread=spread, **parameters).fit(rows)


@pytest.fixture(scope="module")
def grown(jets):
    return grow(jets)


def test_it_grows_in_one_piece_and_further_for_a_higher_spread(jets, grown):
    sizes = [som.alive_.sum() for som in (grow(jets, 0.001), grown, grow(jets, 0.9))]
    assert 4 < sizes[0] < sizes[1] < sizes[2]
    assert sizes[1] < 24 * 24
    assert ndimage.label(grown.alive_, np.ones((3, 3)))[1] == 1


def test_simple_data_grow_fewer_nodes_than_spread_out_data():
    random = np.random.default_rng(0)
    corners = np.eye(6)[random.integers(3, size=3000)] + random.normal(0, 0.01, (3000, 6))
    assert 2 * grow(corners).alive_.sum() < grow(random.random((3000, 6))).alive_.sum()


def test_it_fits_as_well_as_a_fixed_map_of_its_size(jets, grown):
    side = round(np.sqrt(grown.alive_.sum()))
    assert grown.quantization_error(jets) < 1.05 * SOM((side, side), 30).fit(jets).quantization_error(jets)
    assert grown.topographic_error(jets) < 0.1


def test_a_row_goes_to_the_nearest_living_node(jets, grown):
    rows = np.vstack([jets, grown.weights_.reshape(-1, 13)]).astype(np.float32)
    distances = np.where(grown.alive_.ravel(), cdist(rows, grown.weights_.reshape(-1, 13)), np.inf)
    assert distances[np.arange(len(rows)), grown.predict(rows)] == pytest.approx(
        distances.min(axis=1), abs=1e-5
    )
    assert grown.history_["quantization_error"][-1] == pytest.approx(
        distances[: len(jets)].min(axis=1).mean(), 1e-5
    )


def test_the_u_matrix_leaves_out_nodes_that_never_lived(grown):
    nodes, alive = grown.weights_.reshape(-1, 13), grown.alive_.ravel()
    expected = [
        np.linalg.norm(nodes[around[alive[around]]] - nodes[node], axis=1).mean() if alive[node] else 0
        for node, around in enumerate(grown.neighbours())
    ]
    assert grown.u_matrix().ravel() == pytest.approx(expected)


def test_threads_a_break_and_a_file_change_nothing(jets, grown, tmp_path):
    def stop(epoch):
        if epoch == 9:
            raise KeyboardInterrupt

    again = SOM((24, 24), 30, n_jobs=2, spread=0.2)
    with pytest.raises(KeyboardInterrupt):
        again.fit(jets, checkpoint=tmp_path / "fit", on_epoch=stop)
    again.fit(jets, checkpoint=tmp_path / "fit").save(tmp_path / "map")
    loaded = SOM.load(tmp_path / "map")
    assert loaded.weights_.tobytes() == grown.weights_.tobytes()
    np.testing.assert_array_equal(loaded.alive_, grown.alive_)


@pytest.mark.parametrize(
    "options",
    [{"metric": "cosine"}, {"metric": "mahalanobis"}, {"topology": "hexagonal"}, {"batch_size": 500}],
)
def test_it_grows_with_every_other_option(jets, options):
    som = grow(jets + 0.01, **options)
    errors = som.history_["quantization_error"]
    assert som.alive_.sum() > 50
    assert errors[-1] < 0.7 * errors[0]


@pytest.mark.parametrize("spread", [0, 1, -0.5, "wide", np.nan])
def test_an_impossible_spread_is_refused(jets, spread):
    with pytest.raises(MapError, match="spread must be above 0 and below 1"):
        grow(jets, spread)
