"""The result in a few sentences, for the terminal and the top of the report."""

from hepsom.paper import published as paper
from hepsom.report import likelihood as likelihood_tables
from hepsom.report.cut_and_count import bounded_samples, has_paper_samples
from hepsom.report.numbers import limit, percent, plain, times, with_error
from hepsom.results.analysis import Results
from hepsom.results.estimates import Estimate


def summarise(results: Results) -> str:
    found = results.map
    lines = [
        headline(results),
        *(f"  {sentence}" for sentence in account(results)),
        *likelihood_tables.sentences(results)[:1],
        f"Map: {found.shape[0]} x {found.shape[1]} nodes, {sum(found.training_jets.values()):,} training "
        f"jets, {len(found.clusters)} clusters. Tagger: {results.tagger}.",
        *(f"Note: {note}" for note in results.notes),
    ]
    return "\n".join(lines)


def headline(results: Results) -> str:
    if results.headline_region is None:
        return "No significance: there is no signal region."
    z = results.regions[results.headline_region].expected.significances[0]
    where = f"{results.headline_region} at BR = {percent(z.branching)} and {results.luminosity:g}/fb"
    if z.statistical.value is None:
        return f"{where}: no significance, because {z.statistical.reason}."
    systematic = f"{percent(results.background_systematic)} background systematic"
    return f"{where}: {_sigma(z.statistical)}, or {_sigma(z.with_systematic)} with a {systematic}."


def account(results: Results) -> list[str]:
    """What the headline rests on, what its background holds and lacks, and the paper's convention."""
    name = results.headline_region
    if name is None:
        return []
    region, sentences = results.regions[name], []
    z = region.expected.significances[0]
    signal, background = times(region.expected.signal, z.branching), region.expected.background
    if signal.value is not None and background.value is not None:
        sentences.append(
            f"S = {with_error(signal)} and B = {with_error(background)} events with every efficiency; "
            "the errors are the simulation's."
        )
    sentences += _background(results, name)
    if z.with_bounds.value is not None:
        sentences.append(f"At that limit the significance would be {_sigma(z.with_bounds)}.")
    as_in_paper = region.paper_convention.significances[0].statistical
    if as_in_paper.value is not None and has_paper_samples(results):
        sentence = f"In the paper's convention, which omits the selection efficiency: {_sigma(as_in_paper)}"
        if results.comparable_with_paper and name in paper.TOTALS and z.branching in paper.TOTALS[name][2]:
            sentence += f" (published: {paper.TOTALS[name][2][z.branching]:g})"
        sentences.append(sentence + ".")
    return sentences


def _background(results: Results, region: str) -> list[str]:
    held = [
        name
        for name, sample in results.samples.items()
        if sample.role == "background" and (sample.regions[region].expected.value or not sample.factorised)
    ]
    lacking = "; W + jets and ttH are not simulated" if results.comparable_with_paper else ""
    sentences = [f"B holds {', '.join(held)} and nothing else{lacking}."] if held else []
    for name, sample in bounded_samples(results).items():
        ours, passing = sample.regions[region], sample.cut_flow.met.events
        seen = f"{passing or 'none'} of its {sample.cut_flow.jet.events:,} jets passed the preselection"
        if passing and not ours.share.events:
            seen += ", and none the region's cuts"
        state = f"adds {with_error(ours.expected)} events to B" if ours.expected.value else "is not in B"
        allowed = (
            f", which allows up to {plain(limit(ours.bounds.independent_jet))} events (95%)"
            if ours.bounds
            else ""
        )
        sentences.append(f"{name} {state}: {seen}{allowed}.")
    return sentences


def _sigma(z: Estimate) -> str:
    return f"{with_error(z)} sigma"
