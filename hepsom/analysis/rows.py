"""The one reader, which turns stored jets into analysed rows: split, cuts, tags, variables and the map."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hepsom.analysis.cut_flow import passes_cuts, preselection_cuts
from hepsom.config.analysis import Comparison, Tagging
from hepsom.config.base import unknown_name
from hepsom.config.card import Card
from hepsom.config.samples import Role, Stream
from hepsom.errors import ConfigError, InputError
from hepsom.physics.features import TaggedJets
from hepsom.physics.tagging import (
    MEDIUM_WORKING_POINTS,
    TagOutcomes,
    draw_tags,
    list_tags,
    most_outcomes,
    tag_chances,
    tags_from_scores,
)
from hepsom.random import keyed_uniform
from hepsom.records import UNKNOWN_FLAVOUR, Columns, Jets, owners
from hepsom.stats.histogram import Histogram
from hepsom.store.manifest import Manifest
from hepsom.variables import MAP_COLUMNS, SPLIT_COLUMNS, VARIABLES

if TYPE_CHECKING:
    from hepsom.analysis.map import MapPlacement

# Jets are taken so few at a time that their tag outcomes cannot pass this number.
MAX_OUTCOMES = 1_000_000


@dataclass(frozen=True)
class Reader:
    """Of one stream of one sample. It is small, and travels to the workers."""

    card: Card
    sample: str
    stream: Stream
    scores: Mapping[str, str] = field(default_factory=dict)  # the file's branch for "b" and "c"
    placement: "MapPlacement | None" = None

    @classmethod
    def of(cls, card: Card, manifest: Manifest, placement: "MapPlacement | None" = None) -> "Reader":
        return cls(card, manifest.sample, manifest.stream, manifest.provenance.get("scores", {}), placement)

    @property
    def role(self) -> Role:
        return self.card.sample(self.sample).role

    @property
    def training_share(self) -> float:
        """Of this stream's events, the share that is set aside to train the map."""
        trains = self.stream == "selected" and self.sample in self.card.training_samples
        return self.card.map.training_fraction if trains else 0.0

    def uniform(self, purpose: str, *counters: np.ndarray) -> np.ndarray:
        return keyed_uniform((self.card.seed, self.sample, self.stream, purpose), *counters)

    def rows(self, jets: Jets) -> "Rows":
        """A row for every jet, with tags drawn once."""
        return Rows(self, jets, self.card.tagging, None)

    def min_score(self, flavour: str) -> float:
        """The cut on a file's own "b" or "c" score."""
        cut = getattr(self.card.tagging, f"min_{flavour}_score")
        if cut is None and flavour == "b":
            cut = MEDIUM_WORKING_POINTS.get(self.scores.get("b", ""))
        if cut is None:
            raise ConfigError(
                f"sample {self.sample!r} has the {flavour} score {self.scores.get(flavour, 'of its files')}, "
                f"for which hepsom knows no working point; set tagging.min_{flavour}_score"
            )
        return cut


@dataclass(frozen=True, eq=False)
class Rows(Mapping[str, np.ndarray]):
    """Columns by name, each worked out on first use. A row is a jet with one set of tags.

    With truth tagging a jet has several adjacent rows, whose `weight` includes the chance of their tags.
    """

    reader: Reader
    jets: Jets
    tagging: Tagging
    jet: np.ndarray | None  # each row's place in `jets`; None for all of them, in order
    listed: TagOutcomes | None = None  # None if tags are drawn once
    changes: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # see `changed`
    _known: Columns = field(default_factory=dict)
    _parent: "tuple[Rows, np.ndarray] | None" = None  # whose known columns serve here too

    @property
    def size(self) -> int:
        return len(self.jets if self.jet is None else self.jet)

    @cached_property
    def names(self) -> list[str]:
        computed = [name for name, variable in VARIABLES.items() if variable.compute and self.jets.subjets]
        on_map = MAP_COLUMNS if self.reader.placement else ()
        return list(dict.fromkeys([*self.jets.columns, *computed, *SPLIT_COLUMNS, *on_map]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._known:
            self._known[name] = self._column(name)
        return self._known[name]

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows that a mask marks."""
        if chosen.all():
            return self
        rows = np.flatnonzero(chosen)
        return replace(
            self,
            jet=rows if self.jet is None else self.jet[rows],
            listed=self.listed and self.listed.take(rows),
            _known={},
            _parent=(self, rows),
        )

    def own_jets(self, columns: Container[str] | None = None) -> Jets:
        """The stored jet of each row, with all its columns or only some."""
        kept = {
            name: values for name, values in self.jets.columns.items() if columns is None or name in columns
        }
        jets = Jets(kept, self.jets.subjets)
        return jets if self.jet is None else jets.take(self.jet)

    @property
    def jet_numbers(self) -> np.ndarray:
        """Rising, and equal for the rows of one jet."""
        return np.arange(self.size) if self.jet is None else self.jet

    def changed(self, changes: Mapping[str, tuple[float, float]]) -> "Rows":
        """With some variables each multiplied by a factor, and then shifted."""
        return replace(self, changes={**self.changes, **changes}, _known={}, _parent=None)

    def with_tagging(self, tagging: Tagging) -> "Rows":
        """The same jets with the tags that yields count: every outcome, unless `tagging` draws them once."""
        if not self.uses_tagger or (tagging.tagger == self.tagging.tagger and not tagging.weighted):
            return self
        jets = self.own_jets()
        if not tagging.weighted:
            return Rows(self.reader, jets, tagging, None, None, self.changes)
        shift = self.reader.uniform("outcomes", jets.columns["event"], jets.columns["rank"])
        chances = _tag_chances(self.reader, jets, tagging)
        listed = list_tags(jets.subjet_offsets, *chances, shift, tagging.min_probability)
        return Rows(self.reader, jets, tagging, listed.jet, listed, self.changes)

    @property
    def uses_tagger(self) -> bool:
        """Whether tags come from the card's tagger, and not from a file's scores or a table's own columns."""
        return bool(self.jets.subjets) and "b_score" not in self.jets.subjets

    @cached_property
    def outcomes(self) -> TagOutcomes:
        if self.listed:
            return self.listed
        if self._parent:
            return self._parent[0].outcomes.take(self._parent[1])
        outcomes = TagOutcomes.certain(self.jets.subjet_offsets, self._drawn_tags())
        return outcomes if self.jet is None else outcomes.take(self.jet)

    def passes(self, cuts: Sequence[Comparison]) -> np.ndarray:
        return passes_cuts(self, cuts)

    def require(self, key: str, names: Sequence[str]) -> None:
        """Refuse a variable that the card's `key` names and this sample lacks."""
        for name in names:
            if name not in self and name not in MAP_COLUMNS:
                raise ConfigError(
                    f"{key}: in sample {self.reader.sample!r}, {unknown_name('column', name, self)}"
                )

    def features(self) -> list[np.ndarray]:
        """The columns that the map is trained on."""
        names = self.reader.card.features.names
        for name in names:
            if name not in self or name in MAP_COLUMNS:
                problem = unknown_name("column", name, (known for known in self if known not in MAP_COLUMNS))
                raise ConfigError(f"features.names: in sample {self.reader.sample!r}, {problem}")
            if not np.isfinite(self[name]).all():
                raise InputError(
                    f"the feature {name!r} is NaN or infinite for some jets of sample "
                    f"{self.reader.sample!r}; fill or drop those rows"
                )
        return [self[name] for name in names]

    def feature_matrix(self) -> np.ndarray:
        """(rows, features), unscaled."""
        return np.stack(self.features(), axis=1, dtype=np.float64)

    def filled_matrix(self, names: tuple[str, ...]) -> np.ndarray:
        """(rows, names) in single precision. A table's gaps count as an absent subjet does, as 0."""
        if names not in self._matrices:
            with np.errstate(over="ignore"):
                columns = np.array([self[name] for name in names], np.float32)
            self._matrices[names] = np.ascontiguousarray(np.nan_to_num(columns, False, 0, 0, 0).T)
        return self._matrices[names]

    def histogram(self, bin_of_row: np.ndarray, bins: int, within: "Rows | None" = None) -> Histogram:
        """`within` are the rows from which these were taken, if the bins are to be shares of those."""
        if not self.listed:
            return Histogram.fill(bin_of_row, bins, self["weight"])
        whole = within._jet_weights[self.listed.jet] if within else None
        return Histogram.fill(bin_of_row, bins, self["weight"], self.listed.jet, whole)

    @cached_property
    def _matrices(self) -> dict[tuple[str, ...], np.ndarray]:
        return {}

    @cached_property
    def _jet_weights(self) -> np.ndarray:
        return np.bincount(self.outcomes.jet, self["weight"], len(self.jets))

    @cached_property
    def _tagged(self) -> TaggedJets:
        return TaggedJets(self.jets, self.outcomes, self.reader.card.features)

    def _column(self, name: str) -> np.ndarray:
        if (inherited := self._inherited(name)) is not None:
            return inherited
        if name not in self:
            raise KeyError(name)
        if name == "preselected":
            return self.passes(preselection_cuts(self.reader.card, self.reader.sample, self))
        if name == "training":
            share = self.reader.training_share
            return (
                self.reader.uniform("training", self["event"]) < share if share else np.zeros(self.size, bool)
            )
        if name in MAP_COLUMNS and self.reader.placement:
            self._known.update(self.reader.placement.place(self))
            return self._known[name]
        if name in self.jets.columns:
            values = self.jets.columns[name] if self.jet is None else self.jets.columns[name][self.jet]
        else:
            values = VARIABLES[name].compute(self._tagged)  # type: ignore[misc]
        if name == "weight" and self.listed:
            return values * self.listed.probability
        return values * self.changes[name][0] + self.changes[name][1] if name in self.changes else values

    def _inherited(self, name: str) -> np.ndarray | None:
        if self._parent is None:
            return None
        parent, rows = self._parent
        values = parent._known[name] if name in parent._known else parent._inherited(name)
        return None if values is None else values[rows]

    def _drawn_tags(self) -> np.ndarray:
        jets, reader = self.jets, self.reader
        if not self.uses_tagger:
            c_cut = reader.min_score("c") if "c_score" in jets.subjets else np.inf
            return tags_from_scores(jets.subjets, reader.min_score("b"), c_cut)
        jet = owners(jets.subjet_offsets)
        subjet = np.arange(len(jet)) - jets.subjet_offsets[jet]
        uniform = reader.uniform("tags", jets.columns["event"][jet], jets.columns["rank"][jet], subjet)
        return draw_tags(*_tag_chances(reader, jets, self.tagging), uniform)


class Batch:
    """Some jets of a stream, with the selections that the fills share. Only an event's leading jet counts."""

    def __init__(self, reader: Reader, jets: Jets, factorised: bool = False) -> None:
        self.reader, self.card, self.factorised = reader, reader.card, factorised
        self.leading = reader.rows(jets).take(jets.columns["rank"] == 0)
        self._tagged: dict[str, Rows] = {}

    @cached_property
    def training(self) -> Rows:
        return self.leading.take(self.leading["training"] & (self.leading["weight"] != 0))

    @cached_property
    def held_out(self) -> Rows:
        return self.leading.take(~self.leading["training"])

    @cached_property
    def population(self) -> Rows:
        """The jets that yields are counted from."""
        return self.select(self.held_out)

    def select(self, rows: Rows) -> Rows:
        """The preselected rows; all of them if the sample has too few such, and is factorised."""
        return rows if self.factorised else rows.take(rows["preselected"])

    def tagged(self, tagging: Tagging) -> Rows:
        """The population with the tags that yields count."""
        if (key := tagging.model_dump_json()) not in self._tagged:
            self._tagged[key] = self.population.with_tagging(tagging)
        return self._tagged[key]


def bounded_batches(jets: Jets, tagging: Tagging) -> Iterator[Jets]:
    """At least one, each with no more than about MAX_OUTCOMES tag outcomes."""
    if not jets.subjets or not len(jets):
        yield jets
        return
    batch = np.cumsum(most_outcomes(jets.columns["n_subjets"], tagging.min_probability)) // MAX_OUTCOMES
    for rows in np.split(np.arange(len(jets)), np.flatnonzero(np.diff(batch)) + 1):
        yield jets.take(rows)


def _tag_chances(reader: Reader, jets: Jets, tagging: Tagging) -> tuple[np.ndarray, np.ndarray]:
    if (jets.subjets["flavour"] == UNKNOWN_FLAVOUR).any():
        raise InputError(
            f"sample {reader.sample!r} has subjets with neither a true flavour nor a b score, so they "
            "cannot be tagged. Ingest files that hold generator particles or tagger scores, "
            f"or leave it out with samples.{reader.sample}.enabled=false"
        )
    return tag_chances(jets.subjets, tagging.taggers[tagging.tagger])
