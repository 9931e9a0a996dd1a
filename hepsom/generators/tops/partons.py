"""Pythia's parton densities and strong coupling, tabulated for use on arrays."""

from collections.abc import Iterable

import numpy as np
import pythia8mc
from scipy.ndimage import map_coordinates

from hepsom.generators.tops.constants import ALPHA_S_AT_Z

X_POINTS, SCALE_POINTS = 400, 12


class PartonTable:
    def __init__(
        self, pythia: pythia8mc.Pythia, flavours: Iterable[int], min_scale: float, energy: float
    ) -> None:
        # log(x / (1 - x)) resolves both the rise at small x and the fall towards 1.
        self._logit = np.linspace(np.log((min_scale / energy) ** 2), 4, X_POINTS)
        self._log_scale = np.linspace(np.log(min_scale), np.log(energy / 2), SCALE_POINTS)
        fractions, scales_squared = 1 / (1 + np.exp(-self._logit)), np.exp(2 * self._log_scale)
        flavours = list(flavours)
        pdf = pythia.getPDFPtr(2212)
        # The flavour runs fastest, since Pythia works out all flavours at once and remembers them.
        table = [
            [[pdf.xf(flavour, x, q2) for flavour in flavours] for q2 in scales_squared] for x in fractions
        ]
        self._tables = dict(zip(flavours, np.maximum(np.moveaxis(np.array(table), 2, 0), 0), strict=True))
        coupling = pythia8mc.AlphaStrong()
        coupling.init(ALPHA_S_AT_Z, 2, 5)
        self._inverse_alpha_s = np.array([1 / coupling.alphaS(q2) for q2 in scales_squared])

    def momentum_densities(self, x: np.ndarray, scale: np.ndarray) -> dict[int, np.ndarray]:
        """x f(x, scale) of each flavour, for 0 < x < 1."""
        position = [
            (values - axis[0]) / (axis[1] - axis[0])
            for values, axis in ((np.log(x / (1 - x)), self._logit), (np.log(scale), self._log_scale))
        ]
        return {
            flavour: map_coordinates(table, position, order=1, mode="nearest")
            for flavour, table in self._tables.items()
        }

    def alpha_s(self, scale: np.ndarray) -> np.ndarray:
        return 1 / np.interp(np.log(scale), self._log_scale, self._inverse_alpha_s)
