"""Shuffled mini-batches in bounded memory, in an order that does not depend on how the rows are stored."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hepsom.som.data import Chunk, Dataset

_WINDOW_VALUES = 2**24  # numbers shuffled together
_SLABS_A_WINDOW = 64


class Batches:
    """Each epoch visits every row that has weight once.

    Data that fit one window are shuffled whole. Larger data are cut into slabs, and each window is filled
    with slabs drawn from all over the table, so that rows sorted by sample still mix.
    """

    def __init__(self, dataset: Dataset, size: int, seed: int) -> None:
        self._dataset, self._size, self._seed = dataset, size, seed
        self._slab_rows = max(_WINDOW_VALUES // _SLABS_A_WINDOW // (dataset.n_features + 2), 1)

    def _slab(self, start: int) -> Chunk:
        return self._dataset.read((start, min(start + self._slab_rows, self._dataset.n_rows)))

    @cached_property
    def _whole(self) -> Chunk:
        return self._dataset.read((0, self._dataset.n_rows))

    def _windows(self, random: np.random.Generator) -> Iterator[list[Chunk]]:
        starts = np.arange(0, self._dataset.n_rows, self._slab_rows)
        if len(starts) <= _SLABS_A_WINDOW:
            yield [self._whole]
            return
        for group in np.array_split(random.permutation(starts), -(-len(starts) // _SLABS_A_WINDOW)):
            yield [self._slab(start) for start in group.tolist()]

    def __call__(self, epoch: int) -> Iterator[Chunk]:
        """Batches of `size` rows; the last may be shorter."""
        random = np.random.default_rng([self._seed, epoch + 1])
        left_over: list[Chunk] = []
        for window in self._windows(random):
            values = np.concatenate([chunk.values for chunk in left_over + window])
            weights = np.concatenate([chunk.weights for chunk in left_over + window])
            order = random.permutation(np.flatnonzero(weights))
            whole_batches = len(order) // self._size * self._size
            for rows in order[:whole_batches].reshape(-1, self._size):
                yield Chunk(0, values[rows], weights[rows])
            rest = order[whole_batches:]
            left_over = [Chunk(0, values[rest], weights[rest])] if len(rest) else []
        yield from left_over
