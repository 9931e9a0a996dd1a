"""Random numbers that depend on what they are for, and not on the order in which they are asked for."""

import hashlib
import json
import zlib

import numpy as np


def random_stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *counters))
    )


def keyed_uniform(key: tuple[int | str, ...], *counters: np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each row of the counters: SplitMix64, reseeded by its output for each."""
    state = np.frombuffer(hashlib.sha256(json.dumps(key).encode()).digest()[:8], "<u8")
    for counter in counters:
        state = state + (counter.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        state ^= state >> 31
    return (state >> 11) * 2.0**-53
