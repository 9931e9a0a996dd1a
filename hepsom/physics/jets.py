"""Trimmed large-radius jets and their substructure, with FastJet."""

from dataclasses import dataclass

import awkward as ak
import fastjet
import numpy as np

from hepsom.config.simulation import JetSelection
from hepsom.physics import kinematics
from hepsom.physics.selection import passes_jet_cuts
from hepsom.physics.truth import subjet_flavours
from hepsom.records import (
    UNKNOWN_FLAVOUR,
    Columns,
    DetectedEvents,
    Jets,
    Particles,
    offsets_of,
    owners,
    rows_of_groups,
)

COMPONENTS = ("px", "py", "pz", "E")


@dataclass(frozen=True)
class _Clusters:
    """What a jet algorithm made of several groups of objects."""

    group: np.ndarray  # (clusters,) which group each came from, ascending
    momentum: np.ndarray  # (clusters, 4)
    offsets: np.ndarray  # (clusters + 1,) into `constituents`
    constituents: np.ndarray  # (rows, 4)


def reconstruct(events: DetectedEvents, selection: JetSelection) -> Jets:
    """Every jet that passes `selection`, with its event's leptons and MET."""
    objects, offsets = events.objects.momentum, events.objects.offsets
    if selection.remove_leptons:
        rows = np.flatnonzero(events.objects.code == 0)
        objects, offsets = objects[rows], np.searchsorted(rows, offsets)

    # Trimming takes away momentum that lies within the jet, so it cannot raise the pT by more than rounding.
    large = _cluster(objects, offsets, fastjet.antikt_algorithm, selection.radius, selection.min_pt * 0.99)
    least_pt = selection.trim_fraction * kinematics.pt(large.momentum)
    floor = selection.trim_fraction * selection.min_pt * 0.98
    small = _cluster(large.constituents, large.offsets, fastjet.kt_algorithm, selection.subjet_radius, floor)

    small_pt = kinematics.pt(small.momentum)
    kept = np.lexsort((-small_pt, small.group))
    kept = kept[small_pt[kept] >= least_pt[small.group[kept]]]
    kept_offsets = np.searchsorted(small.group[kept], np.arange(len(large.group) + 1))
    trimmed = np.zeros_like(large.momentum)
    np.add.at(trimmed, small.group[kept], small.momentum[kept])

    pt, eta, mass = kinematics.pt(trimmed), kinematics.eta(trimmed), kinematics.mass(trimmed)
    chosen = np.lexsort((-pt, large.group))
    chosen = chosen[passes_jet_cuts(pt, eta, mass, selection)[chosen]]
    event, jets = large.group[chosen], trimmed[chosen]
    n_subjets = np.diff(kept_offsets)[chosen]
    subjet_rows = kept[rows_of_groups(kept_offsets, chosen)]
    subjets, subjet_offsets = small.momentum[subjet_rows], offsets_of(n_subjets)

    tau = _subjettiness(
        small.constituents[rows_of_groups(small.offsets, subjet_rows)],
        offsets_of(np.diff(small.offsets)[subjet_rows])[subjet_offsets],
        selection.radius,
    )
    if events.hadrons is None:
        flavour = np.full(len(subjets), UNKNOWN_FLAVOUR)
    else:
        flavour = subjet_flavours(subjets, subjet_offsets, event, events.hadrons, selection.subjet_radius)
    columns = {
        "event": events.event[event],
        "rank": np.arange(len(event)) - np.searchsorted(event, event),
        "weight": events.weight[event],
        "jet_pt": pt[chosen],
        "jet_eta": eta[chosen],
        "jet_phi": kinematics.phi(jets),
        "jet_mass": mass[chosen],
        "n_subjets": n_subjets,
        "tau21": ratio(tau[:, 1], tau[:, 0]),
        "tau32": ratio(tau[:, 2], tau[:, 1]),
        **{name: values[event] for name, values in lepton_columns(events.leptons).items()},
        "met": kinematics.pt(events.met[event]),
        "met_phi": kinematics.phi(events.met[event]),
    }
    return Jets(columns, dict(zip(("px", "py", "pz", "energy"), subjets.T, strict=True), flavour=flavour))


def lepton_columns(leptons: Particles) -> Columns:
    """For each event, the number of leptons and the leading one."""
    counts = np.diff(leptons.offsets)
    by_pt = np.lexsort((-kinematics.pt(leptons.momentum), owners(leptons.offsets)))
    leading = by_pt[leptons.offsets[:-1][counts > 0]]
    momentum, pdg_id = np.zeros((len(counts), 4)), np.zeros(len(counts), dtype=np.int64)
    momentum[counts > 0], pdg_id[counts > 0] = leptons.momentum[leading], leptons.code[leading]
    return {
        "n_leptons": counts,
        "lepton_pt": kinematics.pt(momentum),
        "lepton_eta": kinematics.eta(momentum),
        "lepton_phi": kinematics.phi(momentum),
        "lepton_id": pdg_id,
    }


def _sequence(
    objects: np.ndarray, offsets: np.ndarray, algorithm: int, radius: float
) -> fastjet.ClusterSequence:
    fields = [ak.contents.NumpyArray(column) for column in np.ascontiguousarray(objects.T, dtype=np.float64)]
    layout = ak.contents.ListOffsetArray(
        ak.index.Index64(offsets), ak.contents.RecordArray(fields, COMPONENTS)
    )
    return fastjet.ClusterSequence(ak.Array(layout), fastjet.JetDefinition(algorithm, radius))


def _cluster(
    objects: np.ndarray, offsets: np.ndarray, algorithm: int, radius: float, min_pt: float
) -> _Clusters:
    if len(objects) == 0:
        return _Clusters(np.zeros(0, np.int64), np.zeros((0, 4)), np.zeros(1, np.int64), objects)
    members = _sequence(objects, offsets, algorithm, radius).constituent_index(min_pt).layout
    group = owners(members.offsets.data)
    member_offsets = members.content.offsets.data[: len(group) + 1].astype(np.int64)
    rows = members.content.content.data[: member_offsets[-1]] + np.repeat(
        offsets[group], np.diff(member_offsets)
    )
    constituents = objects[rows]
    momentum = np.add.reduceat(constituents, member_offsets[:-1]) if len(group) else np.zeros((0, 4))
    return _Clusters(group, momentum, member_offsets, constituents)


def _subjettiness(constituents: np.ndarray, offsets: np.ndarray, radius: float) -> np.ndarray:
    """tau_1 to tau_3 of each jet, with beta = 1 and one-pass kT axes (arXiv:1108.2701). Shape (jets, 3)."""
    if len(constituents) == 0:
        return np.zeros((0, 3))
    sequence = _sequence(constituents, offsets, fastjet.kt_algorithm, radius)
    return sequence.njettiness(
        axes_definition="OnePass_KT_Axes", njets=[1, 2, 3], beta=1, R0=radius
    ).to_numpy()


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
