"""SHAP values, with all that is needed to read them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.cells import CATEGORY
from stagewise.data.names import is_integer, show
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.explain.cells import as_given, as_matrix, as_shown, as_text
from stagewise.explain.display import as_frame, as_lines, name_outputs
from stagewise.explain.shapley import explainer_of
from stagewise.explain.terms import CROSS, Term, unused_name
from stagewise.model.model import Model
from stagewise.runtime.lazy import cached_property

ROW, TERM, OUTPUT = "row", "term", "output"
_MOST_INTERACTIONS = 1 << 30  # 8 GiB


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's raw score, as a base value plus one SHAP value for each term.

    Index it like `values`, by number or by name: `[0]`, `[:, "age"]`, `[:, :, "setosa"]`. The `shap` package
    takes it for an `Explanation` of its own.
    """

    terms: tuple[Term, ...]
    output_names: tuple[str, ...]  # empty if the model has one output
    axes: tuple[str, ...]  # of `values`: those of ROW, TERM and OUTPUT that it has
    # These keep all their axes, whatever has been picked out.
    _values: np.ndarray  # rows x terms x outputs
    _pairs: np.ndarray | None  # rows x terms x terms x outputs
    _base: np.ndarray
    _cells: np.ndarray  # rows x the schema's columns
    _schema: Schema

    @property
    def values(self) -> np.ndarray:
        """Rows x terms, and x outputs if there are several."""
        return self._kept(self._values, ROW, TERM, OUTPUT)

    @property
    def base_values(self) -> np.ndarray:
        """The score that is expected when nothing is known: for each row, and each output if there are several."""
        return self._kept(np.tile(self._base, (len(self._values), 1)), ROW, OUTPUT)

    @property
    def interactions(self) -> np.ndarray | None:
        """Rows x terms x terms (x outputs), if they were asked for. Summed over either axis they give `values`."""
        return None if self._pairs is None else self._kept(self._pairs, ROW, TERM, TERM, OUTPUT)

    @property
    def feature_names(self) -> Any:
        """The names of the terms, or the name of the one that was picked out."""
        return [term.name for term in self.terms] if TERM in self.axes else self.terms[0].name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached_property
    def data(self) -> np.ndarray:
        """Rows x terms, as floats: a time is in seconds, a label is its level's number, and a cross is NaN."""
        data = self._cells[:, [term.columns[0] for term in self.terms]]
        data[:, [term.kind == CROSS for term in self.terms]] = np.nan
        return self._kept(data, ROW, TERM)

    @cached_property
    def display_data(self) -> np.ndarray:
        """Rows x terms, as floats and text. One column's times come as datetime64 or timedelta64."""
        if self.axes[:1] == (ROW,) and TERM not in self.axes and self.terms[0].kind not in (CROSS, CATEGORY):
            return as_given(self._schema.columns[self.terms[0].columns[0]], self.data)
        return self._kept(self._shown(), ROW, TERM)

    def _shown(self) -> np.ndarray:
        cells = cache(lambda index: as_shown(self._schema.columns[index], self._cells[:, index]))
        texts = cache(lambda index: list(map(as_text, cells(index))))
        shown = np.empty(self._values.shape[:2], object)
        for place, (_, kind, columns) in enumerate(self.terms):
            is_cross = kind == CROSS
            shown[:, place] = (
                list(map(" & ".join, zip(*map(texts, columns), strict=True))) if is_cross else cells(*columns)
            )
        return shown

    def to_frame(self, backend: str = "auto") -> Any:
        """A column for each term, then "base". Several outputs get a line each for every row, named in "output"."""
        (n_rows, _, n_outputs), columns = self._values.shape, dict[str, Any]()
        columns |= {term.name: self._values[:, place].ravel() for place, term in enumerate(self.terms)}
        columns[unused_name("base", columns)] = np.tile(self._base, n_rows)
        if OUTPUT in self.axes:
            columns[unused_name("row", columns)] = np.repeat(np.arange(n_rows), n_outputs)
            columns[unused_name("output", columns)] = list(self.output_names) * n_rows
        return as_frame(columns, backend)

    def to_shap(self) -> Any:
        """The same as a true `shap.Explanation`."""
        import shap

        names = list(self.output_names) if OUTPUT in self.axes else None
        return shap.Explanation(
            self.values, self.base_values, self.data, self.display_data, None, self.feature_names, names
        )

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, keys: Any) -> "Explanation":
        keys = keys if isinstance(keys, tuple) else (keys,)
        if any(type(key).__module__.startswith("shap.") for key in keys):  # such as an order that it worked out
            return self.to_shap()[keys]
        for place in [place for place, key in enumerate(keys) if key is ...][:1]:
            keys = (*keys[:place], *[slice(None)] * (len(self.axes) - len(keys) + 1), *keys[place + 1 :])
        if len(keys) > len(self.axes):
            raise IndexError(f"{len(keys)} indices are too many for an explanation with the axes {self.axes}.")
        picked = dict(zip(self.axes, keys, strict=False))
        rows, terms, outputs = (
            _find(picked.get(axis, slice(None)), axis, names, size)
            for axis, names, size in zip(
                (ROW, TERM, OUTPUT),
                ((), [term.name for term in self.terms], self.output_names),
                self._values.shape,
                strict=True,
            )
        )
        return Explanation(
            tuple(self.terms[place] for place in terms),
            tuple(self.output_names[place] for place in outputs) if self.output_names else (),
            tuple(axis for axis in self.axes if not (is_integer(key := picked.get(axis)) or isinstance(key, str))),
            self._values[np.ix_(rows, terms, outputs)],
            None if self._pairs is None else self._pairs[np.ix_(rows, terms, terms, outputs)],
            self._base[outputs],
            self._cells if len(rows) == len(self._cells) and (np.diff(rows) == 1).all() else self._cells[rows],
            self._schema,
        )

    def __repr__(self) -> str:
        n_rows, n_terms, _ = self._values.shape
        figures = self._values[0] if n_rows == 1 else np.abs(self._values).sum(axis=0) / max(n_rows, 1)
        order = np.argsort(-np.abs(figures).sum(axis=1), kind="stable")
        columns: dict[str, Any] = {"term": [self.terms[place].name for place in order]}
        if n_rows == 1:
            columns["value"] = self._shown()[0, order]
        for name, own in zip(self.output_names or ["SHAP"], figures[order].T, strict=True):
            columns[unused_name(name, columns)] = own
        what = "SHAP values of 1 row" if n_rows == 1 else f"Mean absolute SHAP values of {n_rows:,} rows"
        return as_lines(f"{what} by {n_terms:,} terms; base {', '.join(map(as_text, self._base))}", columns)

    def _kept(self, array: np.ndarray, *axes: str) -> np.ndarray:
        return array[tuple(slice(None) if axis in self.axes else 0 for axis in axes)]

    # shap's plots insist on `isinstance`, which also consults `__class__`. Answering there, and lending shap's own
    # methods, needs no import of it, and works whether the user imports it before `explain` or after.
    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return getattr(sys.modules.get("shap"), "Explanation", Explanation)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self.__class__ is Explanation:
            raise AttributeError(f"An Explanation has no attribute {name!r}.")
        return getattr(self.to_shap(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, tuple(getattr(self, field.name) for field in fields(self))


def _find(key: Any, axis: str, names: Sequence[str], size: int) -> np.ndarray:
    """The positions that a number, a name, a slice, a mask or a list picks out."""

    def position(each: Any) -> Any:
        if isinstance(each, str) and each not in names:
            raise KeyError(f"No {axis} is named {each!r}." + (f" The names are {show(names)}." if names else ""))
        return names.index(each) if isinstance(each, str) else each

    return np.atleast_1d(np.arange(size)[list(map(position, key)) if isinstance(key, list) else position(key)])


def explain(
    model: Model,
    table: Table,
    n_jobs: int | None = None,
    *,
    interactions: bool = False,
    output_names: Sequence[Any] | None = None,
) -> Explanation:
    """Exact path-dependent SHAP values of the model's raw scores."""
    explainer, pairs = explainer_of(model), None
    terms, names = explainer.terms, name_outputs(output_names, len(explainer.base))
    if interactions:
        size, owner = table.n_rows * len(terms) ** 2 * len(explainer.base), "With interactions=True the result"
        limits.refuse_above(_MOST_INTERACTIONS, size, owner, "values", "Explain fewer rows at a time.")
        values, pairs = explainer.values_and_pairs(table, n_jobs, np.arange(len(terms)))
    else:
        values = explainer.values(table, n_jobs)
    axes = (ROW, TERM, OUTPUT) if names else (ROW, TERM)
    return Explanation(terms, names, axes, values, pairs, explainer.base, as_matrix(table), model.schema)
