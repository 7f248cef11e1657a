"""Partial dependence and individual curves: what the model says when one or two columns are set to other values.

The columns are set before anything is derived from them, so every feature and cross follows.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.data.cells import CATEGORY
from stagewise.data.column import ColumnSchema
from stagewise.data.raw import from_objects
from stagewise.data.readers import make_reader
from stagewise.data.table import UNSEEN, Table
from stagewise.explain.cells import as_given, as_matrix, as_shown, as_text, choose_rows, read_count
from stagewise.explain.display import as_frame, as_lines, name_outputs
from stagewise.explain.terms import refuse_borrowed, unused_name
from stagewise.model.model import Model

_CELLS_AT_ONCE = 1 << 22
_DEFAULT_POINTS = {1: 40, 2: 12}  # along each axis, by the number of axes


@dataclass(frozen=True, eq=False)
class Axis:
    """The values that one column was set to. A number or time has NaN or NaT last, if X had gaps in it."""

    name: str
    kind: str  # the column's
    values: np.ndarray  # floats, datetime64, timedelta64, or labels
    labels: tuple[str, ...]  # the same as text


@dataclass(frozen=True, eq=False, repr=False)
class PartialDependence:
    axes: tuple[Axis, ...]
    individual: np.ndarray  # rows x the points of each axis, and x outputs if there are several
    rows: np.ndarray  # their numbers in X
    output_names: tuple[str, ...]  # empty if the model has one output
    is_raw: bool  # raw scores, or else predictions

    @property
    def average(self) -> np.ndarray:
        """The partial dependence: the mean of the individual curves."""
        return self.individual.mean(axis=0)

    def to_frame(self, backend: str = "auto") -> Any:
        """A line for each point of the grid, with its `average`."""
        points = [list(axis.labels) if axis.kind == CATEGORY else axis.values for axis in self.axes]
        return as_frame(self._columns(points), backend)

    def __repr__(self) -> str:
        title = f"Mean {'raw score' if self.is_raw else 'prediction'} of {len(self.rows):,} rows"
        return as_lines(title, self._columns([list(axis.labels) for axis in self.axes]), n_digits=6)

    def _columns(self, points: list[Any]) -> dict[str, Any]:
        places, columns = np.indices([len(each) for each in points]), dict[str, Any]()
        for axis, own, at in zip(self.axes, points, places.reshape(len(points), -1), strict=True):
            columns[unused_name(axis.name, columns)] = [own[each] for each in at] if isinstance(own, list) else own[at]
        for name, own in zip(self.output_names or ["average"], self.average.reshape(len(at), -1).T, strict=True):
            columns[unused_name(name, columns)] = own
        return columns


def partial_dependence(
    model: Model,
    table: Table,
    columns: Any,
    n_jobs: int | None = None,
    *,
    grid: Any = None,
    raw: bool = False,
    max_rows: int | None = 500,
    output_names: Sequence[Any] | None = None,
) -> PartialDependence:
    """`columns` is a name or position, or a list of two. `grid` is a number of points, values, or either by column."""
    refuse_borrowed(model, "partial_dependence", "Use sklearn.inspection.partial_dependence.")
    schema = model.schema
    keys = columns if isinstance(columns, list) or (isinstance(columns, tuple) and columns not in schema) else [columns]
    positions = [schema.position(key, "columns") for key in keys]
    if len(positions) not in _DEFAULT_POINTS or len(set(positions)) < len(positions):
        raise ValueError(f"columns must be one column or two different ones, not {columns!r}.")
    if isinstance(grid, Mapping):
        grids = {schema.position(key, "grid"): own for key, own in grid.items()}
        if others := [schema[position].name for position in grids if position not in positions]:
            raise ValueError(f"grid has values for {others[0]!r}, which is not among the columns.")
    elif len(positions) > 1 and isinstance(grid, Iterable):
        raise ValueError("For two columns, grid must be a number of points or a dict by column.")
    else:
        grids = dict.fromkeys(positions, grid)

    rows = choose_rows(table, max_rows)
    numbers, axes = [], []
    for position in positions:
        column, own = schema[position], grids.get(position)
        if isinstance(own, Iterable) and not isinstance(own, str):
            numbers.append(_read_points(column, list(own)))
        else:
            n_points = read_count(_DEFAULT_POINTS[len(positions)] if own is None else own, "grid, unless it is a list,")
            numbers.append(_choose_points(column, np.asarray(table.column(position), np.float64), n_points))
        labels = tuple(map(as_text, as_shown(column, numbers[-1])))
        axes.append(Axis(str(column.name), column.kind, as_given(column, numbers[-1]), labels))
    points = np.stack(np.meshgrid(*numbers, indexing="ij"), axis=-1).reshape(-1, len(positions))
    scores = scores_with(model, as_matrix(table, rows), positions, points, n_jobs)
    if not raw:
        scores = model.loss.link.inverse(scores.reshape(-1, scores.shape[2])).reshape(*scores.shape[:2], -1)
    names = name_outputs(output_names, scores.shape[2])
    individual = scores.swapaxes(0, 1).reshape(len(rows), *map(len, numbers), *[len(names)] * bool(names))
    return PartialDependence(tuple(axes), individual, rows, names, bool(raw))


def scores_with(
    model: Model, cells: np.ndarray, positions: Sequence[int], points: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Raw scores with the columns at `positions` set to each of the points in turn: points x rows x outputs."""
    n_at_once = min(max(_CELLS_AT_ONCE // cells.size, 1), len(points))
    copies, scores = np.tile(cells.T, n_at_once).T, []  # by column, which is how the predictor reads
    for start in range(0, len(points), n_at_once):
        settings = np.repeat(points[start : start + n_at_once], len(cells), axis=0)
        copies[: len(settings), positions] = settings
        scores.append(model.scores(Table(len(settings), copies[: len(settings)]), n_jobs))
    return np.concatenate(scores).reshape(len(points), len(cells), -1)


def _choose_points(column: ColumnSchema, numbers: np.ndarray, n_points: int) -> np.ndarray:
    """The most frequent labels; or all the distinct values if they are few, and otherwise quantiles."""
    present = numbers[np.isfinite(numbers)]
    distinct, counts = np.unique(present, return_counts=True)
    if column.is_category:
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:n_points]])
    if len(distinct) > n_points:
        shares = (np.arange(n_points) + 0.5) / n_points
        quantiles = np.unique(np.quantile(present, shares, method="inverted_cdf"))
        # Where one value fills most of the column, the points that it would waste go to the others.
        others, n_spare = present[~np.isin(present, quantiles)], n_points - len(quantiles)
        extra = np.quantile(others, (np.arange(n_spare) + 0.5) / max(n_spare, 1), method="inverted_cdf")
        distinct = np.union1d(quantiles, extra)
    return np.append(distinct, np.nan) if np.isnan(numbers).any() or not len(distinct) else distinct


def _read_points(column: ColumnSchema, given: list[Any]) -> np.ndarray:
    if not given:
        raise ValueError(f"grid has no values for {column.name!r}.")
    numbers = np.asarray(make_reader(column, refuse_unseen=False).read(from_objects(given)), np.float64)
    if column.is_category and (numbers == UNSEEN).any():
        label = given[np.argmax(numbers == UNSEEN)]
        raise ValueError(f"grid has the label {label!r}, which column {column.name!r} did not hold in training.")
    return numbers
