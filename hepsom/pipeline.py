"""What runs when. Each function holds the folder against other runs, and redoes only what is out of date."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hepsom.cluster.session import Cluster, open_cluster
from hepsom.config.card import Card
from hepsom.config.samples import STREAMS, Stream
from hepsom.config.site import Site
from hepsom.errors import ConfigError, StoreError
from hepsom.produce.generate import GenerationPlan
from hepsom.produce.preflight import check_maps, check_run, check_samples
from hepsom.store.folder import Folder
from hepsom.store.lock import exclusive
from hepsom.store.manifest import Manifest
from hepsom.store.samples import requested_streams
from hepsom.work import Plan

if TYPE_CHECKING:
    from hepsom.results.analysis import Results
    from hepsom.results.scan import ScanResult

# The later stages are imported where they are used: generating needs neither scikit-learn nor matplotlib.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compute:
    """Where the tasks run. It never changes a result."""

    site: Site
    workers: int | None = None
    scheduler: str | None = None

    @contextlib.contextmanager
    def holding(self, folder: Folder) -> Iterator[Cluster]:
        with exclusive(folder), open_cluster(self.site, folder, self.workers, self.scheduler) as cluster:
            yield cluster


def run(card: Card, folder: Folder, compute: Compute) -> "Results":
    check_run(card)
    plans = [plan for name in card.samples for plan in _plans(folder, card, name)]
    with compute.holding(folder) as cluster:
        folder.write_card(card)
        cluster.run(plans)
        _forget_unwanted_streams(folder, card)
        results = _analyse(folder, card, cluster)
        _report(folder)
    return results


def generate(
    card: Card, name: str, streams: list[Stream], folder: Folder, compute: Compute
) -> list[Manifest]:
    if card.sample(name).process == "files":
        raise ConfigError(f"sample {name!r} comes from files; use `hepsom run` or `hepsom ingest`")
    check_samples(card, [name])
    with compute.holding(folder) as cluster:
        folder.write_card(card)
        cluster.run([GenerationPlan(folder, card, name, stream) for stream in streams])
        return [manifest for stream in streams if (manifest := folder.read_manifest(name, stream))]


def train(card: Card, folder: Folder, compute: Compute) -> None:
    from hepsom.analysis.map import train

    check_maps(card)
    with compute.holding(folder) as cluster:
        train(folder, card, cluster)
        folder.write_card(card)


def analyse(card: Card, folder: Folder, compute: Compute) -> "Results":
    with compute.holding(folder) as cluster:
        results = _analyse(folder, card, cluster)
        if folder.report_file.exists():  # it must not go on showing the old numbers
            _report(folder)
    return results


def scan(
    card: Card, folder: Folder, compute: Compute, data: str | None, injected: Mapping[str, float]
) -> "ScanResult":
    from hepsom.analysis.scan import scan
    from hepsom.analysis.scan_request import Request, check_request

    request = Request(data, injected)
    check_request(folder, card, request)
    with compute.holding(folder) as cluster:
        if not _is_analysed(folder, card):
            _analyse(folder, card, cluster)
            folder.report_file.unlink(missing_ok=True)  # it must not outlast a refusal with the old numbers
        found = scan(folder, card, request)
        _report(folder)
    return found


def report(folder: Folder) -> Path:
    folder.read_card()
    with exclusive(folder):
        return _report(folder)


def _plans(folder: Folder, card: Card, name: str) -> list[Plan]:
    sample = card.sample(name)
    if sample.input is None:
        return [GenerationPlan(folder, card, name, stream) for stream in requested_streams(card, name)]
    from hepsom.produce.ingest import ingest_plan

    return [ingest_plan(folder, card, name)]


def _forget_unwanted_streams(folder: Folder, card: Card) -> None:
    """A run's results follow from its card, not from what the folder happened to hold. The parts stay."""
    for name, sample in card.samples.items():
        wanted = ["selected"] if sample.input else requested_streams(card, name)
        for stream in STREAMS:
            if stream not in wanted and folder.manifest_file(name, stream).exists():
                log.info("the card asks for no %s stream of %s, so the stored one is set aside", stream, name)
                folder.manifest_file(name, stream).unlink()


def _is_analysed(folder: Folder, card: Card) -> bool:
    from hepsom.store.results import read_results

    try:
        read_results(folder)
    except StoreError:
        return False
    return folder.read_card() == card


def _analyse(folder: Folder, card: Card, cluster: Cluster) -> "Results":
    from hepsom.analysis.analyse import analyse
    from hepsom.analysis.map import train
    from hepsom.store.samples import stored_streams

    check_maps(card)
    for name in card.samples:  # refuse a stale sample before the map is replaced
        stored_streams(folder, card, name)
    train(folder, card, cluster)
    results = analyse(folder, card)
    folder.write_card(card)
    return results


def _report(folder: Folder) -> Path:
    from hepsom.analysis.report import write_report

    return write_report(folder)
