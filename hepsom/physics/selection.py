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


def passes_preselection(jets: Jets, cuts: Preselection) -> np.ndarray:
    """Whether the event of each reconstructed jet passes both cuts."""
    return (jets.columns["lepton_pt"] >= cuts.lepton_pt) & (jets.columns["met"] >= cuts.met)
