import pytest


@pytest.fixture
def runs(slurm_runs):
    return slurm_runs
