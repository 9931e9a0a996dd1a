"""Data, clocks and tables for the map's benchmarks."""

import argparse
import os
import platform
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

SHAPE = (60, 70)
EPOCHS = 50


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("features", type=Path, help="an .npz with a (jets, 13) array named 'features'")
    return arguments


def load_jets(path):
    """Min-max scaled and shuffled, so that the first rows are a fair sample."""
    features = np.load(path)["features"]
    scaled = (features - features.min(axis=0)) / np.ptp(features, axis=0)
    return np.random.default_rng(0).permutation(scaled).astype(np.float32)


class Resampler:
    """More rows than there are jets. Repeated rows would flatter a pruned search, so each copy is moved.

    The step is Gaussian, and as long on average as the way to the jet's fifth-nearest neighbour. Counts,
    and the zeros that stand for absent subjets, stay as they are.
    """

    def __init__(self, jets):
        continuous = np.array([len(np.unique(column)) > 50 for column in jets.T])
        free = continuous & (jets != 0)
        spacing = KDTree(jets).query(jets, k=6)[0][:, -1]
        self._jets = jets
        self._widths = (free * (spacing / np.sqrt(free.sum(axis=1).clip(min=1)))[:, None]).astype(np.float32)

    def draw(self, n_rows, seed=0):
        random = np.random.default_rng(seed)
        chosen = random.integers(len(self._jets), size=n_rows)
        steps = random.standard_normal((n_rows, self._jets.shape[1]), np.float32)
        return self._jets[chosen] + self._widths[chosen] * steps


def rows_like(jets, n_rows):
    """The rows, and what they are."""
    if n_rows <= len(jets):
        return jets[:n_rows], f"{n_rows:,} jets"
    return Resampler(jets).draw(n_rows), f"{n_rows:,} rows resampled from {len(jets):,} jets"


def least_seconds(jobs, repeats):
    """CPU seconds on one thread for each named job: the least of several turns, taken in rotation."""
    seconds = dict.fromkeys(jobs, np.inf)
    with threadpool_limits(1):
        for _ in range(repeats):
            for name, job in jobs.items():
                start = time.process_time()
                job()
                seconds[name] = min(seconds[name], time.process_time() - start)
    return seconds


def faiss_search(nodes, rows):
    """A job that only finds each row's nearest node."""
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(nodes.reshape(-1, rows.shape[1]).astype(np.float32))
    return lambda: index.search(rows, 1)


def print_setting(*packages):
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    model = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    target = os.environ.get("NUMBA_CPU_NAME", "this CPU")
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *packages))
    print(f"{model}, {os.cpu_count()} CPUs; compiled for {target}")
    print(f"Python {platform.python_version()}, {versions}")


def print_head(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
