"""What a finished sample is made of."""

from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from hepsom.config.samples import Sample, Stream
from hepsom.config.simulation import Preselection
from hepsom.normalisation import NO_CROSS_SECTION, FileTotals, mean_by_events


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _Growing(_Frozen):
    """Fields that format 1 lacked are written only where they are used, so that its digests still hold."""

    LATER_FIELDS: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {name: value for name, value in dump(self).items() if value or name not in self.LATER_FIELDS}


class Tally(_Growing):
    """What went into a part. Events that a filter dropped count as generated."""

    LATER_FIELDS = (
        *("energy", "decay_weight", "lost_events", "lost_weight", "lost_reason"),
        *("merging", "unmerged_sum_weights", "unmerged_cross_section_fb"),
    )

    generated: int
    sum_weights: float
    sum_squared_weights: float
    cross_section_fb: float | None
    """As generated, or as the file states it. None for data."""
    cpu_seconds: float = 0
    energy: float | None = None
    """Of the collisions that Pythia made or showered, in GeV."""
    decay_weight: float = 1
    """The mean factor of a forced decay on the jets' weights: 2 where either top of a pair can have it."""
    lost_events: int = 0
    """Those that Pythia gave up on, for `lost_reason`. The sizes of their weights add up to `lost_weight`."""
    lost_weight: float = 0
    lost_reason: str = ""
    merging: str = ""
    """The scheme and scale, if jets were merged. The sums and the cross section are then those after it."""
    unmerged_sum_weights: float = 0
    unmerged_cross_section_fb: float | None = None


class PartRecord(_Growing):
    LATER_FIELDS = ("repeated_rows",)

    file: str
    """Relative to the output folder."""
    checksum: str
    rows: int
    """Jets used, from the first on. Fewer than are stored where a sample ends within the part."""
    tally: Tally
    weight_scale: float = 1
    """Multiplies the part's weights and their sum, to put files of different normalisation on one footing."""
    repeated_rows: tuple[int, ...] = ()
    """Stored jets of real events that the sample holds already. They count in neither `rows` nor `tally`."""


def file_totals(source: str, parts: Sequence[PartRecord]) -> FileTotals:
    """Of the parts of one file, or of one generated stream."""
    tallies = [part.tally for part in parts]

    def total(name: str) -> Any:
        return sum(getattr(tally, name) for tally in tallies)

    merging = next((tally.merging for tally in tallies if tally.merging), "")
    unmerged = mean_by_events([(tally.unmerged_cross_section_fb, tally.generated) for tally in tallies])
    estimates = [(tally.cross_section_fb, tally.generated) for tally in tallies]
    if merging and unmerged and total("unmerged_sum_weights"):
        estimates = [(unmerged * total("sum_weights") / total("unmerged_sum_weights"), 1)]
    return FileTotals(
        source=source,
        events=total("generated"),
        sum_weights=total("sum_weights"),
        sum_squared_weights=total("sum_squared_weights"),
        cross_section_fb=estimates[0][0] if len(dict(estimates)) == 1 else mean_by_events(estimates),
        lost_events=total("lost_events"),
        lost_weight=total("lost_weight"),
        lost_reason=next((tally.lost_reason for tally in tallies if tally.lost_events), ""),
        merging=merging,
        unmerged_cross_section_fb=unmerged,
    )


class Manifest(_Frozen):
    """One stream of one sample. It is written only when all its parts exist."""

    sample: str
    stream: Stream
    physics: dict[str, Any]
    """The card settings that its jets depend on. If the card's differ, the sample is stale."""
    lepton_filter: Preselection | None = None
    """The cuts for which hard events were filtered. Looser ones are refused."""
    cross_section_fb: float | None
    parts: list[PartRecord]
    notes: list[str] = Field(default_factory=list)
    """What a reader of the results must know, such as files that were skipped."""
    provenance: dict[str, Any] = Field(default_factory=dict)
    """Seeds, input files and program versions."""

    def notes_for(self, sample: Sample) -> list[str]:
        """The notes that still apply: a stored sample's role and cross section can change."""
        needs_none = sample.cross_section_fb or sample.role == "data"
        return [note for note in self.notes if not (needs_none and note == NO_CROSS_SECTION)]

    @property
    def generated(self) -> int:
        return sum(part.tally.generated for part in self.parts)

    @property
    def sum_weights(self) -> float:
        return sum(part.tally.sum_weights * part.weight_scale for part in self.parts)

    @property
    def decay_weight(self) -> float:
        return mean_by_events([(part.tally.decay_weight, part.tally.generated) for part in self.parts]) or 1

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def cpu_seconds(self) -> float:
        return sum(part.tally.cpu_seconds for part in self.parts)
