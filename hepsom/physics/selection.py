"""The jet, lepton and MET cuts."""

import numpy as np

from hepsom.config.simulation import JetSelection, Preselection
from hepsom.records import Jets


def passes_jet_cuts(pt: np.ndarray, eta: np.ndarray, mass: np.ndarray, selection: JetSelection) -> np.ndarray:
    return (
        (pt > selection.min_pt)
        & (mass >= selection.min_mass)
        & (mass <= selection.max_mass)
        & (np.abs(eta) <= (selection.max_eta or np.inf))
    )


def passes_lepton_cut(jets: Jets, cuts: Preselection) -> np.ndarray:
    return _at_least(jets, "lepton_pt", cuts.lepton_pt)


def passes_preselection(jets: Jets, cuts: Preselection) -> np.ndarray:
    """Whether each jet's event passes both cuts."""
    return passes_lepton_cut(jets, cuts) & _at_least(jets, "met", cuts.met)


def _at_least(jets: Jets, column: str, cut: float) -> np.ndarray:
    # A user's feature table without the column comes already selected.
    return jets.columns[column] >= cut if column in jets.columns else np.ones(len(jets), dtype=bool)
