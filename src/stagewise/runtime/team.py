"""The thread team. It lives for one call, so a forked child or another thread simply starts its own.

A job is a kernel `task(context, index, thread)` and a number of tasks. Each thread is offered a run of
neighbouring tasks, which keeps its data in its own cache from job to job, and then takes what the others
have not reached. The leader works too, so a worker that is asleep or has lost its core holds nobody up.
"""

import ctypes
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import joblib
import numpy as np
from numba import config

from stagewise.runtime.intrinsics import atomic_add, atomic_read, atomic_write, invoke
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import CACHE_LINE, Span, Struct, zeros

# Counters that different threads write sit two cache lines apart, because lines are fetched in pairs.
_APART = 2 * CACHE_LINE // 8
_UNFINISHED, _DISMISSED, _FIRST_OFFER = 0, _APART, 2 * _APART
_RECALLED = _DISMISSED + 1  # while there is Python for the workers to run, so that they stop spinning
_UNCLAIMED, _END, _TASK, _CONTEXT = range(4)  # within an offer

_SPINS_BEFORE_YIELDING = 20_000  # some microseconds: the usual gap between two jobs
_YIELDS_BEFORE_SLEEPING = 3_000  # about a millisecond: longer than Python takes between two rounds


class Crew(Struct):
    """The team as kernels see it."""

    size: int
    counters: Span[int]
    give_way: int  # the system's function that yields the core
    run: int  # the kernel `_lead`


@inline
def _work(crew: Crew, thread: int) -> None:
    counters, n_done = crew.counters, 0
    for turn in range(crew.size):
        owner = thread + turn - crew.size * (thread + turn >= crew.size)
        offer = _FIRST_OFFER + owner * _APART
        while atomic_read(counters, offer + _UNCLAIMED) > 0:
            unclaimed = atomic_add(counters, offer + _UNCLAIMED, -1)
            if unclaimed > 0:  # the job cannot end before this task does, so the offer is stable
                index = counters[offer + _END] - unclaimed
                invoke(counters[offer + _TASK], counters[offer + _CONTEXT], index, thread)
                n_done += 1
    if n_done:
        atomic_add(counters, _UNFINISHED, -n_done)


@kernel
def _lead(crew: Crew, task: int, context: int, n_tasks: int) -> None:
    counters = crew.counters
    if crew.size == 1 or n_tasks <= 1:
        for index in range(n_tasks):
            invoke(task, context, index, 0)
        return
    atomic_write(counters, _UNFINISHED, n_tasks)
    start = 0
    for thread in range(crew.size):
        offer, end = _FIRST_OFFER + thread * _APART, (n_tasks * (thread + 1) + crew.size - 1) // crew.size
        counters[offer + _END], counters[offer + _TASK], counters[offer + _CONTEXT] = end, task, context
        atomic_write(counters, offer + _UNCLAIMED, end - start)
        start = end
    _work(crew, 0)
    spins = 0
    while atomic_read(counters, _UNFINISHED):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            invoke(crew.give_way)


@kernel
def _serve(crew: Crew, thread: int) -> None:
    idle = 0
    while idle < _SPINS_BEFORE_YIELDING + _YIELDS_BEFORE_SLEEPING and not atomic_read(crew.counters, _DISMISSED):
        idle += 1
        if atomic_read(crew.counters, _FIRST_OFFER + thread * _APART + _UNCLAIMED) > 0:
            _work(crew, thread)
            idle = 0
        elif atomic_read(crew.counters, _RECALLED):
            return
        elif idle > _SPINS_BEFORE_YIELDING:
            invoke(crew.give_way)


@inline
def run_tasks(crew: Crew, task: int, context: int, n_tasks: int) -> None:
    """From the leader's kernel: run a job, and return when all of it is done."""
    invoke(crew.run, crew, task, context, n_tasks)


def count_threads(n_jobs: int | None) -> int:
    """Threads for scikit-learn's `n_jobs`, with None for all; never more than the CPUs that may be used."""
    usable = joblib.cpu_count()
    if n_jobs is None:  # joblib lowers Numba's limit in its workers, so nested fits share the machine
        return min(usable, config.NUMBA_NUM_THREADS)
    return min(n_jobs, usable) if n_jobs > 0 else max(usable + 1 + n_jobs, 1)


class Team:
    """`size` threads, counting the caller. Use it as a context manager."""

    def __init__(self, size: int) -> None:
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.pythonapi.sched_yield
        self.size = size
        self._counters = zeros(_FIRST_OFFER + size * _APART, np.int64)
        self.crew = Crew(
            size=size,
            counters=self._counters,
            give_way=ctypes.cast(give_way, ctypes.c_void_p).value,
            run=_lead,
        )
        self._pool = ThreadPoolExecutor(max(size - 1, 1), "stagewise")
        self._serving: dict[int, Future[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._counters[_DISMISSED] = 1
        self._pool.shutdown(cancel_futures=True)

    @property
    def is_dismissed(self) -> bool:
        """Long work on a worker should end now: the leader has left, as after Ctrl-C."""
        return bool(self._counters[_DISMISSED])

    def wake(self) -> None:
        """Call back the workers that went to sleep. Do this before a kernel that runs jobs."""
        for thread in range(1, self.size):
            if thread not in self._serving or self._serving[thread].done():
                self._serving[thread] = self._submit(self._serve_as, _serve.call, thread)

    def _serve_as(self, serve: Callable[..., None], thread: int) -> None:
        """A method, so that the worker keeps the counters alive even if a second Ctrl-C cuts `__exit__` short."""
        serve(self.crew.address, thread)

    def _submit(self, *call: Any) -> Future[None]:
        try:
            return self._pool.submit(*call)
        except RuntimeError:  # the system has no more threads, or Python is exiting: the leader works alone
            self._pool.shutdown()
            finished: Future[None] = Future()
            finished.set_result(None)
            return finished

    def run(self, task: kernel, context: Struct, n_tasks: int) -> None:
        address = task.address
        self.wake()
        _lead.call(self.crew.address, address, context.address, n_tasks)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Apply a Python function that spends its time outside the GIL."""
        waiting = enumerate(list(items))
        results: dict[int, Any] = {}

        def work() -> None:
            for index, item in waiting:
                if not self.is_dismissed:
                    results[index] = function(item)

        self._counters[_RECALLED] = 1
        helpers = [self._submit(work) for _ in range(1, self.size)]
        work()
        self._counters[_RECALLED] = 0
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        return [results[index] for index in range(len(results))]
