"""Recognising the tables that are not in memory. It goes by class, so that a one-row prediction hardly pays for it."""

import functools
from typing import Any

_STREAMS = {("pyarrow", "Dataset"), ("polars", "LazyFrame"), ("stagewise", "Batches")}


class Batches:
    """The base of a stream of our own. Like a PyArrow dataset, it has a `schema` and `to_batches`."""


@functools.lru_cache(256)
def lazy_kind(kind: type) -> str | None:
    """ "stream", "dask" or None."""
    if any((each.__module__.partition(".")[0], each.__name__) in _STREAMS for each in kind.__mro__):
        return "stream"
    return "dask" if kind.__module__.startswith("dask") and hasattr(kind, "to_delayed") else None


def is_stream(X: Any) -> bool:
    return lazy_kind(type(X)) == "stream"  # type: ignore[arg-type]


def is_dask(X: Any) -> bool:
    return lazy_kind(type(X)) == "dask"  # type: ignore[arg-type]
