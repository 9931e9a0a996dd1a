"""A card's sample as a running generator."""

import functools
from dataclasses import fields
from pathlib import Path

from hepsom.config.card import Card
from hepsom.config.samples import Sample, Stream, TopDecay
from hepsom.config.simulation import Generation
from hepsom.generators.filters import LeptonFilter, ShowerFilter
from hepsom.generators.hooks import HardEventFeed
from hepsom.generators.pythia import Console, configured_pythia
from hepsom.generators.shower import Shower
from hepsom.generators.tops.events import HardEvents, hard_events
from hepsom.generators.tops.production import Production, TopProcess

# meMode 100 is needed: with 0, `init` succeeds and every event fails.
TO_CHARM_AND_HIGGS = ("6:oneChannel = 1 1.0 100 4 25", "25:onMode = off")
DECAY_SETTINGS: dict[TopDecay, tuple[str, ...]] = {
    "bqq": (),
    "bcs": (),
    "cbb": (*TO_CHARM_AND_HIGGS, "25:onIfMatch = 5 5"),
    "cWW": (*TO_CHARM_AND_HIGGS, "25:onIfMatch = 24 24", "24:onMode = off", "24:onIfAny = 1 2 3 4"),
    "cZZ": (*TO_CHARM_AND_HIGGS, "25:onIfMatch = 23 23", "23:onMode = off", "23:onIfAny = 1 2 3 4"),
}


def shower_process(card: Card, name: str, stream: Stream, events: int, seed: int) -> Shower:
    """Events of a built-in process, or of the sample's own Pythia settings."""
    sample, generation = card.sample(name), card.generation
    settings = pythia_settings(generation, sample)
    cuts = card.lepton_filter(name, stream)
    lepton_filter = LeptonFilter(cuts, card.detector, generation.keep_after_lepton_veto) if cuts else None
    shower_filter = None
    if card.filters_jets(name):
        shower_filter = ShowerFilter(card.jets, generation.keep_after_shower_veto, lepton_filter)
    if sample.process not in ("tw", "ttbar"):
        return Shower(settings, events, seed, shower_filter=shower_filter)

    production = _production(settings, sample.process, generation.energy, sample.min_pt)
    blocks = []
    for block in hard_events(production, sample, seed, lepton_filter):
        wanted = block.event < events
        blocks.append(HardEvents(*(getattr(block, field.name)[wanted] for field in fields(block))))
        if not wanted.all():
            break
    feed = HardEventFeed(blocks, generation.energy, production.cross_section_fb)
    return Shower(settings, events, seed, feed, shower_filter)


def shower_lhe_file(card: Card, name: str, path: Path, events: int, seed: int) -> Shower:
    """The first `events` events of a plain LHE file."""
    settings = (
        # Otherwise the decay table in the file's header would silently replace the card's decays.
        "SLHA:allowUserOverride = on",
        *pythia_settings(card.generation, card.sample(name)),
        "Beams:frameType = 4",
        f"Beams:LHEF = {path}",
    )
    return Shower(settings, events, seed)


def pythia_settings(generation: Generation, sample: Sample) -> tuple[str, ...]:
    """The user's come last, so that they win."""
    settings = [f"Beams:eCM = {generation.energy}"]
    if not generation.multiparton_interactions:
        settings.append("PartonLevel:MPI = off")
    if sample.process in ("tw", "ttbar", "dijet") and not (generation.pythia or sample.pythia):
        settings.append("Check:event = off")  # 4% of the time, spent on finding faults in untried settings
    if sample.process == "dijet":
        settings += ["HardQCD:all = on", f"PhaseSpace:pTHatMin = {sample.min_pt}"]
    # These touch only tops that the hard process leaves undecayed.
    return (*settings, *DECAY_SETTINGS[sample.top_decay], *generation.pythia, *sample.pythia)


@functools.lru_cache(maxsize=8)
def _production(settings: tuple[str, ...], process: TopProcess, energy: float, min_pt: float) -> Production:
    console = Console()
    pythia = configured_pythia(settings, console)
    with console.catching():
        return Production(pythia, process, energy, min_pt)
