"""The search for an excess of data over a simulated background, in any of many regions of a map."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from hepsom.stats.cells import Regions, find_cells, find_regions
from hepsom.stats.histogram import Histogram
from hepsom.stats.look_elsewhere import FittedNull, Significance, excess_z
from hepsom.stats.occupancy import Occupancy, Spectra
from hepsom.work import add_up

# Effective simulated events in a cell, whatever the caller asks. With fewer, p-values come out too cautious.
LEAST_EVENTS = 25
FEWEST_EVENTS = 2 * LEAST_EVENTS  # of the whole background
# The test's fit lets each nuisance go this many times further than its error. Little of it is then left in
# the residuals, so the p-value is about right whether the simulation is in truth exact or that far off.
LEEWAY = 2.5
FREE = 100  # a relative error that leaves a rate to the data
# A known total still gets this many times its simulation's error. Weights may or may not have been scaled
# to add up to it, and the p-value then hardly depends on which.
TOTAL_ERRORS = 3
BEND_ERRORS = 2  # of the simulation, beyond which up and down are taken to be truly unlike
LARGEST_CHANGE = 0.3  # relative, whose square counts. A larger one is as likely to be a signal.
# Weights near a patch count as lighter than their sample's only on so many effective events, with a margin.
NEARBY_EVENTS, NEARBY_MARGIN = 200, 4


class Excess(NamedTuple):
    """The most significant region. Its expectation and the pulls are fitted to the data outside it."""

    cells: np.ndarray  # (cells,) bool
    observed: int
    expected: float
    error: float  # of observed - expected
    z: float
    local_p: float
    significance: Significance
    fitted: np.ndarray  # (cells,) in the window, if there is one
    cell_z: np.ndarray
    regions: int  # that were tried
    pulls: Mapping[str, tuple[float, float]]  # each nuisance and its error, in units of its prior error
    window: tuple[float, float] | None = None


class Scanner:
    """From each background's expected events by patch of the map, with their variations.

    `rate_errors` are relative, by background, and `tilt` is the size of the smooth nuisances of each named
    feature. Unless the total `is_known`, it is left to the data.
    """

    def __init__(
        self,
        centres: np.ndarray,
        occupancies: Mapping[str, Occupancy],
        rate_errors: Mapping[str, float],
        feature_names: Sequence[str],
        *,
        tilt: float,
        is_known: bool,
        max_cells: int,
        least_events: float = LEAST_EVENTS,
    ) -> None:
        self._spectra = add_up(own.spectra for own in occupancies.values())
        self.everywhere = self._spectra.summed(np.ones(len(centres)))
        backgrounds = {
            name: own.tilted(feature_names, self.everywhere, tilt) for name, own in occupancies.items()
        }
        by_nearness = cdist(centres, centres).argsort(axis=1, kind="stable")
        weights = {name: _event_weights(own, by_nearness) for name, own in backgrounds.items()}
        cells = find_cells(
            centres,
            add_up(own.expected for own in backgrounds.values()),
            add_up(
                _covariance(own, weights[name] * own.expected) for name, own in backgrounds.items()
            ).toarray(),
            max_cells,
            max(least_events, LEAST_EVENTS),
        )
        self.cell_of_patch, self.regions = cells.of_patch, find_regions(cells.centres)
        merged = {name: own.merged(cells.of_patch) for name, own in backgrounds.items()}
        whole = add_up(merged.values())
        self.expected, self._is_known = whole.expected, is_known
        due = {
            name: np.bincount(cells.of_patch, weights[name] * own.expected)
            for name, own in backgrounds.items()
        }
        self._covariance = add_up(_covariance(own, due[name]) for name, own in merged.items())
        # The fit weighs cells by this. By their own variances, it would favour those whose weights ran high.
        self._usual_variance = add_up(
            own.products.diagonal() * _ratio(due[name], own.overlap).clip(min=0)
            for name, own in merged.items()
        )
        # At a sharp edge a variation is not linear, and no nuisance follows it. The rest counts as an error.
        noise = BEND_ERRORS**2 * self._covariance.diagonal()
        bends = (np.square(both.mean(axis=0) - self.expected) - noise for both in whole.varied.values())
        bent = sum((bend.clip(min=0) for bend in bends), 0 * noise)
        self._covariance, self._usual_variance = (
            self._covariance + sparse.diags_array(bent),
            self._usual_variance + bent,
        )
        self.effective_events = whole.content().effective_events
        self.least_known = max(merged, key=lambda name: merged[name].content().square)
        self._root = _root(self._covariance)
        heaviest = np.zeros(len(whole))
        np.maximum.at(heaviest, cells.of_patch, np.max(list(weights.values()), axis=0))
        self._unseen_weight = (self.regions.members * heaviest).max(axis=1).toarray()

        shifts = {name: (up - down) / 2 for name, (up, down) in whole.varied.items()}
        if is_known or len(merged) > 1:
            shifts |= {f"rate_{name}": own.expected * rate_errors[name] for name, own in merged.items()}
        self._nuisances = [name for name, shift in shifts.items() if shift.any()]
        total_error = (
            TOTAL_ERRORS * np.sqrt(self._covariance.sum()) / self.expected.sum() if is_known else FREE
        )
        self._shifts = np.column_stack(
            [*(shifts[name] for name in self._nuisances), total_error * self.expected]
        )

    def scale(self, counts: np.ndarray) -> float:
        """The factor on the simulation from which a fit starts."""
        return 1.0 if self._is_known else counts.sum() / self.expected.sum()

    def fit(
        self, counts: np.ndarray, left_out: np.ndarray | bool = False, leeway: float = LEEWAY
    ) -> "SimulatedNull":
        """Least squares, reweighted until it is the maximum likelihood. Arrays are by cell."""
        scale = self.scale(counts)
        start, shifts, factor = scale * self.expected, scale * self._shifts, np.full(len(counts), scale)
        for iteration in range(4):
            variance = factor * self.expected + factor**2 * self._usual_variance
            weighed = shifts.T * np.where(left_out, 0, 1 / variance)
            constraints = np.where(np.arange(len(weighed)) < len(self._nuisances), leeway**-2, 1)
            gain = np.linalg.solve(np.diag(constraints) + weighed @ shifts, weighed)
            pulls = gain @ (counts - start)
            factor = np.maximum(start + shifts @ pulls, start / 10) / self.expected
            if not iteration:
                shifts = np.column_stack([shifts, _second_order(start, shifts[:, :-1] @ pulls[:-1])])
        factors = sparse.diags_array(factor)
        return SimulatedNull(
            factor * self.expected,
            factors @ self._covariance @ factors,
            factors @ self._root,
            shifts,
            gain,
            pulls,
            self.regions,
            scale * self._unseen_weight,
        )

    def scan(self, counts: np.ndarray, most_trials: int, random: np.random.Generator) -> Excess:
        null = self.fit(counts)
        z = null.z((counts - null.fitted)[:, None])
        region = int(np.where(null.prior > 0, z[:, 0], -np.inf).argmax())
        cells = self.regions.members[[region]].toarray()[0] > 0
        outside, seen = self.fit(counts, cells, leeway=1), counts[cells].sum()
        pull_errors = np.sqrt(np.diag(np.eye(len(outside.pulls)) - outside.gain @ outside.shifts).clip(min=0))
        return Excess(
            cells,
            round(seen),
            outside.expected[region],
            float(np.sqrt(outside.left[region])),
            *null.local(region, seen, z[region, 0]),
            null.significance(null.evidence(z)[0], most_trials, random),
            outside.fitted,
            excess_z(counts, outside.fitted, outside.variance[: len(counts)]),
            int(np.count_nonzero(null.prior)),
            dict(zip(self._nuisances, zip(outside.pulls, pull_errors, strict=True), strict=False)),
        )

    def background_in(self, excess: Excess) -> Spectra:
        return self._spectra.summed((excess.cells * excess.fitted / self.expected)[self.cell_of_patch])

    def events_for(self, usual: np.ndarray, shares: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        """How many events, spread so over the cells, raise the best region's z to each of `sigmas`."""
        events, best = [0.0], [0.0]
        count = 1 / np.sqrt((shares**2 / (usual + self._usual_variance)).sum())
        while best[-1] < sigmas.max() and events[-1] < 10 * usual.sum() + 100:
            counts = usual + count * shares
            null = self.fit(counts)
            events.append(count)
            best.append(max(null.z((counts - null.fitted)[:, None]).max(), best[-1] + 1e-9))
            count *= 3
        return np.interp(sigmas, best, events)

    def power(self, rates: np.ndarray, threshold: float, trials: int, random: np.random.Generator) -> float:
        """The share of pseudo-experiments with these `rates` whose evidence passes the `threshold`."""
        null, passed = self.fit(rates), 0
        for size in null.batches(trials):
            noise = random.poisson(rates[:, None], (len(rates), size)) - rates[:, None]
            residuals = (rates - null.fitted)[:, None] + null.residuals(
                noise + null.noise @ null.normals(size, random)
            )
            passed += int(np.sum(null.evidence(null.z(residuals)) > threshold))
        return passed / trials

    def plausible_rates(self, random: np.random.Generator) -> np.ndarray:
        """Of a world that differs from the simulation as much as its errors allow."""
        shift = self._shifts[:, :-1] @ random.standard_normal(len(self._nuisances))
        shift += self._root @ random.standard_normal(len(shift))
        return np.maximum(self.expected + shift, self.expected / 100)


class SimulatedNull(FittedNull):
    def __init__(
        self,
        fitted: np.ndarray,
        covariance: sparse.csr_array,
        root: np.ndarray | sparse.csr_array,
        shifts: np.ndarray,
        gain: np.ndarray,
        pulls: np.ndarray,
        regions: Regions,
        unseen_weight: np.ndarray,
    ) -> None:
        """`shifts` (cells, nuisances) are one sigma of each, and `gain` takes a change of counts to pulls."""
        self.fitted, self.shifts, self.gain, self.pulls = fitted, shifts, gain, pulls
        self._members = members = regions.members
        self.noise = (
            sparse.hstack([root, shifts], "csr") if sparse.issparse(root) else np.hstack([root, shifts])
        )
        if sparse.issparse(root):
            variance = members @ covariance.diagonal()
        else:
            variance = (members * (members @ covariance.toarray())).sum(axis=1)
        moved, with_pulls = members @ shifts, covariance @ gain.T + fitted[:, None] * gain.T
        not_fitted = moved @ (np.eye(len(gain)) - gain @ shifts)
        by_fit = (moved * (moved @ (gain @ with_pulls) - 2 * (members @ with_pulls))).sum(axis=1)
        self.left = (members @ fitted + variance + by_fit + np.square(not_fitted).sum(axis=1)).clip(min=0)
        self.try_regions(regions.prior, self.left, variance, unseen_weight)

    def sums(self, values: np.ndarray) -> np.ndarray:
        return self._members @ values

    def residuals(self, changes: np.ndarray) -> np.ndarray:
        return changes - self.shifts @ (self.gain @ changes)

    def responses(self, regions: np.ndarray) -> np.ndarray:
        inside = self._members[regions].toarray().T
        return inside - self.gain.T @ (self.shifts.T @ inside)

    def threshold(self, p: float, random: np.random.Generator) -> float:
        """The evidence at which the global p-value is `p`."""
        evidence = [self.evidence(self.null_z(size, random)) for size in self.batches(round(40 / p))]
        return float(np.quantile(np.concatenate(evidence), 1 - p))


def _event_weights(sample: Histogram, by_nearness: np.ndarray) -> np.ndarray:
    """By patch, the weight to allow for an event of this sample: sum of w^2 / sum of w.

    It is the whole sample's, for a patch cannot know of the heavy events that it happens to lack. Only where
    many events around are all far lighter, as in a tail that was sampled more often, is it less.
    """
    whole = sample.content()
    events, weights, squares = (
        values[by_nearness].cumsum(axis=1) for values in (sample.events, sample.expected, sample.overlap)
    )
    is_enough = events >= whole.events * min(NEARBY_EVENTS / whole.effective_events, 1)
    nearby = np.arange(len(sample)), is_enough.argmax(axis=1)
    lighter = NEARBY_MARGIN * squares[nearby] / weights[nearby].clip(min=1e-12 * whole.weight)
    return np.minimum(lighter, whole.square / whole.weight)


def _covariance(sample: Histogram, least_overlap: np.ndarray) -> sparse.csr_array:
    """The sample's own, raised in the bins whose events are lighter than they should be taken to be."""
    factors = sparse.diags_array(np.sqrt(_ratio(least_overlap, sample.overlap).clip(min=1)))
    return (factors @ sample.products @ factors).tocsr()


def _second_order(expected: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """One more nuisance, for the products of the others, which a linear `shift` leaves out."""
    change = shift / expected - shift.sum() / expected.sum()
    return expected * change.clip(-LARGEST_CHANGE, LARGEST_CHANGE) ** 2


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.ones(len(above)), where=below > 0)


def _root(covariance: sparse.csr_array) -> np.ndarray | sparse.csr_array:
    """Times its transpose, it is the covariance. Only truth tagging makes that more than a diagonal."""
    variances = covariance.diagonal()
    if covariance.count_nonzero() == np.count_nonzero(variances):
        return sparse.diags_array(np.sqrt(variances), format="csr")
    return np.linalg.cholesky(covariance.toarray() + np.diag(1e-9 * variances))
