"""What a finished sample is made of."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from hepsom.config.samples import Stream
from hepsom.config.simulation import Preselection


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Tally(Record):
    """What went into a part. Events that a filter dropped count as generated."""

    generated: int
    sum_weights: float
    sum_squared_weights: float
    cross_section_fb: float | None
    """As generated, or as the file states it. None for data."""
    cpu_seconds: float = 0


class PartRecord(Record):
    file: str
    """Relative to the output folder."""
    checksum: str
    rows: int
    """Jets used, from the first on. Fewer than are stored where a sample ends within the part."""
    tally: Tally
    weight_scale: float = 1
    """Multiplies the part's weights and their sum, to put files of different normalisation on one footing."""


class Manifest(Record):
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

    @property
    def generated(self) -> int:
        return sum(part.tally.generated for part in self.parts)

    @property
    def sum_weights(self) -> float:
        return sum(part.tally.sum_weights * part.weight_scale for part in self.parts)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def cpu_seconds(self) -> float:
        return sum(part.tally.cpu_seconds for part in self.parts)
