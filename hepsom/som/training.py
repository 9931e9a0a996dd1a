"""A fit from start to end: its setup, the initial nodes, growth, and the one training loop.

A growing map is a batch form of the GSOM, and the grid is the room in which it may grow. Only living nodes
can win a row, but the update moves every node, so one that comes alive already continues its neighbours.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hepsom.som.blocks import DrawnRows, EpochSums, FitSetup, draw_rows, summarise
from hepsom.som.data import Chunk
from hepsom.som.engines import Engine, Round
from hepsom.som.errors import MapError
from hepsom.som.grid import Grid
from hepsom.som.nearest import LivingNodes
from hepsom.som.safeguards import covariance_range
from hepsom.som.settings import Settings
from hepsom.som.space import Space, principal_axes, unit_rows

GROWING_SHARE = 0.7  # of the epochs; the rest let the last nodes settle


def _mean_and_covariance(
    engine: Engine, setup: FitSetup, within: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    sums = engine.total(partial(setup.moments, second=True, within=within), "moments").sum(axis=1)
    means = sums[:, :-1] / sums[0, -1]
    covariance = means[1:] - np.outer(means[0], means[0])
    return means[0], (covariance + covariance.T) / 2


def set_up(engine: Engine, settings: Settings) -> tuple[FitSetup, np.ndarray]:
    """Read every row once, which refuses bad ones, and choose the working space. Gives a draw of rows too."""
    summary = engine.total(partial(summarise, cosine=settings.metric == "cosine"), "survey")
    if not summary.n_weighted:
        raise MapError("Every sample_weight is zero, or was dropped as negative: no row is left to train on.")
    # The summary travels to the workers in every epoch, and they have no use for the draw.
    drawn = summary.drawn.values
    summary = replace(summary, drawn=DrawnRows(0, np.empty(0), np.empty(0)))
    space = Space.around(summary.low, summary.high, settings.metric)
    setup = FitSetup(
        settings.grid, space, summary, settings.track_topographic_error, settings.spread is not None
    )
    return (_whitened(engine, setup, drawn) if settings.metric == "mahalanobis" else setup), drawn


def _centred(engine: Engine, setup: FitSetup, within: np.ndarray | None = None) -> FitSetup:
    sums = engine.total(partial(setup.moments, second=False, within=within), "moments")[0].sum(axis=0)
    return replace(setup, space=setup.space.centred(sums[:-1] / sums[-1]))


def _whitened(engine: Engine, setup: FitSetup, drawn: np.ndarray) -> FitSetup:
    """The setup for the Mahalanobis distance, by a covariance that outliers do not decide."""
    setup = _centred(engine, setup)
    covariance = _mean_and_covariance(engine, setup)[1]
    deviation = np.sqrt(np.diag(covariance).clip(min=0)) / setup.space.scale
    within = covariance_range(setup.summary, drawn, deviation)
    if np.isfinite(within).any():
        setup = _centred(engine, setup, within)
        covariance = _mean_and_covariance(engine, setup, within)[1]
        # A checkpoint that was made with the plain covariance holds its nodes in another space.
        setup = replace(setup, summary=replace(setup.summary, fingerprint=setup.summary.fingerprint ^ 1))
    return replace(setup, space=setup.space.whitened(covariance))


def _principal_plane(engine: Engine, setup: FitSetup) -> np.ndarray:
    """A flat map over one standard deviation each way, its longer side along the first principal axis."""
    mean, covariance = _mean_and_covariance(engine, setup)
    # Whitened rows have no longest axis, but whitening has put the most correlated directions first.
    whitened = setup.space.whitening is not None
    variances, axes = (np.diag(covariance), np.eye(len(mean))) if whitened else principal_axes(covariance)
    positions = setup.grid.positions()
    lengths = positions.max(axis=0)
    nodes = np.tile(mean, (len(positions), 1))
    for side, variance, axis in zip(np.argsort(-lengths, kind="stable"), variances, axes.T, strict=False):
        if lengths[side]:
            nodes += np.outer(2 * positions[:, side] / lengths[side] - 1, np.sqrt(max(variance, 0)) * axis)
    return nodes


def initial_nodes(engine: Engine, setup: FitSetup, init: str | np.ndarray, seed: int) -> np.ndarray:
    """(nodes, features), in the working space."""
    low, high, grid = setup.summary.low, setup.summary.high, setup.grid
    if isinstance(init, np.ndarray):
        if init.shape != (expected := (grid.rows, grid.cols, len(low))):
            raise MapError(f"init has shape {init.shape}, but this map and data need {expected}.")
        return setup.space.inward(init.reshape(grid.n_nodes, -1), name="init, as a table of nodes,")
    if init == "pca":
        nodes = _principal_plane(engine, setup)
        if setup.space.metric != "cosine":
            return nodes
        nodes[~nodes.any(axis=1)] = 1  # the middle of data that point every way
        return unit_rows(nodes)
    if init == "sample":
        draw = partial(draw_rows, size=grid.n_nodes, seed=seed, largest_weight=setup.summary.largest_weight)
        rows = engine.total(draw, "sample").values
        order = np.random.default_rng([seed, 0]).permutation(grid.n_nodes)
        return setup.space.inward(rows[order % len(rows)])
    return setup.space.inward(np.random.default_rng(seed).uniform(low, high, (grid.n_nodes, len(low))))


def first_nodes(grid: Grid) -> np.ndarray:
    """Which nodes live at the start: up to 2 x 2 in the middle."""
    alive = np.zeros((grid.rows, grid.cols), dtype=bool)
    alive[(grid.rows - 1) // 2 : (grid.rows + 3) // 2, (grid.cols - 1) // 2 : (grid.cols + 3) // 2] = True
    return alive.ravel()


def widest_sigma(alive: np.ndarray) -> float:
    """A neighbourhood much wider than the living map would draw all its nodes to one point."""
    return max(math.sqrt(alive.sum()) / 8, 0.5)


def grown(grid: Grid, alive: np.ndarray, error_shares: np.ndarray, spread: float, sigma: float) -> np.ndarray:
    """`alive`, with the free neighbours of every node whose error is above the growth threshold.

    `error_shares` are each node's summed distances to its rows, as shares of the whole map's after its first
    epoch. They are averaged over the neighbourhood, which lets crowded inner nodes push the edge outwards.
    """
    errors, living = grid.smooth(np.column_stack([error_shares, alive]), sigma).T
    crowded = alive & (errors > living * -math.log(spread) / grid.n_nodes)
    return alive | grid.touching(crowded)


class TrainingState(NamedTuple):
    """A fit after some whole epochs: all that is needed to go on."""

    nodes: np.ndarray  # (nodes, features), in the working space
    errors: list[list[float]]  # after each epoch: quantization error, then topographic error if tracked
    alive: np.ndarray  # (nodes,) all true unless the map grows


def update(nodes: np.ndarray, smoothed: np.ndarray, eta: float, floor: float) -> np.ndarray:
    """W += eta (numerator - denominator W) / max(denominator, floor).

    With eta = 1 and floor = 0 this is Kohonen's batch map. With one row and floor = 1 it is the online
    rule, the paper's Eq. 1. A node that no row reaches stays where it is.
    """
    numerator, denominator = smoothed[:, :-1], smoothed[:, -1:]
    divisor = np.maximum(denominator, max(floor, np.finfo(float).tiny))
    return nodes * (1 - eta * (denominator / divisor)) + numerator * (eta / divisor)


def train(
    start: TrainingState,
    setup: FitSetup,
    settings: Settings,
    run_round: Round,
    batches: Callable[[int], Iterable[Chunk]] | None,
) -> Iterator[TrainingState]:
    """Yield the state after each remaining epoch. Without `batches`, an epoch is one update."""
    nodes, errors, alive = start
    if len(errors) == settings.epochs:
        return
    n_rows = setup.summary.n_weighted
    batch_rows = min(settings.batch_size or n_rows, n_rows)
    steps = -(-n_rows // batch_rows)
    # One round gives both the errors of the map as it stands and the sums for its next full update.
    whole: EpochSums = run_round(partial(setup.sums, LivingNodes.of(nodes, alive)))
    # The weight of an average row for batches of one, fading to nothing as a batch grows to all rows.
    floor = whole.total_weight / n_rows * (n_rows - batch_rows) / max(n_rows - 1, 1)

    for epoch in range(len(errors), settings.epochs):
        chunks: Iterable[Chunk | None] = batches(epoch) if batches and steps > 1 else [None]
        for step, chunk in enumerate(chunks, start=epoch * steps):
            parts = (
                whole.by_node
                if chunk is None
                else setup.winner_sums(LivingNodes.of(nodes, alive), setup.prepare(chunk))
            )
            eta, sigma = settings.at(step, settings.epochs * steps)
            sigma = min(sigma, widest_sigma(alive)) if settings.spread else sigma
            moved = update(nodes, setup.grid.smooth(parts[:, 0] + parts[:, 1], sigma), eta, floor)
            if settings.metric == "cosine":  # rows that cancel give no direction
                moved = unit_rows(np.where(moved.any(axis=1, keepdims=True), moved, nodes))
            nodes = moved
        if settings.spread and 0 < epoch < GROWING_SHARE * settings.epochs and errors[0][0] > 0:
            error_shares = setup.node_errors(whole) / errors[0][0]
            alive = grown(setup.grid, alive, error_shares, settings.spread, sigma)
        whole = run_round(partial(setup.sums, LivingNodes.of(nodes, alive)))
        errors = [*errors, setup.mean_errors(whole)]
        yield TrainingState(nodes, errors, alive)
