"""One column along one axis: numbers, dates, durations or labels, with a place for gaps."""

import datetime as dt
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from stagewise.data.cells import DATETIME, DURATION, NUMBER, TIME
from stagewise.data.column import ColumnSchema
from stagewise.data.schema import Schema
from stagewise.explain.cells import as_shown
from stagewise.explain.terms import Term
from stagewise.plot.canvas import LITERAL, brief, ink, jitter, name_ticks, paper

MOST_LEVELS = 12
_MOST_COUNT = 30  # the range of whole numbers that are drawn as steps
_DAY = 86_400.0
_UNITS = (("days", _DAY), ("hours", 3600.0), ("minutes", 60.0), ("seconds", 1.0))
_GAP = 0.12  # how far beyond the values the gaps lie, as a share of their range


def column_name(schema: Schema, position: int) -> str:
    return brief(schema[position].name if schema.has_names else f"column {position}", 48)


def term_name(term: Term, has_names: bool) -> str:
    return term.name if has_names else f"column{'s' * (len(term.columns) > 1)} {term.name}"


def cell_edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between ascending places, and as far beyond the ends. Matplotlib would give a lone cell no width."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    extended = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (extended[:-1] + extended[1:]) / 2


def time_unit(seconds: float) -> tuple[str, float]:
    return next((unit for unit in _UNITS if seconds >= 3 * unit[1]), _UNITS[-1])


def as_duration(seconds: float) -> str:
    unit, length = time_unit(abs(seconds))
    return f"{seconds / length:.4g} {unit}"


class Scale:
    """Made from a column of a table. Of many labels it keeps the most frequent."""

    def __init__(self, column: ColumnSchema, name: str, numbers: np.ndarray, most_levels: int = MOST_LEVELS) -> None:
        self.column, self.name = column, name
        finite = numbers[np.isfinite(numbers)]
        self.low, self.high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
        self.span = self.high - self.low or max(abs(self.low) * 1e-3, 1.0)
        self.has_gaps, self.has_others = len(finite) < len(numbers) and bool(np.isnan(numbers).any()), False
        self._unit, self._origin = 1.0, 0.0
        self._is_count = column.kind == NUMBER and self.span <= _MOST_COUNT and not (finite % 1).any()
        if column.is_category:
            levels, counts = np.unique(numbers, return_counts=True)
            self.levels = np.sort(levels[np.argsort(-counts, kind="stable")[:most_levels]])
            self.has_others = len(levels) > most_levels
        elif column.kind == DATETIME:
            self._unit, self._origin = _DAY, float(dates.date2num(np.datetime64(0, "s")))
        elif column.kind == TIME:
            self._unit = 3600.0
        elif column.kind == DURATION:
            unit, self._unit = time_unit(max(-self.low, self.high))
            self.name = f"{name} ({unit})"

    def places(self, numbers: np.ndarray) -> np.ndarray:
        if self.column.is_category:
            return np.where(np.isin(numbers, self.levels), self.levels.searchsorted(numbers), len(self.levels)) * 1.0
        inside = np.where(np.isnan(numbers), self.high + _GAP * self.span, np.clip(numbers, self.low, self.high))
        return self.exact_places(inside)

    def exact_places(self, numbers: Any) -> np.ndarray:
        """The same for points of a grid, which may lie beyond the rows."""
        return self.places(numbers) if self.column.is_category else numbers / self._unit + self._origin

    def scattered(self, numbers: np.ndarray, key: int = 0) -> np.ndarray:
        """Rows that share a label or a small whole number, or lack a value, are moved apart."""
        width = 0.6 if self.column.is_category else np.isnan(numbers) * _GAP / 2 * self.span / self._unit
        if self._is_count and len(numbers) > 10 * (self.span + 1):
            width = np.where(np.isnan(numbers), width, 0.5)
        return self.places(numbers) + width * jitter(len(numbers) * (key + 1))[-len(numbers) :]

    def grid(self, n_points: int, margin: float = 0.0) -> np.ndarray:
        if self.column.is_category:
            return self.levels
        margin = 0.5 if margin and self._is_count and not self.has_gaps else margin * self.span
        low, high = self.low - margin, max(self.high, self.low + self.span) + margin
        if self.column.kind == TIME:
            low, high = max(low, 0.0), min(high, _DAY - 1)
        return np.linspace(low, high, n_points)

    def dress(self, axis: Any) -> None:
        """Name the axis and its ticks, once the data are drawn."""
        axis.set_label_text(self.name, **LITERAL)
        if self.column.is_category:
            name_ticks(axis, [*as_shown(self.column, self.levels), *["(others)"] * self.has_others], 20)
        elif self.column.kind == DATETIME:
            locator = dates.AutoDateLocator(dt.UTC, minticks=3, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, dt.UTC))
        elif self.column.kind == TIME:
            if self.span > 12 * 3600:
                axis.set_major_locator(MultipleLocator(6))
            axis.set_major_formatter(FuncFormatter(lambda at, _: "{:02}:{:02}".format(*divmod(round(at * 60), 60))))
        elif self._is_count:
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        if self.has_gaps:
            self._mark_gaps(axis)

    def _mark_gaps(self, axis: Any) -> None:
        ax, is_x = axis.axes, axis.axis_name == "x"
        start, middle, stop = self.exact_places(self.high + _GAP * self.span * np.array([0.5, 1.0, 1.5]))
        (ax.axvspan if is_x else ax.axhspan)(start, stop, color=ink(), alpha=0.08, linewidth=0)
        first = min(axis.get_view_interval())
        axis.set_ticks([tick for tick in axis.get_majorticklocs() if first <= tick < start])
        (ax.set_xlim if is_x else ax.set_ylim)(first, stop)
        place, transform = ((middle, 0.98), ax.get_xaxis_transform()) if is_x else ((0.99, middle), None)
        behind = {"boxstyle": "square,pad=0.1", "fc": paper(ax), "ec": "none", "alpha": 0.7}
        align = {"ha": "center", "va": "top", "rotation": 90} if is_x else {"ha": "right", "va": "center"}
        ax.text(
            *place, "missing", transform=transform or ax.get_yaxis_transform(), fontsize="small", bbox=behind, **align
        )


def read_scale(schema: Schema, X: Any, column: Any, rows: Any = ...) -> tuple[Scale, np.ndarray]:
    """The scale of one of X's columns, and its numbers in these rows."""
    position = schema.position(column, "column")
    numbers = np.asarray(schema.read(X).column(position), np.float64)[rows]
    return Scale(schema[position], column_name(schema, position), numbers), numbers
