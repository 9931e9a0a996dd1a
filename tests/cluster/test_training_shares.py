import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hepsom.cluster.training_shares import count, rebalance, useful_workers

CREWS = st.dictionaries(st.sampled_from("abcdefg"), st.integers(1, 4), min_size=1)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 3000), st.lists(CREWS, min_size=1, max_size=6))
def test_every_row_has_one_worker_and_none_is_overloaded(n_rows, crews):
    shares = {}
    for threads in crews:
        shares = rebalance(shares, threads, n_rows)
        rows = np.concatenate([np.arange(*span) for spans in shares.values() for span in spans])
        np.testing.assert_array_equal(np.sort(rows), np.arange(n_rows))
        for worker, spans in shares.items():
            assert count(spans) <= 1.1 * (n_rows * threads[worker] / sum(threads.values()) + 1)
        assert rebalance(shares, threads, n_rows) == shares


def test_workers_grow_as_the_root_of_the_rows_unless_memory_needs_more():
    rows = (1000, 500_000, 50_000_000)
    assert [useful_workers(13 * n, 92 * n, 256e6) for n in rows] == [8, 8, 70]
    assert useful_workers(13 * rows[-1], 92 * rows[-1], 10e6) * 10e6 > 92 * rows[-1]


def test_only_a_lost_workers_rows_move():
    before = rebalance({}, dict.fromkeys("abcd", 1), 1200)
    after = rebalance(before, dict.fromkeys("acd", 1), 1200)
    assert after == {
        "a": [(0, 300), (300, 400)],
        "c": [(600, 900), (400, 500)],
        "d": [(900, 1200), (500, 600)],
    }
