"""Predictions and explanations of a Dask collection, as Dask collections."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.base import DaskMethodsMixin

from stagewise.cluster.parts import by_rows, delayed_parts
from stagewise.cluster.tasks import Sealed
from stagewise.explain.explanation import Explanation
from stagewise.explain.joining import join_explanations

Method = Callable[[Any], Any]


def _no_rows(X: Any) -> Any:
    """Answering for it raises now whatever is wrong with the columns, and shows the answer's type."""
    return X._meta if hasattr(X, "columns") else np.empty((0, *X.shape[1:]), X.dtype)


def _shared(method: Method) -> Any:
    return dask.delayed(Sealed(method), pure=False, traverse=False)  # so each worker gets the model once


def _call(partition: Any, method: Sealed) -> Any:
    return method.content(partition)


def _with_index(method: Method, labels: Any, partition: Any) -> Any:
    import pandas as pd

    answers = method(partition)
    if answers.ndim == 1:
        return pd.Series(answers, partition.index)
    return pd.DataFrame(answers.reshape(len(answers), int(np.prod(answers.shape[1:]))), partition.index, labels)


def lazy_answers(method: Method, X: Any, labels: Any = None) -> Any:
    """For a dataframe, a series or a dataframe with its index; for an array, an array."""
    if not hasattr(X, "columns"):
        return _lazy_array(method, X)
    method = partial(_with_index, method, labels)
    return X.map_partitions(_call, _shared(method), meta=method(_no_rows(X)), enforce_metadata=False)


def _lazy_array(method: Method, X: Any) -> Any:
    empty, shared, X = method(_no_rows(X)), _shared(method), by_rows(X)
    if hasattr(X, "columns"):
        return X.map_partitions(_call, shared, meta=empty, enforce_metadata=False)
    axes = {"drop_axis": [1], "new_axis": list(range(1, empty.ndim))}
    return X.map_blocks(_call, shared, chunks=(X.chunks[0], *empty.shape[1:]), meta=empty, **axes)


def _attribute(explain: Method, name: str, partition: Any) -> Any:
    return getattr(explain(partition), name)


class LazyExplanation(DaskMethodsMixin):
    """`compute()` gives the whole `Explanation`. `values`, `base_values` and `interactions` are Dask arrays."""

    def __init__(self, explain: Callable[[Any], Explanation], X: Any) -> None:
        self._explain, self._X, self._empty = explain, X, explain(_no_rows(X))
        self.terms, self.output_names = self._empty.terms, self._empty.output_names
        self.feature_names, shared = self._empty.feature_names, _shared(explain)
        parts = [dask.delayed(_call)(each, shared) for each in delayed_parts(X)]
        self._whole = dask.delayed(join_explanations)(parts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__dask_"):
            return getattr(self._whole, name)
        if name not in ("values", "base_values", "interactions", "data"):
            raise AttributeError(f"A lazy explanation has no {name}. Call compute() for the whole Explanation.")
        is_absent = getattr(self._empty, name) is None
        return None if is_absent else _lazy_array(partial(_attribute, self._explain, name), self._X)

    def __repr__(self) -> str:
        return f"LazyExplanation of {len(self.terms)} terms"
