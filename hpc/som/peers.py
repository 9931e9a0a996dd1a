"""Other SOM packages behind one call, each with a Gaussian neighbourhood that narrows from 20 to 1."""

import numpy as np
import torch
from fastersom import SOM as FasterSOM
from minisom import MiniSom
from torchsom import SOM as TorchSOM
from xpysom import XPySom

torch.set_num_threads(1)

WIDEST = 20


def _beyond_the_end(epochs):
    """fastersom and XPySom reach their final sigma one epoch after the last. This makes the last use 1."""
    return WIDEST ** (-1 / max(epochs - 1, 1))


def fastersom(rows, start, epochs, batch):
    som = FasterSOM(
        *start.shape[:2], epochs, WIDEST, _beyond_the_end(epochs), start, device="cpu", batch_size=batch
    )
    return np.asarray(som.fit(rows).weights_)


def xpysom(rows, start, epochs, batch):
    som = XPySom(*start.shape, WIDEST, _beyond_the_end(epochs), std_coeff=1, n_parallel=batch, xp=np)
    som._weights = start.copy()
    som.train(rows, epochs)
    return som.get_weights()


def torchsom(rows, start, epochs, batch):
    """Its `fit` also measures both errors on every batch, which cannot be turned off."""
    decay = {
        "lr_decay_function": "lr_linear_decay_to_zero",
        "sigma_decay_function": "sig_inverse_decay_to_one",
    }
    som = TorchSOM(*start.shape, epochs, batch, WIDEST, learning_rate=1, device="cpu", **decay)
    som.weights.data = torch.tensor(start, dtype=torch.float32)
    som.fit(torch.from_numpy(rows), verbose=False)
    return som.weights.numpy()


def minisom(rows, start, epochs, batch):
    """`batch` is "online" or "offline", its two ways to train."""
    rate = {"learning_rate": 0.5, "decay_function": "linear_decay_to_zero"}
    som = MiniSom(*start.shape, WIDEST, sigma_decay_function="inverse_decay_to_one", random_seed=0, **rate)
    som._weights = start.copy()
    if batch == "online":
        som.train(rows, epochs * len(rows))
    else:
        som.train_batch_offline(rows, epochs)
    return som.get_weights()


# Each peer, the batch settings worth trying, and the rows that it gets through in a second or two.
PEERS = {
    "fastersom": (fastersom, [64, 128, 256, 512, 2048, None], 100_000),
    "XPySom": (xpysom, [16, 64, 256, 1024], 20_000),
    "torchsom": (torchsom, [16, 64, 256, 1024], 6_000),
    "MiniSom": (minisom, ["online", "offline"], 4_000),
}


def random_start(rows, shape, seed=0):
    return np.random.default_rng(seed).uniform(rows.min(axis=0), rows.max(axis=0), (*shape, rows.shape[1]))
