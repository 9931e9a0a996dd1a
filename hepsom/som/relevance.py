"""How much each feature should count in the distance, for the nodes to tell the classes apart."""

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

STEPS = 10
_LEAST_EXPONENT = -60  # keeps float32 clear of subnormal numbers, which are slow


def improved_scales(
    scales: np.ndarray, rows: np.ndarray, weight: np.ndarray, nodes: np.ndarray, agreement: np.ndarray
) -> np.ndarray:
    """A few quasi-Newton steps down `soft_loss`."""
    arrays = tuple(array.astype(np.float32) for array in (rows, weight / weight.sum(), nodes, agreement))
    with threadpool_limits(1):  # the last digits depend on the order of sums
        found = minimize(
            soft_loss, scales, args=arrays, jac=True, method="L-BFGS-B", options={"maxiter": STEPS}
        )
    return np.abs(found.x)


def soft_loss(
    scales: np.ndarray, rows: np.ndarray, weight: np.ndarray, nodes: np.ndarray, agreement: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log loss and its gradient when each row is shared among the nodes as exp(-scaled distance^2).

    `agreement[i, k]` is node k's probability for the label of row i.
    """
    stretched = nodes * (scales**2).astype(nodes.dtype)
    shares = 2 * rows @ stretched.T - (stretched * nodes).sum(axis=1)
    shares -= shares.max(axis=1, keepdims=True)
    np.exp(np.maximum(shares, _LEAST_EXPONENT, out=shares), out=shares)
    shares /= shares.sum(axis=1, keepdims=True)
    right = np.einsum("ik,ik->i", shares, agreement)
    pull = shares * (weight[:, None] - agreement * (weight / right)[:, None])
    gradient = 2 * scales * (2 * (rows * (pull @ nodes)).sum(axis=0) - pull.sum(axis=0) @ nodes**2)
    return -float(weight.astype(np.float64) @ np.log(right)), gradient
