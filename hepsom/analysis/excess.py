"""What the command and `MapScan` both say of a scan's most significant region."""

from collections.abc import Sequence

import numpy as np

from hepsom.analysis.map import Scale
from hepsom.results.estimates import Estimate, rounded
from hepsom.results.scan import FeatureShift
from hepsom.stats.occupancy import BINS, Spectra, excess_means
from hepsom.stats.scan import Excess
from hepsom.stats.views import Finding


def feature_shifts(
    names: Sequence[str],
    units: Scale,
    excess: Excess,
    everywhere: Spectra,
    background: Spectra,
    data: Spectra,
) -> list[FeatureShift]:
    """The most telling feature first. `background` and `data` are those in the region."""
    of_excess = excess_means(data, background, excess.error)
    means, errors = of_excess or (background.means, 0 * background.means)
    spreads = np.where(everywhere.spreads > 1e-6, everywhere.spreads, np.inf)
    pulls = (means - everywhere.means) / spreads

    def unscaled(values: np.ndarray, feature: int) -> float:
        return units.minimum[feature] + values[feature] * units.span[feature]

    return [
        FeatureShift(
            name=names[feature],
            everywhere=unscaled(everywhere.means, feature),
            in_region=unscaled(background.means, feature),
            of_data=unscaled(data.means, feature) if data.events else None,
            of_excess=of_excess
            and Estimate(value=unscaled(means, feature), error=errors[feature] * units.span[feature]),
            pull=pulls[feature],
            edges=(units.minimum[feature] + np.linspace(0, units.span[feature], BINS + 1)).tolist(),
            data=rounded(data.counts[feature]),
            background=rounded(background.counts[feature]),
        )
        for feature in np.argsort(errors / spreads - np.abs(pulls), kind="stable")
    ]


def feature_limits(names: Sequence[str], finding: Finding) -> dict[str, tuple[float | None, float | None]]:
    return {names[finding.view - 1]: finding.limits} if finding.limits else {}


def nuisance_pulls(excess: Excess) -> dict[str, Estimate]:
    by_size = sorted(excess.pulls.items(), key=lambda entry: -abs(entry[1][0]))
    return {name: Estimate(value=pull, error=error) for name, (pull, error) in by_size}
