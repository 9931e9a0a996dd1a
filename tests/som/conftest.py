from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def jets():
    """The 13 features of 4,000 top and QCD jets from Pythia, at particle level, min-max scaled."""
    features = np.load(Path(__file__).with_name("jets.npz"))["features"]
    scaled = (features - features.min(axis=0)) / np.ptp(features, axis=0)
    scaled.flags.writeable = False
    return scaled
