"""CMS NanoAOD: FatJets and their soft-drop SubJets, taken as the file gives them."""

from typing import Any

import numpy as np

from hepsom.config.inputs import FileInput
from hepsom.config.simulation import JetSelection
from hepsom.errors import InputError
from hepsom.physics.selection import passes_jet_cuts
from hepsom.readers.particles import four_momenta, merge_collections
from hepsom.readers.root import read_jagged, require_branches, root_identity
from hepsom.readers.survey import Slice, Survey, slices_of
from hepsom.records import UNKNOWN_FLAVOUR, Columns, Jets, Particles, owners

TREE = "Events"
LEAST_EVENTS, MOST_EVENTS = 50_000, 200_000
FATJET = ("pt", "eta", "phi", "msoftdrop", "tau1", "tau2", "tau3", "subJetIdx1", "subJetIdx2")
SUBJET = ("pt", "eta", "phi", "mass")
MUON = ("pt", "eta", "phi", "charge", "tightId", "pfRelIso04_all")
ELECTRON = ("pt", "eta", "phi", "charge", "cutBased")
# Newest first.
B_SCORES = ("SubJet_btagUParTAK4B", "SubJet_btagDeepFlavB", "SubJet_btagDeepB", "SubJet_btagCSVV2")
MET_KINDS = ("PuppiMET", "PFMET", "MET")
MIN_LEPTON_PT, MAX_MUON_ISOLATION, TIGHT_ELECTRON = 10, 0.15, 4


def is_nanoaod(tree: Any) -> bool:
    return any(name in tree for name in ("nFatJet", "luminosityBlock", "FatJet_subJetIdx1"))


def survey_nanoaod(source: str, directory: Any, settings: FileInput) -> Survey:
    tree = directory[TREE]
    present = set(tree.keys())
    met = next((kind for kind in MET_KINDS if f"{kind}_pt" in present), "MET")
    optional = {
        "b_score": next((name for name in B_SCORES if name in present), None),
        "flavour": "SubJet_hadronFlavour",
        "weight": "genWeight",
    }
    chosen = {"b_score": settings.b_score, "c_score": settings.c_score, "weight": settings.weight}
    columns = {"met": f"{met}_pt", "met_phi": f"{met}_phi"}
    columns |= {key: name for key, name in optional.items() if name and name in present}
    columns |= {key: name for key, name in chosen.items() if name}
    collections = {"FatJet": FATJET, "SubJet": SUBJET, "Muon": MUON, "Electron": ELECTRON}
    needed = [f"{collection}_{name}" for collection, names in collections.items() for name in names]
    remedy = "hepsom needs NanoAOD with soft-drop subjets, leptons and MET; keep these in any skim"
    require_branches(source, present, [*needed, *columns.values()], remedy)
    if "b_score" not in columns and ("flavour" not in columns or "c_score" in columns):
        raise InputError(
            f"{source} lacks a subjet b score, such as {B_SCORES[2]}; name its branch as `b_score`"
        )

    tags = " and ".join(columns[key] for key in ("b_score", "c_score") if key in columns)
    notes = [
        "NanoAOD jets are taken as given, not reclustered: anti-kT R = 0.8 FatJets with their soft-drop mass "
        "and at most two soft-drop subjets. The card's radii and trimming do not apply.",
        f"Tags are cuts on {tags}, as given, not the card's tagger."
        if tags
        else "Tags come from SubJet_hadronFlavour and the card's tagger.",
    ]
    if "weight" not in columns:
        notes.append("The NanoAOD events have no genWeight, as in real data; each has weight 1.")
    elif sums_before_skim(directory, columns):
        notes.append(
            "The NanoAOD files are skims; efficiencies are relative to genEventSumw in their Runs trees."
        )
    slices = slices_of(tree.num_entries, LEAST_EVENTS, MOST_EVENTS)
    if not slices and sums_before_skim(directory, columns):
        slices = [Slice(0, 0)]  # a skim that kept nothing still counts in the normalisation
    return Survey(source, "NanoAOD", root_identity(directory), slices, notes=notes, columns=columns)


def sums_before_skim(directory: Any, columns: dict[str, str]) -> tuple[float, float] | None:
    """The sums of weights and of their squares over all generated events, if the file holds only some."""
    if "Runs" not in directory or columns.get("weight") != "genWeight":
        return None
    runs = directory["Runs"]
    for suffix in ("", "_"):  # NanoAOD v6 ends these names with an underscore
        if f"genEventSumw{suffix}" in runs:
            count, total, squares = (
                float(runs[f"genEvent{name}{suffix}"].array(library="np").sum())
                for name in ("Count", "Sumw", "Sumw2")
            )
            return (total, squares) if count > directory[TREE].num_entries else None
    return None


def read_nanoaod(
    tree: Any, columns: dict[str, str], start: int, stop: int, selection: JetSelection
) -> tuple[Jets, np.ndarray]:
    """The selected jets of entries start:stop, and the weights of all those events."""
    from hepsom.physics.jets import lepton_columns, ratio  # a survey needs no FastJet

    offsets, fat = _collection(tree, {name: f"FatJet_{name}" for name in FATJET}, start, stop)
    event = owners(offsets)
    rows = np.flatnonzero(passes_jet_cuts(fat["pt"], fat["eta"], fat["msoftdrop"], selection))
    rows = rows[np.lexsort((-fat["pt"][rows], event[rows]))]
    event, fat = event[rows], {name: values[rows] for name, values in fat.items()}
    n_subjets, subjets = _subjets(tree, columns, fat, event, start, stop)

    def flat(key: str) -> np.ndarray:
        return tree[columns[key]].array(entry_start=start, entry_stop=stop, library="np").astype(np.float64)

    weight = flat("weight") if "weight" in columns else np.ones(stop - start)
    jets = {
        "event": event,
        "rank": np.arange(len(event)) - np.searchsorted(event, event),
        "weight": weight[event],
        "jet_pt": fat["pt"],
        "jet_eta": fat["eta"],
        "jet_phi": fat["phi"],
        "jet_mass": fat["msoftdrop"],
        "n_subjets": n_subjets,
        "tau21": ratio(fat["tau2"], fat["tau1"]),
        "tau32": ratio(fat["tau3"], fat["tau2"]),
        **{name: values[event] for name, values in lepton_columns(_leptons(tree, start, stop)).items()},
        "met": flat("met")[event],
        "met_phi": flat("met_phi")[event],
    }
    return Jets(jets, subjets), weight


def _collection(tree: Any, branches: dict[str, str], start: int, stop: int) -> tuple[np.ndarray, Columns]:
    read = {key: read_jagged(tree[name], start, stop) for key, name in branches.items()}
    offsets = read["pt"][0]
    for key, (own, _) in read.items():
        if not np.array_equal(own, offsets):
            raise ValueError(f"{branches[key]} does not have one value for each of {branches['pt']}")
    return offsets, {key: values.astype(np.float64) for key, (_, values) in read.items()}


def _subjets(
    tree: Any, columns: dict[str, str], fat: Columns, event: np.ndarray, start: int, stop: int
) -> tuple[np.ndarray, Columns]:
    extra = {key: columns[key] for key in ("flavour", "b_score", "c_score") if key in columns}
    offsets, sub = _collection(tree, {name: f"SubJet_{name}" for name in SUBJET} | extra, start, stop)
    index = np.stack([fat["subJetIdx1"], fat["subJetIdx2"]], axis=1).astype(np.int64)
    if np.any(index >= np.diff(offsets)[event, None]):
        raise ValueError("FatJet_subJetIdx points past the event's SubJets")
    jet, which = np.nonzero(index >= 0)
    rows = offsets[event[jet]] + index[jet, which]
    rows = rows[np.lexsort((-sub["pt"][rows], jet))]
    momentum = four_momenta(*(sub[name][rows] for name in SUBJET))
    subjets = dict(zip(("px", "py", "pz", "energy"), momentum.T, strict=True))
    subjets |= {key: sub[key][rows] for key in extra}
    subjets["flavour"] = subjets.get("flavour", np.full(len(rows), UNKNOWN_FLAVOUR)).astype(np.int64)
    return np.bincount(jet, minlength=len(event)), subjets


def _leptons(tree: Any, start: int, stop: int) -> Particles:
    """Tight, isolated muons and tight electrons, whose cut-based identification includes isolation."""
    found = []
    for collection, names, pdg_id in (("Muon", MUON, 13), ("Electron", ELECTRON, 11)):
        offsets, leptons = _collection(tree, {name: f"{collection}_{name}" for name in names}, start, stop)
        if collection == "Muon":
            tight = (leptons["tightId"] > 0) & (leptons["pfRelIso04_all"] < MAX_MUON_ISOLATION)
        else:
            tight = leptons["cutBased"] >= TIGHT_ELECTRON
        rows = np.flatnonzero(tight & (leptons["pt"] > MIN_LEPTON_PT))
        momentum = four_momenta(leptons["pt"][rows], leptons["eta"][rows], leptons["phi"][rows], 0)
        found.append(Particles(np.searchsorted(rows, offsets), momentum, -pdg_id * leptons["charge"][rows]))
    return merge_collections(found)
