"""Independent random streams from one seed."""

import zlib

import numpy as np


def random_stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *counters))
    )
