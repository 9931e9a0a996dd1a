"""The whole scan against a simulation: of the map, and of each feature alone.

In many dimensions a map's cells are wide, and blur a peak in one feature. Each view has its own fit and its
own global p-value, and the Cauchy combination joins those.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from hepsom.stats.histogram import Histogram
from hepsom.stats.occupancy import Occupancy, Spectra
from hepsom.stats.scan import LEAST_EVENTS, Excess, Scanner

LEVEL = 0.05  # the global p-value below which a scan counts as having found something
MAP = 0  # the first view. View j + 1 is that of feature j.
SLICES = 80  # of a feature's range. The first and last hold what lies beyond.
MAP_SHARE = 0.5  # of the chance of a false alarm. The features share the rest.
STEP = 0.05  # of a feature's range: how far its largest values are moved, to find the effect of its scale


@dataclass(frozen=True)
class Occupancies:
    """Of one sample, in each view."""

    views: Sequence[Occupancy]

    def __add__(self, other: "Occupancies") -> "Occupancies":
        return Occupancies([own + theirs for own, theirs in zip(self.views, other.views, strict=True)])

    def scaled(self, factor: float) -> "Occupancies":
        return Occupancies([own.scaled(factor) for own in self.views])


@dataclass(frozen=True)
class Views:
    """How events are binned. `low` and `high` are the ends of each feature's range, in its own units."""

    names: Sequence[str]
    low: np.ndarray
    high: np.ndarray
    patches: int

    @property
    def bins(self) -> list[int]:
        """Of each view. The map of a lone feature is all that it needs."""
        return [self.patches, *[SLICES] * (len(self.names) if len(self.names) > 1 else 0)]

    def edges(self, view: int) -> np.ndarray:
        """Between the slices."""
        return np.linspace(self.low[view - 1], self.high[view - 1], SLICES + 1)[1:-1]

    def slice_of(self, view: int, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges(view), values, side="right")

    def bins_of(self, patch: np.ndarray, columns: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [patch, *(self.slice_of(view, columns[view - 1]) for view in range(1, len(self.bins)))]

    def fill(
        self,
        bins: Sequence[np.ndarray],
        scaled: np.ndarray,
        weight: np.ndarray,
        histograms: Sequence[Histogram] | None = None,
    ) -> Occupancies:
        """From `bins_of` some rows, and their features in the map's units."""
        histograms = histograms or [
            Histogram.fill(own, size, weight) for own, size in zip(bins, self.bins, strict=True)
        ]
        spectra = Spectra.fill(scaled, weight, bins, self.bins)
        return Occupancies([Occupancy(*both) for both in zip(histograms, spectra, strict=True)])

    def with_scales(
        self,
        filled: Occupancies,
        columns: Sequence[np.ndarray],
        weight: np.ndarray,
        patch_of: Callable[[Sequence[np.ndarray]], np.ndarray],
        size: float,
    ) -> Occupancies:
        """With a nuisance for each feature, which multiplies it by 1 + size and so moves events between bins.

        A larger step is tried and its effect scaled down: more events move, so the effect is less noisy.
        """
        steps = STEP * (self.high - self.low) / np.maximum(-self.low, self.high).clip(min=1e-300)
        histograms = [own.histogram for own in filled.views]
        for feature, (values, step) in enumerate(zip(columns, steps.clip(min=size), strict=True)):
            is_count = not np.any(values % 1) and np.abs(values).max(initial=0) * step < 1
            if not size or is_count:
                continue
            changed = values * (1 + step), values * (1 - step)
            moved = {MAP: [patch_of([*columns[:feature], own, *columns[feature + 1 :]]) for own in changed]}
            if len(histograms) > 1:
                moved[feature + 1] = [self.slice_of(feature + 1, own) for own in changed]
            for view, bins in moved.items():
                usual = histograms[view]
                shifts = np.array([np.bincount(own, weight, len(usual)) for own in bins]) - usual.expected
                varied = {f"feature_scale_{self.names[feature]}": usual.expected + shifts * size / step}
                histograms[view] = usual.with_variations({**usual.varied, **varied})
        return Occupancies(
            [Occupancy(new, own.spectra) for new, own in zip(histograms, filled.views, strict=True)]
        )


class Scanners:
    """A `Scanner` for each view in which the background has a shape. Counts are by view, and then by cell."""

    def __init__(
        self,
        views: Views,
        centres: np.ndarray,
        backgrounds: Mapping[str, Occupancies],
        rate_errors: Mapping[str, float],
        *,
        tilt: float,
        is_known: bool,
        max_cells: int,
        least_events: float = LEAST_EVENTS,
    ) -> None:
        self.views, self.by_view = views, {}
        for view in range(len(views.bins)):
            scanner = Scanner(
                centres if view == MAP else np.linspace(0, 1, SLICES)[:, None],
                {name: own.views[view] for name, own in backgrounds.items()},
                rate_errors,
                views.names,
                tilt=tilt,
                is_known=is_known,
                max_cells=max_cells,
                least_events=least_events,
            )
            if view == MAP or len(scanner.expected) > 1:
                self.by_view[view] = scanner
        self.of_map, others = self.by_view[MAP], len(self.by_view) - 1
        self.shares = dict.fromkeys(self.by_view, (1 - MAP_SHARE) / max(others, 1)) | {
            MAP: MAP_SHARE if others else 1
        }

    def in_cells(self, by_bin: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        return {view: np.bincount(own.cell_of_patch, by_bin[view]) for view, own in self.by_view.items()}

    def counts(self, filled: Occupancies) -> dict[int, np.ndarray]:
        return self.in_cells([own.histogram.expected for own in filled.views])

    def scan(
        self, counts: Mapping[int, np.ndarray], most_trials: int, random: np.random.Generator
    ) -> "Finding":
        excesses = {view: own.scan(counts[view], most_trials, random) for view, own in self.by_view.items()}
        views, shares = list(excesses), np.array([self.shares[view] for view in excesses])
        log_p = log_ndtr([-excess.significance.global_z for excess in excesses.values()])
        view, joint = views[int((log_p - np.log(shares)).argmin())], _joint_log_p(log_p, shares)
        joint = max(joint, log_ndtr(-excesses[view].z))  # many weak regions must not outdo the best one alone
        significance = excesses[view].significance._replace(
            global_p=max(math.exp(joint), 1e-300),
            global_z=-float(ndtri_exp(joint)),
            trials=sum(excess.significance.trials for excess in excesses.values()),
        )
        regions = sum(excess.regions for excess in excesses.values())
        excess = excesses[view]._replace(
            significance=significance, regions=regions, pulls={**excesses[MAP].pulls, **excesses[view].pulls}
        )
        bins, limits = excess.cells[self.by_view[view].cell_of_patch], None
        if view != MAP:
            edges, (first, last) = (
                [None, *self.views.edges(view).tolist(), None],
                np.flatnonzero(bins)[[0, -1]],
            )
            limits = edges[first], edges[last + 1]
        return Finding(excess, view, bins, limits, excesses[MAP].cell_z)

    def pseudo_data(self, random: np.random.Generator) -> dict[int, np.ndarray]:
        """The views share their total, but are otherwise drawn apart."""
        rates = {view: own.plausible_rates(random) for view, own in self.by_view.items()}
        return drawn(random.poisson(rates[MAP].sum()), rates, random)

    def power(
        self,
        counts: Mapping[int, np.ndarray],
        signal: Mapping[int, np.ndarray],
        sigmas: np.ndarray,
        trials: int,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Numbers of events like `signal`, and how often each is found by the view that suits it best."""
        usual = {view: own.scale(counts[view]) * own.expected for view, own in self.by_view.items()}
        events = {
            view: own.events_for(usual[view], shares_of(signal[view]), sigmas)
            for view, own in self.by_view.items()
        }
        view = min(events, key=lambda view: np.interp(4, sigmas, events[view]))
        scanner, shares = self.by_view[view], shares_of(signal[view])
        threshold = scanner.fit(usual[view]).threshold(LEVEL * self.shares[view], random)
        found = [
            scanner.power(usual[view] + count * shares, threshold, trials, random) for count in events[view]
        ]
        return events[view], np.array(found)


class Finding(NamedTuple):
    excess: Excess  # with the significance of the whole scan
    view: int
    bins: np.ndarray  # a mask of that view's patches or slices
    limits: tuple[float | None, float | None] | None  # of the feature, unless the view is the map
    map_z: np.ndarray  # of each of the map's cells


def _joint_log_p(log_p: np.ndarray, shares: np.ndarray) -> float:
    """The Cauchy combination. It is exact for independent tests, and for identical ones."""
    if log_p.min() < -20:
        return -float(logsumexp(-log_p, b=shares))
    p = np.exp(log_p).clip(max=1 - LEVEL)  # or a view with no excess at all would cancel another's
    return math.log(math.atan2(1, shares @ (1 / np.tan(np.pi * p))) / math.pi)


def shares_of(events: np.ndarray) -> np.ndarray:
    return events.clip(min=0) / events.clip(min=0).sum()


def drawn(events: int, rates: Mapping[int, np.ndarray], random: np.random.Generator) -> dict[int, np.ndarray]:
    return {
        view: random.multinomial(events, shares_of(own)).astype(np.float64) for view, own in rates.items()
    }
