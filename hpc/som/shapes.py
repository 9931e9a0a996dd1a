"""An epoch against faiss' search for other grids, and for data that cannot be pruned.

Set NUMBA_CPU_NAME to time the code that another kind of CPU would get.
"""

from functools import partial

import numpy as np
from common import (
    SHAPE,
    faiss_search,
    least_seconds,
    load_jets,
    parser,
    print_head,
    print_row,
    print_setting,
    rows_like,
)

from hepsom import SOM


def compare(rows, label, shape, epochs):
    som = SOM(shape, 1).fit(rows[:1000])  # compiles; faiss' time does not depend on the nodes
    few = rows[: 10**9 // (shape[0] * shape[1])]
    jobs = {"faiss": faiss_search(som.weights_, few), "fit": partial(SOM(shape, epochs).fit, rows)}
    seconds = least_seconds(jobs, 2)
    theirs, ours = 1e9 * seconds["faiss"] / len(few), 1e9 * seconds["fit"] / epochs / len(rows)
    print_row(
        label, f"{shape[0]} x {shape[1]}", epochs, f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}"
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--sides", type=int, nargs="*", default=[10, 30, 100, 200], help="further square grids"
    )
    options = arguments.parse_args()
    rows, label = rows_like(load_jets(options.features), 500_000)
    print_setting("faiss-cpu")
    print_head("Data", "Grid", "Epochs", "faiss search, ns a row", "Epoch, ns a row", "faiss / epoch")
    for shape in sorted([SHAPE, *((side, side) for side in options.sides)]):
        compare(rows, label, shape, 50)
    for n_features in (13, 64):
        noise = np.random.default_rng(0).random((20_000, n_features), np.float32)
        compare(noise, f"20,000 rows of {n_features} uniform random numbers", SHAPE, 20)


if __name__ == "__main__":
    main()
