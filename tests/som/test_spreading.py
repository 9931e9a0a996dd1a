import pickle

import numpy as np
import pytest

from hepsom import SOM
from hepsom.som.spreading import spreading


def test_a_rare_kind_of_row_and_a_tail_get_nodes():
    random = np.random.default_rng(0)
    rows = np.column_stack([random.exponential(0.1, 20_000), random.random(20_000) < 0.002])
    factor = pickle.loads(pickle.dumps(spreading(rows, np.ones(len(rows)), 0)))(rows)
    assert factor.mean() == pytest.approx(1)
    plain, spread = (SOM((20, 20), 15).fit(rows, sample_weight=w).weights_ for w in (None, factor))
    assert (spread[..., 1] > 0.9).sum() > 4 * max((plain[..., 1] > 0.9).sum(), 2)
    assert (spread[..., 0] > 0.5).sum() > 4 * max((plain[..., 0] > 0.5).sum(), 2)


@pytest.mark.parametrize("rows", [np.zeros((100, 2)), np.ones((1, 3))])
def test_rows_that_are_all_alike_keep_their_weights(rows):
    assert spreading(rows, np.ones(len(rows)), 0)(rows) == pytest.approx(1)
