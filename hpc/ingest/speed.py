"""Times `hepsom ingest` against plain_script.py on the same Delphes files, and checks that they agree.

    python hpc/ingest/speed.py FILE... [--workers 1 2]

Both are timed as whole commands, start-up included, after the files have been read once into the page cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from hepsom import open_run

COMPARED = ("event", "weight", "jet_pt", "jet_mass", "n_subjets", "tau21", "lepton_pt", "met")


def seconds(*command):
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
    return time.perf_counter() - start


def check_agreement(ours, theirs):
    order = np.lexsort((-theirs["jet_pt"], theirs["event"]))
    for name in COMPARED:
        np.testing.assert_allclose(ours[name], theirs[name][order], rtol=1e-5, err_msg=name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--workers", nargs="+", type=int, default=[os.cpu_count()])
    arguments = parser.parse_args()
    for file in arguments.files:
        with file.open("rb") as content:
            while content.read(2**24):
                pass

    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "plain.npz")
        plain = seconds(Path(__file__).with_name("plain_script.py"), table, *arguments.files)
        print(f"plain script: {plain:.1f} s")
        for workers in arguments.workers:
            out = Path(scratch, str(workers))
            options = "--sample", "files", "--out", out, "--workers", workers
            ours = seconds("-m", "hepsom", "ingest", *arguments.files, *options)
            run = open_run(out)
            check_agreement(run.jets("files"), np.load(table))
            stored = run.manifest("files")
            print(
                f"hepsom ingest, {workers} workers: {ours:.1f} s, {plain / ours:.2f} times as fast; "
                f"{stored.generated:,} events, the same {stored.rows:,} jets; "
                f"{1000 * stored.cpu_seconds / stored.generated:.2f} ms of worker CPU an event"
            )


if __name__ == "__main__":
    main()
