"""Delphes' ROOT output: energy-flow objects, isolated leptons, MET and the generator's record."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from hepsom.config.inputs import FileInput
from hepsom.errors import InputError
from hepsom.normalisation import nominal_weight, stated_fb
from hepsom.physics import kinematics
from hepsom.readers.particles import four_momenta, merge_collections
from hepsom.readers.root import open_root, read_jagged, require_branches, root_identity
from hepsom.readers.survey import EVENTS_INSPECTED, Slice, Survey, blaming, inspect_showered, slices_of
from hepsom.records import DetectedEvents, EventRecords, Particles, owners, rows_of_groups

TREE = "Delphes"
LEAST_EVENTS, MOST_EVENTS, BATCH_EVENTS = 5000, 20_000, 1000
ELECTRON, MUON = 11, 13
SAME_DIRECTION = 1e-5  # in delta R; single precision rounds to 2e-7
CHARGED_LEAVES = ("PT", "Eta", "Phi", "Mass")
NEUTRAL_LEAVES = ("ET", "Eta", "Phi")
LEPTON_LEAVES = ("PT", "Eta", "Phi", "Charge")
TRUTH_LEAVES = ("PID", "M1", "PT", "Eta", "Phi")
# Enough to meet an event that merging vetoed, and few enough for a running sum in single precision.
WEIGHTS_INSPECTED = 200


def survey_delphes(source: str, directory: Any, settings: FileInput) -> Survey:
    tree = DelphesTree(directory[TREE], source)
    if not tree.entries:
        return Survey(source, "Delphes", root_identity(directory), [])
    notes = (
        [] if tree.has_truth else ["Delphes files with no Particle branch give jets that cannot be tagged."]
    )
    stated, options = tree.cross_section_fb(), {}
    weights = tree.first_weights()
    summed = tree.summed_columns(weights)
    if not weights[:, summed].all():
        stated = None  # it counts the events that merging vetoed
        if not settings.weight:
            raise InputError(
                f"{source} comes from MadGraph's shower with jet merging, and does not name its weights. "
                "Ingest the HepMC file. Or give the place of the central Weight_MERGING in that file's list, "
                "from 0, with --weight NUMBER, and the matched cross section with --cross-section-fb"
            )
    if settings.weight:
        numbers = [str(column) for column in range(weights.shape[1])]
        chosen = nominal_weight(source, numbers, settings.weight, all_are_weights=True)
        options["weight"] = None if chosen is None else int(chosen)
    elif summed and summed[0]:
        options["weight"] = summed[0]
        notes.append(
            f"Event.Weight is a variation, so Weight[{summed[0]}] is used: it adds up to the cross section."
        )
    particles = tree.first_particles()
    energy, content = inspect_showered(source, particles) if particles else (None, {})
    return Survey(
        source,
        "Delphes",
        root_identity(directory),
        slices_of(tree.entries, LEAST_EVENTS, MOST_EVENTS),
        stated,
        taggable=tree.has_truth,
        notes=notes,
        energy=energy,
        content=content,
        options=options,
    )


def read_delphes(survey: Survey, piece: Slice, hadron_min_pt: float) -> Iterator[DetectedEvents]:
    with blaming(survey.source), open_root(survey.source) as directory:
        tree = DelphesTree(directory[TREE], survey.source)
        for first in range(piece.start, piece.stop, BATCH_EVENTS):
            events = tree.read(first, min(first + BATCH_EVENTS, piece.stop), hadron_min_pt)
            if not np.isfinite(events.objects.momentum).all():
                raise ValueError("an energy-flow object has a NaN or infinite momentum")
            if "weight" in survey.options:
                weight = tree.listed_weight(survey.options["weight"], range(first, first + len(events.event)))
                events = dataclasses.replace(events, weight=weight)
            yield events


class DelphesTree:
    """The events of one file. `label` names it in errors."""

    def __init__(self, tree: Any, label: str) -> None:
        self.entries: int = tree.num_entries
        self._branches = {branch.name: branch for branch in tree.itervalues()}
        has = {name.partition(".")[0] for name in self._branches}
        self.has_truth = "Particle" in has
        self._leptons = {"Electron": ELECTRON, "MuonTight" if "MuonTight" in has else "Muon": MUON}
        self._flow: dict[str, tuple[str, ...]] = {"ParticleFlowCandidate": CHARGED_LEAVES}
        if "EFlowTrack" in has or "ParticleFlowCandidate" not in has:
            self._flow = {
                # Delphes 3.4 wrote no track masses.
                "EFlowTrack": CHARGED_LEAVES if "EFlowTrack.Mass" in self._branches else CHARGED_LEAVES[:3],
                "EFlowPhoton": NEUTRAL_LEAVES,
                "EFlowNeutralHadron": NEUTRAL_LEAVES,
            }
        needed = self._flow | dict.fromkeys(self._leptons, LEPTON_LEAVES)
        needed |= {"Event": ("Weight",), "MissingET": ("MET", "Phi")}
        if self.has_truth:
            needed["Particle"] = TRUTH_LEAVES
        remedy = "Add them to the TreeWriter module of the Delphes card and run Delphes again"
        require_branches(label, has, needed, remedy)
        leaves = [f"{collection}.{leaf}" for collection, names in needed.items() for leaf in names]
        require_branches(label, self._branches, leaves, remedy)

    def cross_section_fb(self) -> float | None:
        """The last event's, since generators write a running estimate."""
        last = range(self.entries - 1, self.entries)
        value, error = (
            self._one_an_event(leaf, last)[0] if leaf in self._branches else None
            for leaf in ("Event.CrossSection", "Event.CrossSectionError")
        )
        return stated_fb(value, error) if value else None

    def first_weights(self) -> np.ndarray:
        """The first events' lists of weights, one row each. Delphes drops their names."""
        if "Weight.Weight" not in self._branches:
            return np.ones((1, 0))
        offsets, values = self._read("Weight", ("Weight",), range(min(self.entries, WEIGHTS_INSPECTED)))
        counts = np.diff(offsets)
        return values.reshape(len(counts), counts[0]) if (counts == counts[0]).all() else np.ones((1, 0))

    def summed_columns(self, weights: np.ndarray) -> list[int]:
        """The weights of which the stated cross section is a running sum, as MadGraph's shower writes it."""
        if "Event.CrossSection" not in self._branches or len(weights) < 3:
            return []
        steps = np.diff(self._one_an_event("Event.CrossSection", range(len(weights))), prepend=0)
        columns = []
        for column, weight in enumerate(weights.T):
            ratio = steps[weight != 0] / weight[weight != 0]
            if len(ratio) > 2 and ratio[0] > 0 and np.allclose(ratio, ratio[0], rtol=1e-3, atol=0):
                columns.append(column)
        return columns

    def listed_weight(self, column: int | None, entries: range) -> np.ndarray:
        if column is None:
            return np.ones(len(entries))
        offsets, values = self._read("Weight", ("Weight",), entries)
        if np.any(np.diff(offsets) <= column):
            raise ValueError(f"some events lack Weight[{column}]")
        return values[offsets[:-1] + column].astype(np.float64)

    def first_particles(self) -> list[tuple[np.ndarray, ...]]:
        """The PDG ids, status codes and energies in each of the first events, if the file has them."""
        leaves = ("PID", "Status", "E")
        if not all(f"Particle.{leaf}" in self._branches for leaf in leaves):
            return []
        offsets, *columns = self._read("Particle", leaves, range(min(self.entries, EVENTS_INSPECTED)))
        return list(zip(*(np.split(values, offsets[1:-1]) for values in columns), strict=True))

    def read(self, start: int, stop: int, hadron_min_pt: float | None = None) -> DetectedEvents:
        """Entries start:stop, numbered as in the file. With no `hadron_min_pt` the truth is not read."""
        entries = range(start, stop)
        event = np.arange(start, stop)
        weight = self._one_an_event("Event.Weight", entries)
        met, phi = (self._one_an_event(f"MissingET.{leaf}", entries) for leaf in ("MET", "Phi"))
        leptons = self._isolated_leptons(entries)
        hadrons = None
        if self.has_truth and hadron_min_pt is not None:
            from hepsom.physics.truth import heavy_hadrons  # a survey needs no numba

            hadrons = heavy_hadrons(self._records(entries, event, weight), hadron_min_pt)
        return DetectedEvents(
            event=event,
            weight=weight,
            objects=self._energy_flow(entries, leptons),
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

    def _isolated_leptons(self, entries: range) -> Particles:
        collections = []
        for collection, pdg_id in self._leptons.items():
            offsets, pt, eta, phi, charge = self._read(collection, LEPTON_LEAVES, entries)
            collections.append(Particles(offsets, four_momenta(pt, eta, phi, 0), -pdg_id * charge))
        return merge_collections(collections)

    def _energy_flow(self, entries: range, leptons: Particles) -> Particles:
        collections: list[Particles] = []
        for collection, leaves in self._flow.items():
            offsets, pt, eta, phi, *mass = self._read(collection, leaves, entries)
            momentum = four_momenta(pt, eta, phi, mass[0] if mass else 0)
            # The tracks come first.
            code = np.zeros(len(pt), np.int32) if collections else _lepton_codes(offsets, momentum, leptons)
            collections.append(Particles(offsets, momentum, code))
        return merge_collections(collections)

    def _records(self, entries: range, event: np.ndarray, weight: np.ndarray) -> EventRecords:
        """Enough of the generator's record for `heavy_hadrons`: momenta only of what may hold a b or c."""
        offsets, pdg_id, mother, pt, eta, phi = self._read("Particle", TRUTH_LEAVES, entries)
        # Delphes gives a particle along the beam an eta of 999.9.
        rows = np.flatnonzero((np.abs(pdg_id) > 400) & (pt > 0))
        momentum = np.zeros((len(pdg_id), 4))
        momentum[rows] = four_momenta(pt[rows], eta[rows], phi[rows], 0)
        return EventRecords(event, weight, offsets, momentum, pdg_id, mother, np.zeros(len(pdg_id), bool))


def _lepton_codes(offsets: np.ndarray, tracks: np.ndarray, leptons: Particles) -> np.ndarray:
    """The PDG id of each track that is an isolated lepton, else 0. The two have the same direction."""
    event = owners(leptons.offsets)
    track = rows_of_groups(offsets, event)
    lepton = np.repeat(np.arange(len(event)), np.diff(offsets)[event])
    same = kinematics.delta_r(tracks[track], leptons.momentum[lepton]) < SAME_DIRECTION
    code = np.zeros(len(tracks), dtype=np.int32)
    code[track[same]] = leptons.code[lepton[same]]
    return code
