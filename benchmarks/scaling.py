"""How a fit scales with threads, rows and columns."""

import tracemalloc
from functools import partial

import joblib

from benchmarks.libraries import OURS, REFERENCE, Settings, build
from benchmarks.probes import compare_stores
from benchmarks.tables import made_up
from benchmarks.timing import lead, medians, print_header, print_row, show_time


def compare_threads(n_turns: int) -> None:
    split, libraries = made_up(1_000_000, 28, 2, mixed=False), (OURS, REFERENCE)
    print_header(f"Threads, for {split.name}", *libraries, "lead")
    build(OURS, Settings(n_rounds=1), 2, split.X)[0].fit(split.X, split.y)  # fill the compile cache
    for n_threads in (1 << power for power in range(joblib.cpu_count().bit_length())):
        models = {name: build(name, Settings(n_threads=n_threads), 2, split.X)[0] for name in libraries}
        seconds = medians({name: partial(model.fit, split.X, split.y) for name, model in models.items()}, n_turns)
        print_row(str(n_threads), *map(show_time, seconds.values()), f"{lead(seconds):.2f}x")
    compare_stores(n_turns)


def compare_sizes(n_turns: int) -> None:
    print_header("Stagewise alone", "time", "peak allocated")
    for shape in [(50_000, 20), (500_000, 20), (50_000, 200)]:
        split = made_up(*shape, 2, mixed=True)
        fit = partial(build(OURS, Settings(), 2, split.X)[0].fit, split.X, split.y)
        fit()
        seconds = medians({OURS: fit}, n_turns)[OURS]
        tracemalloc.start()
        fit()
        print_row(split.name, show_time(seconds), f"{tracemalloc.get_traced_memory()[1] >> 20} MiB")
        tracemalloc.stop()
