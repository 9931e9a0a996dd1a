"""Card settings for users' files and for the external programs."""

from hepsom.config.base import Section


class FileInput(Section):
    files: tuple[str, ...]
    """Paths or globs."""
    ingested: bool = False
    """Set by `hepsom ingest`: the sample then outlasts a change of card."""


class MadGraphProcess(Section):
    process_card: str | None = None


class DelphesProgram(Section):
    card: str = "delphes_card_CMS.tcl"
