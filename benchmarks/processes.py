"""What only a fresh process can show: peak memory, and the time to the first prediction."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil

from benchmarks.libraries import Settings, build
from benchmarks.tables import made_up
from benchmarks.timing import print_header, print_row

_FIRST_USE = """
import time
import sklearn.base, sklearn.datasets
X, y = sklearn.datasets.load_breast_cancer(return_X_y=True)
start = time.perf_counter()
import stagewise
stagewise.GBMClassifier().fit(X, y).predict_proba(X)
print(time.perf_counter() - start)
"""


def _run(*arguments: str, **environment: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


def time_first_use() -> None:
    print_header("Import, fit and predict, beyond importing scikit-learn", "time")
    with tempfile.TemporaryDirectory() as cache:
        seconds = [float(_run("-c", _FIRST_USE, NUMBA_CACHE_DIR=cache)) for _ in range(4)]
    print_row("empty compile cache", f"{seconds[0]:.1f} s")
    print_row("a later process", f"{np.median(seconds[1:]):.2f} s")


def compare_memory(libraries: Sequence[str]) -> None:
    print_header("Peak memory of a fit, beyond the input", *libraries)
    split = made_up(1_000_000, 100, 2, mixed=False)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "table"), X=split.X, y=split.y)
        peaks = [_run("-m", __name__, name, str(Path(folder, "table.npz"))).split()[-1] for name in libraries]
    print_row(split.name, *(f"{int(peak) >> 20} MiB" for peak in peaks))


def _print_peak(library: str, path: str) -> None:
    """Watch from a thread: the peak that the system keeps is inherited from the parent process."""
    with np.load(path) as table:
        X, y = table["X"], table["y"]
    model, process = build(library, Settings(n_rounds=20), 2, X)[0], psutil.Process()
    peak = before = process.memory_info().rss
    fitting = threading.Thread(target=model.fit, args=(X, y))
    fitting.start()
    while fitting.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    print(peak - before)


if __name__ == "__main__":
    _print_peak(*sys.argv[1:])
