"""`hepsom ingest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hepsom.cli.options import (
    OutOption,
    SampleOption,
    SchedulerOption,
    SetOption,
    SiteOption,
    WorkersOption,
    compute_from,
)
from hepsom.errors import ConfigError, StoreError

if TYPE_CHECKING:
    from hepsom.config.card import Card
    from hepsom.store.folder import Folder


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def ingest(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, globs, .txt lists or root:// addresses.")
    ],
    sample: SampleOption,
    out: OutOption,
    card: Annotated[
        str | None,
        typer.Option("--card", metavar="CARD", help="Default: the card that DIR holds, or else paper."),
    ] = None,
    role: Annotated[
        str | None,
        typer.Option(
            "--role",
            metavar="ROLE",
            help="signal, background, control or data. Default: the card's, or control.",
        ),
    ] = None,
    cross_section_fb: Annotated[float | None, _option("FB", "Replaces the files' cross section.")] = None,
    branching: Annotated[float | None, _option("FACTOR", "A factor that the cross section lacks.")] = None,
    combine: Annotated[
        str | None, _option("mean|sum", "Whether the files are runs of one process, or different ones.")
    ] = None,
    skip_bad_files: Annotated[
        bool, typer.Option("--skip-bad-files", help="Leave them out, normalise to the rest and list them.")
    ] = False,
    tree: Annotated[str | None, _option("NAME", "The ROOT tree to read as a feature table.")] = None,
    weight: Annotated[str | None, _option("COLUMN", "The weights of a feature table or NanoAOD.")] = None,
    b_score: Annotated[str | None, _option("BRANCH", "NanoAOD's SubJet branch for the b tag.")] = None,
    c_score: Annotated[str | None, _option("BRANCH", "NanoAOD's SubJet branch for the c tag.")] = None,
    overrides: SetOption = None,
    site: SiteOption = "local",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Store Delphes, LHE, HepMC, NanoAOD or feature-table files as a sample, replacing one of that name."""
    from hepsom.config.inputs import anchor_source
    from hepsom.store.folder import Folder

    folder = Folder.at(out)
    settings = {
        "files": [anchor_source(file, Path()) for file in files],
        "combine": combine,
        "skip_bad_files": skip_bad_files,
        "tree": tree,
        "weight": weight,
        "b_score": b_score,
        "c_score": c_score,
        "ingested": True,
    }
    definition: dict[str, Any] = {"process": "files", "input": settings, "cross_section_fb": cross_section_fb}
    definition |= {"role": role} if role is not None else {}
    definition |= {"branching": {"given": branching}} if branching is not None else {}
    resolved = _card_with_sample(folder, card, sample, definition, overrides or [])

    from hepsom.cli.cutflow import print_table
    from hepsom.produce.ingest import IngestPlan
    from hepsom.tools.cutflow import stream_counts
    from hepsom.tools.export import chosen_stream

    compute = compute_from(site, workers, scheduler)
    plan = IngestPlan(folder, resolved, sample)
    plan.survey_if_quick()
    with compute.holding(folder) as cluster:
        if _card_with_sample(folder, card, sample, definition, overrides or []) != resolved:
            raise StoreError(f"another command has just changed {folder.root}; repeat this one")
        cluster.run([plan])
        folder.write_card(resolved)
        counts = stream_counts(folder, resolved, chosen_stream(folder, resolved, sample, None))
    print_table([(sample, counts | {"notes": []})])  # the plan has logged them


def _card_with_sample(
    folder: "Folder", source: str | None, name: str, definition: dict[str, Any], overrides: list[str]
) -> "Card":
    """Of a sample that the card already defines, only the role and the label are kept."""
    from hepsom.config.card import load_card
    from hepsom.config.loading import validate
    from hepsom.config.samples import Sample
    from hepsom.store.folder import INDEX

    if source is None and (folder.root / INDEX).exists():
        card = folder.read_card()
    else:
        card = load_card(source or "paper", kept=folder.ingested_samples())
    kept = card.samples[name].model_dump(include={"role", "label"}) if name in card.samples else {}
    card = card.with_sample(name, validate(Sample, kept | definition, "hepsom ingest")).with_overrides(
        overrides
    )
    if card.sample(name).input is None:
        raise ConfigError(f"--set gives sample {name!r} another process; remove that assignment")
    return card
