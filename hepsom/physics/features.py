"""The features that depend on a jet's tags. docs/analysis.md defines them."""

import numpy as np
from numba import float64, int8, int64, types

from hepsom.config.analysis import Features
from hepsom.jit import helper, kernel, reads, writes
from hepsom.records import BOTTOM, CHARM, LIGHT, Columns, Jets

COUNTS = ("n_b", "n_c", "n_light")
TAG_FEATURES = (
    *(*COUNTS, "pt_b", "pt_c", "de_b1", "de_b2", "de_c", "dx_cj", "dx_bj", "dx_cb"),
    *("m_bb", "m_b1x", "m_b2x", "m_bx_min", "m_w"),
)
ABSENT = -1

Fit = tuple[float, float, float, float]


def tag_features(jets: Jets, rows: np.ndarray, tags: np.ndarray, settings: Features) -> Columns:
    """The features of jet `rows[i]` under the i-th run of `tags`. A jet may come many times."""
    pt, eta, mass = (np.asarray(jets.columns[f"jet_{name}"], np.float64) for name in ("pt", "eta", "mass"))
    momentum = np.stack([jets.subjets[name] for name in ("px", "py", "pz", "energy")], axis=1, dtype=float)
    fit = (
        float(settings.w_mass),
        float(settings.w_width),
        float(settings.top_mass),
        float(settings.top_width),
    )
    values = np.zeros((len(TAG_FEATURES), len(rows)))
    _fill(
        momentum, jets.subjet_offsets, np.hypot(pt * np.cosh(eta), mass), mass.copy(), rows, tags, fit, values
    )
    return {
        name: column.astype(np.int64) if name in COUNTS else column
        for name, column in zip(TAG_FEATURES, values, strict=True)
    }


@kernel(
    *(reads(float64, 2), reads(int64), reads(float64), reads(float64)),
    *(reads(int64), reads(int8), types.UniTuple(float64, 4), writes(float64, 2)),
)
def _fill(
    momentum: np.ndarray,
    offsets: np.ndarray,
    jet_energy: np.ndarray,
    jet_mass: np.ndarray,
    rows: np.ndarray,
    tags: np.ndarray,
    fit: Fit,
    out: np.ndarray,
) -> None:
    first_tag = 0
    for i, jet in enumerate(rows):
        first, end = offsets[jet], offsets[jet + 1]
        shift = first_tag - first
        first_tag += end - first
        b = second_b = c = ABSENT
        for subjet in range(first, end):
            if tags[subjet + shift] == BOTTOM:
                out[0, i] += 1
                if b == ABSENT:
                    b = subjet
                elif second_b == ABSENT:
                    second_b = subjet
            elif tags[subjet + shift] == CHARM:
                out[1, i] += 1
                if c == ABSENT:
                    c = subjet
            else:
                out[2, i] += 1
        j = _light_subjet(momentum, tags, shift, first, end, b, c, fit)
        if b != ABSENT:
            out[3, i] = np.sqrt(momentum[b, 0] ** 2 + momentum[b, 1] ** 2)
            out[5, i] = momentum[b, 3] / jet_energy[jet]
        if c != ABSENT:
            out[4, i] = np.sqrt(momentum[c, 0] ** 2 + momentum[c, 1] ** 2)
            out[7, i] = momentum[c, 3] / jet_energy[jet]
        if second_b != ABSENT:
            out[6, i] = momentum[second_b, 3] / jet_energy[jet]
            out[11, i] = _mass(momentum, b, second_b, ABSENT)
        x = _third_subjet(first, end, b, second_b, c)
        if x != ABSENT and b != ABSENT:
            out[12, i] = out[14, i] = _mass(momentum, b, x, ABSENT)
        if x != ABSENT and second_b != ABSENT:
            out[13, i] = _mass(momentum, second_b, x, ABSENT)
            out[14, i] = min(out[12, i], out[13, i])
        out[15, i] = _nearest_pair_mass(momentum, first, end, fit[0])
        out[8, i] = _mass_drop(momentum, c, j, jet_mass[jet])
        out[9, i] = _mass_drop(momentum, b, j, jet_mass[jet])
        out[10, i] = _mass_drop(momentum, c, b, jet_mass[jet])


@helper
def _third_subjet(first: int, end: int, b: int, second_b: int, c: int) -> int:
    """The leading c-tagged subjet, or else the leading one besides the two b-tagged ones."""
    if c != ABSENT:
        return c
    for subjet in range(first, end):
        if subjet != b and subjet != second_b:
            return subjet
    return ABSENT


@helper
def _nearest_pair_mass(momentum: np.ndarray, first: int, end: int, target: float) -> float:
    nearest, gap = 0.0, np.inf
    for j in range(first, end):
        for k in range(j + 1, end):
            mass = _mass(momentum, j, k, ABSENT)
            if abs(mass - target) < gap:
                nearest, gap = mass, abs(mass - target)
    return nearest


@helper
def _light_subjet(
    momentum: np.ndarray, tags: np.ndarray, shift: int, first: int, end: int, b: int, c: int, fit: Fit
) -> int:
    """The light subjet that best completes t -> bW: with the c tag if there is one, else in a light pair."""
    best, least = ABSENT, np.inf
    if b == ABSENT and c == ABSENT:
        return best
    for j in range(first, end):
        if tags[j + shift] != LIGHT:
            continue
        if best == ABSENT:
            best = j
        if c != ABSENT:
            chi_square = _chi_square(momentum, j, c, b, fit)
            if chi_square < least:
                best, least = j, chi_square
            continue
        for softer in range(j + 1, end):
            if tags[softer + shift] == LIGHT:
                chi_square = _chi_square(momentum, j, softer, b, fit)
                if chi_square < least:
                    best, least = j, chi_square
    return best


@helper
def _chi_square(momentum: np.ndarray, j: int, k: int, b: int, fit: Fit) -> float:
    w_mass, w_width, top_mass, top_width = fit
    w_term = ((_mass(momentum, j, k, ABSENT) - w_mass) / w_width) ** 2
    return w_term if b == ABSENT else w_term + ((_mass(momentum, j, k, b) - top_mass) / top_width) ** 2


@helper
def _mass_drop(momentum: np.ndarray, i: int, j: int, jet_mass: float) -> float:
    if i == ABSENT or j == ABSENT or jet_mass <= 0:
        return 0.0
    return 1 - _mass(momentum, i, j, ABSENT) / jet_mass


@helper
def _mass(momentum: np.ndarray, i: int, j: int, k: int) -> float:
    """Invariant mass of subjets i, j and, unless it is absent, k."""
    square = 0.0
    for axis in range(4):
        total = momentum[i, axis] + momentum[j, axis] + (0.0 if k == ABSENT else momentum[k, axis])
        square += total**2 if axis == 3 else -(total**2)
    return np.sqrt(max(square, 0.0))
