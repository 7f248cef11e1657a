"""Rows with their targets and weights; and reading such rows for a model that is fitted already."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.problems import DataProblem, counted, listed
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.following import Expected, Follower
from stagewise.cli.reading.kinds import BOOLEAN, CATEGORY, NUMBER
from stagewise.cli.reading.learning import joined
from stagewise.cli.reading.unloaded import Unloaded

_FEWEST_SUMMED, _ROUNDING = 8, 1e-3


class Rows(NamedTuple):
    X: Any
    y: np.ndarray
    weights: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.X.take(rows), self.y[rows], None if self.weights is None else self.weights[rows])

    def fetch(self, rows: np.ndarray) -> "Rows":
        """Like `take`, but into memory wherever X lies."""
        X = self.X.fetch(rows) if self.is_unloaded else self.X.take(rows)
        return Rows(X, self.y[rows], None if self.weights is None else self.weights[rows])

    @property
    def is_unloaded(self) -> bool:
        return isinstance(self.X, Unloaded)


def as_array(values: Any) -> np.ndarray:
    """Of a column without gaps."""
    if not pa.types.is_dictionary(values.type):
        return values.to_numpy()
    coded = values.combine_chunks()
    labels = coded.dictionary.to_pylist()
    # The library sorts fixed-width text far faster than objects, but one long label would widen every row.
    return np.array(labels, str if max(map(len, labels)) <= 16 else object)[coded.indices.to_numpy()]


def with_events(times: np.ndarray, events: Any) -> np.ndarray:
    """The y of survival."""
    y = np.empty(len(times), [("event", bool), ("time", np.float64)])
    y["event"], y["time"] = events.to_numpy(), times
    return y


def keep_rows(target: Any, weights: Any, names: tuple[str, str], data: Data, place: Callable[[int], str]) -> np.ndarray:
    """Which rows have a target and some weight. The others are counted."""
    is_kept = ~np.asarray(target.is_null(nan_is_null=True))
    if not is_kept.any():
        raise DataProblem(f"{data.name}: column {names[0]!r} is missing in every row.")
    if n_left_out := int((~is_kept).sum()):
        data.desk.note(f"left out {counted(n_left_out, 'row')} of {data.name} without a value of {names[0]!r}.")
    if pa.types.is_floating(target.type):
        refuse_rows(np.asarray(pc.is_inf(target).fill_null(False)), names[0], "a target must be finite", place)
    if _ends_in_total(target, data):
        is_kept[-1] = False
        data.desk.note(
            f"{place(len(target) - 1)}: left out as a footer, since its {names[0]!r} is the sum of the rows above. "
            "--keep-footer reads it as a row."
        )
    if weights is not None:
        sizes = weights.to_numpy()
        refuse_rows(
            is_kept & ~(np.isfinite(sizes) & (sizes >= 0)), names[1], "a weight must be a number from 0 up", place
        )
        if n_weightless := int((is_kept & (sizes == 0)).sum()):
            data.desk.note(f"left out {counted(n_weightless, 'row')} of {data.name} with a weight of 0.")
        if not (is_kept := is_kept & (sizes > 0)).any():
            raise DataProblem(f"{data.name}: column {names[1]!r} gives every row a weight of 0.")
    return is_kept


def _ends_in_total(target: Any, data: Data) -> bool:
    """A spreadsheet's row of sums often has no label."""
    is_number = pa.types.is_floating(target.type) or pa.types.is_integer(target.type)
    if not is_number or data.choices.keep_footer or len(data.sources) > 1 or not data.sources[0].has_lines:
        return False
    values = target.to_numpy()
    above, last = values[:-1], values[-1]
    is_sum = abs(np.nansum(above) - last) <= _ROUNDING * last
    return bool(is_sum and (above > 0).sum() >= _FEWEST_SUMMED and last > np.nanmax(above))


def refuse_rows(is_bad: np.ndarray, name: str, rule: str, place: Callable[[int], str]) -> None:
    if n_bad := int(is_bad.sum()):
        others = f" The same goes for {counted(n_bad - 1, 'other row')}." * (n_bad > 1)
        raise DataProblem(f"{place(int(is_bad.argmax()))}, column {name!r}: {rule}.{others}")


class _Followed(Unloaded):
    def __init__(self, model: Any, data: Data, is_kept: np.ndarray) -> None:
        follower = Follower(model, data)
        super().__init__(follower.as_input(follower.no_rows()).schema, is_kept)
        self._model, self._data = model, data

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        follower, start = Follower(self._model, self._data), 0
        for batch in follower.batches():
            table = follower.as_input(batch.columns).select(names)
            yield table.filter(self._is_kept[start : start + len(table)])
            start += len(table)


def read_labelled(model: Any, data: Data, target: str, weight: str | None, event: str = "", loads: bool = True) -> Rows:
    """Unless it `loads`, the model's columns stay in the files."""
    classes = getattr(model, "classes_", np.empty(0))
    has_words = classes.dtype.kind not in "biuf"
    extras = [Expected(target, CATEGORY, list(map(str, classes))) if has_words else Expected(target, NUMBER)]
    extras += [Expected(event, BOOLEAN)] * bool(event)
    follower = Follower(model, data, extras + [Expected(weight, NUMBER)] * bool(weight))
    if not (batches := [each if loads else each._replace(columns=[]) for each in follower.batches(whole=loads)]):
        raise DataProblem(f"{data.name} has a header, but no rows.")
    starts = np.cumsum([0, *(len(batch.extras[0]) for batch in batches)])

    def place(row: int) -> str:
        batch = batches[number := int(starts.searchsorted(row, "right")) - 1]
        return f"{batch.source.name}, {batch.source.place(batch.first_row + row - int(starts[number]))}"

    values, *weights = map(joined, zip(*(batch.extras for batch in batches), strict=True))
    events = weights.pop(0) if event else None
    is_kept = keep_rows(values, weights[0] if weights else None, (target, weight or ""), data, place)
    y = as_array(values.filter(is_kept))
    if events is not None:
        refuse_rows(np.asarray(events.is_null()) & is_kept, event, "the event needs a value in every row", place)
        y = with_events(y, events.filter(is_kept))
    if len(classes):
        is_new = np.zeros(len(is_kept), bool)
        is_new[is_kept] = ~np.isin(y, classes.astype(str) if has_words else classes)
        refuse_rows(is_new, target, f"the model knows only the classes {listed(classes)}", place)
    columns = [joined(parts).filter(is_kept) for parts in zip(*(batch.columns for batch in batches), strict=True)]
    X = follower.as_input(columns) if loads else _Followed(model, data, is_kept)
    return Rows(X, y, weights[0].filter(is_kept).to_numpy() if weights else None)
