"""The one training loop, and its update rule."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hepsom.som.blocks import Plan, Sums
from hepsom.som.data import Chunk
from hepsom.som.engines import Round
from hepsom.som.growth import GROWING_SHARE, grown, widest_sigma
from hepsom.som.search import LivingNodes
from hepsom.som.settings import Settings
from hepsom.som.space import unit_rows


class Progress(NamedTuple):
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
    start: Progress,
    plan: Plan,
    settings: Settings,
    run_round: Round,
    batches: Callable[[int], Iterable[Chunk]] | None,
) -> Iterator[Progress]:
    """Yield the progress after each remaining epoch. Without `batches`, an epoch is one update."""
    nodes, errors, alive = start
    if len(errors) == settings.epochs:
        return
    n_rows = plan.survey.n_weighted
    batch_rows = min(settings.batch_size or n_rows, n_rows)
    steps = -(-n_rows // batch_rows)
    # One round gives both the errors of the map as it stands and the sums for its next full update.
    whole: Sums = run_round(partial(plan.sums, LivingNodes.of(nodes, alive)))
    # The weight of an average row for batches of one, fading to nothing as a batch grows to all rows.
    floor = whole.total_weight / n_rows * (n_rows - batch_rows) / max(n_rows - 1, 1)

    for epoch in range(len(errors), settings.epochs):
        chunks: Iterable[Chunk | None] = batches(epoch) if batches and steps > 1 else [None]
        for step, chunk in enumerate(chunks, start=epoch * steps):
            parts = (
                whole.by_node
                if chunk is None
                else plan.winner_sums(LivingNodes.of(nodes, alive), plan.prepare(chunk))
            )
            eta, sigma = settings.at(step, settings.epochs * steps)
            sigma = min(sigma, widest_sigma(alive)) if settings.spread else sigma
            moved = update(nodes, plan.grid.smooth(parts[:, 0] + parts[:, 1], sigma), eta, floor)
            if settings.metric == "cosine":  # rows that cancel give no direction
                moved = unit_rows(np.where(moved.any(axis=1, keepdims=True), moved, nodes))
            nodes = moved
        if settings.spread and 0 < epoch < GROWING_SHARE * settings.epochs and errors[0][0] > 0:
            error_shares = plan.node_errors(whole) / errors[0][0]
            alive = grown(plan.grid, alive, error_shares, settings.spread, sigma)
        whole = run_round(partial(plan.sums, LivingNodes.of(nodes, alive)))
        errors = [*errors, plan.mean_errors(whole)]
        yield Progress(nodes, errors, alive)
