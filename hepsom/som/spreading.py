"""Factors on training weights that spread a map's nodes over the volume its rows occupy, tails included."""

from dataclasses import dataclass

import numpy as np

from hepsom.som.locator import Locator
from hepsom.som.nearest import LivingNodes
from hepsom.som.space import Space

EVENNESS = 0.75
MOST_BALLS, ROWS_A_BALL = 256, 20
CANDIDATE_ROWS = 20_000  # among which the balls' centres are chosen
FEWEST_ROWS = 5  # a ball counts as holding this many at least, so that one freak row draws few nodes
LARGEST_FACTOR = 300  # of any row, before the factors are normalised


@dataclass(frozen=True)
class Spreading:
    """Called with rows of shape (rows, features), it gives each a factor. It is small and picklable."""

    balls: Locator
    factors: np.ndarray  # (balls,)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.factors[self.balls.nearest(rows)[0]]


def spreading(rows: np.ndarray, weight: np.ndarray, seed: int, evenness: float = EVENNESS) -> Spreading:
    """From a sample of scaled training rows and their positive weights, whose total the factors keep.

    The rows are covered with balls of about equal size. A share `evenness` of the weight is dealt out equally
    to the balls, whatever they held. The rest stays where it was.
    """
    candidates = rows[np.random.default_rng(seed).permutation(len(rows))[:CANDIDATE_ROWS]]
    centres = _far_apart(candidates.astype(np.float64), min(MOST_BALLS, len(rows) // ROWS_A_BALL))
    space = Space.around(centres.min(axis=0), centres.max(axis=0), "euclidean")
    balls = Locator(LivingNodes.of(space.inward(centres), np.ones(len(centres), bool)), space)
    shares = np.bincount(balls.nearest(rows)[0], weight / weight.sum(), len(centres))
    least_share = max(FEWEST_ROWS / len(rows), 1 / (LARGEST_FACTOR * len(centres)))
    even = 1 / np.maximum(shares, least_share)
    return Spreading(balls, 1 - evenness + evenness * even / (even * shares).sum())


def _far_apart(rows: np.ndarray, count: int) -> np.ndarray:
    """The first row, and then each time the one that is farthest from all before it (Gonzalez, 1985)."""
    columns, chosen, gaps = np.ascontiguousarray(rows.T), [0], np.full(len(rows), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.square(columns - columns[:, chosen[-1], None]).sum(axis=0))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return rows[chosen]
