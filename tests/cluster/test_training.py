"""Training over real dask workers gives the very map that one process gives."""

import collections
import os
import signal

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, SchedulerPlugin
from distributed.utils import key_split

from hepsom.cluster import training, training_shares
from hepsom.cluster.training import fit_on_cluster
from hepsom.errors import ClusterError
from hepsom.som import data
from hepsom.som.errors import MapError
from hepsom.som.estimator import SOM

N_ROWS = 9000
RANDOM = np.random.default_rng(0)
X = (RANDOM.random((N_ROWS, 3)) @ RANDOM.random((3, 6))).astype(np.float32)
WEIGHTS = RANDOM.exponential(size=N_ROWS)


def make(**parameters):
    return SOM(**{"shape": (8, 9), "epochs": 5, "track_topographic_error": True} | parameters)


def assert_as_in_one_process(som):
    expected = SOM(**som.get_params()).fit(X, sample_weight=WEIGHTS)
    assert som.weights_.tobytes() == expected.weights_.tobytes()
    np.testing.assert_equal(som.history_, expected.history_)


class Tally(SchedulerPlugin):
    """Counts finished tasks by name."""

    def __init__(self):
        self.finished = collections.Counter()

    def transition(self, key, start, finish, *args, **kwargs):
        if (start, finish) == ("processing", "memory"):
            self.finished[key_split(key)] += 1


def loopback_cluster(n_workers, processes=False, threads_per_worker=1):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=threads_per_worker,
        processes=processes,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
    )


@pytest.fixture
def client():
    with loopback_cluster(3) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def finished(client):
    tally = Tally()
    client.cluster.scheduler.add_plugin(tally)
    return tally.finished


@pytest.fixture
def stored(tmp_path):
    return (
        zarr.create_array(tmp_path / "x", data=X, chunks=(700, 6)),
        zarr.create_array(tmp_path / "w", data=WEIGHTS, chunks=(4000,)),
    )


def test_rows_are_loaded_once_and_a_round_is_one_task_a_worker(client, finished, stored):
    assert_as_in_one_process(fit_on_cluster(make(), *stored, client=client))
    assert finished == {"som-survey": 3, "som-load": 3, "som-epoch": 3 * 6}


@pytest.mark.parametrize(
    "method",
    [
        {"init": "pca", "metric": "mahalanobis"},
        {"init": "sample", "metric": "cosine"},
        {"batch_size": 2000},
        {"cache_mb": 0.1},
    ],
    ids=str,
)
def test_every_method_and_a_tree_of_sums_give_the_same_map(client, stored, method, monkeypatch):
    monkeypatch.setattr(training, "_FAN_IN", 2)
    monkeypatch.setattr(data, "_BLOCK_BYTES", 36 * 1500)
    assert_as_in_one_process(fit_on_cluster(make(epochs=2, **method), *stored, client=client))


def test_workers_beyond_those_of_use_stay_idle(client, finished, stored, monkeypatch):
    monkeypatch.setattr(training_shares, "_FEWEST_WORKERS", 2)
    assert_as_in_one_process(fit_on_cluster(make(), *stored, client=client))
    assert finished == {"som-survey": 2, "som-load": 2, "som-epoch": 2 * 6}


def test_fit_keeps_a_dask_array_on_the_active_clients_workers(client, finished):
    with client.as_current():
        som = make().fit(client.persist(da.from_array(X, chunks=(1700, 4))), sample_weight=WEIGHTS)
    assert_as_in_one_process(som)
    assert (finished["som-load"], finished["som-epoch"]) == (3, 3 * 6)


def test_a_dask_array_beyond_the_cache_is_computed_in_each_round(client, stored):
    assert_as_in_one_process(
        fit_on_cluster(make(epochs=2, cache_mb=0), da.from_zarr(stored[0]), stored[1], client=client)
    )


def test_workers_with_several_threads(stored):
    with (
        loopback_cluster(1, threads_per_worker=2) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert_as_in_one_process(fit_on_cluster(make(), *stored, client=client))


def test_a_worker_that_leaves_costs_its_share_and_one_that_joins_gets_work(client, finished, stored):
    loads = {}

    def change_workers(done):
        loads[done] = finished["som-load"]
        if done == 1:
            client.cluster.sync(client.cluster.workers[2].close)
        if done == 3:
            client.cluster.scale(4)
            client.wait_for_workers(3, timeout=30)
            finished["som-epoch"] = 0

    assert_as_in_one_process(fit_on_cluster(make(), *stored, client=client, on_epoch=change_workers))
    assert loads[3] - loads[1] in (2, 3)  # its two halves, and perhaps the whole that dask began to redo
    assert finished["som-epoch"] == 2 * 3


@pytest.mark.parametrize("losses", [1, 2])
def test_a_round_that_loses_its_only_worker_goes_to_the_next_one(stored, losses, monkeypatch):
    monkeypatch.setattr(training, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(training, "_ATTEMPTS", 2)
    with loopback_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        present, share_out, rounds = training._present, training.ClusterEngine._share_out, []

        def lose_worker_once_chosen(engine, *arguments):
            shares = share_out(engine, *arguments)
            rounds.append(None)
            if 2 < len(rounds) <= 2 + losses:
                cluster.scale(0)
                cluster.sync(cluster._correct_state)
            return shares

        def replace_worker(client):
            if not (workers := present(client)):
                cluster.scale(1)
            return workers

        monkeypatch.setattr(training.ClusterEngine, "_share_out", lose_worker_once_chosen)
        monkeypatch.setattr(training, "_present", replace_worker)
        if losses == 1:
            assert_as_in_one_process(fit_on_cluster(make(), *stored, client=client))
        else:
            with pytest.raises(ClusterError, match="lost 2 times"):
                fit_on_cluster(make(), *stored, client=client)


def test_a_bad_row_is_named_from_a_worker(client, stored):
    stored[0][8123, 4] = np.nan
    with pytest.raises(MapError, match="NaN at row 8123, column 4"):
        fit_on_cluster(make(), *stored, client=client)


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_array_that_workers_cannot_see_is_not_read_as_zeros(client, stored, tmp_path, in_memory):
    def hide(done):
        (tmp_path / "x").rename(tmp_path / "elsewhere")

    with pytest.raises(ClusterError, match="cannot see"):
        fit_on_cluster(
            make(cache_mb=0), stored[0], WEIGHTS if in_memory else stored[1], client=client, on_epoch=hide
        )


def test_losing_every_worker_stops_the_fit_and_it_resumes_anywhere(client, stored, tmp_path):
    def close_all(done):
        if done == 2:
            for worker in list(client.cluster.workers.values()):
                client.cluster.sync(worker.close)

    with pytest.raises(ClusterError, match="No worker"):
        fit_on_cluster(
            make(),
            *stored,
            client=client,
            checkpoint=tmp_path / "fit",
            on_epoch=close_all,
            worker_timeout=0.2,
        )
    done = []
    assert_as_in_one_process(make().fit(X, None, WEIGHTS, checkpoint=tmp_path / "fit", on_epoch=done.append))
    assert done == [3, 4, 5]


@pytest.mark.slow
def test_a_worker_killed_in_mid_round_changes_nothing(stored, tmp_path, monkeypatch):
    with loopback_cluster(2, processes=True) as cluster, Client(cluster, set_as_default=False) as client:
        monkeypatch.chdir(tmp_path)  # the workers are elsewhere, so relative paths mean nothing to them
        victim = cluster.workers[0].process.process
        add_up, rounds = training.ClusterEngine._add_up, []

        def kill_once_tasks_are_out(engine, results, **placed):
            rounds.append(None)
            if len(rounds) == 4:
                os.kill(victim.pid, signal.SIGKILL)
            return add_up(engine, results, **placed)

        monkeypatch.setattr(training.ClusterEngine, "_add_up", kill_once_tasks_are_out)
        assert_as_in_one_process(
            fit_on_cluster(make(), zarr.open_array("x"), zarr.open_array("w"), client=client)
        )
        assert not victim.is_alive()


def test_a_growing_map_is_the_same_on_workers(client):
    som = make(shape=(12, 12), epochs=12, spread=0.01)
    fit_on_cluster(som, da.from_array(X, chunks=(2000, 6)), da.from_array(WEIGHTS), client=client)
    assert 4 < som.alive_.sum() < 144
    assert_as_in_one_process(som)
