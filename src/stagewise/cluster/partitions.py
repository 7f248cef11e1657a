"""One partition, on its worker."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from stagewise.data.parts import SPOT_CHECKS, Chosen, changed_between_readings
from stagewise.data.sources import Source, open_source
from stagewise.data.sparse import SparseSource
from stagewise.runtime.digest import digest


def _spots(partition: Any) -> str:
    """Of a few rows. Dask computes a lost partition again, and a graph that shuffles may then give other rows."""
    n_rows = partition.shape[0]
    rows = np.linspace(0, n_rows - 1, min(SPOT_CHECKS, n_rows), dtype=np.int64)
    source = open_source(partition.iloc[rows] if hasattr(partition, "iloc") else partition[rows])
    if isinstance(source, SparseSource):
        raise ValueError("X is a Dask array of sparse blocks, which fit does not take. Make the blocks dense.")
    return digest(source.python_rows() or [source.column(index).coded().tolist() for index in range(source.n_columns)])


def describe(read: Callable[[Any], Any], partition: Any) -> tuple[int, str, Any]:
    return partition.shape[0], _spots(partition), read(partition)


def take_columns(names: Sequence[Hashable], convert: Callable[[Any], np.ndarray], partition: Any) -> list[np.ndarray]:
    return [convert(partition[name]) for name in names]


def open_partition(partition: Any, names: list[Hashable] | None, spots: str) -> Source:
    if _spots(partition) != spots:
        raise changed_between_readings()
    if type(partition) is np.ndarray:  # one that came over the wire is unaligned, and each column would be copied alone
        partition = np.require(partition, requirements="A")
    return open_source(partition) if names is None else Chosen(partition, names)
