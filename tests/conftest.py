import pytest

from hepsom.config.card import load_card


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
