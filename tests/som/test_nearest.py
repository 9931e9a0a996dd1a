import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hepsom.som.nearest import DEPTH, MAX_DEPTH, build_tree, nearest_nodes, node_table


def nearest(rows, nodes, two=True, **sorting):
    """Best node, second node and squared distance, in the order of the rows."""
    tree = build_tree(rows, **sorting)
    found = nearest_nodes(tree, node_table(nodes), two=two)
    slots = np.flatnonzero(tree.source >= 0)
    slots = slots[np.argsort(tree.source[slots])]
    assert np.array_equal(tree.source[slots], np.arange(len(rows)))
    return found.best[slots], found.second[slots] if two else None, found.squared_distance[slots]


def cloud(kind, random, n_points, n_features):
    points = random.normal(size=(n_points, n_features))
    if kind == "sheet":  # few dimensions inside many, where most nodes are pruned
        points = random.random((n_points, 2)) @ np.random.default_rng(0).normal(size=(2, n_features))
    elif kind == "lattice":  # exact ties
        points = random.integers(0, 4, points.shape)
    elif kind == "duplicates":
        points = points[random.integers(0, min(n_points, 5), n_points)]
    elif kind == "constant columns":
        points[:, 1::2] = 3
    elif kind == "heavy tails":
        points = np.exp(4 * points)
    elif kind == "offset":  # a few hundred float32 values along each axis
        points = 1000 + points / 100
    elif kind == "all but equal":  # rounding decides the winner
        points = 0.7 + random.integers(0, 8, points.shape) * 2.0**-24
    return points.astype(np.float32)


KINDS = st.sampled_from(
    ["normal", "sheet", "lattice", "duplicates", "constant columns", "heavy tails", "offset", "all but equal"]
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    row_kind=KINDS,
    node_kind=st.none() | KINDS,
    n_rows=st.sampled_from([1, 2, 15, 16, 17, 33, 200, 1500]),
    n_nodes=st.sampled_from([2, 3, 4, 5, 63, 64, 65, 300]),
    n_features=st.sampled_from([1, 2, 3, 13, 15, 16, 17, 200]) | st.integers(1, 200),
    seed=st.integers(0, 2**32),
)
def test_winners_are_those_of_a_full_scan_and_of_float64(
    row_kind, node_kind, n_rows, n_nodes, n_features, seed
):
    random = np.random.default_rng(seed)
    rows = cloud(row_kind, random, n_rows, n_features)
    nodes = cloud(node_kind or row_kind, random, n_nodes, n_features)
    best, second, squared = nearest(rows, nodes)

    for found, scanned in zip((best, second, squared), nearest(rows, nodes, leaf_rows=n_rows), strict=True):
        np.testing.assert_array_equal(found, scanned)
    np.testing.assert_array_equal(nearest(rows, nodes, two=False)[0], best)

    exact = cdist(rows, nodes, "sqeuclidean")
    ordered, each = np.sort(exact, axis=1), np.arange(n_rows)
    rounding = 2 * (n_features + 3) * 2.0**-24
    np.testing.assert_allclose(squared, ordered[:, 0], rtol=rounding)
    np.testing.assert_allclose(exact[each, best], ordered[:, 0], rtol=rounding)
    np.testing.assert_allclose(exact[each, second], ordered[:, 1], rtol=rounding)
    assert (best != second).all()


@pytest.mark.parametrize("n_features", [1, 2, 5, 13])
def test_ties_go_to_the_lowest_node(n_features):
    random = np.random.default_rng(n_features)
    rows, nodes = (cloud("lattice", random, n, n_features) for n in (3000, 200))
    ranking = cdist(rows, nodes, "sqeuclidean").argsort(axis=1, kind="stable")
    best, second, _ = nearest(rows, nodes)
    np.testing.assert_array_equal(best, ranking[:, 0])
    np.testing.assert_array_equal(second, ranking[:, 1])


def test_pruning_keeps_nodes_that_win_only_by_rounding():
    random = np.random.default_rng(0)
    rows = cloud("sheet", random, 20_000, 13)
    nodes = cloud("all but equal", random, 100, 13)
    np.testing.assert_array_equal(
        nearest(rows, nodes, two=False)[0], nearest(rows, nodes, leaf_rows=len(rows))[0]
    )


def test_most_nodes_are_never_measured_on_jets(jets):
    found = nearest_nodes(build_tree(jets), node_table(jets[::4] + 0.001))
    assert found.measured < 0.3 * len(jets) * 1000


def test_rows_that_prune_are_found_among_rows_that_do_not():
    random = np.random.default_rng(0)
    noise, sheet = cloud("normal", random, 6000, 64), cloud("sheet", random, 6000, 64) + 20
    rows, nodes = np.vstack([noise, sheet]), np.vstack([noise[:380] * 0.5, sheet[:20]])
    np.testing.assert_array_equal(nearest(rows, nodes)[0], nearest(rows, nodes, leaf_rows=len(rows))[0])
    assert nearest_nodes(build_tree(rows), node_table(nodes)).measured < 0.8 * len(rows) * len(nodes)


@pytest.mark.parametrize(
    "rows",
    [
        np.zeros((50_000, 2)),
        np.repeat(np.eye(600), 2, axis=0),
        2.0 ** -np.linspace(-40, 120, 20_000)[:, None],
    ],
    ids=["identical", "one-hot", "geometric"],
)
def test_lopsided_rows_stay_within_the_depth_limit(rows):
    tree = build_tree(rows.astype(np.float32))
    assert tree.cells[:, DEPTH].max() < MAX_DEPTH
    np.testing.assert_array_equal(np.sort(tree.source[tree.source >= 0]), np.arange(len(rows)))


def test_nodes_hold_nothing_whose_square_is_subnormal():
    table = node_table(np.array([[1e-25, -1e-40, 1e-10]]))
    np.testing.assert_array_equal(table[0], np.float32([0, 0, 1e-10]))
