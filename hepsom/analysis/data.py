"""The data in an analysis: which may be seen, and how they compare with the background."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hepsom.analysis.cross_fit import CrossFit
from hepsom.analysis.rows import Batch, Rows
from hepsom.analysis.sums import Sums
from hepsom.analysis.variations import Binning, varied_histograms
from hepsom.analysis.yields import Yields
from hepsom.config.card import Card
from hepsom.results.analysis import DataComparison, MapResult, SampleRegion, SampleResult, Spectrum
from hepsom.results.estimates import Count, rounded
from hepsom.stats.histogram import Histogram
from hepsom.work import add_up

BINS, BLOCKS = 20, 10  # of a variable, and along the map's longer side
EXAMPLE_ROWS, TAIL = 5000, 0.002  # a variable's range is that of so many rows, less this share at each end
# Not names that a column can have.
CLUSTERS, BLOCK = " clusters", " block"
BLIND = Count(reason="the data are blinded; `hepsom analyse --unblind` shows them")


def fitted_data(card: Card, stored: Mapping[str, Yields]) -> tuple[list[str], str | None]:
    """The data samples to add up, or none and why there are none."""
    names = list(card.likelihood.data) or card.with_role("data")
    if not names:
        return [], 'the card has no sample with role = "data"; ingest one with `--role data`'
    if len(names) > 1 and not card.likelihood.data:
        return (
            [],
            f"there are several data samples ({', '.join(names)}); list those to add up in likelihood.data",
        )
    for name in names:
        if name not in stored:
            return [], f"the folder lacks the data sample {name}"
        weights = stored[name].sums["weights"]
        least, most = weights.low[1], weights.high[1]
        if least <= most and not 0 < most * (1 - 1e-6) <= least:
            return [], (
                f"the events of {name} have weights from {least:g} to {most:g}, and data count whole. "
                "If they are real, ingest them with `--weight none`"
            )
        backgrounds = [stored[other] for other in card.with_role("background") if other in stored]
        if difference := difference_in_kind(stored[name], backgrounds):
            return [], difference
    return names, None


def difference_in_kind(data: Yields, backgrounds: Sequence[Yields]) -> str | None:
    """Why the backgrounds cannot predict these data. A table's columns are taken at their word."""

    def kind(sample: Yields) -> str:
        jets = "an experiment's own" if sample.manifest.provenance.get("kind") == "NanoAOD" else "hepsom's"
        tags = "the card's tagger" if sample.layout.uses_tagger else "its files' scores"
        return f"{jets} jets, with tags from {tags}"

    for background in backgrounds:
        is_table = any(own.manifest.provenance.get("kind") == "table" for own in (data, background))
        if not is_table and kind(data) != kind(background):
            return (
                f"sample {data.manifest.sample!r} has {kind(data)}, but {background.manifest.sample!r} has "
                f"{kind(background)}. That difference would pass for an excess: ingest a background of the "
                "data's kind"
            )
    return None


def data_rows(batch: Batch) -> Rows:
    """Every preselected event, even one that trained the map, with the tags that it has."""
    return batch.select(batch.leading)


@dataclass(frozen=True)
class Blinding:
    """With neither `cross_fits` nor `regions`, nothing is hidden."""

    cross_fits: Sequence[CrossFit] = ()  # one for each hypothesis
    regions: Sequence[str] = ()
    hides_all: bool = False

    @classmethod
    def of(cls, card: Card, cross_fits: Sequence[CrossFit]) -> "Blinding":
        """Where the likelihood cannot say where a signal lies, the signal regions do."""
        if len(cross_fits) == len(card.hypotheses) > 0:
            return cls(cross_fits)
        regions = list(card.analysis.regions)
        return cls(cross_fits, regions, hides_all=bool(card.hypotheses) and not regions)

    def visible(self, rows: Rows) -> Rows:
        card = rows.reader.card
        rows = rows.take(np.full(rows.size, not self.hides_all))
        for cuts in map(card.analysis.comparisons, self.regions):
            if all(cut.variable in rows for cut in cuts):
                rows = rows.take(~rows.passes(cuts))
        for fit in self.cross_fits:
            rows = rows.take(rows.passes(card.likelihood.comparisons))
            rows = rows.take(fit.bin_of(rows) < fit.visible_bins)
        return rows


def blinded(result: SampleResult) -> SampleResult:
    regions = {
        name: SampleRegion(
            share=BLIND,
            drawn_share=BLIND,
            expected=BLIND,
            expected_by_cluster=[BLIND] * len(region.expected_by_cluster),
            m_bb=[],
            bounds=None,
        )
        for name, region in result.regions.items()
    }
    projection = result.projection.model_copy(
        update={"population": "visible " + result.projection.population}
    )
    return result.model_copy(update={"blind": True, "regions": regions, "projection": projection})


@dataclass(frozen=True)
class Examples:
    """The first values of each variable."""

    values: Mapping[str, np.ndarray]

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            {name: np.append(own, other.values[name])[:EXAMPLE_ROWS] for name, own in self.values.items()}
        )


def fill_examples(batch: Batch) -> Sums:
    card, rows = batch.card, batch.population
    rows = rows.take(np.arange(rows.size) < EXAMPLE_ROWS)
    names = [name for name in (*card.features.names, *card.likelihood.extra_features) if name in rows]
    return Sums(examples=Examples({name: rows[name] for name in names}))


@dataclass(frozen=True)
class ComparisonFill:
    """Gives `spectra`: the visible events by each variable, by cluster and by block of the map."""

    blinding: Blinding
    edges: Mapping[str, np.ndarray]
    shape: tuple[int, int]
    clusters: int

    @classmethod
    def of(
        cls, blinding: Blinding, samples: Mapping[str, Yields], data: Sequence[str], som: MapResult
    ) -> "ComparisonFill | None":
        """None unless there are data, and a normalised background."""
        if not data:
            return None
        backgrounds = [samples.get(name) for name in samples[data[0]].card.with_role("background")]
        if not all(own and own.events_per_weight is not None for own in backgrounds):
            return None
        examples = [own.sums["examples"].values for own in backgrounds if own and own.events_per_weight]
        if not examples:
            return None
        edges = {
            name: _edges(np.concatenate([own[name] for own in examples]))
            for name in examples[0]
            if all(name in sample.layout.columns for sample in samples.values())
        }
        return cls(blinding, edges, som.shape, len(som.clusters))

    def __call__(self, batch: Batch) -> Sums:
        binnings = {
            name: Binning(partial(self._bin, name), len(edges) - 1) for name, edges in self.edges.items()
        }
        binnings[CLUSTERS] = Binning(lambda rows: rows["cluster"] - 1, self.clusters)
        binnings[BLOCK] = Binning(self._block, math.prod(self._blocks))
        if batch.reader.role == "data":
            return Sums(spectra=count_events(self.blinding.visible(data_rows(batch)), binnings))

        def choose(population: Rows) -> Rows:
            return self.blinding.visible(population.with_tagging(batch.card.tagging))

        return Sums(spectra=Sums(varied_histograms(batch, choose, binnings)))

    def result(
        self,
        data: Mapping[str, Sums],
        backgrounds_in: Callable[[str], Mapping[str, Histogram]],
        normalisations: Mapping[str, float],
    ) -> DataComparison:
        """`backgrounds_in` gives one spectrum's expected events, by sample."""
        counts = add_up(data.values())

        def spectrum(name: str, edges: np.ndarray) -> Spectrum:
            backgrounds = backgrounds_in(name)
            total = add_up(backgrounds.values())
            shifts = [np.abs(varied - total.expected).mean(axis=0) for varied in total.varied.values()]
            shifts += [normalisations[sample] * own.expected for sample, own in backgrounds.items()]
            return Spectrum(
                edges=edges.tolist(),
                data=counts[name].tolist(),
                backgrounds={sample: rounded(own.expected) for sample, own in backgrounds.items()},
                error=rounded(np.linalg.norm([total.errors, *shifts], axis=0)),
            )

        return DataComparison(
            samples=list(data),
            variables={name: spectrum(name, edges) for name, edges in self.edges.items()},
            clusters=spectrum(CLUSTERS, np.arange(self.clusters + 1) + 0.5),
            blocks=spectrum(BLOCK, np.arange(math.prod(self._blocks) + 1) + 0.5),
            block_side=self._side,
        )

    @property
    def _side(self) -> int:
        return math.ceil(max(self.shape) / BLOCKS)

    @property
    def _blocks(self) -> list[int]:
        return [math.ceil(nodes / self._side) for nodes in self.shape]

    def _block(self, rows: Rows) -> np.ndarray:
        row, column = np.divmod(rows["node"], self.shape[1])
        return row // self._side * self._blocks[1] + column // self._side

    def _bin(self, name: str, rows: Rows) -> np.ndarray:
        return np.searchsorted(self.edges[name][1:-1], np.nan_to_num(rows[name]), side="right")


def count_events(rows: Rows, binnings: Mapping[str, Binning]) -> Sums:
    return Sums({name: np.bincount(own.bin_of(rows), minlength=own.bins) for name, own in binnings.items()})


def _edges(values: np.ndarray) -> np.ndarray:
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [TAIL, 1 - TAIL], method="nearest") if len(values) else (0, 0)
    if high - low <= 2 * BINS and (values == values.round()).all():
        return np.arange(low, high + 2) - 0.5
    return np.linspace(low, high if high > low else low + 1, BINS + 1)
