"""Card sections that decide which jets are stored."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from hepsom.config.base import NonNegative, Positive, Section

KeepShare = Annotated[float, Field(ge=0.001, le=1)]

# Pythia settings that would be ignored, or would give every part the same events, with what to use instead.
RESERVED_SETTINGS = {
    r"random:": "the card's `seed`",
    r"beams:ecm": "generation.energy",
    r"beams:(lhef|frametype\W*[45])": 'a sample with process = "files"',
    r"main:numberofevents": "the sample's `events`",
}


def split_setting(setting: str) -> tuple[str, str]:
    """A Pythia setting's name, in lower case, and its value. A comment has neither."""
    if particle := re.match(r"\s*(\d+)[\s:=]+(\w+)[\s:=]*(\S*)", setting):
        return f"{int(particle[1])}:{particle[2].lower()}", particle[3]
    match = re.match(r"\s*([A-Za-z0-9][^\s=]*?)(?:\+?=|\s|$)[\s=]*(\S*)", setting)
    return (re.sub(r"^(\w+):+", r"\1:", match[1]).lower(), match[2]) if match else ("", "")


def _check_pythia_setting(setting: str) -> str:
    if "\n" in setting.strip():
        raise ValueError("give each Pythia setting as an item of its own")
    for pattern, remedy in RESERVED_SETTINGS.items():
        if re.match(pattern, " ".join(split_setting(setting))):
            raise ValueError(f"{setting!r} cannot be set here; use {remedy}")
    return setting


PythiaSettings = tuple[Annotated[str, AfterValidator(_check_pythia_setting)], ...]


class Generation(Section):
    energy: Annotated[float, Field(ge=2000, le=100_000)] = 13000
    """Proton-proton collision energy in GeV."""
    multiparton_interactions: bool = True
    """Turning them off is quicker, lowers jet masses, and is stamped on the results."""
    pythia: PythiaSettings = ()
    """Pythia settings for every sample."""
    filters: bool = True
    """Drop most hopeless events early and weight up those that stay."""
    keep_after_shower_veto: KeepShare = 0.02
    """Least share kept of the events that look hopeless in mid-shower."""
    keep_after_lepton_veto: KeepShare = 0.003
    """Least share kept of the hard events that look hopeless for the lepton and MET cuts."""
    part_events: Annotated[int, Field(ge=1, le=10**6)] = 1000
    """Events in each of a sample's first parts. Later parts are larger."""


class JetSelection(Section):
    radius: Annotated[float, Field(gt=0, le=3)] = 1.0
    """Anti-kT radius of the large jets."""
    subjet_radius: Annotated[float, Field(gt=0, le=3)] = 0.3
    """kT radius of the subjets used for trimming and tagging."""
    trim_fraction: Annotated[float, Field(ge=0.001, lt=1)] = 0.03
    """A subjet stays if it has this share of the untrimmed jet's pT."""
    min_pt: Annotated[float, Field(ge=20)] = 400
    """Least pT of the trimmed jet, in GeV."""
    min_mass: NonNegative = 140
    """Least mass of the trimmed jet, in GeV."""
    max_mass: Positive = 200
    """Greatest mass of the trimmed jet, in GeV."""
    max_eta: Positive | None = None
    """Greatest |eta| of the trimmed jet. No cut if unset."""
    remove_leptons: bool = False
    """Take isolated leptons out before clustering."""
    hadron_min_pt: NonNegative = 5
    """Least pT of a b or c hadron that gives a subjet its true flavour, in GeV."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_mass >= self.max_mass:
            raise ValueError(f"min_mass ({self.min_mass}) must be below max_mass ({self.max_mass})")
        if self.subjet_radius > self.radius:
            raise ValueError(f"subjet_radius ({self.subjet_radius}) must not exceed radius ({self.radius})")
        return self


class Preselection(Section):
    lepton_pt: NonNegative = 0
    """Least pT of the leading isolated electron or muon, in GeV. 0 asks for no lepton."""
    met: NonNegative = 0
    """Least missing transverse momentum, in GeV."""
