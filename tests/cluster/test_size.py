"""Runs far larger than can be simulated here, through the parts of the code that their size strains."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from hepsom.config.card import load_card
from hepsom.config.samples import STREAMS
from hepsom.produce.partition import Partition
from hepsom.store.features import CHUNK_ROWS
from hepsom.tools.estimate import Pilot, extrapolate

DRIVER_MEMORY = Path(__file__).parents[2] / "hpc" / "scaling" / "driver_memory.py"


def measure_driver(*arguments):
    return json.loads(subprocess.check_output([sys.executable, DRIVER_MEMORY, *arguments]))


@pytest.mark.parametrize(
    ("sample", "key", "jets_in_10000_events"),  # lower than `hepsom check paper` finds
    [
        ("tw_sm", "jets", 1500),
        ("qcd", "jets", 500),
        ("tw_hbb", "preselected_jets", 120),
        ("tt_sm", "preselected_jets", 20),
    ],
)
def test_ten_million_jets_take_under_5000_files(sample, key, jets_in_10000_events):
    card = load_card("paper", [f"samples.{sample}.{key}=10_000_000"])
    partition = Partition(card, sample, "selected" if key == "jets" else "preselected")
    pilot = Pilot(
        events=10_000, counted_jets=jets_in_10000_events, stored_bytes=0, seconds_an_event=0, seconds_a_part=0
    )
    feature_and_weight_chunks = 2 * 10_000_000 / CHUNK_ROWS if key == "jets" else 0
    assert extrapolate(partition, pilot).parts + feature_and_weight_chunks < 4950


def test_no_two_parts_share_a_seed():
    cards = [load_card("paper", [f"seed={seed}"]) for seed in (1, 2)]
    streams = [Partition(card, name, stream) for card in cards for name in card.samples for stream in STREAMS]
    seeds = [stream.seed(number) for stream in streams for number in [*range(300), 10**5, 10**9]]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.slow
def test_the_driver_stays_under_2_gb_with_100000_parts():
    bookkeeping = measure_driver("100000", "--without-dask")
    dispatching = measure_driver("2000")
    assert (bookkeeping["parts"], dispatching["parts"]) == (100_000, 2000)
    assert bookkeeping["growth_mb"] + dispatching["peak_mb"] < 2000
    # All 100,000 through dask would take minutes, so its growth is taken to go on as it starts.
    assert dispatching["peak_mb"] + 50 * dispatching["growth_mb"] < 2000
