"""Rewrite the tables and pictures of docs/reproduction.md from a folder with the `paper` card's samples.

python -m hpc.reproduction.page RUN NEW_DIR [--map-only]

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

MAP_TABLES, MAP_PICTURES = (
    ("scores", "stability", "table3", "tables6to8"),
    ("figure1_map", "figure3_clusters"),
)
PICTURES = {"figure1_map": "map", "figure3_clusters": "clusters", "figure7_m_bb": "m_bb"}


def measure(folder: Folder) -> dict[str, Rows]:
    """Each table, by its name. The analysis is the `paper` card's, whatever was last tried here."""
    card = load_card("paper").model_copy(update={"samples": folder.read_card().samples})
    card = card.with_overrides({"likelihood.compare": []})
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
    parser.add_argument("--map-only", action="store_true", help="only what depends on the map")
    options = parser.parse_args()
    copy = scratch_copy(options.run, options.new_dir)
    tables = measure(copy)
    rewrite("reproduction.md", {name: tables[name] for name in (MAP_TABLES if options.map_only else tables)})
    copy_pictures(copy, {name: PICTURES[name] for name in (MAP_PICTURES if options.map_only else PICTURES)})
