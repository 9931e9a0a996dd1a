"""A card's sample as a running generator."""

import functools
import tempfile
from dataclasses import fields
from pathlib import Path

from hepsom.config.card import Card
from hepsom.config.samples import BUILT_IN, SAMPLED_TOPS, Sample, Stream, TopDecay
from hepsom.config.simulation import Generation
from hepsom.errors import ConfigError
from hepsom.generators.filters import LeptonFilter, ShowerFilter
from hepsom.generators.hooks import HardEventFeed
from hepsom.generators.matching import choose_matching
from hepsom.generators.pythia import Console, configured_pythia
from hepsom.generators.shower import LheShower, Shower
from hepsom.generators.tops.events import HardEvents, hard_events
from hepsom.generators.tops.production import Production, TopProcess
from hepsom.readers.lhe import write_slice
from hepsom.readers.survey import Slice, Survey

# For the built-in tops, whose other decays Pythia never sees.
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
        return Shower(settings, events, seed, shower_filter=shower_filter, top_decay=sample.forced_decay)

    production = _production(settings, sample.process, generation.energy, sample.min_pt)
    blocks = []
    for block in hard_events(production, sample, seed, lepton_filter):
        wanted = block.event < events
        blocks.append(HardEvents(*(getattr(block, field.name)[wanted] for field in fields(block))))
        if not wanted.all():
            break
    feed = HardEventFeed(blocks, generation.energy, production.cross_section_fb)
    return Shower(settings, events, seed, feed, shower_filter)


def shower_lhe(card: Card, name: str, survey: Survey, piece: Slice, seed: int) -> Shower:
    """A slice of an LHE file, with the matching that it needs."""
    sample, hard = card.sample(name), survey.hard_process
    assert hard
    settings, matching = pythia_settings(card.generation, sample), choose_matching(card, name, survey)
    # Pythia keeps the file open, so it need not outlast `init`.
    with tempfile.TemporaryDirectory(prefix="hepsom-lhe-") as scratch:
        path = Path(scratch, "events.lhe")
        # Such weights of MadGraph's depend on the size of the part.
        weights = write_slice(
            survey.source, piece, path, unweighted=bool(sample.madgraph) and hard.strategy == 3
        )
        shower = LheShower(
            settings, path, weights, survey.cross_section_fb, matching, sample.forced_decay, seed
        )
    is_normalised = sample.cross_section_fb or min(sample.branching.values(), default=1) < 1
    if sample.decays_set_by_user(card.generation) and survey.cross_section_fb and not is_normalised:
        for pdg_id in sorted(hard.undecayed):
            if (share := shower.open_share(pdg_id)) < 0.999:
                raise ConfigError(
                    f"the card's Pythia settings leave {share:.3g} of the decays of particle {pdg_id} open, "
                    "and the cross section of LHE events lacks that. Put the ratio of the whole event in "
                    "`branching` (--branching)"
                )
    return shower


def pythia_settings(generation: Generation, sample: Sample) -> tuple[str, ...]:
    """The user's come last, so that they win."""
    if conflict := sample.why_settings_conflict(generation):
        raise ConfigError(conflict)
    settings = [f"Beams:eCM = {generation.energy}"]
    if not generation.multiparton_interactions:
        settings.append("PartonLevel:MPI = off")
    if sample.process in BUILT_IN and not (generation.pythia or sample.pythia):
        settings.append("Check:event = off")  # 4% of the time, spent on finding faults in untried settings
    if sample.process == "dijet":
        settings += ["HardQCD:all = on", f"PhaseSpace:pTHatMin = {sample.min_pt}"]
    if sample.process in SAMPLED_TOPS:
        settings += DECAY_SETTINGS[sample.top_decay or "bqq"]
    return (*settings, *generation.pythia, *sample.pythia)


@functools.lru_cache(maxsize=8)
def _production(settings: tuple[str, ...], process: TopProcess, energy: float, min_pt: float) -> Production:
    console = Console()
    pythia = configured_pythia(settings, console)
    with console.catching():
        return Production(pythia, process, energy, min_pt)
