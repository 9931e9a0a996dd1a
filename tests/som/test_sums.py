import math

import numpy as np
import pytest

from hepsom.som.sums import cutters, product, sum_all, sum_by_node


@pytest.mark.parametrize("n_features", [1, 13, 15, 16, 40])
def test_sums_are_accurate_and_the_same_in_any_grouping(n_features):
    random = np.random.default_rng(n_features)
    packs = (random.normal(size=(60, n_features, 16)) * 10.0 ** random.integers(-6, 3, (60, 1, 16))).astype(
        "f4"
    )
    weights, nodes = 10 ** random.uniform(-6, 0, (60, 16)), random.integers(0, 3, (60, 16), dtype=np.int32)
    cuts = cutters(np.append(np.abs(packs).max(axis=(0, 2)), 1), weights.size)

    def sums(chosen):
        return sum_by_node(packs[chosen], weights[chosen].ravel(), nodes[chosen].ravel(), 3, cuts)

    whole = sums(np.arange(60))
    np.testing.assert_array_equal(sum(map(sums, np.array_split(random.permutation(60), 7))), whole)
    np.testing.assert_array_equal(sum_all(packs, weights.ravel(), cuts), whole.sum(axis=0))
    terms = np.concatenate([packs, np.ones((60, 1, 16))], axis=1).transpose(0, 2, 1) * weights[..., None]
    exact = [[math.fsum(column) for column in terms[nodes == node].T] for node in range(3)]
    np.testing.assert_allclose(whole.sum(axis=1), exact, rtol=1e-15)


@pytest.mark.parametrize(("n_rows", "inner", "width"), [(1, 1, 1), (5, 13, 13), (4, 3, 16), (61, 60, 37)])
def test_product_matches_numpy_and_each_row_stands_alone(n_rows, inner, width):
    random = np.random.default_rng(0)
    left, right = random.normal(size=(n_rows, inner)), random.normal(size=(inner, width))
    np.testing.assert_allclose(product(left, right), left @ right, atol=1e-13)
    np.testing.assert_array_equal(
        product(left, right), np.vstack([product(row[None], right) for row in left])
    )
