"""Each sample's expected events in the likelihood's bins, and the HistFactory workspace that they make."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import chdtrc

from hepsom.stats.histogram import Histogram
from hepsom.work import add_up

# What a fit allows for. Floating backgrounds float in each.
Uncertainties = Literal["statistical", "systematics", "all"]

STRENGTH, BACKGROUND_STATISTICS, SIGNAL_STATISTICS = "mu", "simulation", "signal_simulation"
LARGEST_FLOATING_FACTOR = 100
NEGLIGIBLE = 1e-9  # a relative change that is only rounding
NOISE_P = 0.05  # a smooth curve stands for a template if its noise would put it further away so often


@dataclass(frozen=True)
class Templates:
    """By sample, in the same bins."""

    samples: Mapping[str, Histogram]
    signals: Set[str]  # the others are backgrounds
    normalisations: Mapping[str, float]  # relative uncertainty of each sample's rate
    floating: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each free factor's samples

    @cached_property
    def signal(self) -> Histogram:
        return add_up([histogram for name, histogram in self.samples.items() if name in self.signals])

    @cached_property
    def background(self) -> Histogram:
        return add_up([histogram for name, histogram in self.samples.items() if name not in self.signals])

    def scaled(self, factor: float) -> "Templates":
        """At another luminosity."""
        return replace(self, samples={name: own.scaled(factor) for name, own in self.samples.items()})

    def merged(self, new_bin: np.ndarray) -> "Templates":
        return replace(self, samples={name: own.merged(new_bin) for name, own in self.samples.items()})

    def first_bins(self, count: int) -> "Templates":
        return replace(self, samples={name: own.first_bins(count) for name, own in self.samples.items()})

    def enlarged(self, factors: Mapping[str, float]) -> "Templates":
        """With the errors that so many times the simulated events would give."""
        larger = {
            name: replace(self.samples[name], products=self.samples[name].products / factor)
            for name, factor in factors.items()
        }
        return replace(self, samples={**self.samples, **larger})


def smoothed(histogram: Histogram) -> Histogram:
    """With each noisy variation replaced by the plainest polynomial in the bin number that fits it.

    One whose shape is only noise becomes a change of the rate.
    """
    filled = histogram.expected > 0
    nominal, varied = histogram.expected[filled], dict(histogram.varied)
    place = np.linspace(-1, 1, len(histogram))[filled]
    for nuisance, variances in histogram.noise.items():
        varied[nuisance] = np.array(varied[nuisance])
        for template, variance in zip(varied[nuisance], variances, strict=True):
            if not variance[filled].any():
                continue
            # Where no event happened to move, one could have.
            least = histogram.products.diagonal()[filled] / np.maximum(histogram.events[filled], 1)
            errors = np.sqrt(np.maximum(variance[filled], least)) / nominal
            change = template[filled] / nominal - 1
            for terms in range(1, len(nominal)):
                curve = np.polynomial.Legendre.fit(place, change, terms - 1, w=1 / errors)(place)
                if chdtrc(len(nominal) - terms, (((change - curve) / errors) ** 2).sum()) > NOISE_P:
                    template[filled] = nominal * np.maximum(1 + curve, 0)
                    break
    return replace(histogram, varied=varied, noise={})


def workspace(
    templates: Templates,
    uncertainties: Uncertainties = "all",
    data: np.ndarray | None = None,
    largest_strength: float = 10,
) -> dict[str, Any]:
    """In pyhf's JSON. With no `data`, its observations are the expected background."""
    samples = [
        {
            "name": name,
            "data": histogram.expected.tolist(),
            "modifiers": [
                dict(zip(("name", "type", "data"), modifier, strict=True))
                for modifier in _modifiers(templates, name, uncertainties)
            ],
        }
        for name, histogram in templates.samples.items()
    ]
    used = {modifier["name"] for sample in samples for modifier in sample["modifiers"]}
    bounds = {STRENGTH: largest_strength} | dict.fromkeys(templates.floating, LARGEST_FLOATING_FACTOR)
    free = [
        {"name": name, "bounds": [[0, most]], "inits": [1]} for name, most in bounds.items() if name in used
    ]
    observed = templates.background.expected if data is None else data
    return {
        "version": "1.0.0",
        "channels": [{"name": "bins", "samples": samples}],
        "observations": [{"name": "bins", "data": observed.tolist()}],
        "measurements": [{"name": "search", "config": {"poi": STRENGTH, "parameters": free}}],
    }


def _modifiers(
    templates: Templates, name: str, uncertainties: Uncertainties
) -> Iterator[tuple[str, str, Any]]:
    histogram, is_signal = templates.samples[name], name in templates.signals
    factors = [STRENGTH] if is_signal else [key for key, names in templates.floating.items() if name in names]
    yield from ((factor, "normfactor", None) for factor in factors)
    if uncertainties == "all":
        yield (
            SIGNAL_STATISTICS if is_signal else BACKGROUND_STATISTICS,
            "staterror",
            histogram.errors.tolist(),
        )
    if uncertainties == "statistical":
        return
    if size := templates.normalisations[name]:
        yield f"normalisation_{name}", "normsys", {"hi": 1 + size, "lo": 1 / (1 + size)}
    nominal, total = histogram.expected, histogram.expected.sum()
    for nuisance, varied in histogram.varied.items():
        # The rate is set apart and made log-normal, so that no pull takes a sample below 0.
        totals = varied.sum(axis=1)
        rates = totals / total if total > 0 and (totals > 0).all() else np.ones(2)
        shapes = varied / rates[:, None]
        if np.abs(rates - 1).max() > NEGLIGIBLE:
            yield nuisance, "normsys", {"hi": float(rates[0]), "lo": float(rates[1])}
        if (np.abs(shapes - nominal) > NEGLIGIBLE * np.abs(nominal)).any():
            yield nuisance, "histosys", {"hi_data": shapes[0].tolist(), "lo_data": shapes[1].tolist()}
