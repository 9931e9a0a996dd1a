"""What runs when. Each function holds the folder against other runs, and redoes only what is out of date."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hepsom.cluster.session import Cluster, open_cluster
from hepsom.config.card import Card
from hepsom.config.samples import STREAMS, Stream
from hepsom.config.site import Site
from hepsom.errors import ConfigError
from hepsom.produce.generate import GenerationPlan
from hepsom.produce.preflight import check_maps, check_run, check_samples
from hepsom.store import results as stored
from hepsom.store.files import write_atomically
from hepsom.store.folder import Folder
from hepsom.store.lock import exclusive
from hepsom.store.outputs import (
    MAP_FILES,
    REPORT_PAGE,
    RESULT_FILES,
    SCAN_FILES,
    Outputs,
    changing,
    check_logs_and_samples,
)
from hepsom.store.samples import check_parts, requested_streams
from hepsom.work import Plan

if TYPE_CHECKING:
    from hepsom.analysis.analyse import Analyser
    from hepsom.results.analysis import Results

# The later stages are imported where they are used: generating needs neither scikit-learn nor matplotlib.

log = logging.getLogger(__name__)

# Gives a command's card. That depends on what the folder holds, so it is asked again once the folder is held.
CardOf = Callable[[], Card]


@dataclass(frozen=True)
class Compute:
    """Where the tasks run. It never changes a result."""

    site: Site
    scheduler: str | None = None


@dataclass(frozen=True)
class _Command:
    """A held folder, with the card that is to become its own."""

    folder: Folder
    card: Card
    outputs: Outputs
    cluster: Cluster

    def analyser(self) -> "Analyser":
        from hepsom.analysis.analyse import Analyser
        from hepsom.paper.convention import other_taggings

        self.outputs.check(MAP_FILES)
        return Analyser(self.folder, self.outputs.staging, self.card, self.cluster, other_taggings(self.card))

    def analyse(self, counted: "Results | None", unblind: bool = False) -> "tuple[Results, Analyser]":
        from hepsom.paper.convention import with_paper_records

        self.outputs.check(RESULT_FILES)
        analyser = self.analyser()
        results = analyser.analyse(counted, unblind=unblind)
        results = results if counted else with_paper_records(results, analyser)
        stored.write_record(self.outputs.staging.results_file, results)
        return results, analyser

    def reusable(self, unblinded: bool | None = False) -> "tuple[Results | None, Results | None]":
        """The stored results if they hold whole, and if their yields hold. None takes them blind or not."""
        counted = stored.reusable_results(self.folder, self.card, stored.IGNORED_BY_YIELDS)
        whole = counted and stored.reusable_results(self.folder, self.card, stored.IGNORED_BY_RESULTS)
        if whole and unblinded not in (None, whole.unblinded):
            whole = None
        # What is shown of the data depends on the likelihood and on the systematics.
        return whole, None if self.card.with_role("data") else counted

    def commit(self) -> None:
        """Put the card and all that was staged in place. What they outdate goes first."""
        outputs = self.outputs
        new_map, results, scan = map(outputs.staged, (MAP_FILES, RESULT_FILES, SCAN_FILES))
        if new_map or results or scan:
            outputs.withdraw(outputs.report_files())
        outputs.withdraw(RESULT_FILES if results else ())
        outputs.publish(new_map)
        self.folder.write_card(self.card)
        outputs.publish(results + scan)
        outputs.withdraw_stale()
        for checkpoint in self.folder.checkpoints() if new_map else ():
            checkpoint.unlink()


def run(card_of: CardOf, folder: Folder, compute: Compute) -> None:
    card = card_of()
    check_run(card)
    plans = _plans(folder, card)
    with _holding(folder, card_of, compute, makes=card.samples) as command:
        if command.card != card:
            plans = _plans(folder, command.card)
        command.outputs.check([*MAP_FILES, *RESULT_FILES, *_report_names(command.card)])
        whole, counted = command.reusable()
        inputs = stored.inputs_key(folder, command.card.to_table()) if whole or counted else None
        command.commit()
        command.cluster.run(plans)
        _forget_unwanted_streams(folder, command.card)
        if inputs is None or inputs != stored.inputs_key(folder, command.card.to_table()):
            whole = counted = None
        if not (whole and command.reusable()[0]):
            command.analyse(counted)
        command.commit()
        _report(folder, command.outputs)


def generate(card_of: CardOf, name: str, streams: list[Stream], folder: Folder, compute: Compute) -> None:
    if card_of().sample(name).process == "files":
        raise ConfigError(f"sample {name!r} comes from files; use `hepsom run` or `hepsom ingest`")
    check_samples(card_of(), [name])
    with _holding(folder, card_of, compute, makes=[name]) as command:
        command.commit()
        command.cluster.run([GenerationPlan(folder, command.card, name, stream) for stream in streams])
        command.commit()


def ingest(card_of: CardOf, name: str, folder: Folder, compute: Compute) -> None:
    from hepsom.produce.ingest import IngestPlan

    card = card_of()
    plan = IngestPlan(folder, card, name)
    plan.survey_if_quick()
    with _holding(folder, card_of, compute, makes=[name]) as command:
        command.cluster.run([plan if command.card == card else IngestPlan(folder, command.card, name)])
        command.commit()


def train(card_of: CardOf, folder: Folder, compute: Compute) -> None:
    check_maps(card_of())
    with _holding(folder, card_of, compute) as command:
        command.analyser().train()
        command.commit()


def analyse(card_of: CardOf, folder: Folder, compute: Compute, unblind: bool = False) -> None:
    check_maps(card_of())
    with _holding(folder, card_of, compute) as command:
        has_report = command.outputs.holds(REPORT_PAGE)  # it must not go on showing the old numbers
        command.outputs.check(_report_names(command.card) if has_report else ())
        whole, counted = command.reusable(unblind)
        if whole:
            check_parts(folder, command.card)  # results that cannot be made again are not to pass as sound
        else:
            command.analyse(counted, unblind)
        command.commit()
        if has_report and not command.outputs.holds(REPORT_PAGE):
            _report(folder, command.outputs)


def scan(
    card_of: CardOf, folder: Folder, compute: Compute, data: str | None, injected: Mapping[str, float]
) -> None:
    from hepsom.analysis.map import load_map
    from hepsom.analysis.scan import ScanRequest, Search

    request = ScanRequest(data, injected)
    request.data_sample(folder, card_of())
    check_maps(card_of())
    with _holding(folder, card_of, compute) as command:
        card, staging = command.card, command.outputs.staging
        command.outputs.check([*SCAN_FILES, *_report_names(command.card)])
        results, counted = command.reusable(None)
        if results:
            trained = load_map(folder, card)
        else:
            results, analyser = command.analyse(counted)
            trained = analyser.trained
        record = Search(folder, card, trained, results, request, command.cluster).scan()
        key = stored.inputs_key(
            folder, card.to_table(), staging.map_file if staging.map_file.exists() else None
        )
        provenance = {"inputs_key": key, "card": card.to_table()}
        stored.write_record(staging.scan_file, record.model_copy(update={"provenance": provenance}))
        command.commit()
        _report(folder, command.outputs)


def report(folder: Folder) -> None:
    folder.read_card()
    with exclusive(folder), changing(folder) as outputs:
        _report(folder, outputs)


@contextlib.contextmanager
def _holding(
    folder: Folder, card_of: CardOf, compute: Compute, makes: Iterable[str] = ()
) -> Iterator[_Command]:
    """`makes` are the samples whose parts and manifests the command may write."""
    check_logs_and_samples(folder, makes)
    with (
        exclusive(folder),
        open_cluster(compute.site, folder, scheduler=compute.scheduler) as cluster,
        changing(folder) as outputs,
    ):
        cluster.record()
        outputs.save_card_and_manifests(makes)
        yield _Command(folder, card_of(), outputs, cluster)


def _plans(folder: Folder, card: Card) -> list[Plan]:
    plans: list[Plan] = []
    for name, sample in card.samples.items():
        if sample.input is None:
            plans += [GenerationPlan(folder, card, name, stream) for stream in requested_streams(card, name)]
        else:
            from hepsom.produce.ingest import ingest_plan

            plans.append(ingest_plan(folder, card, name))
    return plans


def _forget_unwanted_streams(folder: Folder, card: Card) -> None:
    """A run's results follow from its card, not from what the folder happened to hold. The parts stay."""
    for name, sample in card.samples.items():
        wanted = ["selected"] if sample.input else requested_streams(card, name)
        for stream in STREAMS:
            if stream not in wanted and folder.manifest_file(name, stream).exists():
                log.info("the card asks for no %s stream of %s, so the stored one is set aside", stream, name)
                folder.manifest_file(name, stream).unlink()


def _report_names(card: Card) -> list[str]:
    from hepsom.paper.published import applies_to
    from hepsom.paper.report import TABLE_NAMES
    from hepsom.report.page import file_names

    return [*file_names(TABLE_NAMES if applies_to(card) else ()), REPORT_PAGE]


def _report(folder: Folder, outputs: Outputs) -> None:
    from hepsom.paper.report import findings_of
    from hepsom.report.page import build_report

    results = stored.read_results(folder)
    scan = stored.read_scan(folder) if stored.is_current(folder, folder.scan_file) else None
    page, files = build_report(findings_of(results, scan))
    for name, content in (files | {REPORT_PAGE: page.encode()}).items():
        write_atomically(outputs.staging.root / name, content)
    outputs.withdraw(outputs.report_files())  # an earlier card may have had other files
    outputs.publish([*files, REPORT_PAGE])
