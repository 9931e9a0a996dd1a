"""The data: how they compare with the background, and the fit to them."""

from typing import TYPE_CHECKING

import numpy as np

from hepsom.report.drawing import MAX_PANELS, Drawing, literal, new_panels, show_map, stack, variable_label
from hepsom.report.findings import Findings
from hepsom.report.table import Table, plain, with_error
from hepsom.results.analysis import FitToData, Observed, Results, Spectrum, Yield
from hepsom.results.estimates import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POOR_FIT, LARGE_PULL, RANKED = 0.01, 2, 15


def shown_fit(results: Results) -> FitToData | None:
    fit = results.likelihood
    return (fit.observed or fit.visible_fit) if fit else None


def sentences(findings: Findings) -> list[str]:
    results = findings.results
    fit, said = shown_fit(results), []
    if isinstance(fit, Observed):
        unit = f" times that at {findings.at()}" if findings.card.analysis.signal_branching != 1 else ""
        expected = f" ({plain(fit.bands[2])} expected)" if fit.bands else ""
        said.append(
            f"Observed: a strength of {_strength(fit)}{unit}, and "
            f"{fit.significance.value:.2f} sigma. 95% limit on {findings.parameter}: "
            f"{with_error(fit.limit) if fit.limit.value is None else plain(fit.limit.value)}{expected}."
        )
    elif any(sample.blind for sample in results.samples.values()):
        said.append("The data are blinded where a signal is expected. `hepsom analyse --unblind` fits them.")
        if results.likelihood and results.likelihood.methods and results.data and not fit:
            said.append("Every bin holds too much signal to be shown; see likelihood.blind_above.")
    if fit:
        said.append(_quality(fit))
    return said


def _strength(fit: Observed) -> str:
    best, (low, high) = fit.strength.value or 0, fit.strength_interval
    return f"{plain(best)} (68%: {plain(low)} to {'any' if high is None else plain(high)})"


def _quality(fit: FitToData) -> str:
    p, count = fit.goodness_of_fit_p, len(fit.bins)
    what = "The fit" if isinstance(fit, Observed) else "The background's fit to the visible data"
    what += f", in {count} bin{'s' * (count > 1)},"
    said = (
        f"{what} has no freedom left to test it."
        if p is None
        else f"{what} has a goodness-of-fit p-value of {plain(p, 2)}."
    )
    if p is not None and p < POOR_FIT:
        said += " The model does not describe the data: mend it, or add the systematics that it lacks."
    pulled = [one.name for one in fit.parameters if not one.is_free and abs(one.value) > LARGE_PULL]
    return said + (f" Pulled by over {LARGE_PULL} sigma: {', '.join(pulled[:RANKED])}." if pulled else "")


def yields(findings: Findings) -> Table:
    results = findings.results
    fit = shown_fit(results)
    names = list(fit.bins[0].prefit.samples) if fit else []
    table = Table(
        "Yields before and after the fit",
        f"Events. Before the fit the signal is at {findings.at()}. The error of B holds every uncertainty.",
        ["Bin", "Fit", "Data", "B", *(results.samples[name].label for name in names)],
    )
    for number, entry in enumerate(fit.bins if fit else (), start=1):
        for stage, own in (("before", entry.prefit), ("after", entry.postfit)):
            total = Estimate(value=sum(_backgrounds(results, own).values()), error=own.background_error)
            table.add(number, stage, entry.data, total, *own.samples.values())
    return table


def parameters(findings: Findings) -> Table:
    fit = shown_fit(findings.results)
    has_impacts = isinstance(fit, Observed)
    table = Table(
        "Pulls and impacts" if has_impacts else "Pulls",
        "A nuisance's pull is in its own standard deviations, and a floating background has its factor. "
        "simulation[n] is the background's MC statistics in bin n + 1."
        + " An impact is the change of the strength with the parameter held one fitted error away."
        * has_impacts,
        ["Parameter", "Fitted", *(["Impact, up", "Impact, down"] if has_impacts else [])],
    )
    for one in fit.parameters if fit else ():
        table.add(one.name, Estimate(value=one.value, error=one.error), *(one.impact or ()))
    return table


def fitted_bins(findings: Findings) -> Drawing:
    results = findings.results
    if not (fit := shown_fit(results)):
        return None
    figure, panels = _ratio_panels(2, 2, (5.8, 5))
    edges, data = np.arange(len(fit.bins) + 1) + 0.5, [entry.data for entry in fit.bins]
    stages = {"Before the fit": "prefit", "After the fit": "postfit"}
    for (top, bottom), (title, stage) in zip(panels, stages.items(), strict=True):
        own = [getattr(entry, stage) for entry in fit.bins]
        backgrounds = {name: [one.samples[name] for one in own] for name in _backgrounds(results, own[0])}
        errors = [one.background_error for one in own]
        total = _compare(
            top,
            bottom,
            results,
            Spectrum(edges=edges.tolist(), data=data, backgrounds=backgrounds, error=errors),
        )
        if (
            signal := np.array([sum(one.samples.values()) for one in own]) - total
        ).max() > 1e-9 * total.max():
            top.stairs(total + signal, edges, baseline=None, color="C3", linewidth=1.5, label="With signal")
            bottom.stairs(1 + signal / total, edges, baseline=None, color="C3", linewidth=1.5)
        top.set(title=title)
        bottom.set(xlabel="Bin", xticks=edges[:-1] + 0.5)
    panels[0][0].legend(ncols=2, fontsize=9)
    return figure, f"The data in the likelihood's {'' if results.unblinded else 'visible '}bins."


def ranking(findings: Findings) -> Drawing:
    if not (fit := shown_fit(findings.results)) or not (shown := fit.parameters[:RANKED][::-1]):
        return None
    has_impacts, rows = isinstance(fit, Observed), np.arange(len(shown))
    figure, panels = new_panels(1 + has_impacts, 2, (5.8, 1.5 + 0.28 * len(shown)))
    panels[0].axvspan(-1, 1, color="0.9")
    panels[0].errorbar([one.value for one in shown], rows, xerr=[one.error for one in shown], fmt="ko", ms=4)
    panels[0].set(xlabel="Pull, or floating factor")
    panels[0].set_yticks(rows, [literal(one.name) for one in shown])
    for axes in panels[1:]:
        for side, label in enumerate(("Parameter up", "Parameter down")):
            axes.barh(rows, [one.impact[side] for one in shown if one.impact], color=f"C{side}", label=label)
        axes.set(xlabel="Change of the strength", yticks=[])
        axes.legend(fontsize=9, loc="lower right")
    for axes in panels:
        axes.set(ylim=(-0.7, len(shown) - 0.3))
        axes.tick_params(axis="y", which="minor", left=False, right=False)
    return figure, f"The parameters with the largest {'impacts' if has_impacts else 'pulls'}."


def features(findings: Findings) -> Drawing:
    results = findings.results
    if not results.data or not any(results.data.clusters.data):
        return None
    spectra = list(results.data.variables.items())[:MAX_PANELS]
    figure, panels = _ratio_panels(len(spectra), 3, (4.4, 4.2))
    for (top, bottom), (name, spectrum) in zip(panels, spectra, strict=True):
        _compare(top, bottom, results, spectrum)
        bottom.set(xlabel=variable_label(name))
    panels[0][0].legend(ncols=2, fontsize=8)
    return figure, f"{_compared(results)} The end bins hold all beyond them."


def on_the_map(findings: Findings) -> Drawing:
    results = findings.results
    if not results.data or not any(results.data.clusters.data):
        return None
    figure, ((top, bottom), (right, spare)) = _ratio_panels(2, 2, (5.8, 5))
    by_cluster = len(results.map.clusters) > 2
    _compare(top, bottom, results, results.data.clusters if by_cluster else results.data.blocks)
    bottom.set(xlabel="Cluster" if by_cluster else "Square, along the rows")
    bottom.locator_params(axis="x", integer=True, min_n_ticks=1)
    top.legend(ncols=2, fontsize=9)
    place = right.get_subplotspec().get_topmost_subplotspec()  # type: ignore[union-attr]
    right.remove()
    spare.remove()
    blocks, side, (rows, columns) = results.data.blocks, results.data.block_side, results.map.shape
    expected = np.sum(list(blocks.backgrounds.values()), axis=0)
    width = np.sqrt(np.maximum(expected, 1) + np.square(blocks.error))
    residual = np.where(
        (expected > 0) | (np.array(blocks.data) > 0), (blocks.data - expected) / width, np.nan
    )
    grid = np.kron(residual.reshape(-(-rows // side), -1), np.ones((side, side)))[:rows, :columns]
    image = show_map(figure.add_subplot(place), grid, "", cmap="RdBu_r", vmin=-4, vmax=4)
    figure.colorbar(image, label="(Data - background) / error")
    return (
        figure,
        f"{_compared(results)} A square has {side} x {side} nodes.",
    )


def _compared(results: Results) -> str:
    return (
        f"The {'' if results.unblinded else 'visible '}data against the stacked backgrounds, before any fit. "
        "The band holds the MC statistics and the systematics."
    )


def _backgrounds(results: Results, own: Yield) -> dict[str, float]:
    return {
        name: events for name, events in own.samples.items() if results.samples[name].role == "background"
    }


def _ratio_panels(
    count: int, across: int, size: tuple[float, float]
) -> tuple["Figure", list[tuple["Axes", "Axes"]]]:
    figure, places = new_panels(count, across, size)
    panels = []
    for axes in places:
        parts = axes.get_subplotspec().subgridspec(2, 1, height_ratios=(3, 1), hspace=0)  # type: ignore[union-attr]
        axes.remove()
        top = figure.add_subplot(parts[0])
        top.tick_params(labelbottom=False)
        panels.append((top, figure.add_subplot(parts[1], sharex=top)))
    return figure, panels


def _compare(top: "Axes", bottom: "Axes", results: Results, spectrum: Spectrum) -> np.ndarray:
    """Gives the total background."""
    from scipy.special import gammaincinv

    edges, data, error = np.array(spectrum.edges), np.array(spectrum.data), np.array(spectrum.error)
    total, centres = np.sum(list(spectrum.backgrounds.values()), axis=0), (edges[1:] + edges[:-1]) / 2
    stack(top, results, spectrum.backgrounds, edges)
    # Garwood's 68% interval.
    bars = np.array([data - np.nan_to_num(gammaincinv(data, 0.1587)), gammaincinv(data + 1, 0.8413) - data])
    unit = np.where(total > 0, total, np.nan)
    for axes, scale in ((top, np.ones(len(data))), (bottom, unit)):
        band = np.nan_to_num([(total + error) / scale, (total - error) / scale], nan=1)
        axes.stairs(band[0], edges, baseline=band[1], fill=True, color="0.3", alpha=0.3, label="Uncertainty")
        axes.errorbar(centres, data / scale, bars / scale, fmt="ko", ms=3, linewidth=1, label="Data")
    least = total[total > 0].min() if (total > 0).any() else 1
    top.set(yscale="log", ylabel="Events", ylim=(max(least / 3, 0.05), 30 * max(total.max(), data.max(), 1)))
    off = np.nan_to_num((data - total) / unit)
    reach = 1.3 * max(np.abs(off).max(), np.nan_to_num(error / unit).max(), 0.02)
    bottom.axhline(1, color="0.4", linewidth=0.8)
    bottom.set(ylabel="Data / B", ylim=(max(1 - reach, 0), 1 + min(reach, 4)), xlim=edges[[0, -1]])
    return total


FIGURES = {"data_bins": fitted_bins, "data_pulls": ranking, "data_features": features, "data_map": on_the_map}
TABLES = {"data_yields": yields, "data_parameters": parameters}
