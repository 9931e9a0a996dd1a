"""Kolmogorov-Smirnov distances and overlays of pairs of weighted distributions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import kstwobign

PANELS_A_ROW = 6


@dataclass(frozen=True)
class Weighted:
    values: np.ndarray
    weights: np.ndarray

    @staticmethod
    def unit(values: np.ndarray) -> "Weighted":
        return Weighted(values, np.ones(len(values)))

    @property
    def effective_size(self) -> float:
        return self.weights.sum() ** 2 / (self.weights**2).sum()

    def share_up_to(self, points: np.ndarray) -> np.ndarray:
        order = np.argsort(self.values)
        running = np.append(0, np.cumsum(self.weights[order])) / self.weights.sum()
        return running[np.searchsorted(self.values[order], points, side="right")]


Pairs = dict[str, dict[str, tuple[Weighted, Weighted]]]  # by sample, then by variable


def ks_test(one: Weighted, two: Weighted) -> tuple[float, float]:
    """The distance, and its p-value for independent samples of these effective sizes."""
    points = np.concatenate([one.values, two.values])
    distance = np.abs(one.share_up_to(points) - two.share_up_to(points)).max()
    return distance, kstwobign.sf(distance / np.sqrt(1 / one.effective_size + 1 / two.effective_size))


def markdown_table(pairs: Pairs) -> str:
    lines = ["| KS distance (p) | " + " | ".join(pairs) + " |", "|---" * (len(pairs) + 1) + "|"]
    for variable in next(iter(pairs.values())):
        cells = ("{:.3f} ({:.2f})".format(*ks_test(*sample[variable])) for sample in pairs.values())
        lines.append(f"| {variable} | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def draw_overlays(pairs: Pairs, labels: tuple[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    variables = list(next(iter(pairs.values())))
    columns = PANELS_A_ROW if len(variables) > 8 else 4
    rows = -(-len(variables) // columns)
    figure = Figure(figsize=(2.7 * columns, 2.1 * rows + 0.5), layout="constrained")
    axes = figure.subplots(rows, columns).ravel()
    for axis, variable in zip(axes, variables, strict=False):
        values = np.concatenate([side.values for sample in pairs.values() for side in sample[variable]])
        low, high = np.quantile(values, [0.001, 0.995])
        counts = (values == values.round()).all()
        edges = np.arange(low - 0.5, high + 1) if counts else np.linspace(low, high, 26)
        for colour, (name, sample) in enumerate(pairs.items()):
            for label, side in zip(labels, sample[variable], strict=True):
                weights = side.weights / side.weights.sum()
                share, squares = (
                    np.histogram(side.values, edges, weights=w)[0] for w in (weights, weights**2)
                )
                style = {"color": f"C{colour}", "label": f"{name}, {label}"}
                if label == labels[0]:
                    axis.errorbar(
                        (edges[1:] + edges[:-1]) / 2, share, squares**0.5, fmt=".", ms=4, lw=0.8, **style
                    )
                else:
                    axis.stairs(share, edges, **style)
        # An absent subjet's features are 0, and that bin would flatten the rest.
        axis.set(xlabel=variable, yscale="log" if (values == 0).mean() > 0.1 and not counts else "linear")
    for axis in axes[len(variables) :]:
        axis.set_visible(False)
    figure.supylabel("Share in each bin")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=min(2 * len(pairs), 6)
    )
    figure.savefig(path, dpi=80)
