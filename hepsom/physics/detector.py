"""A fast energy-flow detector after the model of Delphes (arXiv:1307.6346), without pile-up."""

import math

import numpy as np
from numba import boolean, float64, int32, int64

from hepsom.config.detector import Detector, Tracking
from hepsom.jit import helper, kernel, reads, writes
from hepsom.physics import kinematics
from hepsom.physics.calorimeter import Impacts, energy_flow, log_normal
from hepsom.physics.propagation import exit_points, momentum_at_perigee
from hepsom.physics.truth import heavy_hadrons
from hepsom.random import random_stream
from hepsom.records import DetectedEvents, EventRecords, Particles, owners

# How the detector sees a particle.
UNSEEN, ELECTRON, MUON, CHARGED_HADRON, PHOTON, STRANGE, NEUTRAL_HADRON = range(7)


def detect(records: EventRecords, detector: Detector, hadron_min_pt: float, seed: int) -> DetectedEvents:
    """Tracks, neutral objects, isolated leptons and MET of each event.

    The random numbers follow from `seed` and the batch's first event, and no event's depend on later events.
    """
    rows, vertex = _entering_particles(records, detector)
    offsets = np.searchsorted(rows, records.offsets)
    momentum, pdg_id = records.momentum[rows], records.pdg_id[rows].astype(np.int32)
    kind, charge = np.empty_like(pdg_id), np.empty_like(pdg_id)
    _classify(pdg_id, kind, charge)
    eta, phi = exit_points(momentum, vertex, charge, detector)
    generators = random_stream(seed, "detector", *records.event[:1].tolist()).spawn(2)
    normal, uniform = generators[0].standard_normal((len(rows), 3)), generators[1].random((len(rows), 6))

    pt, mass = kinematics.pt(momentum), kinematics.mass(momentum)
    track_scale, track_resolution = np.zeros(len(rows)), np.zeros(len(rows))
    for tracked, tracking in (
        (ELECTRON, detector.electron_tracks),
        (MUON, detector.muon_tracks),
        (CHARGED_HADRON, detector.hadron_tracks),
    ):
        own = np.flatnonzero(kind == tracked)
        track_scale[own], track_resolution[own] = _track(
            tracking, pt[own], eta[own], uniform[own, 0], normal[own, 0]
        )

    impacts = Impacts(
        offsets, eta, phi, np.ascontiguousarray(momentum[:, 3], dtype=np.float64), track_resolution
    )
    size = np.sqrt(pt**2 + momentum[:, 2] ** 2)
    ecal_share = np.array([0, 1, 0, 0, 1, detector.strange_ecal_fraction, 0])
    hcal_share = np.array([0, 0, 0, 1, 0, 1 - detector.strange_ecal_fraction, 1])
    neutrals, neutral_rows = [], []
    for layer, share, draws in (
        (detector.ecal, ecal_share, np.column_stack([normal[:, 1], uniform[:, 2:4]])),
        (detector.hcal, hcal_share, np.column_stack([normal[:, 2], uniform[:, 4:6]])),
    ):
        track_energy = np.sqrt((track_scale * size) ** 2 + mass**2) * (track_scale > 0)
        flow = energy_flow(layer, impacts, share[kind], track_energy, draws)
        track_scale *= flow.track_scale
        neutrals.append(kinematics.from_pt_eta_phi_mass(flow.energy / np.cosh(flow.eta), flow.eta, flow.phi))
        neutral_rows.append(flow.rows)

    tracked_rows = np.flatnonzero(track_scale > 0)
    tracks = momentum_at_perigee(
        momentum[tracked_rows], vertex[tracked_rows], charge[tracked_rows], detector.field
    )
    tracks *= track_scale[tracked_rows, None]
    tracks[:, 3] = np.sqrt((track_scale * size)[tracked_rows] ** 2 + mass[tracked_rows] ** 2)
    source = np.concatenate([tracked_rows, *neutral_rows])
    order = np.argsort(source, kind="stable")
    source, objects = source[order], np.concatenate([tracks, *neutrals])[order]
    object_offsets = np.searchsorted(source, offsets)
    track_kind = np.where(order < len(tracked_rows), kind[source], UNSEEN)

    isolated = _isolated_leptons(
        detector, objects, object_offsets, track_kind, eta[source], uniform[source, 1]
    )
    code = np.zeros(len(objects), dtype=np.int32)
    code[isolated] = pdg_id[source[isolated]]
    event_of_object = owners(object_offsets)
    met = [-np.bincount(event_of_object, objects[:, axis], len(offsets) - 1) for axis in (0, 1)]
    return DetectedEvents(
        event=records.event,
        weight=records.weight,
        objects=Particles(object_offsets, objects, code),
        leptons=Particles(np.searchsorted(isolated, object_offsets), objects[isolated], code[isolated]),
        met=np.column_stack(met),
        hadrons=heavy_hadrons(records, hadron_min_pt),
    )


def _entering_particles(records: EventRecords, detector: Detector) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the final particles that start in the tracking volume, and their vertices in metres."""
    rows = np.flatnonzero(records.is_final)
    vertex = np.zeros((len(rows), 3)) if records.vertex is None else records.vertex[rows] / 1000
    inside = (kinematics.pt(vertex) < detector.radius) & (np.abs(vertex[:, 2]) < detector.half_length)
    inside &= kinematics.pt(records.momentum[rows]) > 1e-5
    return rows[inside], vertex[inside]


def _first_fit(table: tuple[tuple[float, float, float], ...], eta: np.ndarray, pt: np.ndarray) -> np.ndarray:
    """Efficiency from the first row of (eta up to, pT above, efficiency) that fits, or 0."""
    efficiency = np.zeros(len(pt))
    for max_eta, min_pt, value in reversed(table):
        efficiency[(np.abs(eta) <= max_eta) & (pt > min_pt)] = value
    return efficiency


def _track(
    tracking: Tracking, pt: np.ndarray, eta: np.ndarray, uniform: np.ndarray, normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Measured over true pT (0 where no track is found), and the relative resolution."""
    efficiency = _first_fit(tracking.efficiency, eta, pt)
    if tracking.fade_above:
        efficiency *= np.exp(-tracking.fade_rate * np.maximum(pt - tracking.fade_above, 0))
    scale, resolution = np.zeros(len(pt)), np.zeros(len(pt))
    table = np.array(tracking.resolution, dtype=np.float64).reshape(-1, 3)
    _smear(pt, eta, uniform < efficiency, normal, table, scale, resolution)
    return scale, resolution


def _isolated_leptons(
    detector: Detector,
    objects: np.ndarray,
    offsets: np.ndarray,
    track_kind: np.ndarray,
    exit_eta: np.ndarray,
    uniform: np.ndarray,
) -> np.ndarray:
    """Rows of the objects that are identified and isolated electrons or muons."""
    pt = kinematics.pt(objects)
    limit = np.full(len(objects), -1.0)
    for kind, identification in ((ELECTRON, detector.electrons), (MUON, detector.muons)):
        own = np.flatnonzero(track_kind == kind)
        own = own[uniform[own] < _first_fit(identification.efficiency, exit_eta[own], pt[own])]
        limit[own] = identification.max_isolation * pt[own]
    candidates = np.flatnonzero(limit >= 0)
    # As in Delphes, electrons and muons do not spoil each other's isolation.
    spoils = (pt > detector.isolation_min_pt) & (track_kind != ELECTRON) & (track_kind != MUON)
    cone_pt = np.zeros(len(candidates))
    event = np.searchsorted(offsets, candidates, side="right") - 1
    _sum_cones(objects, pt * spoils, offsets, candidates, event, detector.isolation_radius, cone_pt)
    return candidates[cone_pt <= limit[candidates]]


@helper
def _quark_charge(quark: int) -> int:
    """In thirds of e. The digit 0 stands for no quark."""
    return 0 if quark == 0 else 2 if quark % 2 == 0 else -1


@helper
def _hadron_charge(number: int) -> int:
    """From the digits of a positive PDG id."""
    if number >= 1_000_000_000:
        return number // 10_000 % 1000
    first, second, third = number // 1000 % 10, number // 100 % 10, number // 10 % 10
    if first:
        return (_quark_charge(first) + _quark_charge(second) + _quark_charge(third)) // 3
    return abs(_quark_charge(second) - _quark_charge(third)) // 3


@kernel(reads(int32), writes(int32), writes(int32))
def _classify(pdg_id: np.ndarray, kind: np.ndarray, charge: np.ndarray) -> None:
    for i in range(len(pdg_id)):
        number, sign = abs(pdg_id[i]), 1 if pdg_id[i] > 0 else -1
        charge[i] = 0
        if number == 22 or number == 111:
            kind[i] = PHOTON
        elif number in (11, 13):
            kind[i], charge[i] = ELECTRON if number == 11 else MUON, -sign
        elif number < 100 or 1_000_000 <= number < 9_000_000:  # neutrinos and new stable particles
            kind[i] = UNSEEN
        elif number in (310, 3122):
            kind[i] = STRANGE
        else:
            charge[i] = sign * _hadron_charge(number)
            kind[i] = CHARGED_HADRON if charge[i] else NEUTRAL_HADRON


@kernel(*[reads(float64)] * 2, reads(boolean), reads(float64), reads(float64, 2), *[writes(float64)] * 2)
def _smear(
    pt: np.ndarray,
    eta: np.ndarray,
    is_tracked: np.ndarray,
    normal: np.ndarray,
    table: np.ndarray,
    scale: np.ndarray,
    resolution: np.ndarray,
) -> None:
    for i in range(len(pt)):
        if is_tracked[i]:
            for row in range(len(table)):
                if abs(eta[i]) <= table[row, 0]:
                    resolution[i] = min(1.0, math.sqrt(table[row, 1] ** 2 + (table[row, 2] * pt[i]) ** 2))
                    break
            scale[i] = log_normal(1.0, resolution[i], normal[i])


@kernel(reads(float64, 2), reads(float64), *[reads(int64)] * 3, float64, writes(float64))
def _sum_cones(
    objects: np.ndarray,
    pt: np.ndarray,
    offsets: np.ndarray,
    centres: np.ndarray,
    event: np.ndarray,
    radius: float,
    total: np.ndarray,
) -> None:
    for k in range(len(centres)):
        x, y, z = objects[centres[k], 0], objects[centres[k], 1], objects[centres[k], 2]
        eta = math.asinh(z / math.sqrt(x * x + y * y))
        for i in range(offsets[event[k]], offsets[event[k] + 1]):
            if pt[i] > 0:
                delta_eta = math.asinh(objects[i, 2] / pt[i]) - eta
                if abs(delta_eta) <= radius:
                    other_x, other_y = objects[i, 0], objects[i, 1]
                    delta_phi = math.atan2(x * other_y - y * other_x, x * other_x + y * other_y)
                    total[k] += pt[i] * (delta_eta**2 + delta_phi**2 <= radius**2)
