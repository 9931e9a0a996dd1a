"""True flavour: which b and c hadrons an event holds, and which subjets they belong to."""

import numpy as np
from numba import int32, int64

from hepsom.jit import helper, kernel, reads, writes
from hepsom.physics import kinematics
from hepsom.records import BOTTOM, CHARM, LIGHT, EventRecords, Particles, rows_of_groups


def heavy_hadrons(records: EventRecords, min_pt: float) -> Particles:
    """The last b hadron of each chain, and the last c hadron of each chain that no b hadron began."""
    flavour = np.zeros(len(records.pdg_id), dtype=np.int32)
    _mark_last_hadrons(
        np.ascontiguousarray(records.offsets, dtype=np.int64),
        np.ascontiguousarray(records.pdg_id, dtype=np.int32),
        np.ascontiguousarray(records.mother, dtype=np.int32),
        flavour,
    )
    rows = np.flatnonzero(flavour)
    rows = rows[kinematics.pt(records.momentum[rows]) > min_pt]
    return Particles(np.searchsorted(rows, records.offsets), records.momentum[rows], flavour[rows])


def subjet_flavours(
    subjets: np.ndarray, subjet_offsets: np.ndarray, jet_event: np.ndarray, hadrons: Particles, radius: float
) -> np.ndarray:
    """Give each hadron to its nearest subjet of each jet, if within `radius`. b outranks c.

    `subjets` is (rows, 4), grouped by `subjet_offsets`. `jet_event` indexes the events of `hadrons`.
    """
    hadron = rows_of_groups(hadrons.offsets, jet_event)
    jet = np.repeat(np.arange(len(jet_event)), np.diff(hadrons.offsets)[jet_event])
    subjet = rows_of_groups(subjet_offsets, jet)
    pairing = np.repeat(np.arange(len(jet)), np.diff(subjet_offsets)[jet])
    distance = kinematics.delta_r(subjets[subjet], hadrons.momentum[hadron[pairing]])

    order = np.lexsort((distance, pairing))
    nearest = order[np.unique(pairing[order], return_index=True)[1]]
    nearest = nearest[distance[nearest] < radius]
    flavour = np.full(len(subjets), LIGHT, dtype=np.int64)
    np.maximum.at(flavour, subjet[nearest], hadrons.code[hadron[pairing[nearest]]])
    return flavour


@helper
def _hadron_flavour(pdg_id: int) -> int:
    """BOTTOM, CHARM or LIGHT, from the quark digits of the PDG numbering scheme."""
    number = abs(pdg_id)
    # A zero tens digit is a diquark. 99xxxxx are Pythia's colour-octet states, and ten digits a nucleus.
    if number < 400 or number // 10 % 10 == 0 or number >= 9_900_000:
        return LIGHT
    heaviest = max(number // 1000 % 10, number // 100 % 10)
    return heaviest if heaviest in (BOTTOM, CHARM) else LIGHT


@kernel(reads(int64), reads(int32), reads(int32), writes(int32))
def _mark_last_hadrons(
    offsets: np.ndarray, pdg_id: np.ndarray, mother: np.ndarray, flavour: np.ndarray
) -> None:
    for event in range(len(offsets) - 1):
        first, size = offsets[event], offsets[event + 1] - offsets[event]
        for row in range(first, first + size):
            flavour[row] = _hadron_flavour(pdg_id[row])
        for row in range(first, first + size):
            own = _hadron_flavour(pdg_id[row])
            ancestor = mother[row]
            if own == LIGHT or not 0 <= ancestor < size:
                continue
            if _hadron_flavour(pdg_id[first + ancestor]) == own:
                flavour[first + ancestor] = LIGHT
            # The count of steps is bounded, since a damaged file may hold a loop.
            for _ in range(size if own == CHARM else 0):
                if not 0 <= ancestor < size:
                    break
                if _hadron_flavour(pdg_id[first + ancestor]) == BOTTOM:
                    flavour[row] = LIGHT
                    break
                ancestor = mother[first + ancestor]
