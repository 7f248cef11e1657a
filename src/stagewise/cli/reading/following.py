"""Reading files for a fitted model. Its schema says what each column is, so one row is read like a million."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from stagewise.cli.problems import DataProblem, UsageProblem, counted, listed
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.column import NOUNS, Column, as_texts
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.habits import Habit, Memory
from stagewise.cli.reading.kinds import ARROW_TYPES, BOOLEAN, CATEGORY, EMPTY, NUMBER
from stagewise.cli.reading.label_column import KnownLabelColumn
from stagewise.cli.reading.learning import forgiven_kinds, make_column
from stagewise.cli.reading.names import suggest
from stagewise.cli.reading.numbers import split_number
from stagewise.cli.reading.source import Source


class Expected(NamedTuple):
    """A column that a command needs."""

    name: Hashable
    kind: str
    labels: Sequence[str] = ()
    refuses_unseen: bool = False
    is_group: bool = False  # which no prediction depends on


class Batch(NamedTuple):
    source: Source
    first_row: int  # in that source
    columns: list[Any]  # the model's
    extras: list[Any]
    kept: list[Any]  # as they were written


def with_memory(choices: Choices, memory: Memory) -> Choices:
    """The spellings of a gap that were given at `fit` still hold."""
    return replace(
        choices,
        missing=[*memory.missing, *(choices.missing or ())],
        not_missing=[*memory.not_missing, *(choices.not_missing or ())],
    )


def wanted_names(model: Any) -> list[str]:
    return [str(column.name) for column in model.schema_] if model.schema_.has_names else []


class Follower:
    def __init__(self, model: Any, data: Data, extras: Sequence[Expected] = (), kept: Sequence[int] = ()) -> None:
        """`extras` are read beside the model's columns. `kept` are positions in the first file."""
        self._schema, self._data, self._habits = model.schema_, data, Memory.of(model).habits
        self._expected = [*map(self._expect, self._schema), *extras]
        self._forgiven, first = forgiven_kinds(data), data.sources[0]
        self._kept = [
            [at if source is first else self._find_kept(source, first.names[at]) for at in kept]
            for source in data.sources
        ]
        self._columns = [self._match(source, extras) for source in data.sources]  # all are checked before any is read

    def _expect(self, column: Any) -> Expected:
        kind = column.kind
        if kind == CATEGORY and len(column.label_kinds) == 1 and column.label_kinds[0] in ARROW_TYPES:
            kind = column.label_kinds[0]  # numbers or dates that the model takes as labels
        if kind == NUMBER and self._habits.get(column.name, Habit()).kind == BOOLEAN:
            kind = BOOLEAN
        roles = [role for role, at in self._schema.roles if self._schema[at] is column]
        is_group = roles == ["group"]
        return Expected(column.name, kind, list(map(str, column.labels)), self._schema.refuses_unseen, is_group)

    @staticmethod
    def _find_kept(source: Source, name: str) -> int:
        if (position := source.header.find(name)) is None:
            raise DataProblem(f"--keep: {source.name} has no column {name!r}. {source.header.suggest(name)}")
        return position

    def _match(self, source: Source, extras: Sequence[Expected]) -> list[Column | None]:
        by_name = self._expected if self._schema.has_names else extras
        positions = [None if each.kind == EMPTY else source.header.find(str(each.name)) for each in by_name]
        if not self._schema.has_names:
            positions = [*self._by_position(source, positions), *positions]
        absent = [
            str(each.name)
            for each, position in zip(self._expected, positions, strict=True)
            if position is None and each.kind != EMPTY and not (each.is_group and not extras)
        ]
        if absent:
            others = [name for at, name in enumerate(source.names) if name and at not in positions]
            hint = f" {suggest(absent[0], others, 'Its other columns are')}" if others else ""
            raise DataProblem(
                f"{source.name} lacks {counted(len(absent), 'column')} that the model needs: {listed(absent)}.{hint}"
            )
        if len(taken := [at for at in positions if at is not None]) > len(set(taken)):
            shared = next(source.names[at] for at in taken if taken.count(at) > 1)
            raise DataProblem(
                f"{source.name}: column {shared!r} could be either of two that are needed. "
                "Give both, with their exact names."
            )
        return [
            None if position is None or each.kind == EMPTY else self._column(source, position, each)
            for each, position in zip(self._expected, positions, strict=True)
        ]

    def _by_position(self, source: Source, taken: Sequence[int | None]) -> list[int]:
        """For a model that was fitted on an array."""
        free = [at for at, name in enumerate(source.names) if name and at not in taken]
        names = [source.names[at] for at in free]
        is_numbered = names == list(map(str, range(len(names))))
        if (
            self._data.choices.header_line is None
            and source.has_lines
            and not is_numbered
            and all(map(split_number, names))
        ):
            raise DataProblem(
                f"{source.name} starts with numbers. Add --header-line 0 if it has no header, or --header-line 1."
            )
        if len(free) != len(self._schema):
            raise DataProblem(
                f"{source.name} has {counted(len(free), 'column')}, but the model was fitted on {len(self._schema)} "
                "without names, which are matched by position."
            )
        return free

    def _column(self, source: Source, position: int, expected: Expected) -> Column:
        earlier = self._habits.get(expected.name, Habit())
        if has_known_labels := expected.kind == CATEGORY and not expected.is_group:
            labels = KnownLabelColumn(self._data, source, position, CATEGORY, earlier)
            labels.labels, labels.refuses_unseen = expected.labels, expected.refuses_unseen
        column = labels if has_known_labels else make_column(self._data, source, position, expected.kind, earlier)
        for name, kind in self._forgiven.items():
            if source.header.matches(name) == [position]:
                if kind != (NUMBER if expected.kind == BOOLEAN else expected.kind):
                    raise UsageProblem(
                        f"--{NOUNS[kind]} names {name!r}, which is a {expected.kind} column of the model."
                    )
                column.forgives = True
        return column

    def batches(self, whole: bool = False) -> Iterator[Batch]:
        n_own = len(self._schema)
        for source, columns, kept in zip(self._data.sources, self._columns, self._kept, strict=True):
            present = list(filter(None, columns))
            positions = sorted({*kept, *(column.position for column in present)}) or [0]
            measures = {column.position for column in present if column.kind == NUMBER} - set(kept)
            n_rows = 0
            for table in filter(len, source.batches(positions, measures, whole)):
                cells, gaps = (
                    dict(zip(positions, table.columns, strict=True)),
                    pa.chunked_array([pa.nulls(len(table), pa.float64())]),
                )
                values = [column.read(cells[column.position]) if column else gaps for column in columns]
                as_written = [
                    cells[at] if len(self._kept) == 1 else as_texts(cells[at], source.names[at], source) for at in kept
                ]
                yield Batch(source, n_rows, values[:n_own], values[n_own:], as_written)
                n_rows += len(table)
            for column in present:
                column.finish()

    def no_rows(self) -> list[Any]:
        return [pa.chunked_array([], ARROW_TYPES[each.kind]) for each in self._expected[: len(self._schema)]]

    def as_input(self, columns: Sequence[Any]) -> Any:
        """The model's columns as its X."""
        names = [column.name for column in self._schema]
        is_mixed = [len(column.label_kinds) > 1 for column in self._schema]
        if not any(is_mixed) and (not self._schema.has_names or all(isinstance(name, str) for name in names)):
            return pa.table(list(columns), names=list(map(str, names)))
        # Arrow holds neither labels of several types, nor names that are not text.
        lists = [cells.to_pylist() for cells in columns]
        for position in filter(is_mixed.__getitem__, range(len(lists))):
            originals = {str(label): label for label in self._schema[position].labels}
            lists[position] = [originals.get(text, text) for text in lists[position]]
        return [
            dict(zip(names, row, strict=True)) if self._schema.has_names else row for row in zip(*lists, strict=True)
        ]
