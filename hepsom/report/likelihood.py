"""The likelihood's results, in sentences and tables."""

from hepsom.paper import published as paper
from hepsom.report.cut_and_count import has_paper_signal
from hepsom.report.numbers import percent, with_error
from hepsom.report.table import Cell, Table
from hepsom.results.analysis import Results
from hepsom.results.estimates import Estimate
from hepsom.stats.likelihood_results import LikelihoodResult, Sensitivity

METHOD_NAMES = {
    "map": "background-trained map",
    "supervised_map": "supervised map",
    "tag_counts": "tag counts",
    "k_means": "k-means",
    "boosted_trees": "boosted trees",
    "isolation_forest": "isolation forest",
}
PROJECTION = "leading-order, fast-simulation projection"
FEW_EVENTS = 5  # in a bin, below which the asymptotic formulae are only a guide


def fitted(results: Results) -> LikelihoodResult | None:
    found = results.likelihood
    return found if found and not found.reason else None


def branching(results: Results) -> float:
    return results.provenance["card"]["analysis"]["signal_branching"]


def limited_quantity(results: Results) -> str:
    if has_paper_signal(results):
        return "BR(t -> cH)"
    return "the signal strength" if branching(results) == 1 else "the branching ratio"


def sentences(results: Results) -> list[str]:
    """The first is the headline."""
    if results.likelihood is None:
        return []
    if not (found := fitted(results)):
        return [f"Likelihood: no result, because {results.likelihood.reason}."]
    ours = found.methods[found.method]
    plainly, fully = ours.statistical, ours.with_systematics
    said = [
        f"Likelihood in {len(ours.bins)} bins of the {METHOD_NAMES[found.method]}: "
        f"{with_error(plainly.significance)} sigma, or {with_error(fully.significance)} with systematics. "
        f"Expected 95% limit on {limited_quantity(results)}: {with_error(plainly.limit)}, "
        f"or {with_error(fully.limit)} with systematics.",
        "The methods and the bins were fixed on events that enter none of these numbers. "
        "workspace.json holds the model for pyhf.",
        "The systematics are the simulation's statistics, each sample's rate and, where tags are "
        "simulated, the tagger's rates and the rate of background jets with two true b subjets. None "
        "covers the shapes of the shower or the detector, so the fit may constrain the others more than a "
        "real one could.",
    ]
    if found.cuts:
        said.append(f"Only jets with {' and '.join(found.cuts)} are fitted.")
    if few := [reach.luminosity for reach in found.luminosities if reach.least_background < FEW_EVENTS]:
        said.append(
            f"Up to {max(few):g}/fb a bin expects under {FEW_EVENTS} background events, "
            "so the asymptotic formulae are only a guide there."
        )
    if has_paper_signal(results):
        published = (
            f"{name} {seen:.1e} ({expected:.1e})" for name, (seen, expected) in paper.EXPERIMENTS.items()
        )
        said.append(f"This is a {PROJECTION}. Published limits, observed (expected): {', '.join(published)}.")
    return said


def methods(results: Results) -> Table:
    found = fitted(results)
    table = Table(
        "Ways to rank the jets",
        f"At {results.luminosity:g}/fb and BR = {percent(branching(results))}, on the same events. "
        "S/sqrt(B) adds the bins in quadrature, and the gain is over that of the cuts. Limits are the "
        f"expected 95% CLs ones on {limited_quantity(results)}.",
        ["Method", "Bins", "S/sqrt(B)", "Gain", *_SENSITIVITY],
    )
    if found and results.headline_region:
        z = results.regions[results.headline_region].expected.significances[0].statistical
        table.add(f"{results.headline_region} cuts", 1, found.reference, None, z, None, None, None)
    for method, ours in found.methods.items() if found else ():
        numbers = [
            ours.signal_over_root_background,
            ours.gain,
            *_cells(ours.statistical, ours.with_systematics),
        ]
        cells = [Estimate(reason=ours.reason)] * len(numbers) if ours.reason else numbers
        table.add(METHOD_NAMES[method], len(ours.bins), *cells)
    return table


def luminosities(results: Results) -> Table:
    found = fitted(results)
    table = Table(
        "Against luminosity",
        f"In the bins chosen for {results.luminosity:g}/fb. The last columns are the range of the limit with "
        "systematics in 68% of experiments.",
        ["Luminosity, 1/fb", *_SENSITIVITY, "From", "To"],
    )
    for reach in found.luminosities if found else ():
        band: list[Cell] = [float(f"{edge:.3g}") for edge in reach.with_systematics.bands[1::2]]
        table.add(
            reach.luminosity, *_cells(reach.statistical, reach.with_systematics), *(band or [None, None])
        )
    return table


def bins(results: Results) -> Table:
    found = fitted(results)
    ours = found.methods[found.method].bins if found else []
    backgrounds = [
        name for name in (ours[0].samples if ours else ()) if results.samples[name].role == "background"
    ]
    table = Table(
        "The bins",
        f"Events at {results.luminosity:g}/fb, the signal at BR = {percent(branching(results))}. Heavy "
        "flavour is the share of the background whose jet has two or more true b subjets.",
        [
            "Bin",
            "S",
            "B",
            "Effective events in B",
            "Heavy flavour, %",
            *(results.samples[name].label for name in backgrounds),
        ],
    )
    for number, it in enumerate(ours, start=1):
        heavy = None if it.heavy_flavour_share is None else round(100 * it.heavy_flavour_share, 1)
        counts = [
            Estimate(value=count.value, error=count.error)
            for count in (it.signal, it.background, *map(it.samples.get, backgrounds))
            if count
        ]
        table.add(number, *counts[:2], int(it.background.effective_events), heavy, *counts[2:])
    return table


def relevance(results: Results) -> Table:
    table = Table(
        "What the supervised map uses",
        "The length of one standard deviation of each feature in the map's distance, as it learned them.",
        ["Feature", "Relevance"],
    )
    if (found := fitted(results)) and (ours := found.methods.get("supervised_map")):
        for value, name in sorted(zip(ours.relevance, found.features, strict=True), reverse=True):
            table.add(name, round(value, 2))
    return table


_SENSITIVITY = ("Z", "Z, systematics", "Limit", "Limit, systematics")


def _cells(statistical: Sensitivity, with_systematics: Sensitivity) -> list[Estimate]:
    return [
        statistical.significance,
        with_systematics.significance,
        statistical.limit,
        with_systematics.limit,
    ]
