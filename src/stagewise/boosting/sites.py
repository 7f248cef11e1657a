"""Where blocks lie. Here they take turns in this process, and those beyond a budget keep their codes on disk."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from stagewise.boosting.block import Block, Call, Load
from stagewise.data.parts import Parts
from stagewise.data.sources import Source
from stagewise.runtime.spill import Spilled, SpillFile
from stagewise.runtime.team import Team

_BY_COLUMN = "narrow", "wide"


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
        self, groups: Sequence[list[int]], loads: Sequence[Load], n_jobs: int | None
    ) -> contextlib.AbstractContextManager[list[Site]]:
        """A block for each group of parts."""


class _LocalSite(Site):
    def __init__(self, block: Block, file: SpillFile, spilled: dict[str, Spilled]) -> None:
        """If some of the block's codes are `spilled` to the file already, the others follow."""
        super().__init__()
        self._block, self._file = block, file if spilled else None
        if spilled:
            self._spilled = {name: spilled.get(name) or file.write(array) for name, array in block.codes.items()}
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
    sources: Iterator[Source], groups: Sequence[list[int]], loads: Iterable[Load], team: Team, n_in_memory: int
) -> Iterator[list[Site]]:
    """Like `Hosting.host`, in one pass over the groups' parts. Blocks after the first `n_in_memory` are spilled.

    All are coded before any gets its scores and gradients, so that those do not lie beside this reader's buffers.
    """
    sites, coded, first = list[Site](), list[Any](), None
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(SpillFile())
        stack.callback(coded.clear)
        for group, (coding, *others) in zip(groups, loads, strict=True):
            codes = coding.code(itertools.islice(sources, len(group)), team)
            spilled = {name: file.write(getattr(codes, name)) for name in _BY_COLUMN if len(coded) >= n_in_memory}
            codes = replace(codes, **dict.fromkeys(spilled))  # type: ignore[arg-type]  # those are in the file
            coded.append((codes, spilled, others))
        next(sources, None)  # which checks that the table ends where it did
        for codes, spilled, others in coded:
            block = Block((), team)
            block.hold(replace(codes, **{name: file.read(each) for name, each in spilled.items()}), *others)
            block.take_turns_with(first := first or block)
            sites.append(site := _LocalSite(block, file, spilled))
            stack.callback(site.close)
        yield sites
