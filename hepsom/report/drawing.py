"""What the report's figures share: the style, panels, and pictures of a map."""

import io
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hepsom.report.findings import Findings
from hepsom.results.analysis import MapResult, Results
from hepsom.variables import VARIABLES

if TYPE_CHECKING:  # the terminal's summary draws nothing, so matplotlib is loaded by whatever draws
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 40
SIZES = {"font.size": 12, "axes.labelsize": 13, "axes.titlesize": 13, "legend.fontsize": 11}
TICKS = {f"{axis}tick.{key}": size for axis in "xy" for key, size in (("major.size", 6), ("minor.size", 3))}
LABELS = {f"{axis}tick.labelsize": 11 for axis in "xy"}


@dataclass(frozen=True)
class Picture:
    caption: str
    png: bytes
    pdf: bytes


Drawing = tuple["Figure", str] | None


def draw(figure_of: Callable[[Findings], Drawing], findings: Findings) -> Picture | None:
    """One figure in the field's style. None if the results hold nothing for it."""
    import matplotlib
    import mplhep

    style: dict[Any, Any] = (
        mplhep.style.CMS | SIZES | TICKS | LABELS | {"axes.linewidth": 1, "pdf.fonttype": 42}
    )
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawing = figure_of(findings)
        if drawing is None:
            return None
        figure, caption = drawing
        stamp = f"hepsom, tagger: {findings.results.tagger}"
        figure.text(0.995, 0.005, literal(stamp), ha="right", va="bottom", fontsize=8, color="0.4")
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=110)
        figure.set_layout_engine("none")  # laying out is most of the cost, and once is enough
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(caption, png.getvalue(), pdf.getvalue())


def new_panels(
    count: int, across: int, size: tuple[float, float], margin: float = 0
) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure(figsize=(size[0] * across + margin, size[1] * down + 0.2))
    figure.set_layout_engine("constrained", rect=(0, 0.025, 1, 0.975))
    grid = figure.add_gridspec(down, across)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def stack(axes: "Axes", results: Results, events: Mapping[str, Sequence[float]], edges: np.ndarray) -> None:
    """Samples on top of each other, the smallest lowest."""
    import matplotlib

    names, below = sorted(events, key=lambda name: sum(events[name])), np.zeros(len(edges) - 1)
    for index, name in enumerate(names):
        above, colour = below + np.maximum(events[name], 0), (2 * (len(names) - index) - 1) % 20
        label = literal(results.samples[name].label)
        axes.stairs(
            above, edges, baseline=below, fill=True, color=matplotlib.colormaps["tab20"](colour), label=label
        )
        below = above


def expected_bands(axes: "Axes", values: Sequence[float], bands: np.ndarray) -> None:
    """`bands` are the limits at -2 to +2 sigma, of shape (5, values)."""
    axes.fill_between(values, bands[0], bands[4], color="#f5bb54", label="±2 sigma expected")
    axes.fill_between(values, bands[1], bands[3], color="#8fbf6b", label="±1 sigma expected")


def on_map(som: MapResult, values: Sequence[float]) -> np.ndarray:
    """A list over nodes in the map's shape, with NaN where a growing map has no node."""
    grid = np.array(values, dtype=float).ravel()
    grid[som.unborn_nodes] = np.nan
    return grid.reshape(som.shape)


def show_map(axes: "Axes", grid: np.ndarray, title: str, ticks: bool = True, **colours: Any) -> Any:
    image = axes.imshow(grid, origin="lower", interpolation="none", **colours)
    axes.set_title(title)
    axes.minorticks_off()
    if ticks:
        axes.set(xlabel="Column", ylabel="Row")
        axes.locator_params(integer=True)
    else:
        axes.set(xticks=[], yticks=[])
    return image


def outline(axes: "Axes", numbers: np.ndarray, colour: str) -> None:
    """Lines between the nodes whose numbers differ."""
    from matplotlib.collections import LineCollection

    numbers = np.nan_to_num(numbers.astype(float))
    upright = [[(x + 0.5, y - 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(numbers, axis=1))]
    level = [[(x - 0.5, y + 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(numbers, axis=0))]
    axes.add_collection(
        LineCollection(upright + level, colors=colour, linewidths=0.7, capstyle="projecting"), autolim=False
    )


def literal(text: str) -> str:
    """A user's text, which matplotlib must neither read as a formula nor hide for a leading underscore."""
    return re.sub("^_", " _", text[:60].replace("$", r"\$").replace("->", "\N{RIGHTWARDS ARROW}"))


def variable_label(name: str) -> str:
    return VARIABLES[name].label if name in VARIABLES else literal(name)
