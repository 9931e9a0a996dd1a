"""Card section for the detector. The defaults are the parameters of Delphes' CMS card (arXiv:1307.6346).

Energies and momenta are in GeV, lengths in metres, and eta means |eta|.
"""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from hepsom.config.base import NonNegative, Positive, Probability, Section
from hepsom.config.inputs import DelphesProgram


class Tracking(Section):
    efficiency: tuple[tuple[Positive, NonNegative, Probability], ...]
    """Rows of (eta up to, pT above, efficiency). The first row that fits applies."""
    resolution: tuple[tuple[Positive, NonNegative, NonNegative], ...]
    """Rows of (eta up to, a, b): the relative pT resolution is a and b pT in quadrature."""
    fade_above: Positive | None = None
    """Above this pT the efficiency falls by exp(-fade_rate (pT - fade_above))."""
    fade_rate: NonNegative = 5e-4
    """In 1/GeV."""


class Calorimeter(Section):
    rings: Annotated[
        tuple[
            tuple[Positive, Annotated[int, Field(ge=1, le=500)], Annotated[int, Field(ge=1, le=1440)]], ...
        ],
        Field(min_length=1, max_length=200),
    ]
    """Rows of (eta up to, equal steps in eta, cells in phi), outwards from eta = 0."""
    resolution: tuple[
        tuple[Positive, NonNegative, NonNegative, NonNegative, NonNegative, NonNegative, float], ...
    ]
    """Rows of (eta up to, c, s, n, f0, f2, eta0): (f0 + f2 (eta - eta0)^2) sqrt(c^2 E^2 + s^2 E + n^2)."""
    min_energy: NonNegative
    """Threshold of a cell."""
    min_significance: NonNegative
    """Threshold of a cell in units of its resolution."""

    @model_validator(mode="after")
    def _check_rings(self) -> Self:
        if any(inner[0] >= outer[0] for inner, outer in pairwise(self.rings)):
            raise ValueError("rings must be in order of increasing eta")
        return self


class LeptonId(Section):
    efficiency: tuple[tuple[Positive, NonNegative, Probability], ...]
    """Rows of (eta up to, pT above, efficiency). The first row that fits applies."""
    max_isolation: NonNegative
    """Greatest ratio of the other objects' pT in the cone to the lepton's."""


class Detector(Section):
    delphes: DelphesProgram | None = None
    """Run the real Delphes in place of the built-in detector."""
    field: NonNegative = 3.8
    """Solenoid field in tesla."""
    radius: Positive = 1.29
    """Radius of the tracking volume."""
    half_length: Positive = 3.0
    """Half-length of the tracking volume."""
    hadron_tracks: Tracking = Tracking(
        efficiency=((1.5, 1, 0.95), (1.5, 0.1, 0.70), (2.5, 1, 0.85), (2.5, 0.1, 0.60)),
        resolution=((0.5, 0.06, 1.3e-3), (1.5, 0.10, 1.7e-3), (2.5, 0.25, 3.1e-3)),
    )
    electron_tracks: Tracking = Tracking(
        efficiency=(
            *((1.5, 100, 0.99), (1.5, 1, 0.95), (1.5, 0.1, 0.73)),
            *((2.5, 100, 0.90), (2.5, 1, 0.83), (2.5, 0.1, 0.50)),
        ),
        resolution=((0.5, 0.03, 1.3e-3), (1.5, 0.05, 1.7e-3), (2.5, 0.15, 3.1e-3)),
    )
    muon_tracks: Tracking = Tracking(
        efficiency=((1.5, 1, 0.99), (1.5, 0.1, 0.75), (2.5, 1, 0.98), (2.5, 0.1, 0.70)),
        resolution=((0.5, 0.01, 1e-4), (1.5, 0.015, 1.5e-4), (2.5, 0.025, 3.5e-4)),
        fade_above=1000,
    )
    ecal: Calorimeter = Calorimeter(
        rings=((2.958, 170, 360), (3.125, 1, 36), (4.7, 9, 36), (5.0, 1, 36)),
        resolution=(
            (1.5, 0.008, 0.11, 0.40, 1, 0.64, 0),
            (2.5, 0.008, 0.11, 0.40, 2.16, 5.6, 2),
            (5.0, 0.107, 2.08, 0, 1, 0, 0),
        ),
        min_energy=0.5,
        min_significance=2,
    )
    hcal: Calorimeter = Calorimeter(
        rings=(
            (1.653, 19, 72),
            *((eta, 1, 36) for eta in (1.74, 1.83, 1.93, 2.043, 2.172, 2.322, 2.5, 2.65, 2.868, 2.95)),
            *((4.525, 9, 36), (4.7, 1, 18), (5.0, 1, 18)),
        ),
        resolution=((3.0, 0.05, 1.5, 0, 1, 0, 0), (5.0, 0.13, 2.7, 0, 1, 0, 0)),
        min_energy=1,
        min_significance=1,
    )
    strange_ecal_fraction: Probability = 0.3
    """Share of a K0S's or Lambda's energy that stays in the ECAL."""
    electrons: LeptonId = LeptonId(efficiency=((1.5, 10, 0.95), (2.5, 10, 0.85)), max_isolation=0.12)
    muons: LeptonId = LeptonId(efficiency=((2.4, 10, 0.95),), max_isolation=0.25)
    isolation_radius: NonNegative = 0.5
    """Radius of the cone around a lepton."""
    isolation_min_pt: NonNegative = 0.5
    """Softer objects do not spoil a lepton's isolation."""
