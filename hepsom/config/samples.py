"""One sample of a card: what it is, how it is normalised and how much of it is wanted."""

import itertools
import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hepsom.config.base import Count, Section, Uncertainty
from hepsom.config.inputs import FileInput, MadGraphProcess
from hepsom.config.simulation import Generation, PythiaSettings, split_setting

Process = Literal["tw", "ttbar", "dijet", "pythia", "madgraph", "files"]
TopDecay = Literal["bqq", "bcs", "cbb", "cWW", "cZZ"]
Role = Literal["signal", "background", "control", "data"]
Stream = Literal["selected", "preselected"]
Factor = Annotated[float, Field(gt=0, le=1e18)]
STREAMS: tuple[Stream, ...] = ("selected", "preselected")

SAMPLED_TOPS, BUILT_IN = ("tw", "ttbar"), ("tw", "ttbar", "dijet")
# The branching ratios of Table 5 of arXiv:2503.09247. That of the leptonic W is for one flavour.
LEPTONIC_W = {"w_to_lepton": 0.11}
TOP_DECAY_FACTORS: dict[TopDecay, dict[str, float]] = {
    "bqq": {"w_to_quarks": 0.68},
    "bcs": {"w_to_cs": 0.32},
    "cbb": {"h_to_bb": 0.6},
    "cWW": {"h_to_ww": 0.215, "first_w_to_quarks": 0.674, "second_w_to_quarks": 0.674},
    "cZZ": {"h_to_zz": 0.0264, "first_z_to_udsc": 0.547, "second_z_to_udsc": 0.547},
}
# The PDG ids of the particles that each decay goes through.
TOP_DECAY_CHAINS: dict[TopDecay, tuple[int, ...]] = {
    "bqq": (6, 24),
    "bcs": (6, 24),
    "cbb": (6, 25),
    "cWW": (6, 25, 24),
    "cZZ": (6, 25, 23),
}
SAME_RATIO = 0.1  # published values of one branching ratio differ by less
CORRECTION_NAME = re.compile(r"k|k_.*|.*(k_?fac|nlo|eff|filter|scale|lumi|trigger).*|(.*_)?sf", re.IGNORECASE)
DECAY_NAME = re.compile(r"(.*_)?(br|bf|[whzt])(_.*)?|.*(branch|decay|_to_|lep|had).*", re.IGNORECASE)
DECAY_SETTING = re.compile(r"(\d+):(on(mode|if|pos|neg)|off|\w*channel|maydecay|rescalebr|all|new|\d).*")
# Format 1 stored every setting of a sample, and had no `automatic_branching`.
STORED_IN_FORMAT_1 = {"role", "label", "enabled", "min_pt", "top_decay", "leptons", "pythia", "filtered"}


class Sample(Section):
    process: Process
    """`tw`, `ttbar` or `dijet` (built in), `pythia` (your own settings), `madgraph` or `files`."""
    role: Role = "control"
    """`signal` and `background` enter the significance, `data` is fitted, and `control` only projected."""
    label: str = ""
    """Name in the report."""
    enabled: bool = True
    """false drops a sample that the base card defines."""
    point: dict[str, float] = Field(default_factory=dict)
    """A signal's parameters, as in `{ mass = 80 }`. Signals at different points are separate hypotheses."""
    sweep: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """As in `{ mass = [60, 80] }`: makes a sample at each point, with its values in place of `{mass}`."""

    min_pt: Annotated[float, Field(ge=20)] = 350
    """Least pT of the top, or of the dijet's partons, in GeV (built-in processes)."""
    top_decay: TopDecay | None = None
    """Decay of one top: to bW with W -> `qq` or `cs`, or to cH with H -> `bb`, `WW` or `ZZ`.
    Unset: `bqq` for `tw` and `ttbar`; other processes decay freely."""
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
    """Named factors on the cross section, such as a K-factor. BR(t -> cH) is not one of them."""
    automatic_branching: bool = True
    """Apply the branching ratios of the decays that hepsom forces, where `branching` does not give them."""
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

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        process, decay = table.get("process"), table.get("top_decay")
        if process in BUILT_IN and decay is None:
            return table | {"top_decay": "bqq"}
        if "automatic_branching" in table or not table.keys() >= STORED_IN_FORMAT_1:
            return table
        # In format 1, bqq forced nothing on other processes, and `branching` had to hold every ratio.
        if process not in BUILT_IN and decay == "bqq":
            return table | {"top_decay": None}
        given = {name for name in table.get("branching", ()) if not CORRECTION_NAME.fullmatch(name)}
        if (given or process == "files") and not given >= _forced_ratios(process, decay).keys():
            return table | {"automatic_branching": False}
        return table

    @model_validator(mode="after")
    def _check_process(self) -> Self:
        if self.events and self.jets:
            raise ValueError("set events or jets, not both")
        if self.point and self.role == "background":
            raise ValueError("`point` and `sweep` are for signals: every hypothesis has the same background")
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
        _ = self.branching_factors  # refuses factors of which it cannot be told whether they repeat ours
        return self

    @property
    def lepton_flavours(self) -> int:
        """How many lepton flavours were generated where `branching` counts one."""
        return len(self.leptons) if self.process in SAMPLED_TOPS else 1

    @property
    def assignments(self) -> int:
        """Either top of a pair can be the hadronic one."""
        return 2 if self.process == "ttbar" else 1

    @property
    def forced_decay(self) -> TopDecay | None:
        return None if self.process == "dijet" else self.top_decay

    @property
    def keyed_top_decay(self) -> str:
        """As the keys of stored parts name it, where bqq has always stood for the default."""
        is_chosen = self.top_decay == "bqq" and self.process not in BUILT_IN
        return "forced bqq" if is_chosen else self.top_decay or "bqq"

    @property
    def branching_factors(self) -> dict[str, float]:
        """The named factors on the cross section: the card's, and the ratios of the forced decays."""
        if not (self.automatic_branching and self.forced_decay):
            return self.branching
        forced = _forced_ratios(self.process, self.forced_decay)
        missing = {name: value for name, value in forced.items() if name not in self.branching}
        doubtful = {
            name: value
            for name, value in self.branching.items()
            if name not in forced and value < 1 and not CORRECTION_NAME.fullmatch(name)
        }
        if not missing or _same_ratio(math.prod(doubtful.values()), math.prod(missing.values())):
            return self.branching
        ours = [
            math.prod(values)
            for count in range(len(missing))
            for values in itertools.combinations(missing.values(), count + 1)
        ]
        for name, value in doubtful.items():
            if DECAY_NAME.fullmatch(name) or any(_same_ratio(value, ratio) for ratio in ours):
                listed = ", ".join(f"{key} = {ratio:g}" for key, ratio in missing.items())
                raise ValueError(
                    f"branching.{name} may repeat the ratios that hepsom applies itself ({listed}). Use "
                    "these names for them, or set automatic_branching = false if `branching` holds them all"
                )
        return missing | self.branching

    @property
    def branching_ratio(self) -> float:
        """Everything that multiplies the cross section."""
        return math.prod(self.branching_factors.values()) * self.lepton_flavours * self.assignments

    def decays_set_by_user(self, generation: Generation) -> dict[int, str]:
        """By PDG id, a Pythia setting of the card that changes the particle's decay channels."""
        return {
            int(match[1]): setting
            for setting in generation.pythia + self.pythia
            if (match := DECAY_SETTING.fullmatch(split_setting(setting)[0]))
        }

    def why_settings_conflict(self, generation: Generation) -> str | None:
        """A message for a Pythia setting that this sample would ignore, or that would spoil its rate."""
        for setting in generation.pythia + self.pythia:
            name = split_setting(setting)[0]
            if self.process in SAMPLED_TOPS and re.match(
                r"(6|24|phasespace|sigmaprocess):|beams:(id|e|fr)", name
            ):
                return (
                    f'{setting!r} does not reach process = "{self.process}", whose tops and Ws hepsom makes '
                    'itself. Use `min_pt`, `top_decay` and `leptons`, or process = "pythia" or "madgraph"'
                )
            if self.process not in ("files", "madgraph") and re.match(r"(powheg|jetmatching|merging):", name):
                return f"{setting!r} is for LHE events; give it only in the `pythia` list of such a sample"
        chain = TOP_DECAY_CHAINS[self.forced_decay] if self.forced_decay else ()
        for pdg_id, setting in self.decays_set_by_user(generation).items():
            if self.process in SAMPLED_TOPS:
                if pdg_id in chain and self.automatic_branching:
                    return (
                        f"{setting!r} changes the decay that `top_decay` forces. Put all branching ratios in "
                        "`branching`, and set automatic_branching = false"
                    )
            # Pythia's own cross sections would hold the closed channels of the forced top too.
            elif pdg_id in chain or (chain and self.process == "pythia" and pdg_id == 24):
                return f"{setting!r} and `top_decay` both choose the decays of a top; keep one of them"
        return None


def _forced_ratios(process: Any, decay: Any) -> dict[str, float]:
    return (LEPTONIC_W if process in SAMPLED_TOPS else {}) | TOP_DECAY_FACTORS.get(decay, {})


def _same_ratio(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=SAME_RATIO)
