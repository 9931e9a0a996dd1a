"""The paper's way of counting, its names for the clusters, and the walk from its yields to ours."""

from typing import TYPE_CHECKING

from hepsom.analysis.cut_and_count import Counting, CutAndCount, in_region
from hepsom.analysis.yields import Yields, product, share
from hepsom.config.analysis import Multiplicity, Tagging
from hepsom.config.card import Card, load_card
from hepsom.paper import published
from hepsom.results.analysis import Results, SampleResult, Step
from hepsom.results.estimates import Count, Estimate, scaled
from hepsom.stats.histogram import BinContent

if TYPE_CHECKING:
    from hepsom.analysis.analyse import Analyser

FITTED_TAGGER = "table3"
FITTED_NOTE = "The table3 tagger is fitted to the paper's Table 3; it is not the tagger of the paper's text."


def other_taggings(card: Card) -> dict[str, Tagging]:
    """The walk starts from the tagger that is fitted to the paper."""
    tagging = card.tagging
    if published.applies_to(card) and tagging.tagger != FITTED_TAGGER and FITTED_TAGGER in tagging.taggers:
        return {FITTED_TAGGER: tagging.model_copy(update={"tagger": FITTED_TAGGER})}
    return {}


def with_paper_records(results: Results, analyser: "Analyser") -> Results:
    card, clustering = analyser.card, analyser.clustering
    assert clustering
    if results.tagger == FITTED_TAGGER:
        is_own = card.tagging.taggers[FITTED_TAGGER] == load_card("paper").tagging.taggers[FITTED_TAGGER]
        label = FITTED_TAGGER if is_own else f"{FITTED_TAGGER} (modified)"
        results = results.model_copy(update={"tagger": label, "notes": [*results.notes, FITTED_NOTE]})
    if not published.applies_to(card):
        return results
    # The paper's clusters C-1 to C-7 are the analysis' tag classes, in their order.
    names = [
        None if tag_class is None else published.CLUSTERS[tag_class] for tag_class in clustering.tag_classes
    ]
    clusters = [
        cluster.model_copy(update={"paper_name": name})
        for cluster, name in zip(results.map.clusters, names, strict=True)
    ]
    counting, headline = CutAndCount(card, analyser.yields), results.headline_region
    regions = {
        name: region.model_copy(
            update={"paper_convention": counting.totals(_as_in_paper(name), with_factorised=False)}
        )
        for name, region in results.regions.items()
    }
    return results.model_copy(
        update={
            "map": results.map.model_copy(update={"clusters": clusters}),
            "samples": {name: _sample(own, name, analyser, names) for name, own in results.samples.items()},
            "regions": regions,
            "walk": _walk(counting, results, headline) if headline else [],
            "comparable_with_paper": _is_paper_search(card, list(regions)),
        }
    )


def _multiplicity(sample: Yields) -> Multiplicity:
    built_in = Multiplicity(
        lepton_flavours=sample.sample.lepton_flavours, assignments=sample.sample.assignments
    )
    return sample.card.analysis.included.get(sample.manifest.sample, built_in)


def _once(sample: Yields) -> float:
    """The factor that leaves one lepton flavour and one assignment of ttbar's hadronic top."""
    return 1 / _multiplicity(sample).lepton_flavours / _multiplicity(sample).assignments


def _events(sample: Yields, content: BinContent) -> Count:
    """The paper's equation 5, in which every produced event counts as preselected."""
    if sample.factorised:
        return Count(reason="too few of its events pass the preselection")
    return product(share(content, sample.counts.preselected), scaled(sample.produced, _once(sample)))


def _as_in_paper(region: str, tagging: str = "total") -> Counting:
    return lambda sample: _events(sample, sample.in_region(region, tagging))


def _sample(result: SampleResult, name: str, analyser: "Analyser", names: list[str | None]) -> SampleResult:
    assert analyser.clustering
    sample, matched = analyser.yields[name], [cluster for cluster in published.CLUSTERS if cluster in names]
    by_cluster = analyser.projected[name].sums["projection"].merged(analyser.clustering.node_cluster - 1)
    shares = {
        cluster: share(by_cluster.content([own == cluster for own in names]), by_cluster.content())
        for cluster in matched
    }
    regions = {}
    for region, own in result.regions.items():
        if result.blind:
            regions[region] = own
            continue
        by_class = sample.sums["regions"][region]["classes"].contents()
        events = {
            cluster: _events(sample, by_class[published.CLUSTERS.index(cluster)]) for cluster in matched
        }
        regions[region] = own.model_copy(
            update={"paper_convention": _as_in_paper(region)(sample), "paper_convention_by_cluster": events}
        )
    return result.model_copy(
        update={
            **dict(_multiplicity(sample)),
            "paper_branching_ratio": sample.sample.branching_ratio * _once(sample),
            "produced_paper_convention": scaled(sample.produced, _once(sample)),
            "projection": result.projection.model_copy(update={"paper_cluster_shares": shares}),
            "regions": regions,
        }
    )


def _walk(counting: CutAndCount, results: Results, region: str) -> list[Step]:
    """The paper's way of counting, and then one correction at a time."""
    settings, expected, as_in_paper = counting.card.analysis, in_region(region), _as_in_paper(region)

    def step(change: str, count: Counting, with_factorised: bool = False, systematic: float = 0) -> Step:
        signal = scaled(counting.sum("signal", count), settings.signal_branching)
        background = counting.sum("background", count, with_factorised)
        return Step(
            change=change,
            signal=Estimate(value=signal.value, error=signal.error, reason=signal.reason),
            background=Estimate(value=background.value, error=background.error, reason=background.reason),
            significance=counting.significance(signal, background, systematic),
        )

    def with_jet_cuts(sample: Yields) -> Count:
        jet = results.samples[sample.manifest.sample].cut_flow.jet
        return jet if jet.value is None else product(as_in_paper(sample), jet)

    def with_one_flavour(sample: Yields) -> Count:
        return scaled(expected(sample), 1 / _multiplicity(sample).lepton_flavours)

    steps, backgrounds = [], counting.with_role("background")
    if any(FITTED_TAGGER in sample.sums["regions"][region] for sample in counting.samples.values()):
        steps.append(step("The paper's convention, table3 tagger", _as_in_paper(region, FITTED_TAGGER)))
    steps += [
        step(f"The paper's convention, {results.tagger} tagger", as_in_paper),
        step("Efficiency of the jet cuts", with_jet_cuts),
        step("Efficiency of the lepton and MET cuts", lambda sample: scaled(expected(sample), _once(sample))),
    ]
    counted = [_multiplicity(sample) for sample in (counting.with_role("signal") | backgrounds).values()]
    if any(sample.assignments > 1 for sample in counted):
        steps.append(step("Both assignments of ttbar's hadronic top", with_one_flavour))
    if any(sample.lepton_flavours > 1 for sample in counted):
        steps.append(step("Electrons as well as muons", expected))
    if names := [
        name for name, own in backgrounds.items() if own.factorised and own.counts.preselected.events
    ]:
        steps.append(step(f"Estimate of {', '.join(names)}", expected, with_factorised=True))
    systematic = settings.background_systematic
    return [*steps, step(f"{systematic * 100:g}% systematic on the background", expected, True, systematic)]


def _is_paper_search(card: Card, regions: list[str]) -> bool:
    """Whether the cuts, luminosity and roles are the paper's, so that its numbers can stand beside ours."""
    paper = load_card("paper")

    def defining(one: Card) -> tuple:
        roles = set(one.with_role("signal")), set(one.with_role("background"))
        cuts = [one.analysis.regions[name] for name in regions if name in paper.analysis.regions]
        rates = one.generation.energy, one.analysis.luminosity, one.analysis.trigger_efficiency
        return roles, cuts, rates, one.jets, one.preselection

    return defining(card) == defining(paper) and all(
        card.sample(name).process in ("tw", "ttbar") or name in card.analysis.included
        for name in (published.SIGNALS | published.BACKGROUNDS) - {"qcd"}
    )
