"""Rewrite the tables and pictures of docs/reproduction.md from a folder with the `paper` card's samples.

python -m hpc.reproduction.page RUN NEW_DIR

RUN is only read. NEW_DIR is left with the report for the stated tagger. Each table replaces
the one under the comment that bears its function's name.
"""

import argparse
from pathlib import Path

import hepsom
from hepsom.config.card import load_card
from hepsom.store.folder import Folder
from hpc.pages import Rows, copy_pictures, rewrite, scratch_copy
from hpc.reproduction.studies import boost, stability
from hpc.reproduction.tables import TABLES

PICTURES = {"figure1_map": "map", "figure3_clusters": "clusters", "figure7_m_bb": "m_bb"}


def measure(folder: Folder) -> dict[str, Rows]:
    """Each table, by its name. The analysis is the `paper` card's, whatever was last tried here."""
    card = load_card("paper").model_copy(update={"samples": folder.read_card().samples})
    stated, fitted = (card.with_overrides([f"tagging.tagger={name}"]) for name in ("stated", "table3"))
    folder.write_card(card)
    tables, analyses = {"stability": list(stability(folder, [stated, fitted]))}, []
    for card in (fitted, stated):
        folder.write_card(card)
        run = hepsom.analyse(folder.root)
        analyses.insert(0, run.results)
        print(run.summary)
    hepsom.report(folder.root)
    tables["boost"] = list(boost(folder, fitted))
    return tables | {table.__name__: table(*analyses) for table in TABLES}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("new_dir", type=Path)
    options = parser.parse_args()
    copy = scratch_copy(options.run, options.new_dir)
    rewrite("reproduction.md", measure(copy))
    copy_pictures(copy, PICTURES)
