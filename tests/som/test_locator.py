import pickle
import subprocess
import sys

import numpy as np
import pytest

from hepsom import SOM, SOMClassifier
from hepsom.som.errors import MapError

WORKER = """
import pickle, sys
locators, rows = pickle.load(sys.stdin.buffer)
pickle.dump([locator.nearest(rows) for locator in locators], sys.stdout.buffer)
assert "sklearn" not in sys.modules
"""


@pytest.fixture(scope="module")
def models(jets):
    return SOM((5, 6), 3).fit(jets), SOMClassifier((5, 6), 3).fit(jets[:500], jets[:500, 0] > 0.1)


def test_a_worker_locates_rows_as_the_estimators_do_without_scikit_learn(jets, models):
    rows = jets[:300].copy()
    rows[5, 0] = -999
    sent = pickle.dumps(([model.locator() for model in models], rows))
    reply = subprocess.run([sys.executable, "-c", WORKER], input=sent, stdout=subprocess.PIPE, check=True)
    on_map, on_classifier = pickle.loads(reply.stdout)
    np.testing.assert_array_equal(on_map, (models[0].predict(rows), models[0].distance(rows)))
    np.testing.assert_array_equal(on_classifier[0], models[1].predict_node(rows))


def test_a_locator_takes_no_rows_and_refuses_bad_ones(models):
    for locator in (model.locator() for model in models):
        assert [part.shape for part in locator.nearest(np.empty((0, 13)))] == [(0,), (0,)]
        with pytest.raises(MapError, match=r"needs \(rows, 13\)"):
            locator.nearest(np.ones((2, 1)))
        with pytest.raises(MapError, match="infinity at row 0"):
            locator.nearest(np.full((2, 13), np.inf))
