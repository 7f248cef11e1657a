"""Timing calls in turn, and printing them beside each other."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from benchmarks.libraries import OURS


def medians(calls: dict[str, Callable[[], Any]], n_turns: int, least_seconds: float = 0.0) -> dict[str, float]:
    """Median seconds a call. A turn repeats each call for `least_seconds`, so that quick ones can be timed."""
    seconds = defaultdict(list)
    for _ in range(n_turns):
        for name, call in calls.items():
            start, n_calls = time.perf_counter(), 0
            while not n_calls or time.perf_counter() - start < least_seconds:
                call()
                n_calls += 1
            seconds[name].append((time.perf_counter() - start) / n_calls)
    return {name: statistics.median(each) for name, each in seconds.items()}


def lead(seconds: dict[str, float]) -> float:
    """Our speed over the fastest peer's."""
    return min(each for name, each in seconds.items() if name != OURS) / seconds[OURS]


def show_time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.01 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"


def print_header(title: str, *columns: str) -> None:
    print(f"\n| {' | '.join((title, *columns))} |\n|{'---|' * (len(columns) + 1)}", flush=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
