import pytest

from hepsom.config.card import load_card


@pytest.fixture(scope="session")
def showered_tops():
    """200 real tW events, as one batch of generator records."""
    from hepsom.generators.processes import shower_process

    (records,) = shower_process(
        load_card("paper", ["generation.filters=false"]), "tw_sm", "selected", 200, seed=7
    )
    return records
