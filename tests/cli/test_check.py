import pytest

from hepsom.config.card import load_card
from hepsom.config.site import Site, Slurm
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.produce.partition import Partition
from hepsom.store.folder import Folder
from hepsom.tools.check import check_estimates, try_here
from hepsom.tools.estimate import Pilot, extrapolate


def estimate(size, **measured):
    card = load_card("paper", [f"samples.tw_sm.{size}", "generation.part_events=1000"])
    pilot = {
        "events": 250,
        "counted_jets": 50,
        "stored_bytes": 10_000,
        "seconds_an_event": 0.01,
        "seconds_a_part": 0.5,
    }
    return extrapolate(Partition(card, "tw_sm", "selected"), Pilot(**pilot | measured))


def test_an_estimate_scales_the_pilot_up():
    for stream in (estimate("jets=1000"), estimate("events=5000")):
        assert (stream.events, stream.parts, stream.cpu_seconds) == (5000, 5, 52.5)
        assert stream.disk_bytes == 200_000 + 5 * 4096


def test_a_run_that_would_fill_the_disk_is_refused(tmp_path):
    check_estimates([estimate("jets=1000")], Site(), Folder(tmp_path))
    with pytest.raises(StoreError, match="MB free"):
        check_estimates([estimate("jets=1000", stored_bytes=10**17)], Site(), Folder(tmp_path))


def test_a_part_that_would_outlast_its_job_is_refused(tmp_path):
    site = Site(launch="jobs", slurm=Slurm(worker_time="10:00"))
    with pytest.raises(ConfigError, match="worker_time"):
        check_estimates([estimate("jets=1000", seconds_an_event=1)], site, Folder(tmp_path))


def test_a_missing_input_file_is_found_before_any_worker_starts(tmp_path):
    card = load_card("quick", [f"samples.mine={{process='files', input.files=['{tmp_path}/absent.lhe']}}"])
    with pytest.raises(InputError, match=r"absent\.lhe"):
        try_here(card, Site(), Folder(tmp_path))
