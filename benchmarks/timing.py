"""Timing calls in turn, and printing them beside each other."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from benchmarks.libraries import OURS


def time_turn(call: Callable[[], Any], least_seconds: float, clock: Callable[[], float] = time.perf_counter) -> float:
    """Seconds a call. It is repeated for `least_seconds`, so that a quick one can be timed."""
    start, n_calls = clock(), 0
    while not n_calls or clock() - start < least_seconds:
        call()
        n_calls += 1
    return (clock() - start) / n_calls


def medians(calls: dict[str, Callable[[], Any]], n_turns: int, least_seconds: float = 0.0) -> dict[str, float]:
    seconds = defaultdict(list)
    for _ in range(n_turns):
        for name, call in calls.items():
            seconds[name].append(time_turn(call, least_seconds))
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
