"""Time Stagewise beside its peers, at matched settings and in turn, and print Markdown tables."""

import argparse
import warnings
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import tables
from benchmarks.fitting import compare_fits
from benchmarks.libraries import LIBRARIES, OURS, REFERENCE, Settings
from benchmarks.predicting import compare_predictions
from benchmarks.processes import compare_memory, time_first_use
from benchmarks.scaling import compare_sizes, compare_threads

# Rows, columns, classes (0 for regression), mixed columns, leaves.
LARGE = [
    (50_000, 15, 0, True, 31),
    (50_000, 15, 2, False, 127),
    (50_000, 50, 5, True, 31),
    (50_000, 200, 2, True, 127),
    (200_000, 28, 0, False, 63),
    (200_000, 15, 5, True, 63),
    (200_000, 200, 0, False, 63),
    (1_000_000, 15, 0, True, 127),
    (1_000_000, 28, 2, False, 31),
]
SMALL = [(2_000, 28, 2, False, 31), (2_000, 15, 0, True, 31), (2_000, 50, 5, True, 31)]
PARTS = ("large", "small", "real", "text", "sparse", "predict", "memory", "start", "sizes", "threads")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="part", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--turns", type=int, default=3, help="how many times each call is timed")
    parser.add_argument("--peers", nargs="*", default=LIBRARIES[2:], choices=LIBRARIES[2:], help="besides LightGBM")
    parser.add_argument("--data", type=Path, help="for the part 'real': a folder of Parquet tables and index.json")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    libraries, turns = [OURS, REFERENCE, *options.peers], options.turns
    warnings.simplefilter("ignore")

    for part in options.parts:
        if part in ("large", "small"):
            cases = ((tables.made_up(*shape), leaves) for *shape, leaves in (LARGE if part == "large" else SMALL))
            compare_fits("Fit", cases, libraries, turns)
        elif part == "real" and options.data:
            compare_fits("Fit", ((split, 31) for split in tables.real(options.data, 30_000)), libraries, turns)
        elif part == "text":
            frame = tables.as_text_frame(tables.made_up(200_000, 20, 2, mixed=True))
            compare_fits("Convert and fit", [(frame, 31)], libraries, turns, prepared=False)
        elif part == "sparse":
            compare_fits("Fit", ((tables.sparse(one_hot), 31) for one_hot in (True, False)), libraries[:2], turns)
        elif part == "predict":
            compare_predictions(libraries, turns)
        elif part == "memory":
            compare_memory(libraries)
        elif part == "start":
            time_first_use()
        elif part == "sizes":
            compare_sizes(turns)
        elif part == "threads":
            compare_threads(turns)


with threadpool_limits(Settings().n_threads):  # scikit-learn has no n_jobs here
    main()
