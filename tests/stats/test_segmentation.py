import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from hepsom import SOM
from hepsom.analysis.clusters import _Content as Content
from hepsom.analysis.clusters import _in_stable_order as in_stable_order
from hepsom.config.analysis import Clusters
from hepsom.stats.segmentation import MAX_AUTOMATIC_CLUSTERS, segment, survey_terrain


def terrain_of(rows, shape=(16, 18), **options):
    som = SOM(shape=shape, epochs=15, random_state=0, **options).fit(rows)
    node = som.predict(rows)
    weights = som.weights_.reshape(-1, rows.shape[1])
    return survey_terrain(weights, som.neighbours(), rows, np.ones(len(rows)), node), node


def blobs(centres, sizes, width=0.03):
    kind = np.repeat(np.arange(len(sizes)), sizes)
    return np.array(centres)[kind] + np.random.default_rng(2).normal(0, width, (len(kind), 3)), kind


@pytest.mark.parametrize("options", [{}, {"topology": "hexagonal"}, {"toroidal": True}])
def test_separate_groups_are_found_however_small(options):
    rows, kind = blobs([(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 1)], [3000, 1500, 500, 25])
    terrain, node = terrain_of(rows, **options)
    labels = segment(terrain, Clusters())
    assert labels.shape == (16 * 18,)
    assert set(labels) == {0, 1, 2, 3}
    assert adjusted_rand_score(kind, labels[node]) == 1


def test_one_freak_jet_that_squeezes_the_scale_hides_no_step():
    rows, kind = blobs([(0, 0, 0), (0.1, 0, 0), (1, 0, 0)], [2500, 2500, 1], width=0.003)
    terrain, node = terrain_of(rows)
    assert adjusted_rand_score(kind[:-1], segment(terrain, Clusters())[node[:-1]]) == 1


def test_a_smooth_cloud_is_one_cluster():
    terrain, _ = terrain_of(np.random.default_rng(0).uniform(size=(5000, 3)))
    assert set(segment(terrain, Clusters())) == {0}


def test_a_set_count_merges_the_nearest_or_looks_closer():
    rows, kind = blobs([(0, 0, 0), (0.15, 0, 0), (0.6, 0, 0), (0.6, 1, 1)], [1000] * 4, width=0.01)
    terrain, node = terrain_of(rows)
    for count, expected in ((None, [0, 0, 1, 2]), (2, [0, 0, 0, 1]), (4, [0, 1, 2, 3]), (1, [0, 0, 0, 0])):
        assert (
            adjusted_rand_score(np.array(expected)[kind], segment(terrain, Clusters(count=count))[node]) == 1
        )


def test_identical_jets_are_one_cluster_whatever_is_asked():
    terrain, _ = terrain_of(np.ones((50, 3)), shape=(3, 3))
    assert set(segment(terrain, Clusters(count=5))) == {0}


def test_many_features_do_not_make_every_node_a_cluster():
    terrain, _ = terrain_of(np.random.default_rng(0).integers(0, 2, (4000, 40)).astype(float), shape=(8, 8))
    assert segment(terrain, Clusters()).max() < MAX_AUTOMATIC_CLUSTERS


def test_nodes_stand_at_weighted_medians_and_empty_ones_join_the_likest():
    chain = [np.array(near) for near in ([1], [0, 2], [1, 3], [2])]
    rows, weight = np.array([[0.3], [0.1], [0.2], [0.9]]), np.array([5.0, 1, 1, 1])
    terrain = survey_terrain(np.array([[0], [0.8], [0.8], [1]]), chain, rows, weight, np.array([0, 0, 0, 3]))
    assert terrain.position.ravel() == pytest.approx(np.array([0.3, 0.9]) / 0.6)
    assert terrain.owner.tolist() == [0, 1, 1, 1]
    assert terrain.share.tolist() == [7 / 8, 1 / 8]


def test_an_extra_cluster_does_not_renumber_the_papers():
    main = [
        Content((0, 1, 0), "1 b", 6),
        Content((0, 0, 0), "0 b", 0),
        Content((0, 0, 1), "1 c", 1),
    ]
    extra = [Content((1,), "high tau21"), Content((0, 0, 2), "2+ c", 1)]
    assert in_stable_order(main, [0.4, 0.5, 0.1]) == [1, 2, 0]
    assert in_stable_order(main + extra, [0.4, 0.3, 0.1, 0.15, 0.05]) == [1, 2, 0, 4, 3]
