"""Trains on many rows in a zarr array, over local dask workers, and reports each worker's peak memory."""

import re
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from common import SHAPE, Resampler, load_jets, parser, print_head, print_row, print_setting
from distributed import Client, LocalCluster

from hepsom import SOM
from hepsom.cluster.training import fit_on_cluster

CHUNK_ROWS = 100_000


def peak_megabytes():
    """Of this process. `ru_maxrss` would include what its parent held when it started."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def write_rows(folder, jets, n_rows):
    resampler = Resampler(jets)
    rows = zarr.create_array(
        folder, shape=(n_rows, jets.shape[1]), chunks=(CHUNK_ROWS, jets.shape[1]), dtype="f4"
    )
    for start in range(0, n_rows, CHUNK_ROWS):
        rows[start : start + CHUNK_ROWS] = resampler.draw(min(CHUNK_ROWS, n_rows - start), seed=start)
    return rows


def train(rows, n_workers, epochs):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit="1GB", **loopback) as cluster,
        Client(cluster) as client,
    ):
        workers, ticks = set(client.nthreads()), [time.perf_counter()]
        fit_on_cluster(
            SOM(SHAPE, epochs), rows, client=client, on_epoch=lambda _: ticks.append(time.perf_counter())
        )
        peaks = client.run(peak_megabytes)
    if set(peaks) != workers:
        raise SystemExit("A worker was restarted, so its peak memory is unknown.")
    seconds = np.diff(ticks)
    print_row(
        f"{rows.shape[0]:,}",
        n_workers,
        f"{seconds[0]:.1f}",
        f"{np.median(seconds[1:]):.2f}",
        f"{max(peaks.values()):.0f}",
        f"{peak_megabytes():.0f}",
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000, 50_000_000])
    arguments.add_argument("--workers", type=int, default=2)
    arguments.add_argument("--epochs", type=int, default=3)
    options = arguments.parse_args()
    jets = load_jets(options.features)
    print_setting("dask", "zarr")
    SOM(epochs=1).fit(jets[:1000])  # fills the cache of compiled code
    print_head(
        "Rows",
        "Workers",
        "Seconds to the end of epoch 1",
        "Seconds a later epoch",
        "Worker's peak MB",
        "Driver's peak MB",
    )
    for n_rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            train(write_rows(folder, jets, n_rows), options.workers, options.epochs)


if __name__ == "__main__":
    main()
