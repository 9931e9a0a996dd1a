"""A sample made from a user's files: survey them all, then read their slices into parts."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hepsom.config.card import Card
from hepsom.errors import ConfigError, InputError, StoreError
from hepsom.generators.matching import choose_matching, with_multiplicities_of_all
from hepsom.normalisation import NO_CROSS_SECTION, StatedProcess, combine_files, require_one_process
from hepsom.produce.ingest_parts import write_parts
from hepsom.produce.preflight import check_programs
from hepsom.readers.kinds import survey_file
from hepsom.readers.sources import expand_sources, is_remote, stamp
from hepsom.readers.survey import Slice, Survey
from hepsom.records import Jets
from hepsom.store.files import digest
from hepsom.store.folder import Folder
from hepsom.store.manifest import Manifest, PartRecord, file_totals
from hepsom.store.outdated import REVISION, SIMULATION_VERSION
from hepsom.store.parts import find_part
from hepsom.store.samples import physics_settings, why_stale
from hepsom.work import Plan, Progress, Task

log = logging.getLogger(__name__)

# Raise this with any change to what the readers give for a file.
INGEST_VERSION = 1
# A few small files are surveyed at once, so that a bad one is refused before any worker starts.
QUICK_FILES, QUICK_BYTES = 8, 32 * 2**20
# Each task must decompress all that precedes its slices, so their number is bounded.
SEQUENTIAL_TASKS = 8
UNSIMULATED = (".root", ".csv", ".tsv", ".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".npz", ".npy")
FILES_NAMED = 10
STEPS_LEFT = {"LHE": ["generation", "detector", "jets"], "HepMC": ["detector", "jets"], "table": []}


def ingest_plan(folder: Folder, card: Card, name: str) -> Plan:
    """For a card's sample of files. What `hepsom ingest` stored stands even if its files are gone."""
    settings, manifest = card.sample(name).input, _whole_manifest(folder, card, name)
    stored_files = manifest.provenance["files"] if manifest else []
    if settings and settings.ingested and not all(stamp(file["path"]) for file in stored_files):
        return _NothingToDo(name)
    plan = IngestPlan(folder, card, name)
    if manifest and manifest.provenance["key"] == plan.key and not manifest.provenance["skipped"]:
        return _NothingToDo(name)
    plan.survey_if_quick()
    return plan


class IngestPlan:
    def __init__(self, folder: Folder, card: Card, name: str) -> None:
        sample = card.sample(name)
        assert sample.input
        if sample.events or sample.jets or sample.preselected_jets:
            raise ConfigError(
                f"samples.{name} reads all of its files; remove events, jets and preselected_jets"
            )
        self._folder, self._card, self._name, self._settings = folder, card, name, sample.input
        self._sources = expand_sources(sample.input.files)
        if not all(source.lower().endswith(UNSIMULATED) for source in self._sources):
            check_programs(card, name)
        self._unsurveyed = deque(self._sources)
        self._surveys: dict[str, Survey] = {}
        self._bad: dict[str, InputError] = {}
        self._copies: list[str] = []
        self._reading: Iterator[tuple[Survey, dict[Slice, str]]] | None = None
        self._parts: dict[str, PartRecord] = {}
        self._written: list[str] = []
        self._running: dict[int, str] = {}
        self._tasks = 0
        # What the sample depends on beyond its physics settings, as far as is known without opening a file.
        stamps = [(source, stamp(source)) for source in self._sources]
        names = card.features.names, card.used_variables()
        versions = INGEST_VERSION, SIMULATION_VERSION, REVISION
        self.key = digest([versions, card.seed, names, stamps, sample.role == "data"])

    def survey_if_quick(self) -> None:
        # A survey reads only the header of a ROOT file.
        sizes = [(stamp(source) or (0, 0))[0] for source in self._sources if not source.endswith(".root")]
        if len(self._sources) > QUICK_FILES or sum(sizes) > QUICK_BYTES or any(map(is_remote, self._sources)):
            return
        while self._unsurveyed:
            source = self._unsurveyed.popleft()
            self._note(source, _or_input_error(survey_file, source, self._card, self._settings))
        self._start_reading()
        self._refuse_bad_files()

    def next_task(self) -> Task | None:
        if self._unsurveyed:
            source = self._unsurveyed.popleft()
            return self._task("survey", source, survey_file, source, self._card, self._settings)
        if self._reading is None and not self._running:
            self._start_reading()
        if self._reading is None or self._stopped:
            return None
        for survey, files in self._reading:
            if survey.source not in self._bad and self._needs_reading(survey, files):
                brief = dataclasses.replace(survey, slices=[], slice_weights={})
                arguments = self._folder.root, self._card, self._name, brief, files
                return self._task("ingest", survey.source, write_parts, *arguments)
        return None

    def record(self, task: Task, result: Any) -> None:
        self._note(self._running.pop(task.number), result)

    def progress(self) -> Progress:
        if self._reading is None:
            return Progress(
                self._name, len(self._surveys) + len(self._bad), len(self._sources), "files checked"
            )
        return Progress(
            self._name, len(self._parts), sum(len(s.slices) for s in self._surveys.values()), "parts"
        )

    def finish(self) -> None:
        try:
            self._refuse_bad_files()
            manifest = self._manifest()
        except InputError:
            self._remove_written()
            raise
        self._folder.write_manifest(manifest)
        # Otherwise the yields would go on coming from events generated earlier under this name.
        self._folder.manifest_file(self._name, "preselected").unlink(missing_ok=True)

    @property
    def _stopped(self) -> bool:
        return bool(self._bad) and not self._settings.skip_bad_files

    def _task(self, verb: str, source: str, *call: Any) -> Task:
        self._tasks += 1
        self._running[self._tasks] = source
        return Task(f"{verb}-{self._name}", self._tasks, functools.partial(_or_input_error, *call))

    def _note(self, source: str, result: Survey | list[PartRecord] | InputError) -> None:
        if isinstance(result, InputError):
            self._bad.setdefault(source, result)
        elif isinstance(result, Survey):
            self._surveys[source] = result
        else:
            self._parts |= {part.file: part for part in result}

    def _start_reading(self) -> None:
        """Put the surveys in the user's order, without copies and without files unlike the first."""
        distinct: dict[str, Survey] = {}
        for survey in (self._surveys[source] for source in self._sources if source in self._surveys):
            if survey.identity in distinct:
                self._copies.append(
                    f"{survey.source} repeats {distinct[survey.identity].source} and counts once."
                )
            elif problem := _difference(survey, next(iter(distinct.values()), survey)):
                # Neither file is at fault by itself, so skipping one would be a guess.
                raise InputError(f"{problem}; make them separate samples")
            else:
                distinct[survey.identity] = survey
        surveys, sample = with_multiplicities_of_all(list(distinct.values())), self._card.sample(self._name)
        if surveys and surveys[0].kind != "LHE" and sample.top_decay and sample.automatic_branching:
            raise InputError(
                f"the tops of {surveys[0].source} have decayed already; remove the sample's `top_decay`"
            )
        if len(energies := {survey.energy: survey.source for survey in surveys if survey.energy}) > 1:
            listed = ", ".join(f"{source} is at {energy:g} GeV" for energy, source in energies.items())
            raise InputError(f"{listed}; a sample has one collision energy")
        for survey in surveys:
            self._shower_settings(survey)  # refuses what cannot be showered
        if not self._settings.combine and sample.role != "data":
            require_one_process(
                [StatedProcess(s.source, s.slices[-1].stop, s.cross_section_fb, s.content) for s in surveys]
            )
        self._surveys = {survey.source: survey for survey in surveys}
        self._reading = (task for survey in self._surveys.values() for task in self._share_out(survey))

    def _share_out(self, survey: Survey) -> Iterator[tuple[Survey, dict[Slice, str]]]:
        files = list(self._part_files(survey).items())
        size = math.ceil(len(files) / SEQUENTIAL_TASKS) if survey.sequential else 1
        return ((survey, dict(files[first : first + size])) for first in range(0, len(files), size))

    def _physics(self, survey: Survey) -> dict[str, Any]:
        """The card's settings for the steps that this kind of file has yet to go through."""
        physics = physics_settings(self._card, self._name)
        return {section: physics[section] for section in ("sample", *STEPS_LEFT.get(survey.kind, ["jets"]))}

    def _part_files(self, survey: Survey) -> dict[Slice, str]:
        """Named by just what they depend on, so that a change of detector redoes no Delphes file."""
        physics = self._physics(survey)
        # Which other files are in the sample changes no part, and only an LHE file's decays are ours to do.
        del physics["sample"]["input"]
        if survey.kind != "LHE":
            del physics["sample"]
        seed = self._card.seed if survey.kind in ("LHE", "HepMC") else None
        key = digest([INGEST_VERSION, SIMULATION_VERSION, seed, list(physics.values())])
        # What format 1 did not know enters a name only where it has an effect.
        later = filter(None, [survey.options, self._shower_settings(survey)])
        file = digest([survey.identity, survey.columns, survey.cross_section_fb, *later])
        return {s: Folder.part_file(self._name, key, f"{file}-{s.start}-{s.stop}") for s in survey.slices}

    def _shower_settings(self, survey: Survey) -> list[str]:
        """What an LHE file gets beyond a plain shower."""
        if survey.kind != "LHE":
            return []
        matching = choose_matching(self._card, self._name, survey)
        top_decay = self._card.sample(self._name).top_decay
        return [*(matching.settings if matching else ()), *([f"one top to {top_decay}"] if top_decay else ())]

    def _needs_reading(self, survey: Survey, files: dict[Slice, str]) -> bool:
        for piece, file in files.items():
            stored = find_part(self._folder.root, file)
            if stored is None:
                self._written.append(file)
            elif _is_sound(survey, piece, *stored):
                self._parts[file] = stored[1]
        return not all(file in self._parts for file in files.values())

    def _refuse_bad_files(self) -> None:
        nothing_left = not self._surveys.keys() - self._bad.keys()
        if not (self._stopped or nothing_left):
            return
        problems = [str(self._bad[source]) for source in self._sources if source in self._bad]
        if len(problems) > FILES_NAMED:
            problems[FILES_NAMED:] = [f"and {len(problems) - FILES_NAMED} more bad files"]
        if not nothing_left:
            problems.append(
                "Nothing was stored. To go on without bad files, give --skip-bad-files (`skip_bad_files`)"
            )
        raise InputError("\n".join(problems))

    def _remove_written(self) -> None:
        paths = [self._folder.root / file for file in self._written]
        for path in paths:
            path.unlink(missing_ok=True)
        for folder in sorted({parent for path in paths for parent in path.parents[:3]}, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()  # only if it is empty

    def _manifest(self) -> Manifest:
        surveys = [survey for survey in self._surveys.values() if survey.source not in self._bad]
        parts = [[self._parts[file] for file in self._part_files(survey).values()] for survey in surveys]
        sample, first = self._card.sample(self._name), surveys[0]
        repeats: list[str] = []
        if first.options.get("event_id"):
            from hepsom.produce.repeats import without_repeated_events  # loads uproot

            parts, repeats = without_repeated_events(self._folder.root, parts)
        totals = [file_totals(survey.source, own) for survey, own in zip(surveys, parts, strict=True)]
        if sample.role == "data" and not self._settings.combine and len(totals) > 1:
            # Events that stand for data count as they are, whatever made them.
            totals = [dataclasses.replace(file, cross_section_fb=None) for file in totals]
        combined = combine_files(totals, self._settings.combine)
        skipped = {source: str(self._bad[source]) for source in self._sources if source in self._bad}
        if skipped and self._settings.combine == "sum" and sample.cross_section_fb:
            raise InputError(
                f"{next(iter(skipped.values()))}\nWithout that file's process, the sum's "
                "`cross_section_fb` is wrong; mend the file, or leave it out and give the others' own"
            )
        notes = [
            *dict.fromkeys(note for survey in surveys for note in survey.notes),
            *self._copies,
            *repeats,
            *combined.notes,
            *([] if combined.cross_section_fb else [NO_CROSS_SECTION]),
        ]
        notes += [f"Skipped, and left out of the normalisation: {reason}" for reason in skipped.values()]
        scores = {tag: first.columns[f"{tag}_score"] for tag in "bc" if f"{tag}_score" in first.columns}
        facts = {
            "energy": next((survey.energy for survey in surveys if survey.energy), None),
            "scores": scores if first.kind == "NanoAOD" else None,
            "simulation_version": SIMULATION_VERSION if first.kind in ("LHE", "HepMC") else None,
        }
        manifest = Manifest(
            sample=self._name,
            stream="selected",
            physics=self._physics(first),
            cross_section_fb=combined.cross_section_fb,
            parts=[
                part.model_copy(update={"weight_scale": scale})
                for own, scale in zip(parts, combined.weight_scales, strict=True)
                for part in own
            ],
            notes=notes,
            provenance={
                "key": self.key,
                "seed": self._card.seed,
                "kind": first.kind,
                "taggable": first.taggable,
                "files": [
                    {"path": f.source, "events": f.events, "cross_section_fb": f.cross_section_fb}
                    for f in totals
                ],
                "skipped": skipped,
                "revision": REVISION,
                **{name: value for name, value in facts.items() if value},
            },
        )
        return manifest.model_copy(update={"notes": manifest.notes_for(sample)})


class _NothingToDo:
    def __init__(self, name: str) -> None:
        self._name = name

    def next_task(self) -> None:
        return None

    def record(self, task: Task, result: Any) -> None:
        raise AssertionError("no task was handed out")

    def progress(self) -> Progress:
        return Progress(self._name, 1, 1, "samples")

    def finish(self) -> None:
        log.info("%s: the stored jets are up to date", self._name)


def _or_input_error(function: Callable[..., Any], *arguments: Any) -> Any:
    """A bad file is a result, not a failure: the plan decides whether to go on without it."""
    try:
        return function(*arguments)
    except InputError as error:
        return error


def _whole_manifest(folder: Folder, card: Card, name: str) -> Manifest | None:
    """The stored sample, if it fits the card and none of its parts is damaged."""
    try:
        manifest = folder.read_manifest(name, "selected")
    except StoreError:
        return None
    if manifest is None or why_stale(card, manifest):
        return None
    pairs = ((find_part(folder.root, part.file), part) for part in manifest.parts)
    return manifest if all(stored and stored[1].checksum == part.checksum for stored, part in pairs) else None


def _difference(survey: Survey, first: Survey) -> str | None:
    if survey.kind != first.kind:
        return f"{survey.source} is a {survey.kind} file, but {first.source} is a {first.kind} file"
    for one, other in ((survey, first), (first, survey)):
        if other.taggable and not one.taggable:
            return f"{one.source} lacks the Particle branch, which {other.source} has"
        if lacking := [name for key, name in other.columns.items() if key not in one.columns]:
            return f"{one.source} lacks {', '.join(lacking)}, which {other.source} has"
    if survey.kind == "NanoAOD" and (
        survey.columns != first.columns
        or any(survey.options.get(key) != first.options.get(key) for key in ("jet_mass", "event_id"))
    ):
        return f"{survey.source} and {first.source} have different taggers, weights, jets or kinds of MET"
    return None


def _is_sound(survey: Survey, piece: Slice, jets: Jets, part: PartRecord) -> bool:
    """Format 1 stored NanoAOD's NaNs, and left the LHE events that Pythia lost out of the sums."""
    if survey.kind == "NanoAOD":
        return all(np.isfinite(values).all() for values in (*jets.columns.values(), *jets.subjets.values()))
    if survey.kind == "LHE" and part.tally.energy is None:
        return math.isclose(part.tally.sum_weights, survey.slice_weights[piece], rel_tol=1e-6)
    return True
