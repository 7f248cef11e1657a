"""A block as an actor on a worker. Dask does not restore actors, so a lost one is made again from its calls."""

import asyncio
import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, cast

from distributed import Client, Future, LocalCluster, get_worker

from stagewise.boosting.block import Block, Call, Load
from stagewise.boosting.sites import Site
from stagewise.cluster.partitions import open_partition
from stagewise.cluster.tasks import Sealed
from stagewise.data.parts import changed_between_readings
from stagewise.runtime.team import Team, count_threads

_MOST_LOSSES = 3  # in a row, for one call
_SECONDS_BETWEEN_LOOKS = 0.5  # at an actor's status: a call to a worker that is gone may never be answered
_SECONDS_TO_WARN = 20.0
_MOST_SECONDS_ON_THE_LOOP = 0.1
_FADING = 0.97  # a call: a tree's largest batch is remembered into the next trees, and a compilation is not for ever
_CHECKSUM = Call(0, "checksum", ())


class Host:
    """The actor."""

    def __init__(self, given: Sealed, *partitions: Any) -> None:
        openings, n_jobs = given.content
        n_threads = get_worker().state.nthreads
        sources = (open_partition(each, *opening) for each, opening in zip(partitions, openings, strict=True))
        self._block = Block(sources, Team(min(n_threads, count_threads(n_jobs or n_threads))))
        self._executor = get_worker().executors["actor"]  # one thread, so that a worker's blocks take turns
        self._slowest: dict[tuple[str, ...], float] = {}  # seconds, of the recent calls of these methods

    async def perform(self, calls: Sealed) -> Sealed:
        """Quick calls stay on the worker's event loop: going to a thread and back adds a tenth to a fit."""
        methods, start = tuple(call.method for call in calls.content), time.perf_counter()
        if self._slowest.get(methods, math.inf) < _MOST_SECONDS_ON_THE_LOOP:
            answer = self._attempt(calls.content)
        else:
            answer = await asyncio.get_running_loop().run_in_executor(self._executor, self._attempt, calls.content)
        self._slowest[methods] = max(time.perf_counter() - start, _FADING * self._slowest.get(methods, 0.0))
        return Sealed(answer)

    def _attempt(self, calls: list[Call]) -> Any:
        """The answer, or the error. One that was raised could not be told from the loss of the connection."""
        try:
            return self._block.perform(calls)
        except Exception as error:
            return error


class _Lost(Exception):
    """The actor cannot be reached."""


async def _awaited(reply: Any) -> Any:
    return await reply


class _ActorSite(Site):
    def __init__(self, client: Client, start: Callable[[], Future], load: Load) -> None:
        super().__init__()
        self._client, self._start, self._load = client, start, Call(0, "load", load, lasts=True)
        self._future, self._actor = start(), None
        self._lasting: list[Call] = []  # of earlier rounds
        self._recent: list[Call] = []
        self._checksum: int | None = None

    def load(self) -> Callable[[], None]:
        wait = self._send([self._load, _CHECKSUM])

        def finish() -> None:
            self._checksum, self._recent = wait(), []

        return finish

    def _send(self, calls: list[Call]) -> Callable[[], Any]:
        if calls[-1].starts_round:
            self._lasting += [call for call in (*self._recent, *calls[:-1]) if call.lasts]
            self._recent = calls[-1:]
        else:
            self._recent += calls
        return partial(self._answer, self._call(calls))

    def _call(self, calls: list[Call]) -> Any:
        """The pending reply; None if the actor is known to be lost."""
        if self._actor is None:
            self._wait_for_actor()
            if self._future.status == "error" and "Actor was lost" in str(self._future.exception()):
                return None
            self._actor = self._future.result()
        try:
            reply = self._actor.perform(Sealed(calls))  # type: ignore[attr-defined]
            # Its own `result` would go to the event loop and back once more.
            return asyncio.run_coroutine_threadsafe(_awaited(reply), cast(Any, self._client.loop).asyncio_loop)
        except RuntimeError:
            return None

    def _wait_for_actor(self) -> None:
        has_warned = False
        while not self._future.done():
            with contextlib.suppress(TimeoutError, CancelledError):
                self._future.exception(_SECONDS_TO_WARN)
            if not (has_warned or self._future.done() or self._client.nthreads()):
                warnings.warn("The cluster has no workers. The fit waits for one, and then carries on.", stacklevel=1)
                has_warned = True

    def _wait(self, reply: Any) -> Any:
        while reply is not None:
            try:
                answer = reply.result(_SECONDS_BETWEEN_LOOKS).content
            except TimeoutError:
                if self._future.status != "finished" and reply.cancel():
                    break
            except OSError:
                break
            else:
                if isinstance(answer, Exception):
                    raise answer
                return answer
        raise _Lost

    def _answer(self, reply: Any) -> Any:
        with contextlib.suppress(_Lost):
            return self._wait(reply)
        for _ in range(_MOST_LOSSES):
            with contextlib.suppress(_Lost):
                return self._rebuild()
        raise RuntimeError(
            f"The worker with a block of rows was lost {_MOST_LOSSES + 1} times in a row. "
            "The workers may have too little memory; their logs will say."
        )

    def _rebuild(self) -> Any:
        """From the input's graph, the trees so far, and this round's calls, the last of which is unanswered."""
        if self._client.status != "running":
            raise RuntimeError("The Dask client was closed, or lost its scheduler, during the fit.")
        self._future.cancel()
        self._future, self._actor = self._start(), None
        if self._checksum is not None:
            if self._wait(self._call([self._load, _CHECKSUM])) != self._checksum:
                raise changed_between_readings()
            for first in range(0, len(self._lasting), 32):  # in short calls, which hold the worker only briefly
                self._wait(self._call(self._lasting[first : first + 32]))
        return self._wait(self._call(self._recent))


@contextlib.contextmanager
def host_blocks(
    client: Client,
    partitions: Sequence[list[Future]],
    openings: Sequence[list[Any]],
    loads: Sequence[Load],
    n_jobs: int | None,
) -> Iterator[list[Site]]:
    def start(own: list[Future], given: Sealed) -> Future:
        [homes] = client.who_has(own[:1]).values()  # Dask would rather give an actor to a worker that has none
        place = {"workers": list(homes)[:1], "allow_other_workers": True} if homes else {}
        futures.append(client.submit(Host, given, *own, actor=True, pure=False, **place))
        return futures[-1]

    with _cancelling(client) as futures, _direct_if_local(client):
        sites = [
            _ActorSite(client, partial(start, own, Sealed((opening, n_jobs))), load)
            for own, opening, load in zip(partitions, openings, loads, strict=True)
        ]
        for finish in [site.load() for site in sites]:
            finish()
        yield list(sites)


@contextlib.contextmanager
def _cancelling(client: Client) -> Iterator[list[Future]]:
    """Releasing would not do: the handle of an actor has a future of its own."""
    futures: list[Future] = []
    try:
        yield futures
    finally:
        if client.status == "running":
            client.cancel(futures)


@contextlib.contextmanager
def _direct_if_local(client: Client) -> Iterator[None]:
    """Unless told otherwise, Dask sends an actor's calls through the scheduler, in case workers cannot be reached."""
    is_changed = client.direct_to_workers is None and isinstance(client.cluster, LocalCluster)
    if is_changed:
        client.direct_to_workers = True
    try:
        yield
    finally:
        if is_changed:
            client.direct_to_workers = None
