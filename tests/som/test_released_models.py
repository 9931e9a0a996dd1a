"""The files in `released/` were written by the first release, with what it predicted from them."""

from pathlib import Path

import numpy as np

from hepsom import SOM, SOMClassifier

FOLDER = Path(__file__).with_name("released")


def test_its_map_and_classifier_predict_as_they_did_even_when_saved_again(tmp_path):
    with np.load(FOLDER / "predictions.npz") as stored:
        expected = dict(stored)
    nodes, distances = SOM.load(FOLDER / "map.npz").nearest(expected["rows"])
    np.testing.assert_array_equal(nodes, expected["nodes"])
    np.testing.assert_allclose(distances, expected["distances"], rtol=1e-6)

    SOMClassifier.load(FOLDER / "classifier.npz").save(tmp_path / "again")
    for path in (FOLDER / "classifier.npz", tmp_path / "again"):
        classifier = SOMClassifier.load(path)
        np.testing.assert_array_equal(classifier.predict_proba(expected["rows"]), expected["probabilities"])
        np.testing.assert_array_equal(classifier.predict(expected["rows"]), expected["labels"])
