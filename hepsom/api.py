"""The commands as functions, which the command line calls, and a run's output folder for a notebook.

A `card` is the name of a preset, the path of a TOML file, or a dict like one. `overrides` change its
settings, as in {"map.epochs": 20} or ["map.epochs=20"]. `site`, `workers` and `scheduler` say where the
tasks run, and never change a result. Whatever cannot be done raises `hepsom.HepsomError`.
"""

import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hepsom.config.base import unknown_name
from hepsom.config.card import Card, CardSource, load_card, preset_names
from hepsom.config.inputs import anchor_source
from hepsom.config.loading import Overrides, validate
from hepsom.config.samples import Sample, Stream
from hepsom.config.site import load_site
from hepsom.errors import ClusterError, ConfigError, StoreError
from hepsom.store.folder import INDEX, Folder
from hepsom.store.manifest import Manifest
from hepsom.store.samples import check_filters_stay, chosen_stream, requested_streams

if TYPE_CHECKING:  # each function loads what it needs, so that `status` and a refusal stay quick
    import numpy as np

    from hepsom.analysis.map import MapPlacement, TrainedMap
    from hepsom.pipeline import CardOf, Compute
    from hepsom.records import Columns
    from hepsom.results.analysis import Results
    from hepsom.results.scan import ScanResult
    from hepsom.tools.estimate import StreamEstimate
    from hepsom.tools.scaling.results import Scaling
    from hepsom.tools.status import Status

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Files = PathLike | Iterable[PathLike]
DEFAULT_OUT = "hepsom-run"


class Run:
    """An output folder, as it was when this was made. Reading it changes nothing.

    Where `stream` is left out, it is `selected`, or `preselected` if the sample has only that.
    """

    def __init__(self, path: PathLike) -> None:
        self._folder = Folder.at(path)
        self.path, self.card = self._folder.root, self._folder.read_card()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<hepsom run in {self.path}: {', '.join(self.samples) or 'no samples'}>"

    @property
    def samples(self) -> list[str]:
        """The samples that have stored jets."""
        return [
            name for name in self.card.samples if any(map(Path.exists, self._folder.manifest_files(name)))
        ]

    def manifest(self, sample: str, stream: Stream | None = None) -> Manifest:
        """Events generated, sum of weights, cross section, notes and provenance."""
        return chosen_stream(self._folder, self.card, sample, stream)

    def jets(self, sample: str, stream: Stream | None = None) -> "Columns":
        """The columns of `hepsom export`, by name, ready for `pandas.DataFrame` or `awkward.zip`."""
        from hepsom.records import concatenate_columns

        return concatenate_columns(list(self._jet_rows(self.manifest(sample, stream))))

    def subjets(self, sample: str, stream: Stream | None = None) -> "Columns":
        """`n_subjets` rows for each row of `jets`: `jet`, `event`, `tag` and the stored columns."""
        from hepsom.tools.export import subjet_rows

        return subjet_rows(self._folder, self.card, self.manifest(sample, stream))

    def features(self, sample: str, stream: Stream | None = None) -> "np.ndarray":
        """Shape (jets, features), unscaled, in the order of `card.features.names`."""
        from hepsom.tools.export import feature_rows

        return feature_rows(self._folder, self.card, self.manifest(sample, stream))

    def place(self, jets: "Files | Mapping[str, Any] | np.ndarray", **options: Any) -> "Columns":
        """New jets on the stored map: their columns, with `node`, `cluster` and `anomaly_distance`.

        `jets` are files of any kind that `ingest` reads, with its `options`; or a table of the map's
        features: a dict of arrays, a DataFrame, a structured array, or an array of shape (jets, features).
        """
        from hepsom.records import concatenate_columns
        from hepsom.tools.export import is_table, jet_rows, placed_table

        placement = self.map.placement(self.clusters.ravel())
        if is_table(jets):
            return placed_table(jets, self.card, placement)
        with tempfile.TemporaryDirectory(prefix="hepsom-place-") as scratch:
            name = next(
                name
                for n in range(len(self.card.samples) + 1)
                if (name := f"new{n}") not in self.card.samples
            )
            read = ingest(jets, name, scratch, card=self.card, **options)
            return concatenate_columns(
                list(jet_rows(read._folder, read.card, read.manifest(name), placement))
            )

    @cached_property
    def map(self) -> "TrainedMap":
        """The trained `som`, its `feature_names`, and `scale`, which takes features to its units."""
        from hepsom.analysis.map import load_map

        return load_map(self._folder, self.card)

    @cached_property
    def clusters(self) -> "np.ndarray":
        """Each node's cluster, in the shape of the map."""
        from hepsom.tools.export import node_clusters

        return node_clusters(self._folder, self.card, self.map).reshape(self.card.map.shape)

    @cached_property
    def results(self) -> "Results":
        """What results.json holds."""
        from hepsom.store.results import read_results

        return read_results(self._folder, self.card)

    @cached_property
    def scan(self) -> "ScanResult":
        """What scan.json holds."""
        from hepsom.store.results import read_scan

        return read_scan(self._folder, self.card)

    @property
    def summary(self) -> str:
        """The results in a few sentences, as `hepsom analyse` prints them."""
        from hepsom.paper.report import findings_of
        from hepsom.report.page import summarise

        return summarise(findings_of(self.results))

    def _jet_rows(self, manifest: Manifest) -> "Iterator[Columns]":
        from hepsom.tools.export import jet_rows

        try:
            scan = self.scan
        except StoreError:  # none was made, or it is stale
            scan = None
        return jet_rows(self._folder, self.card, manifest, self._placement, scan)

    @cached_property
    def _placement(self) -> "MapPlacement | None":
        if not self._folder.map_file.exists():
            return None
        try:
            trained = self.map
        except StoreError as error:
            log.warning("no node or cluster is given: %s", error)
            return None
        return trained.placement(self.clusters.ravel())


def open_run(path: PathLike) -> Run:
    """Open the output folder of `run`, `generate` or `ingest`. Nothing in it is changed."""
    return Run(path)


def run(card: CardSource, out: PathLike = DEFAULT_OUT, overrides: Overrides = (), **where: Any) -> Run:
    """The whole search, resuming what `out` holds. `where` is `site`, `workers` and `scheduler`."""
    folder = Folder.at(out)
    card_of = _checked(lambda: load_card(card, overrides, folder.ingested_samples()))
    from hepsom import pipeline

    pipeline.run(card_of, folder, _compute(**where))
    return Run(out)


def generate(
    card: CardSource,
    sample: str,
    out: PathLike,
    overrides: Overrides = (),
    *,
    events: int | None = None,
    jets: int | None = None,
    preselected: bool = False,
    **where: Any,
) -> Run:
    """One sample, of so many `events` or `jets`, or else of the card's size.

    With `preselected`, only jets whose event passes the lepton and MET cuts count.
    """
    if events and (jets or preselected):
        raise ConfigError("--events goes with neither --jets nor --preselected; give one size")
    folder, size = Folder.at(out), jets if events is None else events
    key = "events" if events is not None else "preselected_jets" if preselected else "jets"

    def card_of() -> Card:
        kept = {name: ingested for name, ingested in folder.ingested_samples().items() if name != sample}
        resolved = load_card(card, overrides, kept)
        resolved.sample(sample)
        return resolved if size is None else resolved.with_overrides({f"samples.{sample}.{key}": size})

    streams = requested_streams(card_of(), sample)
    if size or preselected:
        streams = [stream for stream in streams if (stream == "preselected") == preselected]
        if not streams:
            raise ConfigError(f"--preselected needs --jets N, or `preselected_jets` in samples.{sample}")
    from hepsom import pipeline

    pipeline.generate(card_of, sample, streams, folder, _compute(**where))
    return Run(out)


def ingest(
    files: Files,
    sample: str,
    out: PathLike,
    overrides: Overrides = (),
    *,
    card: CardSource | None = None,
    role: str | None = None,
    cross_section_fb: float | None = None,
    branching: float | None = None,
    site: PathLike = "local",
    workers: int | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> Run:
    """Store files as a sample, replacing one of that name, of which only the role and the label stay.

    `card` is by default the one that `out` holds, or else a neutral one. `reading` are the keys of a
    sample's `input`, such as `weight`, `tree`, `combine` and `skip_bad_files`.
    """
    folder, named = Folder.at(out), [files] if isinstance(files, str | os.PathLike) else files
    settings = reading | {
        "files": [anchor_source(os.fspath(file), Path()) for file in named],
        "ingested": True,
    }
    definition: dict[str, Any] = {"process": "files", "input": settings, "cross_section_fb": cross_section_fb}
    definition |= {"role": role} if role is not None else {}
    definition |= {"branching": {"given": branching}} if branching is not None else {}

    def card_of() -> Card:
        if card is None and (folder.root / INDEX).exists():
            base = folder.read_card()
        else:
            base = load_card({} if card is None else card, kept=folder.ingested_samples())
        kept = base.samples[sample].model_dump(include={"role", "label"}) if sample in base.samples else {}
        resolved = base.with_sample(
            sample, validate(Sample, kept | definition, "hepsom ingest")
        ).with_overrides(overrides)
        if resolved.sample(sample).input is None:
            raise ConfigError(f"--set gives sample {sample!r} another process; remove that assignment")
        return resolved

    card_of()
    from hepsom import pipeline

    pipeline.ingest(card_of, sample, folder, _compute(site, workers, scheduler))
    return Run(out)


def train(folder: PathLike, overrides: Overrides = (), **where: Any) -> Run:
    """Train the map on the jets that `folder` holds, unless its map still fits."""
    card_of = _stored_card(folder, overrides)
    from hepsom import pipeline

    pipeline.train(card_of, Folder.at(folder), _compute(**where))
    return Run(folder)


def analyse(folder: PathLike, overrides: Overrides = (), *, unblind: bool = False, **where: Any) -> Run:
    """Clusters, yields, significances and limits. It redoes only the steps that `overrides` touch.

    With `unblind` it shows and fits all the data. Without, they are hidden where a signal is expected.
    """
    card_of = _stored_card(folder, overrides)
    from hepsom import pipeline

    pipeline.analyse(card_of, Folder.at(folder), _compute(**where), unblind)
    return Run(folder)


def scan(
    folder: PathLike,
    overrides: Overrides = (),
    *,
    data: str | None = None,
    inject: Mapping[str, float] | None = None,
    **where: Any,
) -> Run:
    """Look for an excess anywhere on the map.

    `inject` adds so many events of samples, or of "signal", to pseudo-data unless `data` names a sample.
    """
    card_of = _stored_card(folder, overrides)
    from hepsom import pipeline

    pipeline.scan(card_of, Folder.at(folder), _compute(**where), data, inject or {})
    return Run(folder)


def report(folder: PathLike) -> Run:
    """Write report.html, figures/ and tables/ from the last analysis."""
    from hepsom import pipeline

    pipeline.report(Folder.at(folder))
    return Run(folder)


def cutflow(folder: PathLike) -> dict[str, dict[str, Any]]:
    """Each sample's events, jets, efficiencies and cross section, as `hepsom cutflow --json` gives them."""
    from hepsom.tools.cutflow import cutflow

    return cutflow(Folder.at(folder))


def export(folder: PathLike, sample: str, output: PathLike, *, preselected: bool = False) -> Manifest:
    """Write `Run.jets` to a .npz, .root, .parquet or .csv file, in batches. Gives what it was made from."""
    from hepsom.store.tables import check_table_name, write_table
    from hepsom.tools.export import check_target

    check_table_name(path := Path(output))
    opened = Run(folder)
    manifest = opened.manifest(sample, "preselected" if preselected else None)
    check_target(opened._folder, opened.card, path)
    write_table(path, opened._jet_rows(manifest))
    return manifest


def init(file: PathLike | None = None, *, card: str | None = None, site: str | None = None) -> str:
    """A card or a site profile in which every setting is explained. It is also written to a new `file`."""
    from hepsom.config.commented import commented_toml

    if card and site:
        raise ConfigError("a card and a site profile are separate files; give --card or --site, not both")
    if site:
        text = commented_toml(load_site(site), keep_set=True)
    elif (preset := card or "paper") in preset_names():
        text = commented_toml(load_card(preset), f'\nbase = "{preset}"\n')
    elif preset == "none":
        text = commented_toml(load_card({}))
    else:
        raise ConfigError(unknown_name("preset", preset, [*preset_names(), "none"]))
    if file is not None:
        try:
            with Path(file).open("x", encoding="utf-8") as new:
                new.write(text)
        except FileExistsError:
            raise ConfigError(f"{file} exists already; choose another name") from None
        except OSError as error:
            raise StoreError.unwritable(file, error) from error
    return text


def check(
    card: CardSource = "quick",
    out: PathLike = DEFAULT_OUT,
    overrides: Overrides = (),
    *,
    site: PathLike = "local",
    workers: int | None = None,
    scheduler: str | None = None,
    queue_minutes: float = 30,
    say: Callable[[str], None] = log.info,
) -> "list[StreamEstimate]":
    """Try a card and a site with a few events. Gives each stream's CPU time and disk space."""
    from hepsom.tools.check import check

    return check(
        card, overrides, load_site(site).with_workers(workers), Folder.at(out), scheduler, queue_minutes, say
    )


def submit(
    card: CardSource,
    out: PathLike = DEFAULT_OUT,
    overrides: Overrides = (),
    *,
    site: PathLike = "slurm",
    workers: int | None = None,
    dry_run: bool = False,
    wait: bool = False,
) -> str:
    """Run the whole search as a SLURM job. Gives the job's id or, with `dry_run`, only its script."""
    from hepsom.tools import submit as tool

    folder, profile = Folder.at(out), load_site(site).with_workers(workers)
    resolved = load_card(card, overrides, folder.ingested_samples())
    script = tool.job_script(["run"], card, overrides, profile, Path(out))
    if dry_run:
        return script
    job_id = tool.submit(script, resolved, profile, folder)
    log.info("follow it with: hepsom status %s", shlex.quote(os.fspath(out)))
    if wait and (failure := tool.exit_status(job_id, os.fspath(site), os.fspath(out))):
        raise ClusterError(f"job {job_id} ended with status {failure}; see `hepsom status {out}`")
    return job_id


def status(folder: PathLike) -> "Status":
    """What a folder holds, and what its run is doing. It prints as `hepsom status` does."""
    from hepsom.tools.status import Status, run_status, sample_status

    samples = sample_status(Folder.at(folder))
    return Status(list(run_status(Folder.at(folder))), samples)


def scaling(
    card: CardSource = "quick",
    out: PathLike = "hepsom-scaling",
    overrides: Overrides = (),
    *,
    stages: Sequence[str] = ("generation", "training"),
    studies: Sequence[str] = ("strong", "weak", "size"),
    sample: str | None = None,
    events: int | None = None,
    rows: int = 5_000_000,
    epochs: int = 5,
    site: PathLike = "local",
    workers: int | None = None,
    command: str = "hepsom.scaling()",
) -> "Scaling":
    """Time generation and training on 1, 2, 4... workers, and write a table and plots to `out`."""
    from hepsom.tools.scaling.studies import measure_scaling

    resolved, profile = load_card(card, overrides), load_site(site).with_workers(workers)
    return measure_scaling(
        resolved, profile, Folder.at(out), stages, studies, sample, events, rows, epochs, command
    )


def _compute(site: PathLike = "local", workers: int | None = None, scheduler: str | None = None) -> "Compute":
    from hepsom.pipeline import Compute

    return Compute(load_site(site).with_workers(workers), scheduler)


def _checked(card_of: "CardOf") -> "CardOf":
    """A mistake in the card is refused before anything heavy is loaded."""
    card_of()
    return card_of


def _stored_card(path: PathLike, overrides: Overrides) -> "CardOf":
    def card_of() -> Card:
        stored = Folder.at(path).read_card()
        check_filters_stay(stored, changed := stored.with_overrides(overrides))
        return changed

    return _checked(card_of)
