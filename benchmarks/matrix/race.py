"""A cell of the matrix, and how its ratio is measured."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks.libraries import OURS
from benchmarks.timing import time_turn

_LEAST_SECONDS = 0.05  # for which a quick call is repeated
_CLOSE = 1.15  # a peer whose first turn is within this of the fastest's takes the other turns too
_LONG_SECONDS = 2.0  # a peer's call that takes this long is timed once


class Conditions(NamedTuple):
    folder: Path  # for files
    n_turns: int
    share_of_rows: float
    by_cpu_time: bool  # on one thread

    @property
    def n_threads(self) -> int:
        return 1 if self.by_cpu_time else 2

    def rows(self, n_rows: int) -> int:
        return max(round(n_rows * self.share_of_rows), min(n_rows, 1000))


class Field(NamedTuple):
    """The calls to time, by library."""

    calls: dict[str, Callable[[], Any]]
    test_loss: Callable[[str, Any], float] | None = None  # from a library and what its call returned
    warm_up: Callable[[], Any] | None = None  # compiles what our call needs, more quickly than that would
    n_threads: int | None = None


class Cell(NamedTuple):
    group: str
    name: str
    enter: Callable[[], Field]  # nothing is made for a cell that is not asked for


class Result(NamedTuple):
    group: str
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    test_losses: list[float]  # ours and that peer's, if the cell has them

    @property
    def lead(self) -> float:
        return self.peer_seconds / self.seconds


def _cpu_time() -> float:
    return time.process_time() + (spent := os.times()).children_user + spent.children_system


def race(cell: Cell, conditions: Conditions) -> Result:
    field, returned = cell.enter(), {}
    clock = _cpu_time if conditions.by_cpu_time else time.perf_counter

    def call(library: str) -> None:
        returned[library] = field.calls[library]()

    with threadpool_limits(field.n_threads or conditions.n_threads):  # scikit-learn has no n_jobs here
        (field.warm_up or field.calls[OURS])()
        turns = {library: [time_turn(partial(call, library), _LEAST_SECONDS, clock)] for library in field.calls}
        fastest = min(first for library, [first] in turns.items() if library != OURS)
        peers = [library for library, [first] in turns.items() if library != OURS and first <= _CLOSE * fastest]
        for _ in range(conditions.n_turns - 1):
            for library in (OURS, *peers) if fastest < _LONG_SECONDS else (OURS,):
                turns[library].append(time_turn(partial(call, library), _LEAST_SECONDS, clock))
        seconds = {library: statistics.median(each) for library, each in turns.items()}
        peer = min(peers, key=seconds.__getitem__)
        losses = [field.test_loss(library, returned[library]) for library in (OURS, peer) if field.test_loss]
    return Result(cell.group, cell.name, seconds[OURS], peer, seconds[peer], losses)
