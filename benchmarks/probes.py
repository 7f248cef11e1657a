"""Kernels that measure the engine from within: a team that times its tasks, and the limit for stores."""

import ctypes
import hashlib
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import medians, print_header, print_row
from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import address_of, greater, invoke
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct, zeros
from stagewise.runtime.team import Crew, Team
from stagewise.trees.layout import STRIPE_WORDS, WORD_LANES
from stagewise.trees.shards import Scratch
from stagewise.trees.sweep import add_cells, cell_of
from stagewise.trees.tiles import TILE_ROWS

_N_PASSES = 2000
_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]  # the compile cache watches only the package


class _Stopwatch(Struct):
    """It stands in for the crew, whose fields come first. Times are in nanoseconds."""

    __annotations__ = Crew.kinds | {
        "read_clock": int,
        "clock": int,
        "reading": Span[int],
        "n_jobs": int,
        "shared": int,  # in jobs of several tasks
        "shortened": int,  # the same, if each took its longest task or an even share, whichever is longer
    }


@inline
def _now(watch: Any) -> int:
    invoke(watch.read_clock, watch.clock, address_of(watch.reading))
    return watch.reading[0] * 1_000_000_000 + watch.reading[1]


def _time_job(watch: _Stopwatch, task: int, context: int, n_tasks: int) -> None:
    start = last = _now(watch)
    longest = 0
    for index in range(n_tasks):
        invoke(task, context, index, index * watch.size // n_tasks)
        now = _now(watch)
        longest, last = greater(now - last, longest), now
    if n_tasks > 1:
        watch.n_jobs += 1
        watch.shared += last - start
        watch.shortened += greater((last - start) // watch.size, longest)


time_job = kernel(_time_job, _VERSION)


class TimedTeam(Team):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.crew = _Stopwatch(  # type: ignore[assignment]
            size=size,
            run=time_job,
            read_clock=ctypes.cast(ctypes.pythonapi.clock_gettime, ctypes.c_void_p).value,
            clock=time.CLOCK_MONOTONIC,
            reading=np.zeros(2, np.int64),
        )

    def wake(self) -> None:
        """There is nobody to wake."""

    def run(self, task: kernel, context: Struct, n_tasks: int) -> None:
        time_job.call(self.crew.address, task.address, context.address, n_tasks)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Some of a Python function holds the GIL. It all counts as serial, to be safe."""
        return list(map(function, items))


def _store_cells(scratch: Scratch, word: int, output: int) -> None:
    """The histogram's loop without its loads and adds."""
    target, cells, codes = scratch.target, scratch.cells, scratch.words
    for place in range(scratch.n_rows):
        cell, lanes = cells[place], codes[place]
        for lane in range(WORD_LANES):
            cell_of(target, lanes, lane)[lane * BYTE_CODES] = cell


def _repeat(loop: int, scratch: Scratch) -> None:
    for _ in range(_N_PASSES):
        invoke(loop, scratch, 0, 0)


def compare_stores(n_turns: int) -> None:
    """One tile of random codes, which stays in the cache."""
    codes = np.random.default_rng(0).integers(0, BYTE_CODES, (TILE_ROWS, WORD_LANES), np.uint8)
    target = zeros((WORD_LANES * BYTE_CODES, 2), np.int64)
    scratch = Scratch(
        n_rows=TILE_ROWS,
        words=codes.view(np.int64),
        cells=np.ones((TILE_ROWS, 2), np.int64),
        target=target,
        packed_target=target,
        upcoming=zeros(TILE_ROWS, np.int32),
        next_stripe=codes.ctypes.data,
        next_slopes=codes.ctypes.data,
    )
    loops = {
        "a bare store": kernel(_store_cells, _VERSION),
        "adding two words": add_cells(WORD_LANES, STRIPE_WORDS, False),
        "adding one word": add_cells(WORD_LANES, STRIPE_WORDS, True),
    }
    repeat = kernel(_repeat, _VERSION)
    seconds = medians(
        {name: partial(repeat.call, loop.address, scratch.address) for name, loop in loops.items()}, 9 * n_turns
    )
    print_header("The histogram's inner loop", "ns a cell", "over a bare store")
    for name, each in seconds.items():
        print_row(name, f"{each * 1e9 / (_N_PASSES * codes.size):.2f}", f"{each / seconds['a bare store']:.2f}")
