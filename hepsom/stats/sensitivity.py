"""From the templates of a likelihood to the records of what it can find or exclude."""

import math

from hepsom.config.card import Card
from hepsom.results.estimates import Count, Estimate
from hepsom.stats.binning import signal_over_root_background
from hepsom.stats.histogram import HEAVY_FLAVOUR, Spectrum
from hepsom.stats.likelihood import Fit, Templates
from hepsom.stats.likelihood_results import Bin, MethodResult, Reach, Sensitivity


def method_result(templates: Templates, reference: Estimate, card: Card) -> MethodResult:
    least = card.likelihood.min_effective_events
    if templates.background.effective_events.min() < least:
        return MethodResult(reason=f"the background rests on fewer than {least:g} effective events")
    if templates.signal.total_effective_events < card.analysis.min_effective_events:
        return MethodResult(
            reason=f"the signal rests on fewer than {card.analysis.min_effective_events:g} effective events"
        )
    value, error = signal_over_root_background(templates.signal, templates.background)
    gain = Estimate(reason=reference.reason)
    if reference.value:
        spread = math.hypot(error / value, (reference.error or 0) / reference.value)
        gain = Estimate(value=value / reference.value, error=value / reference.value * spread)
    return MethodResult(
        bins=[_bin(templates, index, card) for index in range(len(templates.signal.expected))],
        signal_over_root_background=Estimate(value=value, error=error),
        gain=gain,
        statistical=_sensitivity(templates, card, systematics=False),
        with_systematics=_sensitivity(templates, card, systematics=True),
    )


def by_luminosity(templates: Templates, card: Card) -> list[Reach]:
    found = []
    for luminosity in sorted({*card.likelihood.luminosities, card.analysis.luminosity}):
        scaled = templates.scaled(luminosity / card.analysis.luminosity)
        found.append(
            Reach(
                luminosity=luminosity,
                least_background=scaled.background.expected.min(),
                statistical=_sensitivity(scaled, card, systematics=False),
                with_systematics=_sensitivity(scaled, card, systematics=True),
            )
        )
    return found


def _sensitivity(templates: Templates, card: Card, *, systematics: bool) -> Sensitivity:
    fit, branching = Fit(templates, systematics=systematics), card.analysis.signal_branching
    value, error = fit.significance()
    significance, limits = Estimate(value=value, error=error), fit.limits()
    if limits is None:
        return Sensitivity(
            significance=significance, limit=Estimate(reason="the uncertainties allow any rate")
        )
    bands, error = limits[0] * branching, limits[1] * branching
    return Sensitivity(
        significance=significance, limit=Estimate(value=bands[2], error=error), bands=bands.tolist()
    )


def _bin(templates: Templates, index: int, card: Card) -> Bin:
    def count(spectrum: Spectrum) -> Count:
        return Count(
            value=spectrum.expected[index],
            error=spectrum.errors[index],
            effective_events=spectrum.effective_events[index],
        )

    background, heavy = templates.background, None
    if HEAVY_FLAVOUR in background.varied:
        up, down = background.varied[HEAVY_FLAVOUR][:, index]
        heavy = (up - down) / (2 * card.systematics.heavy_flavour) / background.expected[index]
    return Bin(
        signal=count(templates.signal),
        background=count(background),
        samples={name: count(spectrum) for name, spectrum in templates.samples.items()},
        heavy_flavour_share=heavy,
    )
