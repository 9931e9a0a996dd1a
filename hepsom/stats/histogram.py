"""A sample's expected events in bins, with their covariance and their systematic variations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hepsom.records import Columns

# A column "varied: NAME" holds, for each row, the factors on its weight with NAME one sigma up and down.
VARIED = "varied: "
HEAVY_FLAVOUR = "heavy_flavour"


@dataclass(frozen=True)
class Spectrum:
    expected: np.ndarray  # (bins,)
    covariance: np.ndarray  # (bins, bins), from the simulation's size; an event's tags spread it over bins
    varied: Mapping[str, np.ndarray]  # (2, bins) by nuisance: `expected` at one sigma up and down

    @classmethod
    def of(cls, columns: Columns, bin_of_row: np.ndarray, bins: int) -> "Spectrum":
        """Of rows among which those of one event are adjacent."""
        weight, event = columns["weight"], columns["event"]
        index = np.cumsum(np.diff(event, prepend=event[:1]) != 0)
        by_event = sparse.csr_array((weight, (index, bin_of_row)), shape=(len(weight), bins))
        varied = {
            name.removeprefix(VARIED): np.array(
                [np.bincount(bin_of_row, weight * f, bins) for f in factors.T]
            )
            for name, factors in columns.items()
            if name.startswith(VARIED)
        }
        return cls(np.bincount(bin_of_row, weight, bins), (by_event.T @ by_event).toarray(), varied)

    def __add__(self, other: "Spectrum") -> "Spectrum":
        """With that of other events."""
        names = dict.fromkeys([*self.varied, *other.varied])
        return Spectrum(
            self.expected + other.expected,
            self.covariance + other.covariance,
            {name: self.under(name) + other.under(name) for name in names},
        )

    def under(self, nuisance: str) -> np.ndarray:
        return self.varied.get(nuisance, np.stack([self.expected] * 2))

    def scaled(self, factor: float) -> "Spectrum":
        varied = {name: values * factor for name, values in self.varied.items()}
        return Spectrum(self.expected * factor, self.covariance * factor**2, varied)

    def merged(self, new_bin: np.ndarray) -> "Spectrum":
        """With bin i added into bin `new_bin[i]`."""
        into = np.eye(new_bin.max() + 1)[new_bin]
        varied = {name: values @ into for name, values in self.varied.items()}
        return Spectrum(self.expected @ into, into.T @ self.covariance @ into, varied)

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    @property
    def effective_events(self) -> np.ndarray:
        return effective_events(self.expected, np.diag(self.covariance))

    @property
    def total_effective_events(self) -> float:
        return float(effective_events(self.expected.sum(keepdims=True), self.covariance.sum())[0])


def effective_events(expected: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(sum of weights)^2 / sum of squared weights, and 0 where the weights add up to 0 or less."""
    return np.divide(
        expected**2, variance, out=np.zeros(expected.shape), where=(expected > 0) & (variance > 0)
    )


def summed(spectra: Sequence[Spectrum]) -> Spectrum:
    return sum(spectra[1:], spectra[0])
