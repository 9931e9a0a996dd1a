import os
import pickle
from functools import partial
from pathlib import Path

import pytest

from hepsom.cluster.worker.isolation import Limits, run_isolated, stop_task_processes, versions
from tests.cluster import work


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setenv("NODE_DISK", str(tmp_path))

    def attempt(call, seconds=60, scratch="$NODE_DISK/scratch", run=tmp_path, **driver_has):
        return run_isolated(
            pickle.dumps(call), Limits(run, scratch, seconds, 200 << 20, versions() | driver_has)
        )

    yield attempt
    stop_task_processes(tmp_path)


def test_tasks_share_one_single_threaded_process_whose_scratch_is_removed(attempt, tmp_path):
    first, second = (pickle.loads(attempt(work.describe_process).result) for _ in range(2))
    assert first == second
    assert first["pid"] != os.getpid()
    assert set(first["blas_threads"]) == {1}
    assert Path(first["temporary"]).parent == tmp_path / "scratch"
    stop_task_processes(tmp_path)
    assert work.has_ended(first["pid"])
    assert not list((tmp_path / "scratch").iterdir())


def test_a_segfault_is_reported_with_where_it_happened(attempt):
    outcome = attempt(work.segfault)
    assert "Segmentation fault" in outcome.crash
    assert "work.py" in outcome.details
    assert pickle.loads(attempt(partial(abs, -3)).result) == 3


def test_an_exception_is_reported_with_its_traceback(attempt):
    outcome = attempt(partial(divmod, 1, 0))
    assert outcome.crash.startswith("ZeroDivisionError")
    assert "Traceback" in outcome.details


def test_a_hung_task_is_killed_with_the_programs_that_it_started(attempt, tmp_path):
    attempt(partial(work.is_first_time, tmp_path / "loaded"))
    outcome = attempt(partial(work.hold_the_gil_with_a_child, tmp_path / "pid"), seconds=1)
    assert "task_minutes" in outcome.crash
    work.wait_until(lambda: work.has_ended(int((tmp_path / "pid").read_text())), seconds=10)


def test_a_process_that_keeps_too_much_memory_is_replaced(attempt):
    modest, greedy, after = (
        pickle.loads(attempt(partial(work.keep_memory, mb)).result) for mb in (1, 150, 1)
    )
    assert modest == greedy != after


def test_an_unset_variable_in_scratch_is_refused(attempt):
    assert "not set" in str(attempt(os.getpid, scratch="$HEPSOM_NO_SUCH_VARIABLE/x").refusal)


def test_a_worker_that_cannot_see_the_output_folder_refuses_to_work(attempt, tmp_path):
    assert "is not shared with" in str(attempt(os.getpid, run=tmp_path / "out" / "logs" / "run").refusal)


def test_a_worker_with_another_pythia_refuses_to_work(attempt):
    assert "and the driver 8.0" in str(attempt(os.getpid, pythia8mc="8.0").refusal)
