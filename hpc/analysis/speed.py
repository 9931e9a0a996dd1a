"""Time `hepsom analyse` beside another version of hepsom, and the fit of many samples.

    git archive 4d4af78 | tar -x -C OTHER
    python -m hpc.analysis.speed OTHER NEW_DIR [--rows 40000000]

The other version stores the tables and trains the map, so that both analyse the same folder with the same
card. The rows are twelve correlated, skewed features with nothing of physics in them.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import hepsom
from hepsom.stats.histogram import Histogram
from hepsom.stats.likelihood import Fit
from hepsom.stats.templates import Templates
from hepsom.store.folder import Folder
from hpc.pages import markdown

HERE = Path(hepsom.__file__).parent.parent
FEATURES, HIDDEN, FILE_ROWS = 12, 5, 2_000_000
SHARES = {"usual": 0.7, "rare": 0.25, "odd": 0.05}
CARD = """
features.names = {names}
map = {{ samples = ["usual"], training_fraction = 0.02, epochs = 15 }}
preselection = {{ lepton_pt = 0, met = 0 }}
[analysis]
signal_branching = 1
other_branchings = []
regions = {{ SR-I = false, SR-II = false, SR-III = false, window = ["x0 > 1", "x1 > 0"] }}
[samples]
usual = {{ process = "files", role = "background", input.files = ["usual-*.npz"], cross_section_fb = 100 }}
rare = {{ process = "files", role = "background", input.files = ["rare-*.npz"], cross_section_fb = 10 }}
odd = {{ process = "files", role = "signal", input.files = ["odd-*.npz"], cross_section_fb = 0.05 }}
"""
METHODS = {
    "The map": "likelihood.compare=[]",
    "All five": 'likelihood.compare=["map", "supervised_map", "tag_counts", "k_means", "boosted_trees"]',
}
# The driver's own peak: that of its children would be a worker's.
COMMAND = r"""
import atexit, re
from hepsom.cli.app import main
atexit.register(lambda: print(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1]))
main()
"""


def command(version: Path, home: Path, *words: object) -> tuple[float, float]:
    """Wall seconds, and the driver's peak memory in MB."""
    started = time.perf_counter()
    arguments = [sys.executable, "-c", COMMAND, *map(str, words)]
    environment = os.environ | {"PYTHONPATH": str(version)}
    done = subprocess.run(arguments, cwd=home, env=environment, stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, int(done.stdout.split()[-1]) / 1024


def store(other: Path, home: Path, rows: int) -> None:
    home.mkdir(parents=True)
    random = np.random.default_rng(0)
    mixing = random.normal(size=(FEATURES, HIDDEN)) / np.sqrt(HIDDEN)
    (home / "card.toml").write_text(CARD.format(names=[f"x{index}" for index in range(FEATURES)]))
    for shift, (name, share) in enumerate(SHARES.items()):
        for first in range(0, total := round(rows * share), FILE_ROWS):
            size = min(FILE_ROWS, total - first)
            table = mixing @ random.normal(0.3 * shift, 1, (HIDDEN, size)) + random.normal(
                0, 0.1, (FEATURES, size)
            )
            table[1::2] = np.sinh(table[1::2] / 2)
            np.savez(
                home / f"{name}-{first}.npz", **{f"x{n}": x.astype(np.float32) for n, x in enumerate(table)}
            )
        role, sigma = ("signal", 0.05) if name == "odd" else ("background", 10 ** (2 - shift))
        options = "--sample", name, "--role", role, "--cross-section-fb", sigma, "--card", "card.toml"
        command(other, home, "ingest", f"{name}-*.npz", *options, "--out", "store")
        for file in home.glob("*.npz"):
            file.unlink()
    command(other, home, "train", "store")
    os.sync()


def analysed(
    version: Path, home: Path, setting: str, workers: int, copies: float = 1
) -> tuple[float, float, float]:
    """Also the significance. With `copies`, the parts are listed again, to so many times the rows."""
    shutil.rmtree(copy := home / "copy", ignore_errors=True)
    shutil.copytree(home / "store", copy, copy_function=os.link)
    if copies != 1:
        folder = Folder.at(copy)
        for name in SHARES:
            manifest = folder.read_manifest(name, "selected")
            parts = (manifest.parts * int(copies + 1))[: round(len(manifest.parts) * copies)]
            folder.write_manifest(manifest.model_copy(update={"parts": parts}))
    seconds, memory = command(version, home, "analyse", "copy", "--set", setting, "--workers", workers)
    fitted = json.loads((copy / "results.json").read_bytes())["likelihood"]["methods"]["map"]
    return seconds, memory, fitted["statistical"]["significance"]["value"]


def fit_seconds(samples: int) -> float:
    """The significance and the limit with its bands, in ten bins with seven shape nuisances."""
    random, histograms = np.random.default_rng(0), {}
    for name in map(str, range(samples)):
        bins = random.binomial(9, 0.6 if name == "0" else 0.35, 20_000)
        histogram = Histogram.fill(bins, 10, random.exponential(0.1, len(bins)))
        shifts = {f"shape{n}": np.outer([1, -1], random.normal(0, 0.05, 10)) for n in range(7)}
        histograms[name] = histogram.with_variations(
            {n: histogram.expected * (1 + x) for n, x in shifts.items()}
        )
    started = time.perf_counter()
    fit = Fit(Templates(histograms, {"0"}, dict.fromkeys(histograms, 0.1)))
    fit.significance(), fit.limits()
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("new_dir", type=Path, help="its store is reused if it has one")
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--methods", choices=METHODS, nargs="+", default=list(METHODS))
    options = parser.parse_args()
    other, home = options.other.absolute(), options.new_dir.absolute()
    if not home.exists():
        store(other, home, options.rows)
    table = [["Methods", "Version", "Workers", "Seconds", "Speed-up", "Driver, MB", "Z"]]
    for label in options.methods:
        setting = METHODS[label]
        runs = {"other": analysed(other, home, setting, 2)}
        runs |= {workers: analysed(HERE, home, setting, workers) for workers in (1, 2)}
        for key, (seconds, memory, z) in runs.items():
            who = ["other", "none used"] if key == "other" else ["this", key]
            table.append(
                [label, *who, round(seconds, 1), f"{runs['other'][0] / seconds:.1f}", round(memory), z]
            )
        print(markdown(table), flush=True)
    seconds, memory, _ = analysed(HERE, home, setting, 2, copies=2.5)
    print(f"2.5 times the rows, with training: {seconds:.0f} s, {memory:.0f} MB in the driver")
    fit_seconds(2)  # loads pyhf
    print(
        *(f"A fit of {samples} samples: {fit_seconds(samples):.2f} s" for samples in (10, 100, 300)), sep="\n"
    )
