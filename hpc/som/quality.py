"""The errors of maps trained on real jets: full batch against mini-batches, and against other packages."""

import time

import numpy as np
from common import EPOCHS, SHAPE, load_jets, parser, print_head, print_row, print_setting
from threadpoolctl import threadpool_limits

from hepsom import SOM

METHODS = {
    "Full batch, exponential (default)": {},
    "Full batch, linear": {"schedule": "linear"},
    "Full batch, PCA start": {"init": "pca"},
    "Batches of 500, linear (the paper)": {"batch_size": 500},
    "Batches of 500, exponential": {"batch_size": 500, "schedule": "exponential"},
}


def errors(som, rows):
    return som.quantization_error(rows), 100 * som.topographic_error(rows)


def compare_methods(jets, seeds):
    training, held_out = np.split(jets, [len(jets) * 4 // 5])
    print(
        f"\n{EPOCHS} epochs on {len(training):,} jets; "
        f"errors on {len(held_out):,} others; range over {seeds} seeds"
    )
    print_head("Method", "Quantization error", "Topographic error, %", "CPU seconds")
    for name, parameters in METHODS.items():
        start = time.process_time()
        maps = [SOM(SHAPE, EPOCHS, seed, **parameters).fit(training) for seed in range(seeds)]
        seconds = (time.process_time() - start) / seeds
        low, high = np.percentile([errors(som, held_out) for som in maps], [0, 100], axis=0)
        print_row(name, f"{low[0]:.4f} to {high[0]:.4f}", f"{low[1]:.1f} to {high[1]:.1f}", f"{seconds:.1f}")


def compare_peers(rows):
    from peers import PEERS, random_start

    start = random_start(rows, SHAPE)
    som = SOM(SHAPE, EPOCHS, init=start).fit(rows)

    def report(name, epochs):
        quantization, topographic = errors(som, rows)
        print_row(name, epochs, f"{quantization:.5f}", f"{topographic:.1f}")

    print(f"\n{len(rows):,} jets, one random start for all, sigma from 20 to 1; errors on the same jets")
    print_head("Package", "Epochs", "Quantization error", "Topographic error, %")
    report("hepsom", EPOCHS)
    for name, epochs, batch in [
        ("fastersom", EPOCHS, 256),
        ("XPySom", EPOCHS, 64),
        ("torchsom", 10, 64),
        ("MiniSom", 10, "online"),
    ]:
        som.weights_ = PEERS[name][0](rows, start, epochs, batch).reshape(start.shape)
        report(name, epochs)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("table", choices=["methods", "peers"])
    arguments.add_argument("--rows", type=int, help="use only this many jets")
    arguments.add_argument("--seeds", type=int, default=3)
    options = arguments.parse_args()
    jets = load_jets(options.features)[: options.rows]
    print_setting()
    SOM(epochs=1, init="pca").fit(jets[:1000])  # compiles
    with threadpool_limits(1):
        if options.table == "methods":
            compare_methods(jets, options.seeds)
        else:
            compare_peers(jets)


if __name__ == "__main__":
    main()
