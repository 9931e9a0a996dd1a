"""The search for a resonance with no simulation: in any region of a map, and any window of one variable.

Each cell's share of the events is a smooth function of that variable, the mass, and is fitted to the data.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import kl_div

from hepsom.stats.cells import Regions, find_cells, find_regions
from hepsom.stats.look_elsewhere import FittedNull, excess_z
from hepsom.stats.occupancy import Spectra
from hepsom.stats.scan import Excess

BINS, FEWEST_BINS = 48, 12
EVENTS_A_BIN, EVENTS_A_CELL, MOST_CELLS = 20, 100, 500
WINDOW_BINS = {1: 1, 2: 1, 4: 2, 8: 3}  # each width, and the step by which it slides
SIDEBAND_BINS = 2  # at least, on each side of a window
LEAST_DEGREE, MOST_DEGREE = 3, 10  # of the polynomial in the log of a cell's share
NEEDED_DEVIANCE = 11  # of two more terms, beyond what the best region of a size gains by chance
SPECTRUM_ROUNDS = 10
COEFFICIENT_ERROR = 30  # keeps the fit finite for a cell that is empty over a range of masses

# By feature: some masses, and at each a shift and a factor that take the feature's drift out.
Drifts = Mapping[int, np.ndarray]


def mass_edges(mass: np.ndarray) -> np.ndarray:
    """Halfway between bins of equal content and of equal width, so that the tail has some too."""
    ordered = np.sort(mass)
    if len(ordered) < FEWEST_BINS * EVENTS_A_BIN:
        return np.array([-np.inf, np.inf])
    inner = _stretched(ordered)[EVENTS_A_BIN:-EVENTS_A_BIN]
    progress = (inner - inner[0]) / (np.ptp(inner) or 1) + np.linspace(0, 1, len(inner))
    places = [0]
    for place in EVENTS_A_BIN + np.searchsorted(progress, np.linspace(0, 2, BINS + 1)[1:-1]):
        first_alike = int(np.searchsorted(ordered, ordered[place]))
        if first_alike - places[-1] >= EVENTS_A_BIN:
            places.append(first_alike)
    return np.append(ordered[places], np.nextafter(ordered[-1], np.inf))


def _stretched(mass: np.ndarray) -> np.ndarray:
    """Its log, as features drift with that. A variable that comes near 0 stays as it is."""
    return np.log(mass) if mass.min() > 0.05 * np.median(mass) > 0 else mass


def without_drift(rows: np.ndarray, mass: np.ndarray, drifts: Drifts, *, undo: bool = False) -> np.ndarray:
    """The features as they would be at a typical mass."""
    rows = rows.copy()
    for feature, (masses, shifts, factors) in drifts.items():
        shift, factor = np.interp(mass, masses, shifts), np.interp(mass, masses, factors)
        rows[:, feature] = (rows[:, feature] - shift) / factor if undo else rows[:, feature] * factor + shift
    return rows


class SidebandScanner:
    """From each event's mass, and its features in the units of a map that has not seen the mass.

    `patch_of` puts such features on the map. Nothing else may be asked unless it `has_enough_events`.
    """

    def __init__(
        self,
        centres: np.ndarray,
        patch_of: Callable[[np.ndarray], np.ndarray],
        rows: np.ndarray,
        mass: np.ndarray,
        max_cells: int,
    ) -> None:
        self.edges, self._rows, self._mass = mass_edges(mass), rows, mass
        self.has_enough_events = len(self.edges) > FEWEST_BINS
        if not self.has_enough_events:
            return
        self._bin = np.searchsorted(self.edges[1:-1], mass, side="right")
        self._totals, stretched = np.bincount(self._bin), _stretched(mass)
        # Outliers must not squeeze the other bins into a corner of the polynomials' range.
        position = self._bin_means(
            stretched.clip(*np.sort(stretched)[[EVENTS_A_BIN // 2, -EVENTS_A_BIN // 2]])
        )
        position = 2 * (position - position[0]) / np.ptp(position) - 1
        self._terms = legvander(position, min(MOST_DEGREE, len(position) // 3))
        drifts = {feature: self._drift(values) for feature, values in enumerate(rows.T)}
        self.drifts = {feature: drift for feature, drift in drifts.items() if drift is not None}
        patch = patch_of(without_drift(rows, mass, self.drifts))
        events = np.bincount(patch, minlength=len(centres)).astype(np.float64)
        cells = find_cells(centres, events, np.diag(events), min(max_cells, MOST_CELLS), EVENTS_A_CELL)
        self.cell_of_patch, self._regions = cells.of_patch, find_regions(cells.centres, growth=2)
        self._cell = cells.of_patch[patch]
        self.counts, self.has_enough_events = self._by_bin(self._cell), len(cells.centres) > 1

    def _bin_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._bin, values) / self._totals

    def _by_bin(self, group: np.ndarray) -> np.ndarray:
        """(groups that have events, mass bins)."""
        bins = len(self._totals)
        counts = np.bincount(group * bins + self._bin, minlength=(group.max() + 1) * bins).reshape(-1, bins)
        return counts[counts.any(axis=1)]

    def _drift(self, values: np.ndarray) -> np.ndarray | None:
        """A smooth shift and stretch, if that is nearly all that the mass does to this feature.

        A sharp edge that moves through a cell would leave a kink in its share, and that looks like a peak.
        """
        terms, root = self._terms[:, : LEAST_DEGREE + 1], np.sqrt(self._totals)
        masses = self._bin_means(self._mass)

        def smoothed(by_bin: np.ndarray) -> np.ndarray:
            """By a quadratic, and by the mass itself, to which many features are proportional."""
            basis = np.column_stack([terms[:, :3], masses / np.abs(masses).max()])
            return basis @ np.linalg.lstsq(basis * root[:, None], by_bin * root)[0]

        def misfits(values: np.ndarray) -> np.ndarray:
            """Of constant shares and of cubic ones, in standard deviations of the deviance."""
            counts = self._by_bin(np.searchsorted(np.quantile(values, np.linspace(0, 1, 21)[1:-1]), values))
            fits = (
                _smooth_fit(counts, self._totals, terms, np.full(len(counts), degree))[0]
                for degree in (0, LEAST_DEGREE)
            )
            deviances = [_deviance(counts, shares * self._totals).sum() for shares in fits]
            return (np.array(deviances) - counts.size) / np.sqrt(2 * counts.size)

        centre = smoothed(self._bin_means(values))
        spread = smoothed(self._bin_means(np.abs(values - centre[self._bin])))
        if spread.min() <= 0 or (before := misfits(values))[0] < 3:
            return None
        factors = np.average(spread, weights=self._totals) / spread
        shifts = np.average(centre, weights=self._totals) - centre * factors
        drift = np.array([masses, shifts, factors])
        after = misfits(without_drift(values[:, None], self._mass, {0: drift})[:, 0])
        return drift if after[0] < before[0] / 5 + 2 and after[1] < max(before[1], 0) + 2 else None

    def fit(self) -> "SidebandNull":
        """A region's cells get more terms for as long as those explain its data better than a window."""
        terms, members, degrees = self._terms, self._regions.members, np.full(len(self.counts), LEAST_DEGREE)
        seen, by_chance = members @ self.counts, NEEDED_DEVIANCE - 2 * np.log(self._regions.prior)
        while True:
            null = SidebandNull(self.counts, terms, degrees, self._regions)
            fitted = members @ null.fitted.reshape(self.counts.shape)
            lowest = terms.shape[1] - (members * (terms.shape[1] - degrees)).max(axis=1).toarray()
            refitted = _smooth_fit(seen, fitted, terms, lowest + 2)[0] * fitted
            gain = _deviance(seen, fitted) - _deviance(seen, refitted)
            by_window = null.observed_z.reshape(len(gain), -1).max(axis=1) ** 2
            is_smooth = gain > np.maximum(by_chance, by_window)
            wanted = (
                (members * ((lowest + 1) * is_smooth)[:, None])
                .max(axis=0)
                .toarray()
                .clip(max=terms.shape[1] - 1)
            )
            if (wanted <= degrees).all():
                return null
            degrees = np.maximum(degrees, wanted)

    def scan(self, most_trials: int, random: np.random.Generator) -> Excess:
        null = self.fit()
        z = null.observed_z
        best = int(np.where(null.prior > 0, z[:, 0], -np.inf).argmax())
        region, window = divmod(best, len(null.windows))
        cells, bins = self._regions.members[[region]].toarray()[0] > 0, null.windows[window] > 0
        # The region as one cell, fitted to its sidebands alone.
        inside, totals = self.counts[cells].sum(axis=0, keepdims=True), self.counts.sum(axis=0)
        others = totals - inside[0]
        base = (
            others if others.min() >= EVENTS_A_BIN else totals
        )  # the excess must not raise its own estimate
        degree = null.degrees[cells].max(keepdims=True)
        shares, inverse = _smooth_fit(inside * ~bins, base * ~bins, null.terms, degree)
        fitted = (base * shares[0])[bins]
        expected, slope = fitted.sum(), fitted @ null.terms[bins]
        variance = (expected + slope @ inverse[0] @ slope) * (1 + expected / base[bins].sum())
        in_window, seen = null.fitted.reshape(self.counts.shape)[:, bins].sum(axis=1), inside[0, bins].sum()
        in_window[cells] *= expected / in_window[cells].sum()
        first, last = np.flatnonzero(bins)[[0, -1]]
        return Excess(
            cells,
            int(seen),
            expected,
            float(np.sqrt(variance)),
            *null.local(best, seen, z[best, 0]),
            null.significance(null.evidence(z)[0], most_trials, random),
            in_window,
            excess_z(self.counts[:, bins].sum(axis=1), in_window.clip(min=1e-9)),
            int(np.count_nonzero(null.prior)),
            {},
            (float(self.edges[first]), float(self.edges[last + 1])),
        )

    def in_region(self, excess: Excess) -> np.ndarray:
        """A mask of the events."""
        assert excess.window
        return excess.cells[self._cell] & (excess.window[0] <= self._mass) & (self._mass < excess.window[1])

    def background_in(self, excess: Excess) -> Spectra:
        """From the features of the events in the region's cells that lie next to the window, on each side."""
        assert excess.window
        first, end = np.searchsorted(self.edges, excess.window)
        reach = max(end - first, SIDEBAND_BINS)
        sides = (
            (first - reach <= self._bin) & (self._bin < first),
            (end <= self._bin) & (self._bin < end + reach),
        )
        weight = np.zeros(len(self._bin))
        for side in sides:
            chosen = side & excess.cells[self._cell]
            weight[chosen] = 1 / max(chosen.sum(), 1)
        return Spectra.of(self._rows[weight > 0], weight[weight > 0] * excess.expected / (weight.sum() or 1))

    def pseudo_data(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Features and masses. Each event gets the mass of another, as the smooth fit of its cell has it."""
        fitted, totals = self.fit().fitted.reshape(self.counts.shape), self.counts.sum(axis=0)
        bins = np.empty_like(self._bin)
        for cell, shares in enumerate(fitted / fitted.sum(axis=1, keepdims=True)):
            bins[self._cell == cell] = random.choice(len(totals), self.counts[cell].sum(), p=shares)
        mass = np.sort(self._mass)[(totals.cumsum() - totals)[bins] + random.integers(totals[bins])]
        return without_drift(
            without_drift(self._rows, self._mass, self.drifts), mass, self.drifts, undo=True
        ), mass


class SidebandNull(FittedNull):
    """Its bins are (cell, mass bin), and its regions (region of the map, window), both flattened."""

    def __init__(self, counts: np.ndarray, terms: np.ndarray, degrees: np.ndarray, regions: Regions) -> None:
        self.terms, self.degrees, self._members, self._totals = (
            terms,
            degrees,
            regions.members,
            counts.sum(axis=0),
        )
        spectrum = self._totals.astype(np.float64)
        for _ in range(SPECTRUM_ROUNDS):  # the cells are fitted one by one, but their shares must add up to 1
            shapes, inverse = _smooth_fit(counts, spectrum, terms, degrees)
            before, spectrum = spectrum, self._totals / shapes.sum(axis=0)
            if (np.square(before / spectrum - 1) * self._totals).sum() < 0.5:
                break
        self._shares, self._fit = shapes / shapes.sum(axis=0), shapes * spectrum
        self.fitted = self._fit.ravel()
        # (cells, bins, bins): what each cell's fit leaves of a change in its counts
        self._left = np.eye(len(terms)) - self._fit[:, :, None] * (terms @ inverse @ terms.T)
        place = np.arange(len(terms))
        by_width = [
            [
                (first <= place) & (place < first + width)
                for first in range(SIDEBAND_BINS, len(terms) - SIDEBAND_BINS - width + 1, step)
            ]
            for width, step in WINDOW_BINS.items()
            if width <= len(terms) / 4
        ]
        self.windows = np.concatenate(by_width).astype(np.float32)
        prior = np.concatenate([np.full(len(windows), 1 / len(windows)) for windows in by_width])
        self.try_regions(np.outer(regions.prior, prior).ravel(), self._variances())
        self.observed_z = self.z((counts - self._fit).reshape(-1, 1))

    def sums(self, values: np.ndarray) -> np.ndarray:
        in_windows = self.windows @ values.reshape(*self._fit.shape, -1)
        return (self._members @ in_windows.reshape(len(in_windows), -1)).reshape(-1, values.shape[1])

    def residuals(self, changes: np.ndarray) -> np.ndarray:
        by_cell = changes.reshape(*self._fit.shape, -1)
        return (self._left @ (by_cell - self._shares[:, :, None] * by_cell.sum(axis=0))).reshape(
            changes.shape
        )

    def responses(self, regions: np.ndarray) -> np.ndarray:
        region, window = np.divmod(regions, len(self.windows))
        inside = self._members[region].toarray().T[:, None] * (self.windows[window] @ self._left).swapaxes(
            1, 2
        )
        return (inside - (self._shares[:, :, None] * inside).sum(axis=0)).reshape(len(self.fitted), -1)

    def _variances(self) -> np.ndarray:
        """Of each region's residual. A mass bin's events are shared out among the cells, as a multinomial."""
        response = self.windows @ self._left
        weighed = response * self._fit[:, None]
        shared = (self._members @ weighed.reshape(len(weighed), -1)).reshape(-1, *self.windows.shape)
        return (
            self._members @ (weighed * response).sum(axis=2) - np.square(shared) @ (1 / self._totals)
        ).ravel()


def _deviance(counts: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return 2 * kl_div(counts, fitted).sum(axis=1)


def _smooth_fit(
    counts: np.ndarray, totals: np.ndarray, terms: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A Poisson regression for each row of `counts`, as totals * exp(polynomial), by Newton's method.

    Gives exp(polynomial), and the covariance of its coefficients. Each row has a degree of its own.
    """
    penalty = np.where(np.arange(terms.shape[1]) <= degrees[:, None], COEFFICIENT_ERROR**-2.0, 1e15)
    coefficients = np.zeros_like(penalty)
    coefficients[:, 0], penalty[:, 0] = np.log(counts.sum(axis=1).clip(min=0.5) / totals.sum(axis=-1)), 1e-9
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)

    def shares(coefficients: np.ndarray) -> np.ndarray:
        return np.exp((coefficients @ terms.T).clip(-40, 20))

    def cost(coefficients: np.ndarray) -> np.ndarray:
        share = shares(coefficients)
        return (totals * share - counts * np.log(share)).sum(axis=1) + (coefficients**2 * penalty).sum(
            axis=1
        ) / 2

    for _ in range(50):
        fitted = totals * shares(coefficients)
        curvature = (fitted @ products).reshape(*penalty.shape, -1) + penalty[:, None] * np.eye(
            terms.shape[1]
        )
        inverse = np.linalg.inv(curvature)
        slope = (counts - fitted) @ terms - penalty * coefficients
        step = np.einsum("cij,cj->ci", inverse, slope)
        if (step * slope).sum(axis=1).max() < 1e-4:
            break
        before = cost(coefficients)
        for _ in range(20):
            if not (is_worse := cost(coefficients + step) > before + 1e-12 * np.abs(before)).any():
                break
            step[is_worse] /= 2
        coefficients += step
    return shares(coefficients), inverse
