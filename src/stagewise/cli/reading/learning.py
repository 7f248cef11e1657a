"""Reading whole files without a model, so that each column's kind has to be worked out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.problems import DataProblem, UsageProblem, listed, option, shown
from stagewise.cli.reading.column import NOUNS, Column, as_texts
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.habits import Habit
from stagewise.cli.reading.kinds import (
    ARROW_TYPES,
    BOOLEAN,
    CATEGORY,
    DATETIME,
    EMPTY,
    NUMBER,
    declared_kind,
    find_kind,
)
from stagewise.cli.reading.label_column import LabelColumn
from stagewise.cli.reading.number_column import BooleanColumn, NumberColumn
from stagewise.cli.reading.source import Source
from stagewise.cli.reading.time_column import ClockColumn, DateColumn
from stagewise.cli.reading.words import Gaps

_READERS: dict[str, type[Column]] = {
    NUMBER: NumberColumn,
    EMPTY: NumberColumn,
    BOOLEAN: BooleanColumn,
    CATEGORY: LabelColumn,
    DATETIME: DateColumn,
}


def make_column(data: Data, source: Source, position: int, kind: str, earlier: Habit | None) -> Column:
    return _READERS.get(kind, ClockColumn)(data, source, position, kind, earlier)


def forgiven_kinds(data: Data) -> dict[str, str]:
    """The columns that --number and --date name."""
    names, choices = data.sources[0].names, data.choices
    numbers, dates = data.positions(choices.number, "--number"), data.positions(choices.date, "--date")
    if both := set(numbers) & set(dates):
        raise UsageProblem(f"--number and --date both name {listed(names[each] for each in both)}.")
    return {names[each]: NUMBER for each in numbers} | {names[each]: DATETIME for each in dates}


def joined(parts: Sequence[Any]) -> Any:
    """Chunked arrays as one. Where only some hold huge integers, all become floats."""
    kind = parts[0].type if len({part.type for part in parts}) == 1 else pa.float64()
    return pa.chunked_array([chunk for part in parts for chunk in part.cast(kind, safe=False).chunks], kind)


@dataclass
class Learned:
    """A column as it was read."""

    name: str
    values: Any
    habit: Habit
    gap_words: Collection[str]
    readers: dict[int, Column] = field(default_factory=dict)  # settled, by the number of their file


class Cells:
    """The named columns of all the files, in memory and still as they were written."""

    def __init__(self, data: Data, names: Sequence[str], as_text: Collection[str]) -> None:
        self._data, self._forgiven = data, forgiven_kinds(data)
        self._parts: dict[str, list[tuple[Source, int, Any]]] = {name: [] for name in names}
        self.n_rows, self._starts = 0, []
        self._numbers = {source: number for number, source in enumerate(data.sources)}
        for source in data.sources:
            positions = [_require(source, name, data.sources[0]) for name in names]
            measures = [at for name, at in zip(names, positions, strict=True) if name not in as_text]
            if tables := [table for table in source.batches(positions, measures, whole=True) if len(table)]:
                table = pa.concat_tables(tables)
                for name, position, cells in zip(names, positions, table.columns, strict=True):
                    self._parts[name].append((source, position, cells))
                self._starts.append((self.n_rows, source))
                self.n_rows += len(table)
        if not self.n_rows:
            raise DataProblem(f"{data.name} has a header, but no rows.")

    def place(self, row: int) -> str:
        start, source = next(each for each in reversed(self._starts) if each[0] <= row)
        return f"{source.name}, {source.place(row - start)}"

    def kind(self, name: str) -> str:
        if name in self._forgiven:
            return self._forgiven[name]
        parts = [(source, cells) for source, _, cells in self._parts[name] if cells.null_count < len(cells)]
        declared = {declared_kind(cells) for _, cells in parts} or {EMPTY}
        if len(declared) == 1 and (kind := declared.pop()):
            return kind
        verdict = find_kind(
            joined([as_texts(cells, name, source) for source, cells in parts]), Gaps(self._data.choices)
        )
        if verdict.doubt in (NUMBER, DATETIME):
            self._data.desk.note(
                f"{self._data.name}, column {name!r}: read as labels, because beside its {NOUNS[verdict.doubt]}s "
                f"it has values such as {shown(verdict.example)}. "
                f"{option(NOUNS[verdict.doubt], name)} reads those as gaps."
            )
        return verdict.kind

    def read(self, name: str, kind: str) -> Learned:
        if kind == EMPTY:
            return Learned(
                name, pa.chunked_array([pa.nulls(self.n_rows, ARROW_TYPES[kind])]), Habit(kind, n_gaps=self.n_rows), ()
            )
        columns, parts = [], []
        for source, position, cells in self._parts[name]:
            columns.append(column := make_column(self._data, source, position, kind, None))
            column.forgives = name in self._forgiven
            parts.append(column.read(cells))
            column.finish()
        values, habit = (
            joined(parts),
            max((each.habit for each in columns), key=lambda each: bool(each.decimal or each.order or each.unit)),
        )
        if len(units := {each.habit.unit for each in columns} - {""}) > 1:
            raise DataProblem(
                f"{self._data.name}: column {name!r} has different units in different files, {listed(sorted(units))}."
            )
        habit.n_gaps = pc.sum(values.is_null(nan_is_null=True)).as_py()
        if kind == NUMBER:
            habit.measure(values)
        readers = {self._numbers[each.source]: each.settled() for each in columns}
        return Learned(name, values, habit, sorted(set().union(*(each.gap_words for each in columns))), readers)

    def release(self, name: str) -> None:
        self._parts.pop(name, None)


def _require(source: Source, name: str, first: Source) -> int:
    if (position := source.header.find(name)) is None:
        raise DataProblem(
            f"{source.name} lacks the column {name!r}, which {first.name} has. {source.header.suggest(name)} "
            f"To do without it, add {option('ignore', name)}."
        )
    return position


def usable_names(data: Data, ignored: Collection[int]) -> list[str]:
    """Of the first file. Whatever else is left out is noted."""
    first = data.sources[0]
    for position, name in enumerate(first.names):
        if not name and any(row[position].strip() for row in first.head if position < len(row)):
            data.desk.note(f"{first.name}: column {position + 1} has no name, so it is left out.")
    for source in data.sources[1:]:
        if extra := [name for name in source.names if name and not first.header.matches(name)]:
            data.desk.note(f"{source.name}: left out {listed(extra)}, which {first.name} lacks.")
    return [name for position, name in enumerate(first.names) if name and position not in ignored]
