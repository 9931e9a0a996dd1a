import itertools

import numpy as np
import pytest

from hepsom.som.grid import Grid
from tests.som import twin

LAYOUTS = [
    (shape, topology, toroidal)
    for shape, topology, toroidal in itertools.product(
        [(1, 1), (1, 5), (4, 1), (2, 2), (3, 4), (6, 7)], ["rectangular", "hexagonal"], [False, True]
    )
    if not (topology == "hexagonal" and toroidal and shape[0] % 2)
]


@pytest.mark.parametrize(("shape", "topology", "toroidal"), LAYOUTS)
def test_grid_matches_plane_geometry(shape, topology, toroidal):
    grid = Grid(*shape, topology == "hexagonal", toroidal)
    distances, touching = (
        twin.grid_distances(shape, topology, toroidal),
        twin.touching(shape, topology, toroidal),
    )
    assert [list(around) for around in grid.neighbours()] == [list(np.flatnonzero(row)) for row in touching]

    first, second = np.indices(touching.shape).reshape(2, -1)
    np.testing.assert_array_equal(grid.apart(first, second), distances.ravel() > 1.5)

    values = np.random.default_rng(0).random((grid.n_nodes, 3))
    np.testing.assert_allclose(
        grid.smooth(values, 1.3), np.exp(-(distances**2) / (2 * 1.3**2)) @ values, rtol=1e-12
    )

    gaps = np.linalg.norm(values[:, None] - values, axis=-1)
    expected = (gaps * touching).sum(axis=1) / touching.sum(axis=1).clip(min=1)
    np.testing.assert_allclose(
        grid.mean_neighbour_gap(values, np.ones(len(values), bool), np.sqrt), expected.reshape(shape)
    )


@pytest.mark.parametrize(("hexagonal", "count"), [(False, 8), (True, 6)])
def test_every_node_of_a_torus_has_all_its_neighbours(hexagonal, count):
    assert {len(around) for around in Grid(6, 5, hexagonal, toroidal=True).neighbours()} == {count}
