"""One sample of a card: what it is, how it is normalised and how much of it is wanted."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hepsom.config.base import Count, Section, Uncertainty
from hepsom.config.inputs import FileInput, MadGraphProcess
from hepsom.config.simulation import PythiaSettings

Process = Literal["tw", "ttbar", "dijet", "pythia", "madgraph", "files"]
TopDecay = Literal["bqq", "bcs", "cbb", "cWW", "cZZ"]
Role = Literal["signal", "background", "control", "data"]
Stream = Literal["selected", "preselected"]
Factor = Annotated[float, Field(gt=0, le=1e18)]
STREAMS: tuple[Stream, ...] = ("selected", "preselected")


class Sample(Section):
    process: Process
    """`tw`, `ttbar` or `dijet` (built in), `pythia` (your own settings), `madgraph` or `files`."""
    role: Role = "control"
    """`signal` and `background` enter the significance; `control` and `data` are only projected."""
    label: str = ""
    """Name in the report."""
    enabled: bool = True
    """false drops a sample that the base card defines."""

    min_pt: Annotated[float, Field(ge=20)] = 350
    """Least pT of the top, or of the dijet's partons, in GeV (built-in processes)."""
    top_decay: TopDecay = "bqq"
    """Decay of the hadronic top: to bW with W -> `qq` or `cs`, or to cH with H -> `bb`, `WW` or `ZZ`."""
    leptons: Annotated[tuple[Literal["e", "mu"], ...], Field(min_length=1)] = ("e", "mu")
    """Flavours into which the other W decays (`tw` and `ttbar`)."""
    pythia: PythiaSettings = ()
    """Pythia settings for this sample."""
    filtered: bool = False
    """Filter a `pythia` process in mid-shower, as the built-in ones are. It pays if few events give a jet."""
    madgraph: MadGraphProcess | None = None
    """How MadGraph makes the hard events."""
    input: FileInput | None = None
    """The files to read."""

    branching: dict[str, Factor] = Field(default_factory=dict)
    """Named factors that the generated cross section lacks. BR(t -> cH) is not one of them."""
    cross_section_fb: Factor | None = None
    """Replaces the generated cross section, before `branching`."""
    uncertainty: Uncertainty | None = None
    """Relative uncertainty of the rate, in the likelihood and scan. Unset: `systematics.normalisation`."""

    events: Count | None = None
    """Events to generate."""
    jets: Count | None = None
    """Selected jets to generate, instead of `events`."""
    preselected_jets: Count | None = None
    """Jets that pass the lepton and MET cuts, from a second, independent stream that gives the yields."""

    @model_validator(mode="after")
    def _check_process(self) -> Self:
        if self.events and self.jets:
            raise ValueError("set events or jets, not both")
        if len(set(self.leptons)) < len(self.leptons):
            raise ValueError("leptons names a flavour twice")
        for process, key in (("files", "input"), ("madgraph", "madgraph")):
            if (self.process == process) != (getattr(self, key) is not None):
                raise ValueError(f'process = "{process}" and the `{key}` table go together')
        if self.process == "pythia" and not self.pythia:
            raise ValueError('process = "pythia" needs a `pythia` list of settings that turns a process on')
        if self.filtered and self.process != "pythia":
            raise ValueError(
                '`filtered` is for process = "pythia"; generation.filters covers the built-in ones'
            )
        return self

    @property
    def lepton_flavours(self) -> int:
        """How many lepton flavours were generated where `branching` counts one."""
        return len(self.leptons) if self.process in ("tw", "ttbar") else 1

    @property
    def assignments(self) -> int:
        """Either top of a pair can be the hadronic one."""
        return 2 if self.process == "ttbar" else 1

    @property
    def branching_factors(self) -> dict[str, float]:
        """The named factors on the cross section."""
        return self.branching

    @property
    def branching_ratio(self) -> float:
        """Everything that multiplies the cross section."""
        return math.prod(self.branching_factors.values()) * self.lepton_flavours * self.assignments
