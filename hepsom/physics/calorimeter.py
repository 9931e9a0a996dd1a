"""One calorimeter layer, and the energy flow that it makes with the tracks."""

import math
from dataclasses import dataclass

import numpy as np
from numba import float64, int64

from hepsom.config.detector import Calorimeter
from hepsom.jit import helper, kernel, reads, writes
from hepsom.records import offsets_of

# Columns of a cell's sums.
DEPOSIT, TRACK_ENERGY, TRACK_VARIANCE = range(3)


@dataclass(frozen=True)
class Impacts:
    """Particles as they reach the calorimeters. All arrays but `offsets` have one value a particle."""

    offsets: np.ndarray
    eta: np.ndarray
    phi: np.ndarray
    energy: np.ndarray
    track_resolution: np.ndarray  # relative


@dataclass(frozen=True)
class EnergyFlow:
    track_scale: np.ndarray  # multiplies each particle's track; 1 where nothing changes
    rows: np.ndarray  # for each neutral object, the first particle of its cell
    energy: np.ndarray
    eta: np.ndarray
    phi: np.ndarray


def energy_flow(
    layer: Calorimeter, impacts: Impacts, fraction: np.ndarray, track_energy: np.ndarray, draws: np.ndarray
) -> EnergyFlow:
    """Turn each cell's energy into a neutral object, or use it to improve the cell's tracks.

    `fraction` is the share of each particle's energy that stays in this layer, and `track_energy` is 0 for a
    particle with no track. `draws` is (particles, 3): one normal and two uniform random numbers.
    """
    edges, ring_cells = _rings(layer)
    count = len(fraction)
    track_scale, neutral = np.ones(count), np.zeros(count)
    ring, sector = np.empty(count, np.int64), np.empty(count, np.int64)
    first_cell = offsets_of(ring_cells)
    _locate(impacts.eta, impacts.phi, fraction, edges, ring_cells, ring, sector)
    _measure(
        impacts.offsets,
        np.where(ring >= 0, first_cell[ring] + sector, -1),
        np.abs(edges[ring] + edges[ring + 1]) / 2,
        impacts.energy,
        fraction,
        track_energy,
        impacts.track_resolution,
        np.ascontiguousarray(draws[:, 0]),
        np.array(layer.resolution, dtype=np.float64).reshape(-1, 7),
        layer.min_energy,
        layer.min_significance,
        np.full(first_cell[-1], -1),
        np.zeros((count, 3)),
        track_scale,
        neutral,
    )
    rows = np.flatnonzero(neutral)
    ring = ring[rows]
    eta = edges[ring] + draws[rows, 1] * (edges[ring + 1] - edges[ring])
    phi = 2 * np.pi * (sector[rows] + draws[rows, 2]) / ring_cells[ring] - np.pi
    return EnergyFlow(track_scale, rows, neutral[rows], eta, phi)


def _rings(layer: Calorimeter) -> tuple[np.ndarray, np.ndarray]:
    """Edges in signed eta, and the number of cells in each ring between them."""
    edges, cells = [0.0], []
    for outer, steps, sectors in layer.rings:
        edges.extend(np.linspace(edges[-1], outer, steps + 1)[1:])
        cells.extend([sectors] * steps)
    return np.concatenate([-np.array(edges[:0:-1]), edges]), np.array(cells[::-1] + cells, dtype=np.int64)


@helper
def log_normal(mean: float, sigma: float, normal: float) -> float:
    """A positive random value with this mean and standard deviation, from a standard normal one."""
    width_squared = math.log1p((sigma / mean) ** 2)
    return mean * math.exp(math.sqrt(width_squared) * normal - width_squared / 2)


@helper
def _resolution(table: np.ndarray, eta: float, energy: float) -> float:
    for row in range(len(table)):
        if eta <= table[row, 0]:
            factor = table[row, 4] + table[row, 5] * (eta - table[row, 6]) ** 2
            constant, stochastic, noise = table[row, 1], table[row, 2], table[row, 3]
            return factor * math.sqrt((constant * energy) ** 2 + stochastic**2 * energy + noise**2)
    return 0.0


@kernel(*[reads(float64)] * 4, reads(int64), writes(int64), writes(int64))
def _locate(
    eta: np.ndarray,
    phi: np.ndarray,
    fraction: np.ndarray,
    edges: np.ndarray,
    ring_cells: np.ndarray,
    ring: np.ndarray,
    sector: np.ndarray,
) -> None:
    """The cell of each particle. Its ring is -1 if it leaves nothing here."""
    for i in range(len(eta)):
        ring[i], sector[i] = -1, 0
        if fraction[i] > 0 and edges[0] < eta[i] < edges[-1]:
            low, span = 0, len(ring_cells)
            while span > 1:
                half = span // 2
                low += half * (edges[low + half] <= eta[i])
                span -= half
            ring[i] = low
            sector[i] = int((phi[i] / (2 * math.pi) + 0.5) * ring_cells[low]) % ring_cells[low]


@kernel(
    *[reads(int64)] * 2,
    *[reads(float64)] * 6,
    *(reads(float64, 2), float64, float64),
    *(writes(int64), writes(float64, 2), writes(float64), writes(float64)),
)
def _measure(
    offsets: np.ndarray,
    cell: np.ndarray,
    cell_eta: np.ndarray,
    energy: np.ndarray,
    fraction: np.ndarray,
    track_energy: np.ndarray,
    track_resolution: np.ndarray,
    normal: np.ndarray,
    resolution: np.ndarray,
    min_energy: float,
    min_significance: float,
    owner: np.ndarray,
    sums: np.ndarray,
    track_scale: np.ndarray,
    neutral: np.ndarray,
) -> None:
    """A cell's sums lie in the row of its `owner`, the first particle of the event to hit it."""
    for event in range(len(offsets) - 1):
        start, stop = offsets[event], offsets[event + 1]
        for i in range(start, stop):
            if cell[i] < 0:
                continue
            if owner[cell[i]] < start:
                owner[cell[i]] = i
            row = owner[cell[i]]
            sums[row, DEPOSIT] += fraction[i] * energy[i]
            sums[row, TRACK_ENERGY] += fraction[i] * track_energy[i]
            sums[row, TRACK_VARIANCE] += (track_resolution[i] * fraction[i] * track_energy[i]) ** 2
        for i in range(start, stop):
            if cell[i] < 0:
                continue
            if owner[cell[i]] != i:
                track_scale[i] = track_scale[owner[cell[i]]]
                continue
            deposit, tracks, track_variance = sums[i, DEPOSIT], sums[i, TRACK_ENERGY], sums[i, TRACK_VARIANCE]
            measured = log_normal(deposit, _resolution(resolution, cell_eta[i], deposit), normal[i])
            sigma = _resolution(resolution, cell_eta[i], measured)
            if measured < min_energy or measured < min_significance * sigma:
                measured = 0.0
            excess, variance = measured - tracks, track_variance + sigma**2
            if excess > min_energy and excess > min_significance * math.sqrt(variance):
                neutral[i] = excess
            elif tracks > 0 and variance > 0:
                track_scale[i] = (tracks * sigma**2 + measured * track_variance) / (variance * tracks)
