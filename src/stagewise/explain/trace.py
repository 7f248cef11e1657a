"""What every round of a model does to some rows. Nothing is stored in a fit: a trace replays the model."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from stagewise.explain.display import as_frame
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.linked import as_linked
from stagewise.model.model import Model
from stagewise.runtime.lazy import cached_property

_PER_OUTPUT = ("gradient", "fitted_gradient", "update", "new_prediction", "probability", "new_probability")
_SHOWN_LINES = 20


@dataclass(frozen=True, repr=False, eq=False)
class TracedRound:
    """One round. Arrays have a value for each row, or rows x classes if each class has a score.

    Predictions are raw scores, and `new_prediction` is `prediction + update`.
    """

    number: int  # from 1
    learning_rate: float
    y: np.ndarray  # as given
    prediction: np.ndarray
    loss: np.ndarray  # at `prediction`
    gradient: np.ndarray  # at `prediction`; under dropout, without the rounds left out
    fitted_gradient: np.ndarray  # the learner's step over minus the learning rate
    update: np.ndarray
    new_prediction: np.ndarray
    probability: np.ndarray | None  # for a classifier: of the second class, or of each class
    new_probability: np.ndarray | None
    mean_loss: float  # after the round
    accuracy: float | None
    classes: np.ndarray | None

    def columns(self) -> dict[str, np.ndarray]:
        """The table, with a line for each row, or for each row and class."""
        rows, width = np.arange(len(self.y)), self.prediction.size // len(self.y)
        columns = {"round": np.full(len(rows) * width, self.number), "row": rows.repeat(width)}
        if self.classes is not None and width > 1:
            columns["class"] = np.tile(self.classes, len(rows))
        elif width > 1:
            columns["output"] = np.tile(np.arange(width), len(rows))
        if self.y.ndim > width == 1:  # the bounds of a time, or a relevance and a query
            columns |= {f"y_{place}": column for place, column in enumerate(self.y.T)}
        else:
            columns["y"] = self.y.repeat(width) if self.y.ndim == 1 else self.y.ravel()
        columns |= {"prediction": self.prediction.ravel(), "loss": self.loss.repeat(width)}
        return columns | {name: each.ravel() for name in _PER_OUTPUT if (each := getattr(self, name)) is not None}

    def to_frame(self, backend: str = "auto") -> Any:
        """That table as a dataframe of "pandas", "polars" or "pyarrow"."""
        return as_frame(self.columns(), backend)

    def _view(self) -> tuple[str, dict[str, np.ndarray]]:
        accuracy = "" if self.accuracy is None else f", accuracy {self.accuracy:.4g}"
        table = {name: column for name, column in self.columns().items() if name != "round"}
        return f"Round {self.number}: mean loss after it {self.mean_loss:.6g}{accuracy}", table

    def __repr__(self) -> str:
        return _as_text(*self._view())

    def _repr_html_(self) -> str:
        return _as_html(*self._view())


class Trace(Sequence[TracedRound]):
    """The rounds in order: `trace[0]` and `trace.round(1)` are the first. Each is computed when it is asked for.

    `y` holds numbers, or positions in `classes`. `rates` are the rounds' learning rates. `weights` count only in
    a round's mean loss and accuracy.
    """

    def __init__(
        self,
        model: Model,
        X: Any,
        y: np.ndarray,
        rates: np.ndarray,
        weights: np.ndarray | None = None,
        classes: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if not len(y):
            raise ValueError("X is empty: there are no rows to trace.")
        self.model, self.X, self.table, self.classes = model, X, model.schema.read(X), classes
        self.targets, self.weights = np.array(y, np.float64), weights
        self.y = self.targets if classes is None else classes[y]
        self._rates, self._n_jobs = rates, n_jobs
        offsets = model.offsets(self.table, X)
        self._start = np.tile(model.init, (len(y), 1)) + (0.0 if offsets is None else offsets)

    def _terms(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where a loss compares rows, those of weight 0 are left out of that and get zeros."""
        loss, weights = self.model.loss, self.weights
        if weights is None or not as_linked(loss):
            return loss.terms(self.targets, raw)
        terms, rows = np.zeros((3, len(raw))), weights > 0
        terms[:, rows] = loss.on(self.targets[rows], weights[rows] / weights[rows].mean())(raw[rows])
        return terms[0], terms[1], terms[2]

    def __len__(self) -> int:
        return len(self.model.rounds)

    def __iter__(self) -> Iterator[TracedRound]:
        return self._rounds(range(len(self)))

    @overload
    def __getitem__(self, index: int) -> TracedRound: ...
    @overload
    def __getitem__(self, index: slice) -> list[TracedRound]: ...
    def __getitem__(self, index: int | slice) -> TracedRound | list[TracedRound]:
        wanted = range(len(self))[index]
        if isinstance(wanted, range):
            return list(self._rounds(wanted))[:: 1 if wanted.step > 0 else -1]
        return next(self._rounds(range(wanted, wanted + 1)))

    def round(self, number: int) -> TracedRound:
        """The round of this number, from 1."""
        if not 1 <= number <= len(self):
            raise IndexError(f"The model has rounds 1 to {len(self)}, not {number}.")
        return self[number - 1]

    @cached_property
    def _curves(self) -> dict[str, np.ndarray]:
        measured = map(self._measure, self.model.staged_scores(self.table, self._n_jobs, self.X))
        losses, accuracies = zip(self._measure(self._start), *measured, strict=True)
        curves = {"round": np.arange(len(self) + 1), "loss": np.array(losses)}
        return curves if self.classes is None else curves | {"accuracy": np.array(accuracies)}

    @property
    def initial_loss(self) -> float:
        """The mean loss before the first round."""
        return float(self._curves["loss"][0])

    @property
    def losses(self) -> np.ndarray:
        """The mean loss after each round."""
        return self._curves["loss"][1:]

    @property
    def accuracies(self) -> np.ndarray | None:
        """A classifier's accuracy after each round."""
        return None if self.classes is None else self._curves["accuracy"][1:]

    def summary(self, backend: str = "auto") -> Any:
        """Those curves as a dataframe, in which round 0 is the start."""
        return as_frame(self._curves, backend)

    def to_frame(self, backend: str = "auto") -> Any:
        """Every round's table, one below the other, as a dataframe of "pandas", "polars" or "pyarrow"."""
        tables = [each.columns() for each in self]
        return as_frame({name: np.concatenate([table[name] for table in tables]) for name in tables[0]}, backend)

    def _title(self) -> str:
        return f"Trace of {len(self):,} rounds on {len(self.y):,} rows; .round(1) shows the first row by row"

    def __repr__(self) -> str:
        return _as_text(self._title(), self._curves)

    def _repr_html_(self) -> str:
        return _as_html(self._title(), self._curves)

    def _rounds(self, wanted: range) -> Iterator[TracedRound]:
        before, loss = self._start, self.model.loss
        for index, (change, after) in enumerate(self.model.stages(self.table, self._n_jobs, self.X)):
            if index in wanted:
                fitted_at, update, rate = before, change.added, float(self._rates[index])
                if change.left_out is not None:
                    fitted_at, update = before - change.left_out, update - (1 - change.drop.factor) * change.left_out
                mean_loss, accuracy = self._measure(after)
                yield TracedRound(
                    number=index + 1,
                    learning_rate=rate,
                    y=self.y,
                    prediction=_flat(before),
                    loss=self._terms(_flat(before))[0],
                    gradient=self._terms(_flat(fitted_at))[1],
                    fitted_gradient=_flat(0.0 - change.added / (rate * change.drop.new_share)),
                    update=_flat(update),
                    new_prediction=_flat(after),
                    probability=None if self.classes is None else loss.link.inverse(_flat(before)),
                    new_probability=None if self.classes is None else loss.link.inverse(_flat(after)),
                    mean_loss=mean_loss,
                    accuracy=accuracy,
                    classes=self.classes,
                )
            before = after

    def _measure(self, scores: np.ndarray) -> tuple[float, float | None]:
        loss = weighted_mean(self._terms(_flat(scores))[0], self.weights)
        if self.classes is None:
            return loss, None
        predicted = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        return loss, weighted_mean(predicted == self.targets, self.weights)


def _flat(scores: np.ndarray) -> np.ndarray:
    """A copy, in the shape that a loss takes."""
    return (scores[:, 0] if scores.shape[1] == 1 else scores).copy()


def _cells(columns: dict[str, np.ndarray]) -> list[list[str]]:
    """The header and the lines, of which a long table shows the first and the last few."""

    def lines(rows: slice) -> list[list[str]]:
        values = zip(*(column[rows].tolist() for column in columns.values()), strict=True)
        return [[f"{each:.6g}" if isinstance(each, float) else str(each) for each in line] for line in values]

    header, half = [name.replace("_", " ") for name in columns], _SHOWN_LINES // 2
    if len(next(iter(columns.values()))) <= _SHOWN_LINES:
        return [header, *lines(slice(None))]
    return [header, *lines(slice(half)), ["..."] * len(header), *lines(slice(-half, None))]


def _as_text(title: str, columns: dict[str, np.ndarray]) -> str:
    cells = _cells(columns)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join([title, *("  ".join(map(str.rjust, line, widths)) for line in cells)])


def _as_html(title: str, columns: dict[str, np.ndarray]) -> str:
    header, *lines = _cells(columns)

    def row(tag: str, line: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in line)}</tr>"

    body = "".join(row("td", line) for line in lines)
    return (
        f"<table><caption>{html.escape(title)}</caption><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"
    )
