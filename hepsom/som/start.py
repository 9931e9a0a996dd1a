"""What precedes the first epoch: the plan of the fit, and the initial nodes."""

from dataclasses import replace
from functools import partial

import numpy as np

from hepsom.som.blocks import Plan
from hepsom.som.engines import Engine
from hepsom.som.errors import MapError
from hepsom.som.settings import Settings
from hepsom.som.space import Space, principal_axes, unit_rows
from hepsom.som.survey import sample, survey


def _mean_and_covariance(engine: Engine, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    sums = engine.total(partial(plan.moments, second=True), "moments").sum(axis=1)
    means = sums[:, :-1] / sums[0, -1]
    covariance = means[1:] - np.outer(means[0], means[0])
    return means[0], (covariance + covariance.T) / 2


def make_plan(engine: Engine, settings: Settings) -> Plan:
    """Read every row once, which refuses bad ones before any training, and choose the working space."""
    seen = engine.total(partial(survey, cosine=settings.metric == "cosine"), "survey")
    if not seen.n_weighted:
        raise MapError("Every sample_weight is zero, or was dropped as negative: no row is left to train on.")
    space = Space.around(seen.low, seen.high, settings.metric)
    plan = Plan(settings.grid, space, seen, settings.track_topographic_error, settings.spread is not None)
    if settings.metric != "mahalanobis":
        return plan
    sums = engine.total(partial(plan.moments, second=False), "moments")[0].sum(axis=0)
    plan = replace(plan, space=space.centred(sums[:-1] / sums[-1]))
    return replace(plan, space=plan.space.whitened(_mean_and_covariance(engine, plan)[1]))


def _principal_plane(engine: Engine, plan: Plan) -> np.ndarray:
    """A flat map over one standard deviation each way, its longer side along the first principal axis."""
    mean, covariance = _mean_and_covariance(engine, plan)
    # Whitened rows have no longest axis, but whitening has put the most correlated directions first.
    whitened = plan.space.whitening is not None
    variances, axes = (np.diag(covariance), np.eye(len(mean))) if whitened else principal_axes(covariance)
    positions = plan.grid.positions()
    lengths = positions.max(axis=0)
    nodes = np.tile(mean, (len(positions), 1))
    for side, variance, axis in zip(np.argsort(-lengths, kind="stable"), variances, axes.T, strict=False):
        if lengths[side]:
            nodes += np.outer(2 * positions[:, side] / lengths[side] - 1, np.sqrt(max(variance, 0)) * axis)
    return nodes


def initial_nodes(engine: Engine, plan: Plan, init: str | np.ndarray, seed: int) -> np.ndarray:
    """(nodes, features), in the working space."""
    low, high, grid = plan.survey.low, plan.survey.high, plan.grid
    if isinstance(init, np.ndarray):
        if init.shape != (expected := (grid.rows, grid.cols, len(low))):
            raise MapError(f"init has shape {init.shape}, but this map and data need {expected}.")
        return plan.space.inward(init.reshape(grid.n_nodes, -1), name="init, as a table of nodes,")
    if init == "pca":
        nodes = _principal_plane(engine, plan)
        if plan.space.metric != "cosine":
            return nodes
        nodes[~nodes.any(axis=1)] = 1  # the middle of data that point every way
        return unit_rows(nodes)
    if init == "sample":
        draw = partial(sample, size=grid.n_nodes, seed=seed, largest_weight=plan.survey.largest_weight)
        rows = engine.total(draw, "sample").values
        order = np.random.default_rng([seed, 0]).permutation(grid.n_nodes)
        return plan.space.inward(rows[order % len(rows)])
    return plan.space.inward(np.random.default_rng(seed).uniform(low, high, (grid.n_nodes, len(low))))
