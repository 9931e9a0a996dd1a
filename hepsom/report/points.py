"""Signals at several points: a table of the hypotheses, and their limits against a parameter."""

import numpy as np

from hepsom.config.card import Hypothesis
from hepsom.report.drawing import MAX_PANELS, Drawing, expected_bands, literal, new_panels
from hepsom.report.findings import Findings
from hepsom.report.likelihood import sensitivity_cells
from hepsom.report.table import Cell, Table
from hepsom.results.analysis import PointResult
from hepsom.results.estimates import Estimate


def points(findings: Findings) -> Table:
    results, region = findings.results, findings.results.headline_region
    observed = ["Observed limit", "Observed Z"] if results.unblinded else []
    table = Table(
        "Signal points",
        f"Each is a hypothesis of its own, with its own bins. Z is at {findings.at()}, and the limits are on "
        f"{findings.parameter}; times the cross section, they are in fb. No significance allows for the "
        "number of points.",
        [
            *("Point", "Cross section, fb", *([f"Z, {region} cuts"] if region else [])),
            *("Z, stat. only", "Z, + syst.", "Z, + MC stat.", "Expected limit", *observed),
        ],
    )
    for point in results.points:
        cells: list[Cell] = [Hypothesis(point.point, point.samples).label, point.cross_section_fb]
        cells += [point.regions[region].significances[0].statistical] if region else []
        if (fit := point.likelihood) and not fit.reason:
            expected = sensitivity_cells(fit.methods[fit.method])
            cells += [*expected[:3], expected[-1]]
            cells += [fit.observed.limit, fit.observed.significance] if fit.observed else []
        table.add(
            *cells, *[Estimate(reason=fit.reason) if fit else None] * (len(table.headings) - len(cells))
        )
    return table


def limits(findings: Findings) -> Drawing:
    """Against the parameter with the most values, in a panel for each setting of the others."""
    limited = [point for point in findings.results.points if point.point and _bands(point)]
    names = dict.fromkeys(name for point in limited for name in point.point)
    if not names:
        return None
    name = max(names, key=lambda name: len({point.point.get(name) for point in limited}))
    curves: dict[str, list[PointResult]] = {}
    for point in sorted((point for point in limited if name in point.point), key=lambda one: one.point[name]):
        others = {key: value for key, value in sorted(point.point.items()) if key != name}
        curves.setdefault(Hypothesis(others, []).label if others else "", []).append(point)
    figure, panels = new_panels(min(len(curves), MAX_PANELS), 2, (6.4, 4.6))
    for axes, (title, curve) in zip(panels, curves.items(), strict=False):
        values, bands = [point.point[name] for point in curve], np.array(list(map(_bands, curve))).T
        expected_bands(axes, values, bands)
        axes.plot(values, bands[2], "ko--", ms=4, mfc="white", label="Expected")
        observed = [point.likelihood and point.likelihood.observed for point in curve]
        if any(observed):
            axes.plot(
                values,
                np.array([fit and fit.limit.value for fit in observed], float),
                "ko-",
                ms=4,
                label="Observed",
            )
        axes.set(title=literal(title), xlabel=literal(name), yscale="log")
        axes.set(ylabel=literal(f"Limit on {findings.parameter}"), ylim=(None, axes.get_ylim()[1] * 2))
    panels[0].legend(ncols=2, fontsize=9)
    return figure, f"The 95% CLs limit at {findings.results.luminosity:g}/fb, with every uncertainty."


def _bands(point: PointResult) -> list[float]:
    fit = point.likelihood
    if not fit or fit.reason:
        return []
    return fit.observed.bands if fit.observed else fit.methods[fit.method].with_systematics.bands


FIGURES = {"point_limits": limits}
TABLES = {"points": points}
