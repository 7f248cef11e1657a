"""The rows and the model over one column, or over the plane of two."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgb

from stagewise.data.cells import NANOSECONDS, NUMBER, TIME, Parsed
from stagewise.data.column import ColumnSchema
from stagewise.data.table import FIRST_LABEL, UNSEEN
from stagewise.explain.cells import as_given
from stagewise.explain.outcome import Fitted, Truth
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted, read_columns
from stagewise.plot.scales import Scale, cell_edges, column_name

_POINTS = {1: 600, 2: 120}  # along each axis, by the number of axes
_MOST_GRID_CELLS = 1 << 22
_MOST_LEGEND_ENTRIES = 12


class View:
    """Predict for `probe`, and hand the results to a method that draws them.

    The probe is a grid, with any other columns at their typical values. But one column of several cannot show the
    model as a curve, so the probe is then X itself, and each row's prediction is a dot.
    """

    def __init__(self, model: Fitted, X: Any, columns: Any, n_wanted: int | None = None) -> None:
        schema = fitted(model).schema
        table, positions = schema.read(X, type(model).__name__), _choose_columns(model, columns, n_wanted)
        if not table.n_rows:
            raise ValueError("X is empty: it has no rows to draw.")
        self.rows, self.is_plane = canvas.some_rows(table.n_rows), len(positions) == 2
        cells = [np.asarray(table.column(position), np.float64) for position in positions]
        self.scales = [
            Scale(schema[at], column_name(schema, at), own) for at, own in zip(positions, cells, strict=True)
        ]
        self._places = [scale.scattered(cells[key][self.rows], key) for key, scale in enumerate(self.scales)]
        self.has_grid, self.probe = self.is_plane or (len(schema) == 1 and not schema[0].is_category), X
        self.note = "other columns at their typical values" if self.is_plane and len(schema) > 2 else ""
        if self.has_grid:
            n_points = min(_POINTS[len(positions)], max(int((_MOST_GRID_CELLS / len(schema)) ** 0.5), 10))
            self._grids = [scale.grid(n_points, 0.04 * self.is_plane) for scale in self.scales]
            varied = dict(zip(positions, (each.ravel() for each in np.meshgrid(*self._grids)), strict=True))
            numbers = [
                varied[at] if at in varied else _typical(each, table.column(at)) for at, each in enumerate(schema)
            ]
            self.probe = _as_rows(list(schema), numbers)

    def draw_values(self, ax: Axes, values: np.ndarray, colour: Any = None) -> Any:
        """One dot for each row of X, over one column."""
        return ax.scatter(
            self._places[0], values[self.rows], color=colour or canvas.colour(0), **canvas.dots(len(self.rows))
        )

    def draw_fit(self, ax: Axes, values: np.ndarray, colour: Any = None, **line: Any) -> Any:
        """One value for each row of the probe, over one column."""
        colour = colour or canvas.colour(1)
        if self.has_grid:
            return ax.plot(self.scales[0].exact_places(self._grids[0]), values, color=colour, **line)[0]
        look = canvas.dots(len(self.rows))
        look.update(marker="_", linewidths=1.5, s=2 * look["s"])
        return ax.scatter(self._places[0], values[self.rows], color=colour, **look)

    def draw_plane(
        self, ax: Axes, values: np.ndarray, norm: Normalize, label: str, rows: Any = None, falls: bool = False
    ) -> None:
        """The probe's values as a background, and any values of the rows as dots in the same colours.

        If the score `falls` where the values are high, the colours are reversed, and so agree with the leaves'.
        """
        colours = canvas.two_sided(ax, 0.6 if rows is None else 0.85)
        mesh = self._fill(ax, values, cmap=colours.reversed() if falls else colours, norm=norm)
        canvas.colour_bar(ax, mesh, label)
        if rows is not None:  # a middling dot has the background's colour, so only its outline shows
            look = self._outlined(ax)
            look["edgecolors"] = [canvas.tint(ax, canvas.ink(), 0.7)]
            across, up = self._places
            ax.scatter(across, up, c=rows[self.rows], cmap=mesh.get_cmap(), norm=norm, **look)

    def draw_model(self, ax: Axes, truth: Truth | None, predicted: np.ndarray, classes: Any, place: int | None) -> None:
        """Predictions or probabilities for the probe, with the truth. `place` is the class to show."""
        name = "prediction" if truth is None else canvas.brief(truth.name)
        if place is not None:
            name, predicted = f"probability of {canvas.class_name(classes[place])}", predicted[:, place]
        if not self.is_plane:
            assert truth is not None
            rows = self.draw_values(ax, truth.y if place is None else truth.y == place)
            self.add_legend(ax, [(rows, "rows"), (self.draw_fit(ax, predicted), "model")])
            canvas.describe(ax, y=name)
        elif classes is None:
            known = predicted if truth is None else truth.y
            self.draw_plane(ax, predicted, Normalize(known.min(), known.max()), name, truth and truth.y)
        else:
            self._draw_classes(ax, truth, predicted, classes, place, name)
        self.dress(ax)

    def _draw_classes(
        self, ax: Axes, truth: Truth | None, shares: np.ndarray, classes: Any, place: int | None, name: str
    ) -> None:
        if place is None:  # the most probable class, the stronger the surer
            sureness = 0.6 * (shares.max(axis=1) * len(classes) - 1) / (len(classes) - 1)
            colours = np.empty((len(shares), 3))
            for index in range(len(classes)):
                own = shares.argmax(axis=1) == index
                colours[own] = canvas.tint(ax, canvas.colour(index), sureness[own])
            self._fill(ax, colours.clip(0, 1))
        else:
            self.draw_plane(ax, shares, Normalize(0, 1), name)
        entries = []
        for index, label in enumerate(classes if truth is not None else ()):
            assert truth is not None
            own, colour = truth.y[self.rows] == index, canvas.colour(index if place is None else int(index == place))
            places = (each[own] for each in self._places)
            entries.append(
                (ax.scatter(*places, color=colour, marker=canvas.marker(index), **self._outlined(ax)), label)
            )
        if 0 < len(entries) <= _MOST_LEGEND_ENTRIES:
            canvas.legend(ax, entries, loc="upper right", handletextpad=0.1, frameon=True, framealpha=0.85)

    def _outlined(self, ax: Axes) -> dict[str, Any]:
        darker = min(canvas.ink(), canvas.paper(ax), key=lambda each: sum(to_rgb(each)))
        return canvas.dots(len(self.rows)) | {"edgecolors": [darker], "linewidths": 0.4, "alpha": 1.0}

    def _fill(self, ax: Axes, values: np.ndarray, **colours: Any) -> Any:
        edges = [cell_edges(scale.exact_places(grid)) for scale, grid in zip(self.scales, self._grids, strict=True)]
        ax.grid(False)
        shape = *map(len, self._grids[::-1]), *values.shape[1:]
        return ax.pcolormesh(*edges, values.reshape(shape), shading="flat", rasterized=True, **colours)

    def add_legend(self, ax: Axes, entries: list[tuple[Any, str]]) -> None:
        """In room of its own above the data, where it stays put from round to round."""
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.1 * (high - low))
        canvas.legend(
            ax, entries, loc="upper left", ncols=len(entries), handlelength=1.2, columnspacing=1, frameon=False
        )

    def dress(self, ax: Axes) -> None:
        for scale, axis in zip(self.scales, (ax.xaxis, ax.yaxis), strict=False):
            scale.dress(axis)
        if self.note:
            canvas.describe(ax, x=f"{self.scales[0].name}\n({self.note})")


def _choose_columns(model: Fitted, columns: Any, n_wanted: int | None) -> list[int]:
    """By default both of two, and otherwise those of the most gain."""
    schema = fitted(model).schema
    if columns is None:
        gains = getattr(model, "feature_importances_", np.zeros(len(schema)))
        count = n_wanted or (2 if len(schema.features) == 2 else 1)
        positions = sorted(sorted(schema.features, key=lambda position: -gains[position])[:count])
    else:
        positions = read_columns(schema, columns)
    if len(positions) not in ((n_wanted,) if n_wanted else (1, 2)) or len(set(positions)) < len(positions):
        wanted = {1: "one column", 2: "two different columns", None: "one column or two different ones"}[n_wanted]
        found = "the model has only one" if columns is None else f"got {columns!r}"
        raise ValueError(f"This picture needs {wanted}, but {found}.")
    return positions


def _typical(column: ColumnSchema, numbers: np.ndarray) -> np.ndarray:
    """The most frequent label, or the median."""
    if column.is_category:
        return np.array([np.bincount(numbers[numbers != UNSEEN].astype(np.intp), minlength=1).argmax()], np.float64)
    present = np.sort(numbers[np.isfinite(numbers)]).astype(np.float64)
    return present[len(present) // 2 :][:1] if len(present) else np.array([np.nan])


def _as_rows(columns: list[ColumnSchema], numbers: list[np.ndarray]) -> Any:
    """A table that the estimator can read, so that its own staged predictions serve."""
    if all(column.kind == NUMBER for column in columns):
        return np.column_stack(np.broadcast_arrays(*numbers))
    rows = np.empty((max(map(len, numbers)), len(columns)), object)
    for position, (column, own) in enumerate(zip(columns, numbers, strict=True)):
        cells = np.full(len(own), None, object)
        for index, (number, given) in enumerate(zip(own, as_given(column, own), strict=True)):
            if number >= FIRST_LABEL if column.is_category else number == number:
                cells[index] = Parsed(TIME, int(number * NANOSECONDS)) if column.kind == TIME else given
        rows[:, position] = cells
    return rows
