"""CMS NanoAOD: FatJets and their soft-drop SubJets, taken as the file gives them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepsom.config.inputs import FileInput
from hepsom.config.simulation import JetSelection
from hepsom.errors import InputError
from hepsom.normalisation import nominal_weight
from hepsom.physics.selection import passes_jet_cuts
from hepsom.readers.particles import four_momenta, merge_collections
from hepsom.readers.root import read_jagged, require_branches, root_identity
from hepsom.readers.survey import Slice, Survey, slices_of
from hepsom.records import UNKNOWN_FLAVOUR, Columns, Jets, Particles, owners

TREE = "Events"
LEAST_EVENTS, MOST_EVENTS = 50_000, 200_000
FATJET = ("pt", "eta", "phi", "tau1", "tau2", "tau3")
SUBJET_LINKS = ("subJetIdx1", "subJetIdx2")
SUBJET = ("pt", "eta", "phi", "mass")
MUON = ("pt", "eta", "phi", "charge", "tightId", "pfRelIso04_all")
ELECTRON = ("pt", "eta", "phi", "charge", "cutBased")
# Newest first.
B_SCORES = ("SubJet_btagUParTAK4B", "SubJet_btagDeepFlavB", "SubJet_btagDeepB", "SubJet_btagCSVV2")
MET_KINDS = ("PuppiMET", "PFMET", "MET")
# The weight that the Runs tree sums, under its two names.
GENERATOR_WEIGHTS = ("genWeight", "Generator_weight")
# What tells one real event from another, by the name of its stored column.
EVENT_ID = {"cms_run": "run", "cms_block": "luminosityBlock", "cms_event": "event"}
MIN_LEPTON_PT, MAX_MUON_ISOLATION, TIGHT_ELECTRON = 10, 0.15, 4

# Takes a branch's name, some of its values, and their events.
FiniteCheck = Callable[[str, np.ndarray, np.ndarray], np.ndarray]


def is_nanoaod(tree: Any) -> bool:
    return any(name in tree for name in ("nFatJet", "luminosityBlock", "FatJet_subJetIdx1"))


def survey_nanoaod(source: str, directory: Any, settings: FileInput) -> Survey:
    tree = directory[TREE]
    present = set(tree.keys())
    met = next((kind for kind in MET_KINDS if f"{kind}_pt" in present), "MET")
    has_subjets = any(name.startswith(("SubJet_", "FatJet_subJetIdx")) for name in present)
    generator_weight = next((name for name in GENERATOR_WEIGHTS if name in present), None)
    if settings.weight:
        weight = nominal_weight(source, sorted(present), settings.weight, all_are_weights=False)
    else:
        weight = generator_weight
    named = {
        "met": f"{met}_pt",
        "met_phi": f"{met}_phi",
        "b_score": settings.b_score or next((name for name in B_SCORES if name in present), None),
        "flavour": "SubJet_hadronFlavour" if "SubJet_hadronFlavour" in present else None,
        "weight": weight,
        "c_score": settings.c_score,
    }
    columns = {key: name for key, name in named.items() if name}
    options: dict[str, Any] = {}
    if not has_subjets:
        options["jet_mass"] = "FatJet_msoftdrop" if "FatJet_msoftdrop" in present else "FatJet_mass"
    collections: dict[str, tuple[str, ...]] = {"FatJet": FATJET, "Muon": MUON, "Electron": ELECTRON}
    if has_subjets:
        collections |= {"FatJet": (*FATJET, "msoftdrop", *SUBJET_LINKS), "SubJet": SUBJET}
    needed = [f"{collection}_{name}" for collection, names in collections.items() for name in names]
    remedy = "hepsom needs NanoAOD's large jets, any subjets of theirs, leptons and MET; keep these in a skim"
    require_branches(source, present, [*needed, *columns.values(), *options.values()], remedy)
    if has_subjets and "b_score" not in columns and ("flavour" not in columns or "c_score" in columns):
        raise InputError(
            f"{source} lacks a subjet b score, such as {B_SCORES[2]}; name its branch as `b_score`"
        )

    notes = [
        "NanoAOD jets are taken as given: anti-kT R = 0.8 FatJets with "
        + ("their soft-drop mass and subjets" if has_subjets else f"{options['jet_mass']} and no subjets")
        + ". The card's radii and trimming do not apply."
    ]
    sums = sums_before_skim(source, directory, weight)
    if sums:
        notes.append(
            "The NanoAOD files are skims; efficiencies are relative to all events of their Runs trees."
        )
        if weight != "genWeight":
            options["skim"] = True
    if not generator_weight and present.issuperset(EVENT_ID.values()):
        options["event_id"] = True
    # A skim that kept nothing still counts in the normalisation.
    slices = slices_of(tree.num_entries, LEAST_EVENTS, MOST_EVENTS) or ([Slice(0, 0)] if sums else [])
    return Survey(
        source, "NanoAOD", root_identity(directory), slices, notes=notes, columns=columns, options=options
    )


def sums_before_skim(source: str, directory: Any, weight: str | None) -> tuple[float, float] | None:
    """The sums of `weight` and of its square over all generated events, if the file holds only some."""
    tree, runs = directory[TREE], directory.get("Runs", ())
    # NanoAOD v6 ends these names with an underscore.
    suffix = next((suffix for suffix in ("", "_") if f"genEventSumw{suffix}" in runs), None)
    if suffix is None:
        return None
    count, total, squares = (
        float(runs[f"genEvent{name}{suffix}"].array(library="np").sum())
        for name in ("Count", "Sumw", "Sumw2")
    )
    if count <= tree.num_entries:
        return None
    if weight is None:
        return count, count
    if weight in GENERATOR_WEIGHTS:
        return total, squares
    # Another weight keeps, in the events that are gone, its ratio to the generator's.
    summed = next((name for name in GENERATOR_WEIGHTS if name in tree), None)
    if not (summed and tree.num_entries):
        raise InputError(
            f"{source} is a skim, and lacks the genWeight of events from which to tell the sum of {weight} "
            "before it; remove --weight"
        )
    chosen, generated = (np.abs(tree[name].array(library="np")).sum(dtype=float) for name in (weight, summed))
    return total * chosen / generated, squares * (chosen / generated) ** 2


def read_nanoaod(tree: Any, survey: Survey, piece: Slice, selection: JetSelection) -> tuple[Jets, np.ndarray]:
    """The selected jets of a slice, and the weights of all its events."""
    from hepsom.physics.jets import lepton_columns, ratio  # a survey needs no FastJet

    columns, start, stop = survey.columns, piece.start, piece.stop
    has_subjets = "jet_mass" not in survey.options
    branches = {name: f"FatJet_{name}" for name in (FATJET + SUBJET_LINKS if has_subjets else FATJET)}
    branches["mass"] = survey.options.get("jet_mass", "FatJet_msoftdrop")
    offsets, fat = _collection(tree, branches, start, stop)
    event = owners(offsets)

    def require_finite(branch: str, values: np.ndarray, events: np.ndarray) -> np.ndarray:
        if len(bad := events[~np.isfinite(values)]):
            raise InputError(
                f"{survey.source}: {branch} is NaN or infinite in entry {start + bad[0]}; mend or drop it"
            )
        return values

    def flat(branch: str, events: np.ndarray) -> np.ndarray:
        values = tree[branch].array(entry_start=start, entry_stop=stop, library="np")
        return require_finite(branch, values[events].astype(np.float64), events)

    # A NaN would fail the cuts in silence.
    is_hard = ~(fat["pt"] < selection.min_pt)
    rows = np.flatnonzero(passes_jet_cuts(fat["pt"], fat["eta"], fat["mass"], selection))
    for name, values in fat.items():
        checked = is_hard if name in ("pt", "eta", "mass") else rows
        require_finite(branches[name], values[checked], event[checked])
    rows = rows[np.lexsort((-fat["pt"][rows], event[rows]))]
    event, fat = event[rows], {name: values[rows] for name, values in fat.items()}

    counts: Columns = {}
    subjets: Columns = {}
    if has_subjets:
        counts["n_subjets"], subjets = _subjets(tree, columns, fat, event, piece, require_finite)
    leptons = _leptons(tree, event, piece, require_finite)
    weight = (
        flat(columns["weight"], np.arange(stop - start)) if "weight" in columns else np.ones(stop - start)
    )
    jets = {
        "event": event,
        "rank": np.arange(len(event)) - np.searchsorted(event, event),
        "weight": weight[event],
        "jet_pt": fat["pt"],
        "jet_eta": fat["eta"],
        "jet_phi": fat["phi"],
        "jet_mass": fat["mass"],
        **counts,
        "tau21": ratio(fat["tau2"], fat["tau1"]),
        "tau32": ratio(fat["tau3"], fat["tau2"]),
        **{name: values[event] for name, values in lepton_columns(leptons).items()},
        "met": flat(columns["met"], event),
        "met_phi": flat(columns["met_phi"], event),
    }
    if survey.options.get("event_id"):
        jets |= {name: flat(branch, event).astype(np.int64) for name, branch in EVENT_ID.items()}
    return Jets(jets, subjets), weight


def _collection(tree: Any, branches: dict[str, str], start: int, stop: int) -> tuple[np.ndarray, Columns]:
    read = {key: read_jagged(tree[name], start, stop) for key, name in branches.items()}
    offsets = read["pt"][0]
    for key, (own, _) in read.items():
        if not np.array_equal(own, offsets):
            raise ValueError(f"{branches[key]} does not have one value for each of {branches['pt']}")
    return offsets, {key: values.astype(np.float64) for key, (_, values) in read.items()}


def _subjets(
    tree: Any,
    columns: dict[str, str],
    fat: Columns,
    event: np.ndarray,
    piece: Slice,
    require_finite: FiniteCheck,
) -> tuple[np.ndarray, Columns]:
    extra = {key: columns[key] for key in ("flavour", "b_score", "c_score") if key in columns}
    branches = {name: f"SubJet_{name}" for name in SUBJET} | extra
    offsets, sub = _collection(tree, branches, piece.start, piece.stop)
    index = np.stack([fat["subJetIdx1"], fat["subJetIdx2"]], axis=1).astype(np.int64)
    if np.any(index >= np.diff(offsets)[event, None]):
        raise ValueError("FatJet_subJetIdx points past the event's SubJets")
    jet, which = np.nonzero(index >= 0)
    rows = offsets[event[jet]] + index[jet, which]
    for name, values in sub.items():
        require_finite(branches[name], values[rows], event[jet])
    rows = rows[np.lexsort((-sub["pt"][rows], jet))]
    momentum = four_momenta(*(sub[name][rows] for name in SUBJET))
    subjets = dict(zip(("px", "py", "pz", "energy"), momentum.T, strict=True))
    subjets |= {key: sub[key][rows] for key in extra}
    subjets["flavour"] = subjets.get("flavour", np.full(len(rows), UNKNOWN_FLAVOUR)).astype(np.int64)
    return np.bincount(jet, minlength=len(event)), subjets


def _leptons(tree: Any, selected: np.ndarray, piece: Slice, require_finite: FiniteCheck) -> Particles:
    """Tight, isolated muons and tight electrons, whose cut-based identification includes isolation."""
    collections = []
    for collection, names, pdg_id in (("Muon", MUON, 13), ("Electron", ELECTRON, 11)):
        branches = {name: f"{collection}_{name}" for name in names}
        offsets, leptons = _collection(tree, branches, piece.start, piece.stop)
        event = owners(offsets)
        if collection == "Muon":
            tight = (leptons["tightId"] > 0) & (leptons["pfRelIso04_all"] < MAX_MUON_ISOLATION)
        else:
            tight = leptons["cutBased"] >= TIGHT_ELECTRON
        rows = np.flatnonzero(tight & ~(leptons["pt"] <= MIN_LEPTON_PT) & np.isin(event, selected))
        for name in ("pt", "eta", "phi"):
            require_finite(branches[name], leptons[name][rows], event[rows])
        momentum = four_momenta(leptons["pt"][rows], leptons["eta"][rows], leptons["phi"][rows], 0)
        collections.append(
            Particles(np.searchsorted(rows, offsets), momentum, -pdg_id * leptons["charge"][rows])
        )
    return merge_collections(collections)
