"""A Dask dataframe or array as a table in parts. They are computed once, and stay on their workers."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np
from distributed import Client, Future, wait

from stagewise.boosting.block import Load
from stagewise.boosting.sites import Site
from stagewise.cluster.partitions import describe, open_partition, take_columns
from stagewise.cluster.sites import host_blocks
from stagewise.cluster.tasks import Sealed, explaining_losses, releasing
from stagewise.data.names import is_stored_index, refuse_duplicates
from stagewise.data.parts import Parts, Work

_GATHERED_AT_ONCE = 64


def _itself(value: Any) -> Any:
    return value


def _work_on(work: Sealed, partition: Any, arguments: Sealed) -> Sealed:
    opening, own = arguments.content
    return Sealed(work.content(open_partition(partition, *opening), *own))


def _apply(work: Sealed, partition: Any) -> Sealed:
    return Sealed(work.content(partition))


def by_rows(collection: Any) -> Any:
    """With all of a row in one partition."""
    if isinstance(collection, dask.array.Array) and collection.ndim == 2 and collection.numblocks[1] > 1:
        return collection.rechunk({1: -1})
    return collection


def delayed_parts(collection: Any) -> list[Any]:
    parts = by_rows(collection).to_delayed()
    return parts if isinstance(parts, list) else parts.ravel().tolist()


@contextlib.contextmanager
def computed(client: Client, collections: Sequence[Any]) -> Iterator[list[list[Future]]]:
    """The partitions of each. Those of one graph are computed together, so that they agree on an arbitrary order.

    Any call that is given a lost one raises, so the whole block is watched for that.
    """
    with releasing() as futures, explaining_losses():
        persisted = client.persist(list(map(by_rows, collections)))
        try:  # futures of our own, so that releasing them takes nothing away from the user
            delayed = (list(map(dask.delayed(_itself, pure=False), parts)) for parts in map(delayed_parts, persisted))
            found = list(map(client.compute, delayed))
            futures += [future for own in found for future in own]
            wait(futures)  # until the scheduler knows that they depend on `persisted`
        finally:
            persisted.clear()
        yield found


def apply_to_each(client: Client, work: Callable[[Any], Any], partitions: list[Future]) -> list[Any]:
    with releasing() as futures:
        futures += client.map(_apply, [Sealed(work)] * len(partitions), partitions, pure=False)
        return [each.content for each in client.gather(futures)]


class ClusterParts(Parts):
    is_remote = True

    def __init__(self, client: Client, X: Any, partitions: list[Future], apart: Sequence[Hashable]) -> None:
        """The columns that are set `apart`, such as the target, are no part of the table. `read_apart` comes first."""
        self._client, self._partitions, self._apart = client, partitions, list(apart)
        if hasattr(X, "columns"):
            refuse_duplicates(list(X.columns))
            self.names = [name for name in X.columns if not (name in apart or is_stored_index(name))]
        elif X.ndim != 2:
            raise ValueError(f"Expected 2D array, got {X.ndim}D array instead. Reshape your data to rows x columns.")
        self.n_columns = X.shape[1] if self.names is None else len(self.names)

    def read_apart(self, convert: Callable[[Any], np.ndarray]) -> dict[Hashable, list[np.ndarray]]:
        """Count the rows, and return those columns part by part."""
        work = partial(describe, partial(take_columns, self._apart, convert))
        sizes, self._spots, columns = zip(*apply_to_each(self._client, work, self._partitions), strict=True)
        self._take_sizes(sizes)
        return dict(zip(self._apart, map(list, zip(*columns, strict=True)), strict=True))

    def _opening(self, part: int) -> tuple[Any, ...]:
        return self.names, self._spots[part]

    def map(
        self, work: Work, arguments: Mapping[int, tuple[Any, ...]], columns: Sequence[int] | None = None
    ) -> Iterator[Any]:
        with releasing() as futures:
            shared = self._client.submit(_itself, Sealed(work), pure=False)  # which reaches each worker once
            futures.append(shared)
            for part, own in arguments.items():
                sealed = Sealed((self._opening(part), own))
                futures.append(self._client.submit(_work_on, shared, self._partitions[part], sealed, pure=False))
            for first in range(1, len(futures), _GATHERED_AT_ONCE):
                yield from (each.content for each in self._client.gather(futures[first:][:_GATHERED_AT_ONCE]))

    def _homes(self, parts: Sequence[int]) -> dict[int, str | None]:
        """None for one that is being computed again."""
        holders, loads, homes = self._client.who_has([self._partitions[part] for part in parts]), Counter[Any](), {}
        for part in parts:
            homes[part] = home = min(holders.get(self._partitions[part].key) or [None], key=loads.__getitem__)
            loads[home] += self.sizes[part]
        return homes

    def group(self, parts: Sequence[int]) -> list[list[int]]:
        groups: dict[str | None, list[int]] = {}
        for part, home in self._homes(parts).items():
            groups.setdefault(home, []).append(part)
        return list(groups.values())

    def host(
        self, groups: Sequence[list[int]], loads: Sequence[Load], n_jobs: int | None
    ) -> contextlib.AbstractContextManager[list[Site]]:
        partitions = [[self._partitions[part] for part in group] for group in groups]
        openings = [list(map(self._opening, group)) for group in groups]
        return host_blocks(self._client, partitions, openings, loads, n_jobs)
