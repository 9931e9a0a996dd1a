import json
import os
import time
import urllib.error
import urllib.request
from functools import partial

import psutil
import pytest
from distributed import Client, LocalCluster

from hepsom.cluster.session import open_cluster
from hepsom.cluster.settings import LOST_WORKERS_A_TASK
from hepsom.cluster.state import read_state
from hepsom.cluster.worker.access import Credentials
from hepsom.config.site import Site
from hepsom.errors import ClusterError, InputError
from hepsom.store.folder import Folder
from hepsom.work import Task
from tests.cluster import work
from tests.cluster.work import Calls


@pytest.fixture(scope="class")
def folder(tmp_path_factory):
    return Folder.at(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="class")
def cluster(folder):
    with open_cluster(Site(), folder, workers=2) as cluster:
        yield cluster


class TestRunning:
    def test_every_result_reaches_its_plan_with_few_tasks_in_flight(self, cluster):
        plans = [Calls(partial(pow, n, power) for n in range(60)) for power in (2, 3)]
        cluster.run(plans)
        assert [plan.results for plan in plans] == [{n: n**power for n in range(60)} for power in (2, 3)]
        assert [plan.finished for plan in plans] == [1, 1]
        assert max(plan.most_in_flight for plan in plans) <= 17

    def test_plans_take_turns_and_each_finishes_as_it_ends(self, cluster):
        long, short = Calls([partial(time.sleep, 0.11)] * 12, "long"), Calls([os.getpid], "short")
        short.finish = lambda: setattr(short, "others_done", len(long.results))
        cluster.run([long, short])
        assert short.others_done < 12

    def test_a_plan_is_asked_again_after_it_has_had_nothing(self, cluster):
        class Collatz(Calls):
            def record(self, task, n):
                super().record(task, n)
                if n > 1:
                    self.waiting.append(
                        Task("collatz", task.number + 1, lambda: 3 * n + 1 if n % 2 else n // 2)
                    )

        plan = Collatz([lambda: 6])
        cluster.run([plan])
        assert list(plan.results.values()) == [6, 3, 10, 5, 16, 8, 4, 2, 1]
        assert plan.finished == 1

    @pytest.mark.parametrize("fault", [work.segfault_once, work.kill_worker])
    def test_one_crash_costs_one_attempt(self, cluster, tmp_path, fault):
        plan = Calls([partial(fault, tmp_path / "attempts")])
        cluster.run([plan])
        assert plan.results == {0: "second time lucky"}
        assert (tmp_path / "attempts").read_text() == "xx"
        work.wait_until(lambda: len(cluster.client.nthreads()) == 2)

    def test_a_task_that_always_crashes_fails_its_own_plan_only(self, cluster, folder):
        bad, good = Calls([work.segfault], "generate-qcd"), Calls([os.getpid] * 30)
        with pytest.raises(ClusterError, match=r"generate-qcd 0 failed.*Segmentation fault"):
            cluster.run([bad, good])
        assert (bad.finished, good.finished) == (0, 1)
        assert (folder.root / "logs" / "failures.log").read_text().count("generate-qcd 0:") == Site().attempts

    def test_a_task_that_outlives_every_worker_is_given_up(self, cluster, tmp_path):
        with pytest.raises(ClusterError, match="workers were lost"):
            cluster.run([Calls([partial(work.kill_worker, tmp_path / "attempts", always=True)])])
        assert len((tmp_path / "attempts").read_text()) == LOST_WORKERS_A_TASK

    def test_a_refusal_is_final_and_arrives_as_it_is(self, cluster, tmp_path):
        plan = Calls([partial(work.refuse, tmp_path / "attempts")])
        with pytest.raises(InputError, match=r"^events\.lhe ends in mid-event$"):
            cluster.run([plan])
        assert ((tmp_path / "attempts").read_text(), plan.finished) == ("x", 0)

    def test_every_port_is_on_loopback(self, cluster):
        pids = [os.getpid(), *cluster.client.run(os.getpid).values()]
        sockets = [found for pid in pids for found in psutil.Process(pid).net_connections()]
        listening = [found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN]
        assert len(listening) >= 2 * len(pids)
        assert set(listening) == {"127.0.0.1"}

    def test_a_client_with_another_key_or_none_is_turned_away(self, cluster):
        address = cluster.client.scheduler.address
        assert address.startswith("tls://")
        with pytest.raises(OSError):
            Client(address, security=Credentials.create().security(), timeout=0.5, set_as_default=False)
        with pytest.raises(OSError):
            Client(address.replace("tls", "tcp"), timeout=0.5, set_as_default=False)

    def test_the_dashboard_is_served_but_proxies_nothing(self, cluster, folder):
        assert cluster.client
        url = work.wait_until(lambda: read_state(folder).dashboard)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"Dask" in direct.open(url).read()
        with pytest.raises(urllib.error.HTTPError, match="404"):
            direct.open(url.replace("/status", "/proxy/1/127.0.0.1/status"))


def test_a_run_with_nothing_to_do_starts_nothing(tmp_path):
    plan = Calls([])
    with open_cluster(Site(launch="jobs"), Folder.at(tmp_path)) as cluster:
        cluster.run([plan])
    assert plan.finished == 1
    assert not list(tmp_path.iterdir())


def test_a_run_leaves_a_report_with_named_tasks_and_nothing_else(tmp_path):
    folder, before = Folder.at(tmp_path / "out"), set(psutil.Process().children(recursive=True))
    with open_cluster(Site(scratch=str(tmp_path / "scratch")), folder, workers=1) as cluster:
        cluster.run([Calls([os.getpid], "generate-tw_sm")])
        started = set(psutil.Process().children(recursive=True)) - before
    assert len(started) >= 3
    work.wait_until(lambda: all(work.has_ended(process.pid) for process in started), seconds=10)
    logs = folder.root / "logs"
    assert {path.name for path in logs.iterdir()} == {"performance.html", "state.json", "workers.log"}
    assert not list((tmp_path / "scratch").iterdir())
    assert '"generate_tw_sm"' in (logs / "performance.html").read_text()
    assert json.loads((logs / "state.json").read_text())["phase"] == "finished"


def test_workers_that_cannot_start_end_the_wait_with_their_own_words(tmp_path):
    (tmp_path / "file").touch()
    site, folder = Site(scratch=str(tmp_path / "file")), Folder.at(tmp_path / "out")
    with (
        pytest.raises(ClusterError, match=r"scratch = .* cannot be used"),
        open_cluster(site, folder) as cluster,
    ):
        cluster.run([Calls([os.getpid])])
    assert read_state(folder).phase == "failed"


def test_a_users_own_cluster_is_used_and_left_running(tmp_path):
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **on_loopback) as theirs:
        plan = Calls([os.getpid] * 4)
        with open_cluster(Site(), Folder.at(tmp_path), scheduler=theirs.scheduler_address) as cluster:
            cluster.run([plan])
            assert cluster.workers == 2
        assert plan.finished == 1
        assert all(work.has_ended(pid) for pid in plan.results.values())
        with Client(theirs) as client:
            assert client.submit(abs, -1).result() == 1


def test_a_scheduler_that_is_not_there_is_named(tmp_path):
    with (
        pytest.raises(ClusterError, match="--scheduler smoke://signals"),
        open_cluster(Site(), Folder.at(tmp_path), scheduler="smoke://signals") as cluster,
    ):
        cluster.run([Calls([os.getpid])])


def test_the_default_number_of_workers_respects_a_slurm_allocation(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    with open_cluster(Site(), Folder.at(tmp_path)) as cluster:
        assert cluster.workers == 1
