"""What limits a fit on many threads, measured on one: the work that is not shared out, and the waits.

A team of 16 is built, but the caller does every thread's tasks in turn, and times each. So nothing here sees the
cost of a wait, or of passing cache lines between cores; `python -m benchmarks threads` does. The last column needs a
quiet machine, since a task that loses the core looks long.
"""

import argparse
import time
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.libraries import OURS, Settings, build
from benchmarks.probes import TimedTeam, compare_stores
from benchmarks.tables import Split, made_up
from benchmarks.timing import print_header, print_row, show_time
from stagewise.boosting import preparation

# Rows, columns, classes (0 for regression), mixed columns, leaves.
CASES = [(1_000_000, 28, 2, False, 31), (50_000, 15, 2, False, 127), (2_000, 28, 2, False, 31)]


class Measures(NamedTuple):
    seconds: float
    serial_seconds: float
    shortest_seconds: float
    n_jobs: int
    n_threads: int


def measure(split: Split, settings: Settings) -> Measures:
    teams: list[TimedTeam] = []

    def make_team(size: int) -> TimedTeam:
        teams.append(TimedTeam(size))
        return teams[-1]

    model = build(OURS, settings, split.n_classes, split.X)[0]
    with mock.patch.multiple(preparation, Team=make_team, count_threads=lambda _: settings.n_threads):
        start = time.perf_counter()
        model.fit(split.X, split.y)
        seconds = time.perf_counter() - start
    watches: list[Any] = [team.crew for team in teams]
    serial = seconds - sum(watch.shared for watch in watches) / 1e9
    shortest = serial + sum(watch.shortened for watch in watches) / 1e9
    return Measures(seconds, serial, shortest, sum(watch.n_jobs for watch in watches), max(team.size for team in teams))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--turns", type=int, default=3, help="the least disturbed one counts")
    options = parser.parse_args()
    print_header("Fit", "threads", "all the work", "serial", "waits a tree", "speed-up if waits were free")
    for *shape, n_leaves in CASES:
        split, settings = made_up(*shape), Settings(n_leaves, n_threads=options.threads)
        measure(split, Settings(n_leaves, 1, options.threads))  # fill the compile cache
        best = min(measure(split, settings) for _ in range(options.turns))
        print_row(
            f"{split.name}, {n_leaves} leaves",
            str(best.n_threads),
            show_time(best.seconds),
            f"{best.serial_seconds / best.seconds:.1%}",
            f"{best.n_jobs / settings.n_rounds:.0f}",
            f"{best.seconds / best.shortest_seconds:.1f}x",
        )
    compare_stores(options.turns)


if __name__ == "__main__":
    main()
