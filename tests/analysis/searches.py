"""Searches on tables with known densities, through the Python functions."""

from unittest import mock

import numpy as np

import hepsom
from hepsom import pipeline
from hepsom.cluster.session import Cluster

LUMINOSITY, B, S = 3000, 30_000, 300


def background(random, rows):
    return dict(zip("xyz", random.normal(size=(3, rows)), strict=True))


def signal(random, rows, centre=2.0):
    x, y, z = random.normal(size=(3, rows))
    return {"x": centre + 0.5 * x, "y": 1 + 0.7 * y, "z": z}


def data(random, strength):
    parts = background(random, random.poisson(B)), signal(random, random.poisson(strength * S))
    return {name: np.concatenate([part[name] for part in parts]) for name in "xyz"}


def sample(path, name, role, columns, events=None, **settings):
    """`events` are those expected."""
    np.savez(path / f"{name}.npz", **columns)
    rate = {"cross_section_fb": events / LUMINOSITY} if events else {}
    return {
        "process": "files",
        "role": role,
        "input": {"files": [str(path / f"{name}.npz")]},
        **rate,
        **settings,
    }


def card(path, seed=0, rows=80_000, **samples):
    random = np.random.default_rng(seed)
    return {
        "features": {"names": ["x", "y", "z"]},
        "map": {"shape": [12, 12], "epochs": 8, "training_fraction": 0.1, "samples": ["usual"]},
        "analysis": {"luminosity": LUMINOSITY, "regions": {"window": ["x > 1.5", "y > 0.3"]}},
        "likelihood": {"shape": [12, 12], "luminosities": []},
        "samples": {
            "usual": samples.pop("usual", None)
            or sample(path, "usual", "background", background(random, rows), B),
            "odd": samples.pop("odd", None) or sample(path, "odd", "signal", signal(random, 8000), S),
            **samples,
        },
    }


def analysed(path, settings, out="run"):
    """With no workers and no report, which would take most of the time."""

    def here(cluster, plans, in_process=False):
        return run(cluster, plans, True)

    run = Cluster.run
    with mock.patch.object(pipeline, "_report"), mock.patch.object(Cluster, "run", here):
        return hepsom.run(settings, path / out)


def headline(results):
    return results.likelihood.methods[results.likelihood.method]
