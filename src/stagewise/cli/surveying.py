"""What `fit` finds out about a column, which is all that it keeps of one that is streamed."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cli.describing import describe_learned
from stagewise.cli.reading.column import Column
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.habits import Habit
from stagewise.cli.reading.kinds import CATEGORY, NUMBER
from stagewise.cli.reading.learning import Cells, Learned

_FEWEST_ROWS_FOR_AN_ID = 20
_CELLS_AT_ONCE = 1 << 24


class Seen(NamedTuple):
    name: str
    habit: Habit
    description: dict[str, Any]
    is_like_an_id: bool
    type: pa.DataType
    readers: dict[int, Column]


def look_at(column: Learned, role: str = "") -> Seen:
    is_like_an_id = not role and _looks_like_an_id(column)
    return Seen(
        column.name, column.habit, describe_learned(column, role), is_like_an_id, column.values.type, column.readers
    )


def read_feature(cells: Cells, name: str, labels: Collection[str]) -> Learned:
    column = cells.read(name, CATEGORY if name in labels else cells.kind(name))
    cells.release(name)
    return column


def survey(data: Data, names: Sequence[str], labels: Collection[str], n_rows: int) -> Iterator[Seen]:
    """Each is read whole and by the same code as in memory, but only a few columns at a time."""
    n_at_once = max(_CELLS_AT_ONCE // n_rows, 1)
    for first in range(0, len(names), n_at_once):
        cells = Cells(data, group := names[first : first + n_at_once], labels)
        yield from (look_at(read_feature(cells, name, labels)) for name in group)


def _looks_like_an_id(column: Learned) -> bool:
    head = column.values[:1000]
    if len(head) < _FEWEST_ROWS_FOR_AN_ID or head.null_count:
        return False
    if column.habit.kind == NUMBER:
        return bool((np.diff(head.to_numpy().astype(np.float64).clip(-1e300, 1e300)) == 1).all())
    return column.habit.kind == CATEGORY and sum(len(each.dictionary) for each in column.values.chunks) == len(
        column.values
    )
