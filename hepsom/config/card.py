"""The physics card: everything that decides a result, and nothing about where it is computed."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from hepsom.config.analysis import Analysis, Features, Tagging
from hepsom.config.base import Section, unknown_name
from hepsom.config.detector import Detector
from hepsom.config.inputs import anchor_paths
from hepsom.config.loading import (
    Overrides,
    Table,
    merge,
    parse_overrides,
    plain_table,
    read_toml,
    user_path,
    validate,
)
from hepsom.config.samples import Role, Sample, Stream
from hepsom.config.searches import Likelihood, Scan, Systematics
from hepsom.config.simulation import Generation, JetSelection, Preselection
from hepsom.config.sweep import with_sweeps_expanded
from hepsom.config.training import Map
from hepsom.errors import ConfigError
from hepsom.variables import MAP_COLUMNS, SPLIT_COLUMNS, VARIABLES

PRESETS = Path(__file__).parent.parent / "presets"
MAX_BASES = 16
SAMPLE_LISTS = ("may_be_empty", "included")  # settings of `analysis`
# Sample names become file names, dashboard labels and column headings.
SAMPLE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# The workspace's own parameters.
RESERVED_NUISANCES = ("mu", "lumi", "simulation", "signal_simulation")


class Hypothesis(NamedTuple):
    """The signals at one point. They add up, and are tested apart from those of other points."""

    point: dict[str, float]
    samples: list[str]

    @property
    def label(self) -> str:
        return ", ".join(f"{name} = {value:.12g}" for name, value in self.point.items()) or "no point"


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
    def _check_sample_names(self) -> Self:
        lists = {f"analysis.{key}": getattr(self.analysis, key) for key in SAMPLE_LISTS}
        for key, names in (lists | {"map.samples": self.map.samples or ()}).items():
            for name in names:
                if name not in self.samples:
                    raise ValueError(f"{key}: {unknown_name('sample', name, self.samples)}")
        trained = self.map.samples
        if trained is not None and (not trained or len(set(trained)) < len(trained)):
            raise ValueError("map.samples must name at least one sample, and each only once")
        return self

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        settings = self.systematics
        wanted: list[tuple[str, Sequence[str], tuple[Role, ...]]] = [
            ("likelihood.data", self.likelihood.data, ("data",))
        ]
        for name, samples in settings.floating.items():
            wanted.append((f"systematics.floating.{name}", samples, ("background",)))
        for source in settings.sources:
            key = f"systematics.sources, {source.name}"
            wanted.append((f"{key}: samples", source.samples or (), ("signal", "background")))
            wanted.append((f"{key}: alternative", source.alternative, ("control",)))
        for key, names, roles in wanted:
            for name in names:
                if name not in self.samples:
                    raise ValueError(f"{key}: {unknown_name('sample', name, self.samples)}")
                if (role := self.samples[name].role) not in roles:
                    raise ValueError(f"{key}: {name} has the role {role}, and must be {' or '.join(roles)}")
        nuisances = {source.name for source in settings.sources}
        built_in = {"luminosity", "heavy_flavour", *dict(settings.tagging)}
        for name in (*nuisances, *settings.floating):
            is_taken = name in settings.floating and (
                name in nuisances | built_in or name.startswith("scale_")
            )
            if (
                is_taken
                or name in RESERVED_NUISANCES
                or name.removeprefix("normalisation_") in self.samples.keys() - {name}
            ):
                raise ValueError(f"systematics: the name {name!r} is taken; choose another")
        return self

    @model_validator(mode="after")
    def _check_variables(self) -> Self:
        # A feature table brings columns of its own, which are known only once it is read.
        has_files = any(sample.process == "files" for sample in self.samples.values())
        if not has_files and (problem := self.unknown_variable()):
            raise ValueError(problem)
        return self

    def variables_by_key(self) -> dict[str, Sequence[str]]:
        """The variables that each setting names."""
        regions = {
            f"analysis.regions.{region}": [cut.variable for cut in self.analysis.comparisons(region)]
            for region in self.analysis.regions
        }
        return {
            "features.names": self.features.names,
            "likelihood.extra_features": self.likelihood.extra_features,
            "likelihood.cuts": [cut.variable for cut in self.likelihood.comparisons],
            "systematics.scales": list(self.systematics.scales),
            "scan.resonance": [self.scan.resonance] if self.scan.resonance else [],
            "systematics.sources": [name for source in self.systematics.sources for name in source.columns],
            **regions,
        }

    def used_variables(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.variables_by_key().values() for name in names))

    def unknown_variable(self) -> str | None:
        """A message for the first feature or cut that names something which reconstructed jets lack."""
        for key, names in self.variables_by_key().items():
            is_cut = key.startswith(("analysis.", "likelihood.cuts"))
            known = [*VARIABLES, *(SPLIT_COLUMNS + MAP_COLUMNS if is_cut else ())]
            for name in names:
                if name not in known:
                    return (
                        f"{key}: {unknown_name('feature' if 'features' in key else 'variable', name, known)}"
                    )
        return None

    def with_role(self, role: Role) -> list[str]:
        return [name for name, sample in self.samples.items() if sample.role == role]

    @property
    def hypotheses(self) -> list[Hypothesis]:
        """In the card's order. The first gives the headline."""
        by_point: dict[frozenset, Hypothesis] = {}
        for name in self.with_role("signal"):
            point = self.samples[name].point
            by_point.setdefault(frozenset(point.items()), Hypothesis(point, [])).samples.append(name)
        return list(by_point.values())

    @property
    def alternatives(self) -> dict[str, str]:
        """The sample that each alternative one stands in for."""
        sources = self.systematics.sources
        return {
            name: source.samples[0] for source in sources if source.samples for name in source.alternative
        }

    @property
    def training_samples(self) -> Sequence[str]:
        """Those of `map.samples`. If it is unset, the backgrounds, or else the controls, or else the data."""
        return (
            self.map.samples
            or self.with_role("background")
            or self.with_role("control")
            or self.with_role("data")
        )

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
        return _validated(table, "card")

    def with_overrides(self, overrides: Overrides) -> "Card":
        """This card after `--set key=value` assignments."""
        return _validated(_overlay(self.to_table(), _changes(overrides), "--set"), "--set")


CardSource = str | os.PathLike[str] | Mapping[str, Any] | Card


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_card(
    source: CardSource, overrides: Overrides = (), kept: Mapping[str, Sample] | None = None
) -> Card:
    """A preset, a TOML file or a dict, with the samples in `kept` laid over it, then the overrides."""
    table = read_card_table(source)
    for name, sample in (kept or {}).items():
        table["samples"][name] = sample.model_dump(mode="json", exclude_none=True)
    changes, label = _changes(overrides), source if isinstance(source, str | os.PathLike) else "the card"
    return _validated(_overlay(table, changes, "--set"), f"{label} with --set" if changes else str(label))


def read_card_table(source: CardSource, folder: Path = Path(), bases_left: int = MAX_BASES) -> Table:
    """A card laid over its bases and the defaults, before validation."""
    if isinstance(source, Card):
        return source.to_table()
    if isinstance(source, Mapping):
        table, label = plain_table(source), "the card"
    elif isinstance(source, str | os.PathLike):
        path = (
            PRESETS / f"{source}.toml" if source in preset_names() else folder / user_path(os.fspath(source))
        )
        if not path.exists():
            raise ConfigError(f"no file {path}, and " + unknown_name("preset", str(source), preset_names()))
        if not bases_left:
            raise ConfigError(f"{path}: `base` goes round in a circle or is over {MAX_BASES} cards deep")
        table, label, folder = read_toml(path), str(path), path.parent
    else:
        raise ConfigError(f"a card is the name of a preset, a path or a dict, not a {type(source).__name__}")
    anchor_paths(table, folder)
    base = table.pop("base", None)
    if base is None:
        return _overlay(Card.model_construct().to_table(), table, label)
    if not isinstance(base, str):
        raise ConfigError(f"{label}: base must be the name of a preset or a file, in quotes")
    return _overlay(read_card_table(base, folder, bases_left - 1), table, label)


def _changes(overrides: Overrides) -> Table:
    table = parse_overrides(overrides)
    anchor_paths(table, Path())
    return table


def _validated(table: Table, source: str) -> Card:
    """A sample that is disabled leaves the lists that name it, so that dropping it takes one setting."""
    table = with_sweeps_expanded(table, source)
    disabled = [name for name, sample in table["samples"].items() if sample.get("enabled") is False]
    if isinstance(table["analysis"], dict):
        for key in SAMPLE_LISTS:
            if isinstance(names := table["analysis"].get(key), list):
                table["analysis"][key] = [name for name in names if name not in disabled]
            elif isinstance(names, dict):
                table["analysis"][key] = {name: names[name] for name in names if name not in disabled}
    return validate(Card, table, source)


def _overlay(base: Table, changes: Table, source: str) -> Table:
    """Merge two cards. A sample that is given a `process` is defined anew; any other must exist."""
    inherited = dict(base["samples"])
    changed: Any = changes.get("samples", {})
    if not isinstance(changed, dict) or not all(isinstance(sample, dict) for sample in changed.values()):
        raise ConfigError(f"{source}: each sample must be a table, such as [samples.NAME]")
    for name, sample in changed.items():
        if "process" in sample:
            inherited.pop(name, None)
        elif name not in inherited:
            problem = unknown_name("sample", name, inherited)
            raise ConfigError(f"{source}: {problem} (a new sample needs a `process`)")
        elif sample.keys() & {"events", "jets"}:
            inherited[name] = {k: v for k, v in inherited[name].items() if k not in ("events", "jets")}
    signals, kept = _signals(base["samples"]), _signals(merge(inherited, changed))
    if signals and not signals & kept and isinstance(base["analysis"], dict):
        # The base's parameter of interest was that of its own signals.
        base = base | {
            "analysis": {key: base["analysis"][key] for key in base["analysis"] if key != "parameter"}
        }
    return merge(base | {"samples": inherited}, changes)


def _signals(samples: Table) -> set[str]:
    return {
        name
        for name, sample in samples.items()
        if sample.get("role") == "signal" and sample.get("enabled", True)
    }
