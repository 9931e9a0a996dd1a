"""Rewrite one table of docs/scan.md.

python -m hpc.scan.page {calibration,benchmark,far_tail,sidebands} TRIALS
python -m hpc.scan.page jets TRIALS TRAINED_RUN
python -m hpc.scan.page rivals TRIALS           # needs hpc/scan/requirements.txt
"""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from hpc.pages import rewrite
from hpc.scan import calibration, jets, power, rivals

STUDIES = {
    "calibration": calibration.tables,
    "jets": jets.tables,
    "benchmark": power.benchmark,
    "far_tail": power.far_tail,
    "sidebands": power.sidebands,
    "rivals": rivals.tables,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("trials", type=int)
    parser.add_argument("run", type=Path, nargs="*")
    options = parser.parse_args()
    with threadpool_limits(1):
        rewrite("scan.md", {options.study: list(STUDIES[options.study](options.trials, *options.run))})
