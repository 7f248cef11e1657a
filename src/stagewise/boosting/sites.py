"""Where blocks lie. Here they take turns in this process, and those beyond a budget keep their codes on disk."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

from stagewise.boosting.block import Block, Call
from stagewise.data.parts import Parts
from stagewise.data.sources import Source
from stagewise.runtime.spill import Spilled, SpillFile
from stagewise.runtime.team import Team


class Site(ABC):
    """One block, as its holder sees it."""

    def __init__(self) -> None:
        self._waiting: list[Call] = []

    def tell(self, call: Call) -> None:
        self._waiting.append(call)

    def ask(self, call: Call) -> Callable[[], Any]:
        """Send it, after what the block has been told. Return a function that waits for the answer."""
        calls, self._waiting = [*self._waiting, call], []
        return self._send(calls)

    @abstractmethod
    def _send(self, calls: list[Call]) -> Callable[[], Any]: ...


class Hosting(Protocol):
    """Remote `Parts`, which can also hold blocks."""

    def group(self, parts: Sequence[int]) -> list[list[int]]:
        """Those that lie together."""

    def host(
        self, groups: Sequence[list[int]], loads: Sequence[Call], n_jobs: int | None
    ) -> contextlib.AbstractContextManager[list[Site]]:
        """A block for each group of parts, loaded by its call."""


class _LocalSite(Site):
    def __init__(self, block: Block, file: SpillFile | None) -> None:
        super().__init__()
        self._block, self._file = block, file
        self._spilled: dict[str, Spilled] = {}
        if file:
            self._spilled = {name: file.write(array) for name, array in block.codes.items()}
            block.rows.share(**{name: array.reshape(-1)[:0].copy() for name, array in block.codes.items()})

    def _send(self, calls: list[Call]) -> Callable[[], Any]:
        return partial(self._perform, calls)  # not yet, or all blocks' answers would be held at once

    def _perform(self, calls: list[Call]) -> Any:
        if not self._file:
            return self._block.perform(calls)
        self._block.rows.share(**{name: self._file.read(spilled) for name, spilled in self._spilled.items()})
        self._spilled = {}
        answer = self._block.perform(calls)
        self._file.release()
        return answer

    def close(self) -> None:
        """An error's traceback may keep the site. It must not keep the block's memory, or its room on the disk."""
        vars(self._block.rows.shards.held).clear()
        vars(self._block).clear()


def _itself(source: Source) -> Source:
    return source


def read_sources(parts: Parts, wanted: Sequence[int], columns: Sequence[int]) -> Iterator[Source]:
    return parts.map(_itself, dict.fromkeys(wanted, ()), columns)


@contextlib.contextmanager
def host_here(
    sources: Iterator[Source], groups: Sequence[list[int]], loads: Iterator[Call], team: Team, budget: int
) -> Iterator[list[Site]]:
    """Like `Hosting.host`, in one pass over the groups' parts."""
    sites: list[Site] = []
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(SpillFile())
        for group, load in zip(groups, loads, strict=True):
            block = Block(itertools.islice(sources, len(group)), team)
            block.perform([load])
            budget -= sum(array.nbytes for array in block.codes.values())
            sites.append(site := _LocalSite(block, file if budget < 0 else None))
            stack.callback(site.close)
        next(sources, None)  # which checks that the table ends where it did
        yield sites
