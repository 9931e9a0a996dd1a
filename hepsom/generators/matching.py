"""How an LHE file must be showered so that no emission is counted twice, or why it cannot be."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal

from hepsom.config.card import Card
from hepsom.config.simulation import split_setting
from hepsom.errors import InputError
from hepsom.readers.survey import HardProcess, Survey

Scheme = Literal["MLM", "CKKW-L", "POWHEG", "MC@NLO"]
Settings = dict[str, str | float]

SHOWER_IT_YOURSELF = "Shower it with the program that made it, and ingest the HepMC or Delphes file"
UNSUPPORTED_ICKKW = {3: "FxFx merging", 4: "UNLOPS merging", -1: "a resummed jet veto"}
CKKW_L_MEASURES = ("merging:doktmerging", "merging:doptlundmerging", "merging:docutbasedmerging")
FROM_SCALUP: Settings = {"SpaceShower:pTmaxMatch": 1, "TimeShower:pTmaxMatch": 1}
# What MadGraph takes for the matching scale, as a multiple of xqcut.
QCUT_OVER_XQCUT = 1.5


@dataclass(frozen=True)
class Matching:
    scheme: Scheme
    defaults: Settings  # the card's Pythia settings come after these, and win
    required: Settings = field(default_factory=dict)
    merging_scale: float | None = None

    @property
    def settings(self) -> tuple[str, ...]:
        return tuple(f"{name} = {value}" for name, value in (self.defaults | self.required).items())

    @property
    def merging(self) -> str:
        """Its name, if it vetoes or reweights events and so changes the cross section."""
        return f"{self.scheme} merging at {self.merging_scale:g} GeV" if self.merging_scale else ""


def with_multiplicities_of_all(surveys: list[Survey]) -> list[Survey]:
    """Each LHE file told of the others' numbers of partons: a merged sample may have a file for each."""
    every = {kind for survey in surveys if survey.hard_process for kind in survey.hard_process.multiplicities}

    def widened(hard: HardProcess) -> HardProcess:
        cores = {core for core, _ in hard.multiplicities}
        return replace(hard, multiplicities=frozenset(kind for kind in every if kind[0] in cores))

    return [
        replace(survey, hard_process=survey.hard_process and widened(survey.hard_process))
        for survey in surveys
    ]


def choose_matching(card: Card, name: str, survey: Survey) -> Matching | None:
    """From the file's header and the card's Pythia settings. None for a plain shower."""
    sample, source, hard = card.sample(name), survey.source, survey.hard_process
    assert hard
    given = dict(map(split_setting, card.generation.pythia + sample.pythia))
    counts = defaultdict(list)
    for core, partons in hard.multiplicities:
        counts[core].append(partons)
    spread = max((max(partons) - min(partons) for partons in counts.values()), default=0)

    schemes = _schemes_asked_for(source, hard, given, spread)
    if len(schemes) > 1:
        raise InputError(f"{source} and the card's Pythia settings ask for {' and '.join(schemes)}; keep one")
    overlap = spread > 1 if schemes == ["MC@NLO"] else spread and not schemes
    if overlap and not (sample.input and sample.input.distinct_processes):
        raise InputError(
            f"{source}: the sample adds up events that differ only in their number of partons, so the shower "
            "would count jets twice. Make them for MLM or CKKW-L merging (ickkw = 1, or ktdurham), or name "
            "their scheme in the sample's `pythia` settings: JetMatching:merge, Merging:doKTMerging, "
            "POWHEG:veto or, for MC@NLO, TimeShower:globalRecoil. Processes that do not overlap need samples "
            "of their own, or `input.distinct_processes = true`"
        )
    if not schemes:
        return None
    build = {"MLM": _mlm, "CKKW-L": _ckkw_l, "POWHEG": _powheg, "MC@NLO": _mc_at_nlo}[schemes[0]]
    matching = build(source, hard, given)
    for setting, value in matching.required.items():
        if _number(given.get(setting.lower(), value)) != _number(value):
            raise InputError(
                f"{source}: hepsom's {matching.scheme} shower needs {setting} = {value}; remove the card's "
                "other value, or shower the file yourself and ingest the HepMC or Delphes file"
            )
    return matching


def _schemes_asked_for(source: str, hard: HardProcess, given: dict[str, str], spread: int) -> list[Scheme]:
    run_card, switched_on = hard.run_card, {name for name, value in given.items() if _number(value) == 1}
    ickkw = int(_number(run_card.get("ickkw", 0)))
    unsupported = [
        name for name in switched_on if name.startswith("merging:do") and name not in CKKW_L_MEASURES
    ]
    if ickkw not in (0, 1) or unsupported:
        what = (
            unsupported[0] if unsupported else f"{UNSUPPORTED_ICKKW.get(ickkw, 'matching')} (ickkw = {ickkw})"
        )
        raise InputError(f"{source} needs {what}, which hepsom cannot do. {SHOWER_IT_YOURSELF}")
    is_nlo = "parton_shower" in run_card
    has_merging_cut = any(_number(run_card.get(cut, 0)) > 0 for cut in ("ktdurham", "ptlund"))
    asked: dict[Scheme, object] = {
        "MLM": ickkw == 1 or "jetmatching:merge" in switched_on,
        "CKKW-L": (has_merging_cut and spread and not ickkw) or switched_on.intersection(CKKW_L_MEASURES),
        "POWHEG": hard.powheg_card is not None or "powheg:veto" in switched_on,
        "MC@NLO": is_nlo or "timeshower:globalrecoil" in switched_on,
    }
    return [scheme for scheme, is_asked in asked.items() if is_asked]


def _mlm(source: str, hard: HardProcess, given: dict[str, str]) -> Matching:
    """As MadGraph steers Pythia."""
    cut = _number(hard.run_card.get("xqcut", 0))
    scale = _merging_scale(source, "JetMatching:qCut", given, QCUT_OVER_XQCUT * cut, cut)
    defaults: Settings = {
        "JetMatching:qCut": scale,
        "JetMatching:nJetMax": _most_partons(hard),
        "JetMatching:nQmatch": hard.run_card.get("maxjetflavor", 5),
        "JetMatching:coneRadius": 1,
        "JetMatching:etaJetMax": 1000,
        "Beams:setProductionScalesFromLHEF": "on",
    }
    required: Settings = {
        "JetMatching:merge": "on",
        "JetMatching:scheme": 1,
        "JetMatching:setMad": "off",
        "JetMatching:doVeto": "on",
        "JetMatching:doFxFx": "off",
    }
    return Matching("MLM", defaults, required, scale)


def _ckkw_l(source: str, hard: HardProcess, given: dict[str, str]) -> Matching:
    """As MadGraph steers Pythia. The hard process is told event by event, unless the card names it."""
    durham, lund = (max(_number(hard.run_card.get(cut, 0)), 0) for cut in ("ktdurham", "ptlund"))
    scale = _merging_scale(source, "Merging:TMS", given, durham or lund, durham or lund)
    process = given.get("merging:process", "guess")
    if process == "guess" and min(partons for _, partons in hard.multiplicities):
        raise InputError(
            f"{source} has partons in every event, so its hard process cannot be told. Name it in the "
            'sample\'s `pythia` settings, as in "Merging:Process = pp>jj"'
        )
    defaults: Settings = FROM_SCALUP | {
        "SpaceShower:rapidityOrder": "off",
        "Merging:TMS": scale,
        "Merging:Process": process,
        "Merging:mayRemoveDecayProducts": "on" if process == "guess" else "off",
        "Merging:nJetMax": _most_partons(hard) - process.count("j"),
        "Merging:nQuarksMerge": hard.run_card.get("maxjetflavor", 5),
        "Merging:Dparameter": hard.run_card.get("dparameter", 0.4),
    }
    required: Settings = {"Merging:applyVeto": "on", "Merging:includeWeightInXsection": "on"}
    if not any(_number(given.get(measure, 0)) == 1 for measure in CKKW_L_MEASURES):
        required["Merging:doKTMerging" if durham else "Merging:doPTLundMerging"] = "on"
    return Matching("CKKW-L", defaults, required, scale)


def _powheg(source: str, hard: HardProcess, given: dict[str, str]) -> Matching:
    """The shower starts at the kinematic limit, and `PowhegVeto` removes what lies above SCALUP."""
    if _number((hard.powheg_card or {}).get("allrad", 0)) == 1:
        raise InputError(
            f"{source} has POWHEG emissions in its resonance decays (allrad), which hepsom cannot veto. "
            + SHOWER_IT_YOURSELF
        )
    if not _number(given.get("powheg:veto", 1)):
        return Matching("POWHEG", {}, FROM_SCALUP)
    showers = ("SpaceShower", "TimeShower", "MultipartonInteractions")
    defaults: Settings = {"POWHEG:veto": 1, "POWHEG:pTdef": 1} | {f"{name}:pTmaxMatch": 2 for name in showers}
    required: Settings = {
        f"POWHEG:{name}": 0 for name in ("pThard", "pTemt", "emitted", "MPIveto", "QEDveto")
    }
    return Matching("POWHEG", defaults, required | {"PartonShowers:model": 1})


def _mc_at_nlo(source: str, hard: HardProcess, given: dict[str, str]) -> Matching:
    """The shower whose first emission MadGraph subtracted."""
    shower = hard.run_card.get("parton_shower", "pythia8")
    if shower != "pythia8" or _number(hard.run_card.get("mcatnlo_delta", 0)):
        what = "MC@NLO-Delta" if shower == "pythia8" else f"the shower {shower.upper()}"
        raise InputError(
            f"{source} holds NLO events made for {what}. Make them with parton_shower = PYTHIA8 and "
            "without mcatnlo_delta, or shower them yourself and ingest the HepMC or Delphes file"
        )
    defaults: Settings = {
        "TimeShower:globalRecoilMode": 2,
        "TimeShower:nMaxGlobalRecoil": 1,
        "TimeShower:nMaxGlobalBranch": 1,
        "TimeShower:limitPTmaxGlobal": "on",
        "TimeShower:dampenBeamRecoil": "off",
        "TimeShower:MEextended": "off",
        "TimeShower:MEafterFirst": "off",
        "SpaceShower:rapidityOrder": "off",
    }
    required: Settings = FROM_SCALUP | {
        "SpaceShower:pTmaxFudge": 1,
        "TimeShower:pTmaxFudge": 1,
        "SpaceShower:MEcorrections": "off",
        "TimeShower:globalRecoil": "on",
        "TimeShower:weightGluonToQuark": 1,
        "PartonShowers:model": 1,
    }
    return Matching("MC@NLO", defaults, required)


def _merging_scale(source: str, setting: str, given: dict[str, str], default: float, cut: float) -> float:
    scale = _number(given.get(setting.lower(), default))
    if not (scale > 0 and scale >= cut):
        raise InputError(
            f"{source} needs a merging scale no lower than the cut on its partons, which its header gives as "
            f"{cut:g} GeV. Set {setting} in the sample's `pythia` settings"
        )
    return scale


def _most_partons(hard: HardProcess) -> int:
    return max(hard.most_jets_asked, *(partons for _, partons in hard.multiplicities))


def _number(value: str | float) -> float:
    """A switch as 0 or 1. Pythia and MadGraph take any other word for off."""
    if str(value).lower() in ("on", "yes", "ok", "true", ".true.", "t"):
        return 1
    try:
        return float(str(value).replace("d", "e"))
    except ValueError:
        return 0
