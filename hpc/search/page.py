"""Rewrite the tables and pictures of docs/reach.md, one study at a time.

    python -m hpc.search.page paper PAPER_RUN NEW_DIR
    python -m hpc.search.page {reach,maps} REACH_RUN NEW_DIR

The run is only read.
"""

import argparse
from pathlib import Path

from hpc.pages import rewrite, scratch_copy
from hpc.search import studies

STUDIES = {
    "paper": studies.paper,
    "reach": studies.reach,
    "maps": studies.maps,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("run", type=Path)
    parser.add_argument("new_dir", type=Path)
    options = parser.parse_args()
    folder = scratch_copy(options.run, options.new_dir)
    tables = STUDIES[options.study](studies.Bench(folder, folder.read_card()))
    rewrite("reach.md", tables)
