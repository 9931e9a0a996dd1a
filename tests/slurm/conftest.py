import pytest

from slurm.sandbox import running_slurm, why_unavailable
from tests.cluster.runs import runs_in


@pytest.fixture(scope="session")
def slurm():
    if reason := why_unavailable():
        pytest.skip(reason)
    with running_slurm() as sandbox:
        yield sandbox


@pytest.fixture
def runs(slurm, tmp_path):
    try:
        with runs_in(tmp_path, slurm.prefix, slurm.environment) as runs:
            yield runs
    finally:
        slurm.empty_queue()
