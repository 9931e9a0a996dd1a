"""Rewrite the tables and pictures of docs/reproduction.md from a folder with the `paper` card's samples.

python -m hpc.reproduction.page RUN NEW_DIR

RUN is only read. NEW_DIR is a copy of it, left with the report for the stated tagger. Each table replaces
the one under the comment that bears its function's name.
"""

import argparse
import re
import shutil
from pathlib import Path

from PIL import Image

from hepsom.cluster.session import open_cluster
from hepsom.config.card import load_card
from hepsom.config.site import load_site
from hepsom.report.summary import summarise
from hepsom.report.table import cell_text
from hepsom.stages.analyse import analyse
from hepsom.stages.report import write_report
from hepsom.stages.train import train
from hepsom.store.folder import Folder
from hpc.reproduction.studies import boost, stability
from hpc.reproduction.tables import TABLES, Rows

DOCS = Path(__file__).parents[2] / "docs"
PICTURES = {"figure1_map": "map", "figure3_clusters": "clusters", "figure7_m_bb": "m_bb"}


def markdown(rows: Rows) -> str:
    head, *body = ("| " + " | ".join(map(cell_text, row)) + " |\n" for row in rows)
    return "".join([head, "|---" * (head.count("|") - 1) + "|\n", *body])


def measure(folder: Folder) -> dict[str, str]:
    """Each table's text, by its name. The analysis is the `paper` card's, whatever was last tried here."""
    card = folder.read_card().model_copy(update={"analysis": load_card("paper").analysis})
    stated, fitted = (card.with_overrides([f"tagging.tagger={name}"]) for name in ("stated", "table3"))
    analyses = []
    with open_cluster(load_site("local"), folder) as cluster:
        tables = {"stability": markdown(stability(folder, [stated, fitted], cluster))}
        for card in (fitted, stated):
            train(folder, card, cluster)
            analyses.insert(0, analyse(folder, card))
            print(summarise(analyses[0]))
    folder.write_card(stated)
    write_report(folder)
    tables["boost"] = markdown(boost(folder, fitted))
    return tables | {table.__name__: markdown(table(*analyses)) for table in TABLES}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("new_dir", type=Path)
    options = parser.parse_args()
    copy = Folder.at(shutil.copytree(options.run, options.new_dir))
    page = (DOCS / "reproduction.md").read_text(encoding="utf-8")
    for name, text in measure(copy).items():
        page = re.sub(rf"(?<=<!-- {name} -->\n)(\|.*\n)*", text, page, count=1)
    (DOCS / "reproduction.md").write_text(page, encoding="utf-8")
    (DOCS / "images").mkdir(exist_ok=True)
    for figure, name in PICTURES.items():
        picture = Image.open(copy.root / "figures" / f"{figure}.png").convert("RGB")
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(DOCS / "images" / f"{name}.png", optimize=True)
