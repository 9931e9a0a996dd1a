"""The cache of compiled code, in fresh processes."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hepsom
from hepsom.som.estimator import SOM

PRODUCT = "from hepsom.som.sums import np, product; print(product(np.ones((2, 3)), np.ones((3, 2))).sum())"
FIT = """
import sys, numpy as np
from hepsom.som.estimator import SOM
np.save(sys.argv[2], SOM((15, 16), 3, track_topographic_error=True).fit(np.load(sys.argv[1])).weights_)
"""
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")


@pytest.fixture
def installation(tmp_path):
    """A copy of the package where no cache can be written. A file in the folder's place stops root too."""
    package = tmp_path / "site" / "hepsom"
    shutil.copytree(Path(hepsom.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "som" / "__pycache__").touch()
    return package.parent


def start(folder, home, *arguments, **variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA_", "XDG_"))}
    environment = inherited | {"HOME": str(home)} | variables
    return subprocess.Popen(
        [sys.executable, "-c", *arguments], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text.strip()


def test_workers_starting_together_share_one_cache_in_the_home_folder(installation, tmp_path):
    workers = [start(installation, tmp_path, PRODUCT) for _ in range(3)]
    assert [output(worker) for worker in workers] == ["12.0"] * 3
    log = output(start(installation, tmp_path, PRODUCT, NUMBA_DEBUG_CACHE="1"))
    assert f"data loaded from '{tmp_path}" in log and "saved" not in log


def test_works_with_nowhere_to_cache(installation, tmp_path):
    (tmp_path / "home").touch()
    assert output(start(installation, tmp_path / "home", PRODUCT)) == "12.0"
    assert not list(tmp_path.rglob("*.nbi"))


@x86
@pytest.mark.slow
def test_each_kind_of_cpu_has_cache_files_of_its_own(installation, tmp_path):
    for variables in ({}, {"NUMBA_CPU_NAME": "generic"}):
        output(start(installation, tmp_path, PRODUCT, **variables))
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


@x86
@pytest.mark.slow
@pytest.mark.parametrize("target", ["haswell", "generic"])
def test_other_targets_give_the_same_map(target, installation, tmp_path):
    features = np.load(Path(__file__).parent / "som" / "jets.npz")["features"]
    jets = (features - features.min(axis=0)) / np.ptp(features, axis=0)
    np.save(tmp_path / "x.npy", jets)
    output(start(installation, tmp_path, FIT, tmp_path / "x.npy", tmp_path / "w.npy", NUMBA_CPU_NAME=target))
    found, expected = np.load(tmp_path / "w.npy"), SOM((15, 16), 3).fit(jets).weights_
    if target == "haswell":
        np.testing.assert_array_equal(found, expected)
    else:  # without fused multiply-add, a row all but midway between two nodes may change sides
        np.testing.assert_allclose(found, expected, atol=0.01)
