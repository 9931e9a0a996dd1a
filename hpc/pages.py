"""Writing measured tables and pictures into the pages under docs/."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image

from hepsom.report.table import Cell, cell_text
from hepsom.store.folder import Folder

DOCS = Path(__file__).parent.parent / "docs"

Rows = Iterable[Iterable[Cell]]


def markdown(rows: Rows) -> str:
    head, *body = ("| " + " | ".join(map(cell_text, row)) + " |\n" for row in rows)
    return "".join([head, "|---" * (head.count("|") - 1) + "|\n", *body])


def rewrite(page: str, tables: Mapping[str, Rows]) -> None:
    """Each table replaces the one under the comment that bears its name."""
    text = (DOCS / page).read_text(encoding="utf-8")
    for name, rows in tables.items():
        table = markdown(rows)
        print(table)
        text, found = re.subn(rf"(?<=<!-- {name} -->\n)(\|.*\n)*", table, text, count=1)
        if not found:
            raise SystemExit(f"docs/{page} has no table {name}")
    (DOCS / page).write_text(text, encoding="utf-8")


def copy_pictures(folder: Folder, names: Mapping[str, str]) -> None:
    """`names` gives each of the report's figures its name in docs/images."""
    for figure, name in names.items():
        picture = Image.open(folder.root / "figures" / f"{figure}.png").convert("RGB")
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(DOCS / "images" / f"{name}.png", optimize=True)


def scratch_copy(run: Path, new: Path) -> Folder:
    """A folder in which to analyse the samples of `run` without changing it."""
    copy = Folder.at(new)
    copy.root.mkdir(parents=True)
    (copy.root / "samples").symlink_to(run.absolute() / "samples")
    copy.write_card(Folder.at(run).read_card())
    return copy
