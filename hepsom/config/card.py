"""The physics card: everything that decides a result, and nothing about where it is computed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from hepsom.config.analysis import CLUSTER, JET_VARIABLES, Analysis, Features, Tagging
from hepsom.config.base import Section, unknown_name
from hepsom.config.detector import Detector
from hepsom.config.inputs import anchor_paths
from hepsom.config.loading import Table, merge, parse_overrides, read_toml, validate
from hepsom.config.samples import Sample, Stream
from hepsom.config.searches import Likelihood, Scan, Systematics
from hepsom.config.simulation import Generation, JetSelection, Preselection
from hepsom.config.training import Map
from hepsom.errors import ConfigError

PRESETS = Path(__file__).parent.parent / "presets"
MAX_BASES = 16
# Sample names become file names, dashboard labels and column headings.
SAMPLE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class Card(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1
    """Source of every random number: events, detector, tags and map."""
    generation: Generation = Generation()
    detector: Detector = Detector()
    jets: JetSelection = JetSelection()
    preselection: Preselection = Preselection()
    tagging: Tagging = Tagging()
    features: Features = Features()
    map: Map = Map()
    analysis: Analysis = Analysis()
    systematics: Systematics = Systematics()
    likelihood: Likelihood = Likelihood()
    scan: Scan = Scan()
    samples: dict[str, Sample] = Field(default_factory=dict)

    @field_validator("samples")
    @classmethod
    def _drop_disabled(cls, samples: dict[str, Sample]) -> dict[str, Sample]:
        if len({name.lower() for name in samples}) < len(samples):
            raise ValueError("two sample names differ only in case, which some disks ignore; rename one")
        for name in samples:
            if not SAMPLE_NAME.fullmatch(name):
                raise ValueError(f"sample name {name!r} must be 1 to 64 letters, digits, '_' or '-'")
        return {name: sample for name, sample in samples.items() if sample.enabled}

    @model_validator(mode="after")
    def _check_training_samples(self) -> Self:
        for name in self.map.samples:
            if name not in self.samples:
                raise ValueError("map.samples: " + unknown_name("sample", name, self.samples))
        if not self.map.samples or len(set(self.map.samples)) < len(self.map.samples):
            raise ValueError("map.samples must name at least one sample, and each only once")
        return self

    @model_validator(mode="after")
    def _check_variables(self) -> Self:
        # A feature table brings columns of its own, which are known only once it is read.
        has_files = any(sample.process == "files" for sample in self.samples.values())
        if not has_files and (problem := self.unknown_variable()):
            raise ValueError(problem)
        return self

    def unknown_variable(self) -> str | None:
        """A message for the first feature or cut that names something which reconstructed jets lack."""
        uses: list[tuple[str, str, Sequence[str], Sequence[str]]] = [
            ("features.names", "feature", self.features.names, JET_VARIABLES),
            ("likelihood.extra_features", "feature", self.likelihood.extra_features, JET_VARIABLES),
            (
                "likelihood.cuts",
                "variable",
                [cut.variable for cut in self.likelihood.comparisons],
                JET_VARIABLES,
            ),
        ]
        for region in self.analysis.regions:
            variables = [cut.variable for cut in self.analysis.comparisons(region)]
            uses.append((f"analysis.regions.{region}", "variable", variables, (*JET_VARIABLES, CLUSTER)))
        for key, kind, names, known in uses:
            for name in names:
                if name not in known:
                    return f"{key}: {unknown_name(kind, name, known)}"
        return None

    def sample(self, name: str) -> Sample:
        if name not in self.samples:
            raise ConfigError(unknown_name("sample", name, self.samples))
        return self.samples[name]

    def filters_jets(self, name: str) -> bool:
        """Whether a sample is filtered in mid-shower. That is known to pay for the built-in processes."""
        sample = self.sample(name)
        return self.generation.filters and (sample.filtered or sample.process in ("tw", "ttbar", "dijet"))

    def lepton_filter(self, name: str, stream: Stream) -> Preselection | None:
        """The cuts for which a stream's hard events are filtered, if they are."""
        applies = (
            self.generation.filters
            and stream == "preselected"
            and self.sample(name).process in ("tw", "ttbar")
        )
        return self.preselection if applies else None

    def to_table(self) -> Table:
        return self.model_dump(mode="json", exclude_none=True)

    def with_sample(self, name: str, sample: Sample) -> "Card":
        table = self.to_table()
        table["samples"][name] = sample.model_dump(mode="json", exclude_none=True)
        return validate(Card, table, "card")

    def with_overrides(self, assignments: Iterable[str]) -> "Card":
        """This card after `--set key=value` assignments."""
        return validate(Card, _overlay(self.to_table(), _changes(assignments), "--set"), "--set")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_card(source: str, overrides: Iterable[str] = (), kept: Mapping[str, Sample] | None = None) -> Card:
    """The preset or TOML file `source`, with the samples in `kept` laid over it, and then the overrides."""
    table = read_card_table(source)
    for name, sample in (kept or {}).items():
        table["samples"][name] = sample.model_dump(mode="json", exclude_none=True)
    changes = _changes(overrides)
    return validate(Card, _overlay(table, changes, "--set"), f"{source} with --set" if changes else source)


def _changes(assignments: Iterable[str]) -> Table:
    table = parse_overrides(assignments)
    anchor_paths(table, Path())
    return table


def read_card_table(source: str, folder: Path = Path(), bases_left: int = MAX_BASES) -> Table:
    """A card laid over its bases and the defaults, before validation."""
    path = PRESETS / f"{source}.toml" if source in preset_names() else folder / source
    if not path.exists():
        raise ConfigError(f"no file {path}, and " + unknown_name("preset", source, preset_names()))
    if not bases_left:
        raise ConfigError(f"{path}: `base` goes round in a circle or is over {MAX_BASES} cards deep")
    table = read_toml(path)
    anchor_paths(table, path.parent)
    base = table.pop("base", None)
    if base is None:
        return _overlay(Card.model_construct().to_table(), table, str(path))
    if not isinstance(base, str):
        raise ConfigError(f"{path}: base must be the name of a preset or a file, in quotes")
    return _overlay(read_card_table(base, path.parent, bases_left - 1), table, str(path))


def _overlay(base: Table, changes: Table, source: str) -> Table:
    """Merge two cards. A sample that is given a `process` is defined anew; any other must exist."""
    inherited = dict(base["samples"])
    changed: Any = changes.get("samples", {})
    if not isinstance(changed, dict) or not all(isinstance(sample, dict) for sample in changed.values()):
        raise ConfigError(f"{source}: each sample must be a table, such as [samples.tw_sm]")
    for name, sample in changed.items():
        if "process" in sample:
            inherited.pop(name, None)
        elif name not in inherited:
            problem = unknown_name("sample", name, inherited)
            raise ConfigError(f"{source}: {problem} (a new sample needs a `process`)")
        elif sample.keys() & {"events", "jets"}:
            inherited[name] = {k: v for k, v in inherited[name].items() if k not in ("events", "jets")}
    return merge(base | {"samples": inherited}, changes)
