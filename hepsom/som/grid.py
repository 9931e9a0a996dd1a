"""Where the nodes lie, which of them touch, and the Gaussian neighbourhood over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hepsom.som.sums import product

# exp(-230) is 1e-100. Smaller factors count as zero, so that products of two stay far from subnormal.
_LARGEST_EXPONENT = 230.0


@dataclass(frozen=True)
class Grid:
    """Node `row * cols + col`. On a hexagonal grid odd rows are shifted right by half a step."""

    rows: int
    cols: int
    hexagonal: bool = False
    toroidal: bool = False

    @property
    def n_nodes(self) -> int:
        return self.rows * self.cols

    @property
    def _width(self) -> int:
        """Places along a row: half steps on a hexagonal grid, where every other place is empty."""
        return 2 * self.cols if self.hexagonal else self.cols

    @property
    def _steps(self) -> tuple[float, float]:
        return (np.sqrt(3) / 2, 0.5) if self.hexagonal else (1.0, 1.0)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        row, col = np.divmod(np.arange(self.n_nodes), self.cols)
        return row, 2 * col + row % 2 if self.hexagonal else col

    @cached_property
    def _offsets(self) -> np.ndarray:
        """(row, place) steps to the eight or six nodes around."""
        if self.hexagonal:
            return np.array([(-1, -1), (-1, 1), (0, -2), (0, 2), (1, -1), (1, 1)])
        return np.array([(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j])

    def positions(self) -> np.ndarray:
        """(nodes, 2): vertical and horizontal position, in units of the distance between neighbours."""
        return np.stack(self._places, axis=1) * self._steps

    def _neighbour_table(self) -> np.ndarray:
        """(nodes, 8 or 6): each node's distinct neighbours, and -1 for those it lacks."""
        row, place = (self._places[axis][:, None] + self._offsets[:, axis] for axis in (0, 1))
        if self.toroidal:
            row, place = row % self.rows, place % self._width
        inside = (row >= 0) & (row < self.rows) & (place >= 0) & (place < self._width)
        table = row * self.cols + (place // 2 if self.hexagonal else place)
        table = np.sort(np.where(inside & (table != np.arange(self.n_nodes)[:, None]), table, -1), axis=1)
        table[:, 1:][table[:, 1:] == table[:, :-1]] = -1  # a narrow torus reaches a node both ways
        return table

    def neighbours(self) -> list[np.ndarray]:
        """For each node, the nodes that touch it, in rising order."""
        return [around[around >= 0] for around in self._neighbour_table()]

    def touching(self, chosen: np.ndarray) -> np.ndarray:
        """Whether each node has a neighbour among those that the mask `chosen` marks."""
        return np.append(chosen, False)[self._neighbour_table()].any(axis=1)

    def apart(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each pair of nodes is neither one node nor neighbours."""
        # The difference of two keys names the step between the nodes, so one small table answers all pairs.
        keys = (self._places[0] * 2 * self._width + self._places[1]).astype(np.int32)
        steps = np.vstack([self._offsets, (0, 0)])
        if self.toroidal:
            turns = np.array([(i * self.rows, j * self._width) for i in (-1, 0, 1) for j in (-1, 0, 1)])
            steps = (steps[:, None] + turns).reshape(-1, 2)
        steps = steps[(np.abs(steps) < (self.rows, self._width)).all(axis=1)]
        middle = 2 * self.rows * self._width
        table = np.ones(2 * middle, bool)
        table[middle + steps[:, 0] * 2 * self._width + steps[:, 1]] = False
        return table.take((keys + np.int32(middle)).take(second) - keys.take(first))

    def mean_neighbour_gap(
        self, nodes: np.ndarray, alive: np.ndarray, distance: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The U-matrix, (rows, cols). `distance` turns squared Euclidean distances into the metric's."""
        table = self._neighbour_table()
        table[~alive[table] | ~alive[:, None]] = -1
        total = np.zeros(self.n_nodes)
        for other in table.T:
            total += np.where(other >= 0, distance(np.square(nodes - nodes[other]).sum(axis=1)), 0)
        return (total / np.maximum((table >= 0).sum(axis=1), 1)).reshape(self.rows, self.cols)

    def _gaussian(self, length: int, step: float, sigma: float) -> np.ndarray:
        gaps = np.arange(length)
        if self.toroidal:
            gaps = np.minimum(gaps, length - gaps)
        exponent = np.square(gaps * step / sigma) / 2
        profile = np.where(exponent < _LARGEST_EXPONENT, np.exp(-exponent), 0)
        return profile[np.abs(np.arange(length)[:, None] - np.arange(length))]

    def smooth(self, values: np.ndarray, sigma: float) -> np.ndarray:
        """For each node v, the sum over nodes u of exp(-d(u, v)² / 2 sigma²) * values[u] (the paper's Eq. 3).

        `values` is (nodes, columns). The Gaussian is a product of one along each axis.
        """
        columns = values.shape[1]
        if self.hexagonal:
            placed = np.zeros((self.rows, self._width, columns))
            placed[self._places] = values
            values = placed
        down = product(self._gaussian(self.rows, self._steps[0], sigma), values.reshape(self.rows, -1))
        turned = down.reshape(self.rows, self._width, columns).transpose(1, 0, 2).reshape(self._width, -1)
        across = product(self._gaussian(self._width, self._steps[1], sigma), turned)
        return across.reshape(-1, columns).take(self._places[1] * self.rows + self._places[0], axis=0)
