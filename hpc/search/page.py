"""Rewrite the tables and pictures of docs/reach.md, one study at a time.

    python -m hpc.search.page paper PAPER_RUN NEW_DIR
    python -m hpc.search.page {reach,maps,calibration} REACH_RUN NEW_DIR

The run is only read.
"""

import argparse
from pathlib import Path

from hepsom.cluster.session import open_cluster
from hepsom.config.site import load_site
from hpc.pages import rewrite, scratch_copy
from hpc.search import calibration, studies

STUDIES = {
    "paper": studies.paper,
    "reach": studies.reach,
    "maps": studies.maps,
    "calibration": calibration.study,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("run", type=Path)
    parser.add_argument("new_dir", type=Path)
    options = parser.parse_args()
    folder = scratch_copy(options.run, options.new_dir)
    with open_cluster(load_site("local"), folder, workers=1) as cluster:
        tables = STUDIES[options.study](studies.Bench(folder, folder.read_card(), cluster))
    rewrite("reach.md", tables)
