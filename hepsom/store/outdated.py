"""Telling stored samples that an earlier hepsom made otherwise than this one would."""

import re

from hepsom.config.card import Card
from hepsom.config.samples import BUILT_IN, SAMPLED_TOPS
from hepsom.config.simulation import split_setting
from hepsom.generators.madgraph_scripts import adds_multiplicities
from hepsom.normalisation import FB_PER_PB
from hepsom.store.manifest import Manifest

# Raise this with any change to what the generators, filters, detector or jets give for a seed.
SIMULATION_VERSION = 1
# Raised by changes that make only some kinds of sample anew. Manifests of the first revision do not state it.
REVISION = 2


def why_outdated(card: Card, manifest: Manifest) -> str | None:
    """Why a stored sample must be made again, where that can be told without its input files."""
    provenance, sample = manifest.provenance, card.sample(manifest.sample)
    if provenance.get("simulation_version", SIMULATION_VERSION) < SIMULATION_VERSION:
        return "it comes from an earlier version of hepsom's simulation"
    if "revision" in provenance:
        return None
    kind = provenance.get("kind")
    if kind in ("HepMC", "Delphes", "LHE") and sample.input and sample.input.weight:
        return "an earlier hepsom ignored its `weight`"
    if any("so the sample has none" in note for note in manifest.notes) and sample.role != "data":
        return "an earlier hepsom mixed its files of unequal cross sections by their numbers of events"
    stated = [file["cross_section_fb"] for file in provenance.get("files", ())]
    if kind in ("Delphes", "LHE") and FB_PER_PB in stated and not sample.cross_section_fb:
        return "an earlier hepsom took a placeholder of 1 pb for its cross section"
    return why_first_revision_erred(card, manifest.sample) if kind in (None, "LHE") else None


def why_first_revision_erred(card: Card, name: str) -> str | None:
    """How the first revision showered such a sample wrongly, if it did."""
    sample = card.sample(name)
    names = [split_setting(setting)[0] for setting in card.generation.pythia + sample.pythia]
    if sample.process in BUILT_IN:
        is_ignored = sample.process in SAMPLED_TOPS and any(re.match("(6|24):", name) for name in names)
        return "an earlier hepsom ignored its Pythia settings for the top or the W" if is_ignored else None
    if any(re.match("powheg:veto$|jetmatching:merge|merging:do", name) for name in names):
        return "an earlier hepsom ignored its settings for matching or merging"
    # Where MadSpin decays the other top or W, forcing every one that is left was right.
    if sample.top_decay == "bcs" or (
        sample.top_decay and not (sample.input or (sample.madgraph and sample.madgraph.decays))
    ):
        return "an earlier hepsom did not force its `top_decay` on just one top"
    if sample.madgraph and adds_multiplicities(sample.madgraph):
        return "an earlier hepsom showered its jet multiplicities without merging them"
    return None
