import pytest

from hepsom.config.card import load_card
from slurm.sandbox import running_slurm, why_unavailable
from tests.cluster.runs import runs_in


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One test process runs them all, so that they share one SLURM.
    for item in items:
        if item.get_closest_marker("slurm"):
            item.add_marker(pytest.mark.xdist_group("slurm"))


@pytest.fixture(scope="session")
def showered_tops():
    """200 real tW events, as one batch of generator records."""
    from hepsom.generators.processes import shower_process

    (records,) = shower_process(
        load_card("paper", ["generation.filters=false"]), "tw_sm", "selected", 200, seed=7
    )
    return records


@pytest.fixture(scope="session")
def slurm():
    if reason := why_unavailable():
        pytest.skip(reason)
    with running_slurm() as sandbox:
        yield sandbox


@pytest.fixture
def slurm_runs(slurm, tmp_path):
    try:
        with runs_in(tmp_path, slurm.prefix, slurm.environment) as runs:
            yield runs
    finally:
        slurm.empty_queue()
