"""The table of variables: all that a feature or a cut may name for reconstructed jets.

docs/analysis.md defines them. A feature table offers its own columns instead.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # a card is checked against this table, and that must not load numpy
    import numpy as np

    from hepsom.physics.features import TaggedJets


class Variable(NamedTuple):
    symbol: str  # LaTeX
    unit: str = ""
    compute: "Callable[[TaggedJets], np.ndarray] | None" = None  # None for a stored column

    @property
    def label(self) -> str:
        return f"${self.symbol}$" + (f" [{self.unit}]" if self.unit else "")


VARIABLES = {
    "n_b": Variable("N_b", "", lambda jet: jet.n_b),
    "n_c": Variable("N_c", "", lambda jet: jet.n_c),
    "n_light": Variable(r"N_\mathrm{light}", "", lambda jet: jet.n_light),
    "pt_b": Variable(r"p_\mathrm{T}^{b}", "GeV", lambda jet: jet.pt(jet.b1)),
    "pt_c": Variable(r"p_\mathrm{T}^{c}", "GeV", lambda jet: jet.pt(jet.c)),
    "de_b1": Variable(r"\Delta E^{b_1}", "", lambda jet: jet.energy_share(jet.b1)),
    "de_b2": Variable(r"\Delta E^{b_2}", "", lambda jet: jet.energy_share(jet.b2)),
    "de_c": Variable(r"\Delta E^{c}", "", lambda jet: jet.energy_share(jet.c)),
    "dx_cj": Variable(r"\Delta X_{cj}", "", lambda jet: jet.mass_drop(jet.c, jet.light)),
    "dx_bj": Variable(r"\Delta X_{bj}", "", lambda jet: jet.mass_drop(jet.b1, jet.light)),
    "dx_cb": Variable(r"\Delta X_{cb}", "", lambda jet: jet.mass_drop(jet.c, jet.b1)),
    "m_bb": Variable("M_{bb}", "GeV", lambda jet: jet.mass(jet.b1, jet.b2)),
    "m_b1x": Variable("M_{b_1 x}", "GeV", lambda jet: jet.mass(jet.b1, jet.third)),
    "m_b2x": Variable("M_{b_2 x}", "GeV", lambda jet: jet.mass(jet.b2, jet.third)),
    "m_bx_min": Variable(r"M_{bx}^\mathrm{min}", "GeV", lambda jet: jet.lesser_b_mass(jet.third)),
    "m_w": Variable("M_W", "GeV", lambda jet: jet.pair_mass_nearest_w()),
    "tau21": Variable(r"\tau_{21}"),
    "tau32": Variable(r"\tau_{32}"),
    "jet_pt": Variable(r"p_\mathrm{T}^\mathrm{jet}", "GeV"),
    "jet_eta": Variable(r"\eta^\mathrm{jet}"),
    "jet_phi": Variable(r"\phi^\mathrm{jet}"),
    "jet_mass": Variable(r"M_\mathrm{jet}", "GeV"),
    "n_subjets": Variable(r"N_\mathrm{subjets}"),
    "n_leptons": Variable(r"N_\ell"),
    "lepton_pt": Variable(r"p_\mathrm{T}^\ell", "GeV"),
    "lepton_eta": Variable(r"\eta^\ell"),
    "lepton_phi": Variable(r"\phi^\ell"),
    "lepton_id": Variable(r"\mathrm{PDG\ id}^\ell"),
    "met": Variable(r"E_\mathrm{T}^\mathrm{miss}", "GeV"),
    "met_phi": Variable(r"\phi^\mathrm{miss}"),
}
# The analysis gives every row these, of any sample. Those from the map cannot be among its features.
SPLIT_COLUMNS = ("preselected", "training")
MAP_COLUMNS = ("node", "cluster", "anomaly_distance")
