"""Time every command and public Python call, each in a new process, and print a Markdown table.

    python -m hpc.timing.measure PAPER_RUN NEW_DIR [--scales 0.1 1 10] [--only WORD ...]

Scale 1 is the usual size: a store of a fifth of the paper's size, a table of 100,000 rows, or 2,000 events.
"""

import argparse
import compileall
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import make_classification

import hepsom
from hepsom.store.folder import Folder
from hpc.pages import markdown
from hpc.timing.stores import inflate

ROWS, FEATURES, EVENTS = 100_000, 16, 2000
SHARE_OF_PAPER = 0.2
TABLE_CARD = f"""
features.names = {[f"x{index}" for index in range(FEATURES)]}
map.samples = ["usual"]
[samples]
usual = {{ process = "files", role = "background", input.files = ["0.parquet"], cross_section_fb = 100 }}
odd = {{ process = "files", role = "signal", input.files = ["1.parquet"], cross_section_fb = 0.1 }}
"""
# These read no jets or rows, and are timed at the first scale only.
UNSIZED = (
    "--help",
    "init",
    "submit paper --dry-run",
    "check quick",
    "scaling --rows 20000 --events 200 --study strong",
)
COMMANDS = (
    "generate reach --sample wx_cc --events {events} --out made",
    "ingest 0.parquet --sample usual --card card.toml --out read",
    "run card.toml --out tables",
    "status store",
    "cutflow store",
    "train store --set tagging.tagger=table3",
    "analyse store --set tagging.tagger=stated",
    "report store",
    "scan store",
    "export store --sample tw_sm -o jets.parquet",
)
RUN = "from hepsom import open_run; run = open_run('store')"
TABLE = "import numpy as np; from hepsom import SOM, SOMClassifier; X, y = np.load('X.npy'), np.load('y.npy')"
MAP, CLASSIFIER = f"{TABLE}; som = SOM.load('map')", f"{TABLE}; classifier = SOMClassifier.load('classifier')"
CALLS = (
    ("from hepsom import open_run", "open_run('store').results"),
    *(
        (RUN, call)
        for call in ("run.jets('tw_sm')", "run.features('tw_sm')", "run.subjets('tw_sm')", "run.clusters")
    ),
    (TABLE, "SOM().fit(X).save('map')"),
    (TABLE, "SOM(spread=0.5).fit(X)"),
    *((MAP, f"som.{method}(X)") for method in ("predict", "distance", "topographic_error")),
    (TABLE, "SOMClassifier().fit(X, y).save('classifier')"),
    (CLASSIFIER, "classifier.predict_proba(X)"),
    (f"{TABLE}; from hepsom import asimov_significance", "asimov_significance(y, y + 5, 1)"),
)


def prepare(run: Folder, home: Path, scale: float) -> None:
    """The table is sixteen overlapping clusters with nothing of physics in them."""
    home.mkdir(parents=True)
    print(
        f"scale {scale:g}: {inflate(run, Folder.at(home / 'store'), SHARE_OF_PAPER * scale):,} stored jets",
        file=sys.stderr,
    )
    shape = {"n_informative": 6, "n_clusters_per_class": 8, "weights": [0.9]}
    X, y = make_classification(round(ROWS * scale), FEATURES, **shape, random_state=0)
    np.save(home / "X.npy", X.astype(np.float32))
    np.save(home / "y.npy", y)
    for label in (0, 1):
        table = pa.table({f"x{index}": column for index, column in enumerate(X[y == label].T)})
        pq.write_table(table, home / f"{label}.parquet")
    (home / "card.toml").write_text(TABLE_CARD)


def timed(arguments: list[str], home: Path, inside: bool = False) -> str:
    """Wall seconds, and the peak of the largest process. With `inside`, the program prints the seconds."""
    started = time.perf_counter()
    with (home / "output").open("w+") as output:
        # Through a fresh Python, since a child starts with its parent's peak memory as its own.
        measure = "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
        done = subprocess.run(
            [sys.executable, "-S", "-c", measure, sys.executable, *arguments],
            cwd=home,
            stdout=output,
            stderr=output,
        )
        seconds = time.perf_counter() - started
        output.seek(0)
        lines = output.read().splitlines()
    if done.returncode:
        sys.exit("\n".join(lines[-20:]))
    return f"{float(lines[-2]) if inside else seconds:.3g} s, {int(lines[-1]) / 1024:,.0f} MB"


def measure(home: Path, scale: float, unsized: bool, only: list[str]) -> dict[str, str]:
    cases = {}
    for command in (UNSIZED if unsized else ()) + COMMANDS:
        words = shlex.split(command.format(events=round(EVENTS * scale)))
        cases[f"`hepsom {command.format(events='N')}`"] = ["-m", "hepsom", *words], False
    for setup, call in CALLS:
        script = (
            f"{setup}; import time; start = time.perf_counter(); {call}; print(time.perf_counter() - start)"
        )
        cases[f"`{call}`"] = ["-c", script], True
    found = {}
    for name, (arguments, inside) in cases.items():
        if not only or any(word in name for word in only):
            found[name] = timed(arguments, home, inside)
            print(name, found[name], file=sys.stderr, flush=True)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Folder.at)
    parser.add_argument("new_dir", type=Path)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1, 10])
    parser.add_argument(
        "--only", nargs="+", default=[], help="time only the lines that hold one of these words"
    )
    parser.add_argument("--keep", action="store_true", help="leave the inputs and outputs in NEW_DIR")
    options = parser.parse_args()
    # As pip leaves them. Some installers do not, and every start then takes twice as long.
    for folder in (Path(hepsom.__file__).parent, sysconfig.get_path("purelib")):
        compileall.compile_dir(folder, quiet=2)
    columns = []
    for scale in options.scales:
        home = options.new_dir.absolute() / f"{scale:g}"
        prepare(options.run, home, scale)
        os.sync()
        columns.append(measure(home, scale, not columns, options.only))
        if not options.keep:
            shutil.rmtree(home)
    head = ["Command or call", *(f"{scale:g} x the usual size" for scale in options.scales)]
    print(
        markdown([head, *([name, *(column.get(name) for column in columns)] for name in columns[0])]), end=""
    )
