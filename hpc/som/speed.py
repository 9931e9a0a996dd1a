"""One epoch of hepsom against faiss' search alone and against other SOM packages, on one thread."""

from functools import partial

from common import (
    EPOCHS,
    SHAPE,
    Resampler,
    faiss_search,
    least_seconds,
    load_jets,
    parser,
    print_head,
    print_row,
    print_setting,
    rows_like,
)
from peers import PEERS, random_start

from hepsom import SOM


def against_faiss(rows, label, repeats):
    """Print one line, and return hepsom's seconds an epoch. The fit is whole, from raw rows to map."""
    som = SOM(SHAPE, EPOCHS).fit(rows)

    jobs = {
        "faiss": faiss_search(som.weights_, rows),
        "fit": partial(som.fit, rows),
        "tracked": partial(SOM(SHAPE, EPOCHS, track_topographic_error=True).fit, rows),
        "predict": partial(som.predict, rows),
        "quantization": partial(som.quantization_error, rows),
        "topographic": partial(som.topographic_error, rows),
    }
    seconds = least_seconds(jobs, repeats)
    seconds["fit"] /= EPOCHS
    seconds["tracked"] /= EPOCHS
    cells = [f"{1e9 * value / len(rows):.0f}" for value in seconds.values()]
    print_row(label, *cells, f"{seconds['faiss'] / seconds['fit']:.1f}")
    return seconds["fit"]


def against_peers(rows, our_seconds):
    """A peer's epoch is two epochs less one, which leaves out its set-up; it is scaled up to all rows."""
    start = random_start(rows, SHAPE)
    print_head(
        "Package", "Best batch setting", "Rows timed", f"Seconds an epoch of {len(rows):,}", "Times hepsom's"
    )
    print_row("hepsom", "", f"{len(rows):,}", f"{our_seconds:.3f}", 1)
    for name, (train, batches, n_rows) in PEERS.items():
        few = rows[:n_rows]
        trials = least_seconds(
            {batch: partial(train, few[: n_rows // 2], start, 1, batch) for batch in batches}, 2
        )
        best = min(trials, key=trials.get)
        seconds = least_seconds({epochs: partial(train, few, start, epochs, best) for epochs in (1, 2)}, 2)
        epoch = min(seconds[2] - seconds[1], seconds[1]) * len(rows) / len(few)
        print_row(name, best, f"{len(few):,}", f"{epoch:.2f}", f"{epoch / our_seconds:.0f}")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=500_000)
    arguments.add_argument("--repeats", type=int, default=3)
    options = arguments.parse_args()
    jets = load_jets(options.features)
    print_setting("faiss-cpu", "torch", *PEERS)
    print_head(
        "CPU ns a row",
        "faiss search",
        "Epoch",
        "Epoch, tracking topographic error",
        "predict",
        "quantization_error",
        "topographic_error",
        "faiss / epoch",
    )
    rows, label = rows_like(jets, options.rows)
    our_seconds = against_faiss(rows, label, options.repeats)
    if len(jets) < len(rows):
        against_faiss(jets, f"{len(jets):,} jets", options.repeats)
        # The control: if resampling flattered the search, this line would be faster than the one above.
        few = jets[: len(jets) ** 2 // len(rows)]
        label = f"{len(jets):,} rows resampled from {len(few):,} jets"
        against_faiss(Resampler(few).draw(len(jets)), label, options.repeats)
    against_peers(rows, our_seconds)


if __name__ == "__main__":
    main()
