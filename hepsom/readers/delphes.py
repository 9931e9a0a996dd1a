"""Delphes' ROOT output: energy-flow objects, isolated leptons, MET and the generator's record."""

from typing import Any

import numpy as np

from hepsom.physics.truth import heavy_hadrons
from hepsom.readers.particles import four_momenta, merge_collections, owners
from hepsom.readers.root import read_jagged, require_branches
from hepsom.records import DetectedEvents, EventRecords, Particles

TREE = "Delphes"
FB_PER_PB = 1000
ELECTRON, MUON = 11, 13
CHARGED_LEAVES = ("PT", "Eta", "Phi", "Mass")
NEUTRAL_LEAVES = ("ET", "Eta", "Phi")
LEPTON_LEAVES = ("PT", "Eta", "Phi", "Charge", "Particle")
TRUTH_LEAVES = ("PID", "M1", "PT", "Eta", "Phi")


class DelphesTree:
    """The events of one file. `label` names it in errors."""

    def __init__(self, tree: Any, label: str) -> None:
        self.entries: int = tree.num_entries
        self._branches = {leaf.name: leaf for branch in tree.branches for leaf in branch.branches}
        has = {branch.name for branch in tree.branches}
        self.has_truth = "Particle" in has
        self._merged_flow = "ParticleFlowCandidate" in has and "EFlowTrack" not in has
        self._leptons = {"Electron": ELECTRON, "MuonTight" if "MuonTight" in has else "Muon": MUON}
        needed = {"Event": ("Weight",), "MissingET": ("MET", "Phi")} | dict.fromkeys(
            self._leptons, LEPTON_LEAVES
        )
        if self._merged_flow:
            needed["ParticleFlowCandidate"] = (*CHARGED_LEAVES, "PID")
        else:
            # Delphes 3.4 wrote no track masses.
            needed["EFlowTrack"] = ("PT", "Eta", "Phi", "Particle")
            needed["EFlowPhoton"] = needed["EFlowNeutralHadron"] = NEUTRAL_LEAVES
        if self.has_truth:
            needed["Particle"] = TRUTH_LEAVES
        remedy = "Add them to the TreeWriter module of the Delphes card and run Delphes again"
        require_branches(label, has, needed, remedy)
        leaves = [f"{collection}.{leaf}" for collection, names in needed.items() for leaf in names]
        require_branches(label, self._branches, leaves, remedy)

    def cross_section_fb(self) -> float | None:
        """The last event's, since generators write a running estimate."""
        if "Event.CrossSection" not in self._branches:
            return None
        _, stated = read_jagged(self._branches["Event.CrossSection"], self.entries - 1, self.entries)
        return float(stated[0]) * FB_PER_PB if len(stated) and 0 < stated[0] < np.inf else None

    def read(self, start: int, stop: int, hadron_min_pt: float | None = None) -> DetectedEvents:
        """Entries start:stop, numbered as in the file. With no `hadron_min_pt` the truth is not read."""
        entries = range(start, stop)
        event = np.arange(start, stop)
        weight = self._one_an_event("Event.Weight", entries)
        met, phi = (self._one_an_event(f"MissingET.{leaf}", entries) for leaf in ("MET", "Phi"))
        leptons, lepton_origins = self._isolated_leptons(entries)
        hadrons = None
        if self.has_truth and hadron_min_pt is not None:
            hadrons = heavy_hadrons(self._records(entries, event, weight), hadron_min_pt)
        return DetectedEvents(
            event=event,
            weight=weight,
            objects=self._energy_flow(entries, leptons, lepton_origins),
            leptons=leptons,
            met=np.stack([met * np.cos(phi), met * np.sin(phi)], axis=1),
            hadrons=hadrons,
        )

    def _read(self, collection: str, leaves: tuple[str, ...], entries: range) -> list[np.ndarray]:
        """The collection's offsets, then the values of each leaf."""
        read = [
            read_jagged(self._branches[f"{collection}.{leaf}"], entries.start, entries.stop)
            for leaf in leaves
        ]
        return [read[0][0], *(values for _, values in read)]

    def _one_an_event(self, leaf: str, entries: range) -> np.ndarray:
        offsets, values = read_jagged(self._branches[leaf], entries.start, entries.stop)
        if np.any(np.diff(offsets) != 1):
            raise ValueError(f"{leaf} does not hold exactly one value in every event")
        return values.astype(np.float64)

    def _isolated_leptons(self, entries: range) -> tuple[Particles, dict[int, int]]:
        """The leptons, and their PDG ids by the generated particle that each came from."""
        collections, origins = [], {}
        for collection, pdg_id in self._leptons.items():
            offsets, pt, eta, phi, charge, origin = self._read(collection, LEPTON_LEAVES, entries)
            code = -pdg_id * charge
            collections.append(Particles(offsets, four_momenta(pt, eta, phi, 0), code))
            origins |= dict(zip(_origin_keys(offsets, origin).tolist(), code.tolist(), strict=True))
        return merge_collections(collections), origins

    def _energy_flow(self, entries: range, leptons: Particles, lepton_origins: dict[int, int]) -> Particles:
        if self._merged_flow:
            return self._candidates(entries, leptons)
        offsets, pt, eta, phi, origin = self._read("EFlowTrack", ("PT", "Eta", "Phi", "Particle"), entries)
        mass = self._read("EFlowTrack", ("Mass",), entries)[1] if "EFlowTrack.Mass" in self._branches else 0
        keys = _origin_keys(offsets, origin)
        code = np.zeros(len(pt), dtype=np.int32)
        matched = np.flatnonzero(np.isin(keys, list(lepton_origins)) & (origin != 0))
        code[matched] = [lepton_origins[key] for key in keys[matched].tolist()]
        collections = [Particles(offsets, four_momenta(pt, eta, phi, mass), code)]
        for collection in ("EFlowPhoton", "EFlowNeutralHadron"):
            offsets, et, eta, phi = self._read(collection, NEUTRAL_LEAVES, entries)
            collections.append(Particles(offsets, four_momenta(et, eta, phi, 0), np.zeros(len(et), np.int32)))
        return merge_collections(collections)

    def _candidates(self, entries: range, leptons: Particles) -> Particles:
        offsets, pt, eta, phi, mass, pdg_id = self._read(
            "ParticleFlowCandidate", (*CHARGED_LEAVES, "PID"), entries
        )
        momentum = four_momenta(pt, eta, phi, mass)
        code = np.zeros(len(pt), dtype=np.int32)
        # Candidates refer to lists of particles, which are slow to read; a lepton's has its id and direction.
        for event, lepton, wanted in zip(
            owners(leptons.offsets), leptons.momentum, leptons.code, strict=True
        ):
            rows = offsets[event] + np.flatnonzero(pdg_id[offsets[event] : offsets[event + 1]] == wanted)
            cosine = momentum[rows, :3] @ lepton[:3] / np.linalg.norm(momentum[rows, :3], axis=1) / lepton[3]
            code[rows[cosine > 1 - 1e-8]] = wanted
        return Particles(offsets, momentum, code)

    def _records(self, entries: range, event: np.ndarray, weight: np.ndarray) -> EventRecords:
        """Enough of the generator's record for `heavy_hadrons`: momenta only of what may hold a b or c."""
        offsets, pdg_id, mother, pt, eta, phi = self._read("Particle", TRUTH_LEAVES, entries)
        # Delphes gives a particle along the beam an eta of 999.9.
        rows = np.flatnonzero((np.abs(pdg_id) > 400) & (pt > 0))
        momentum = np.zeros((len(pdg_id), 4))
        momentum[rows] = four_momenta(pt[rows], eta[rows], phi[rows], 0)
        return EventRecords(event, weight, offsets, momentum, pdg_id, mother, np.zeros(len(pdg_id), bool))


def _origin_keys(offsets: np.ndarray, references: np.ndarray) -> np.ndarray:
    """References to generated particles, which restart in every event, made unique."""
    return owners(offsets) << 32 | references.astype(np.int64)
