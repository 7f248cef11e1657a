"""The arguments of `fit`, when X is a stream or a Dask collection, or y names a column.

The features stay where they are. Targets and weights are brought here, a few bytes a row, and read like any others.
"""

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.plan import USUAL_BUDGET
from stagewise.data.binning import spaced_rows
from stagewise.data.fingerprint import MOST_HASHES
from stagewise.data.lazy_kinds import is_dask, is_stream
from stagewise.data.names import is_integer, show
from stagewise.data.parts import OnePart
from stagewise.data.spread_table import SpreadTable
from stagewise.data.table import Table
from stagewise.estimators.domains import is_estimator
from stagewise.estimators.targets import as_array

_NO_NAMES = "X has no column names: it is not a dataframe, a pyarrow.dataset.Dataset or a Polars lazy frame"


class Given(NamedTuple):
    """The training or the validation arguments."""

    X: Any
    y: Any
    weights: Any


def opened(estimator: Any, training: Given, validation: Given, stack: contextlib.ExitStack) -> tuple[Given, Given]:
    """With X as `Parts` if either table is lazy, and with targets and weights in memory. `stack` releases the parts."""
    tables = training.X, validation.X
    if estimator.memory_budget is not None and not any(map(is_stream, tables)):
        raise ValueError("memory_budget would be ignored, because X is not a PyArrow dataset or a Polars lazy frame.")
    if not any(is_stream(X) or is_dask(X) for X in tables):
        return _split_frame(training, ""), _split_frame(validation, "_val")
    _refuse_unsupported(estimator)
    budget = int(estimator.memory_budget or USUAL_BUDGET)
    training = _open(training, "", budget, stack)
    return training, validation if validation.X is None else _open(validation, "_val", budget, stack)


def _refuse_unsupported(estimator: Any) -> None:
    is_asked = {
        "base_learner": estimator.base_learner is not None,
        "An estimator as init": is_estimator(estimator.init),
        'leaf="linear"': estimator.leaf == "linear",
        'device="cuda"': estimator.device == "cuda",
    }
    for name in filter(is_asked.__getitem__, is_asked):
        raise ValueError(f"{name} needs the table in memory, but X is a stream or a Dask collection. Collect it first.")


def _named(value: Any, columns: Sequence[Hashable], argument: str) -> list[Hashable]:
    """The columns that an argument names, if it does."""
    if is_stream(value):
        raise ValueError(f"{argument} is a lazy frame. Put it in X, and give its column's name.")
    is_list = isinstance(value, list) and len(value) <= len(columns)
    if isinstance(value, str) or (is_integer(value) and columns):
        names = [value]
    else:
        names = value if is_list and any(isinstance(each, str) and each in columns for each in value) else []
    if absent := [name for name in names if name not in columns]:
        known = f"X has no such column; it has {show(list(columns))}" if columns else _NO_NAMES
        raise ValueError(f"{argument} names the column {absent[0]!r}, but {known}.")
    return names


def _split_frame(given: Given, suffix: str, takes_lists: bool = False) -> Given:
    """In memory, where a list is a list of targets, unless the other table is lazy."""
    kinds = (str, int, list) if takes_lists else (str, int)
    beside: dict[str, Any] = {
        field: value for field in ("y", "weights") if isinstance(value := getattr(given, field), kinds)
    }
    if not beside:
        return given
    import narwhals as nw

    frame = nw.from_native(given.X, eager_only=True, pass_through=True)
    columns = frame.columns if isinstance(frame, nw.DataFrame) else []
    named = {field: _named(value, columns, _argument(field, suffix)) for field, value in beside.items()}
    for field, names in named.items():
        own = [frame.get_column(name).to_native() for name in names]
        beside[field] = np.column_stack(list(map(as_array, own))) if len(own) > 1 else own[0] if own else beside[field]
    apart = [name for names in named.values() for name in names]
    return given._replace(X=frame.drop(apart).to_native(), **beside) if apart else given


def _argument(field: str, suffix: str) -> str:
    return ("y" if field == "y" else "sample_weight") + suffix


def _open(given: Given, suffix: str, budget: int, stack: contextlib.ExitStack) -> Given:
    X, beside = given.X, {"y": given.y, "weights": given.weights}
    if not (is_stream(X) or is_dask(X)):
        X, y, weights = _split_frame(given, suffix, takes_lists=True)
        return Given(OnePart(X), y, weights)
    columns = _column_names(X)
    named = {field: _named(value, columns, _argument(field, suffix)) for field, value in beside.items()}
    apart = list(dict.fromkeys([*named["y"], *named["weights"]]))
    if is_stream(X):
        from stagewise.data.streams import Stream

        parts: Any = Stream(X, apart, budget)
    else:
        from stagewise.cluster.parts import ClusterParts, apply_to_each, computed
        from stagewise.cluster.tasks import current_client

        client, lazy = current_client(), {field: value for field, value in beside.items() if is_dask(value)}
        partitions, *others = stack.enter_context(computed(client, [X, *lazy.values()]))
        parts = ClusterParts(client, X, partitions, apart)
        beside |= {
            field: _joined(apply_to_each(client, as_array, own)) for field, own in zip(lazy, others, strict=True)
        }
    found = parts.read_apart(as_array)
    for field, names in named.items():
        if names:
            own = [_joined(found[name]) for name in names]
            beside[field] = own[0] if len(own) == 1 else np.column_stack(own)
    return Given(parts, **beside)


def _column_names(X: Any) -> list[Hashable]:
    if is_dask(X):
        return list(getattr(X, "columns", ()))
    return X.collect_schema().names() if hasattr(X, "collect_schema") else X.schema.names


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """An empty part says nothing about the type."""
    return np.concatenate([each for each in parts if len(each)] or [*parts, np.empty(0)][:1])


def fetch_samples(table: Table) -> None:
    """Those for the bins and for the fingerprint, in one pass."""
    if isinstance(table, SpreadTable):
        table.keep_sample(np.union1d(spaced_rows(table.n_rows), spaced_rows(table.n_rows, MOST_HASHES)))


class RowsElsewhere:
    """What a splitter or a scorer gets for X. It can be counted, and a scorer can have the model predict it."""

    def __init__(self, n_rows: int) -> None:
        self.shape = (n_rows,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        raise ValueError(
            "cv or scoring reads the values of X, but X is a stream or a Dask collection. "
            "A splitter may use only y and the groups, and a scorer only y and the model's predictions for X."
        )
