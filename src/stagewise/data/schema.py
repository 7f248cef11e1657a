"""The schema: what `fit` learns about the columns, and how every later table is matched to them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import call
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.column import ColumnSchema, learn_plain_column, may_have_ties
from stagewise.data.matching import Matcher
from stagewise.data.names import check_names, choose_categories, find_position, is_integer, positions_of, show
from stagewise.data.parts import Parts, without_stored_index
from stagewise.data.raw import Dense
from stagewise.data.readers import LabelReader, NumberReader, learn_and_read, make_reader
from stagewise.data.roles import ROLES, check_roles, read_role, roles_from_dict
from stagewise.data.schema_format import column_from_dict, column_to_dict, require
from stagewise.data.sources import Source, open_source
from stagewise.data.sparse import SparseSource
from stagewise.data.spread_table import SpreadTable
from stagewise.data.table import MISSING, TABLE_DTYPES, Table
from stagewise.data.witnesses import learn_columns
from stagewise.runtime.arrays import log_of
from stagewise.runtime.lazy import cached_property

__all__ = ["ColumnSchema", "Schema", "count_rows", "learn_schema"]

_FEW_ROWS = 32  # up to here a call for each cell is quicker than NumPy's calls for each column
_SHOWN_COLUMNS = 60


@dataclass(frozen=True, repr=False)
class Schema:
    """The columns that a model was fitted on. Iterate over it, or index it by name or position."""

    columns: tuple[ColumnSchema, ...]
    has_names: bool
    refuses_unseen: bool = False
    roles: tuple[tuple[str, int], ...] = ()  # each with its column's position; see `stagewise.data.roles`

    def read(self, X: Any, owner: str = "the model") -> Table:
        """Return X as a table of these columns. `owner` names the model in errors."""
        if type(X) is np.ndarray:
            if X.shape[1:] == self._plain_row_shape and X.dtype in TABLE_DTYPES and X.flags.aligned:
                return Table(len(X), X)
        elif type(X) is list and 0 < len(X) <= _FEW_ROWS and self.has_names:
            # Subclasses go the long way, since a defaultdict would invent the keys that it lacks.
            rows = [map(record.__getitem__, self._names) for record in X if type(record) is dict]
            if len(rows) == len(X) and (table := self._read_cells(rows)):
                return table
        return self._read_source(open_source(X), owner)

    def read_rows(self, X: Any, rows: np.ndarray | None, owner: str) -> Table:
        """Like `read`, for the rows with these numbers, or all. The others cannot even cause an error."""
        if isinstance(X, Parts):
            positions = self._match(X, owner) or range(len(self))
            return SpreadTable(X.n_rows if rows is None else len(rows), X, self._read_part, positions, rows)
        if rows is None:
            return self.read(X, owner)
        source = open_source(X)
        if isinstance(source, SparseSource):
            return self._read_source(source.take(rows), owner)
        return self._read_part(source, rows, None, owner)

    def _read_part(
        self, source: Source, rows: np.ndarray | None, columns: Sequence[int] | None, owner: str = "the model"
    ) -> Table:
        """These rows and columns, or all."""
        positions, values = self._match(source, owner) or range(len(self)), []
        for index in range(len(self)) if columns is None else columns:
            raw = source.column(positions[index])
            values.append(self._readers[index].read(raw if rows is None else raw.take(rows)))
        return Table(source.n_rows if rows is None else len(rows), values)

    def position(self, name_or_position: Any, parameter: str) -> int:
        """Return the position of a column that `parameter` refers to. An integer is always a position."""
        return find_position(name_or_position, self._positions, self.has_names, parameter)

    def with_roles(self, parameters: dict[str, Any]) -> Schema:
        """Return the schema with the roles that these parameters, such as `offset_column`, give to its columns."""
        keys = {role: parameters.get(f"{role}_column") for role in ROLES}
        roles = tuple((role, self.position(key, f"{role}_column")) for role, key in keys.items() if key is not None)
        check_roles(roles, self.columns)
        return self if roles == self.roles else replace(self, roles=roles)

    def role_values(self, role: str, table: Table) -> np.ndarray | None:
        """Return the column that has this role, or None if none has."""
        position = dict(self.roles).get(role)
        return None if position is None else read_role(role, self.columns[position], table.column(position))

    @property
    def has_offsets(self) -> bool:
        """Whether some column adds to a row's raw score."""
        return any(role in ("offset", "exposure") for role, _ in self.roles)

    def offsets_by_column(self, table: Table) -> dict[int, np.ndarray]:
        """Return what each role column adds to the raw scores: the offset, and the logarithm of the exposure."""
        return {
            position: log_of(values) if role == "exposure" else values
            for role, position in self.roles
            if role in ("offset", "exposure")
            for values in [read_role(role, self.columns[position], table.column(position))]
        }

    def offsets(self, table: Table) -> np.ndarray | None:
        """Return what the role columns add to each row's raw score, or None if they add nothing."""
        parts = list(self.offsets_by_column(table).values())
        return sum(parts[1:], parts[0]) if parts else None

    def read_groups(self, X: Any, rows: np.ndarray | None, owner: str) -> np.ndarray:
        """Return a number for the group of each of these rows. Unlike `read`, it tells unseen labels apart."""
        source, position = open_source(X), dict(self.roles)["group"]
        column = self.columns[position]
        if isinstance(source, SparseSource):
            values = source.take(rows).read({}).column(position)
        else:
            raw = source.column((self._match(source, owner) or range(len(self)))[position])
            column, values = learn_and_read(column.name, raw if rows is None else raw.take(rows), False, False)
        return read_role("group", column, np.where(values == MISSING, np.nan, values) if column.is_category else values)

    @property
    def features(self) -> list[int]:
        """The positions of the columns that may be learned from."""
        barred = {position for role, position in self.roles if not ROLES[role].is_feature}
        return [position for position in range(len(self)) if position not in barred]

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as JSON-safe values."""
        columns = list(map(column_to_dict, self.columns))
        roles = {"roles": dict(self.roles)} if self.roles else {}
        return {"columns": columns, "has_names": self.has_names, "refuses_unseen": self.refuses_unseen} | roles

    @classmethod
    def from_dict(cls, d: Any) -> Schema:
        """Undo `to_dict`, or raise ValueError."""
        expected = {"columns": list, "has_names": bool, "refuses_unseen": bool}
        expected |= {"roles": dict} if isinstance(d, dict) and "roles" in d else {}
        require(isinstance(d, dict) and {key: type(d[key]) for key in d} == expected, "its fields")
        require(0 < len(d["columns"]) <= limits.MAX_COLUMNS, "the number of columns")
        columns = tuple(map(column_from_dict, d["columns"]))
        schema = cls(columns, d["has_names"], d["refuses_unseen"], roles_from_dict(d.get("roles", {}), columns))
        are_positions = schema._names == list(range(len(schema)))
        require(len(schema._positions) == len(schema) and (schema.has_names or are_positions), "the names")
        return schema

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[ColumnSchema]:
        return iter(self.columns)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def __getitem__(self, key: Any) -> ColumnSchema:
        return self.columns[key if is_integer(key) else self._positions[key]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.has_names, self.refuses_unseen, self.roles)  # without the cached readers

    def __repr__(self) -> str:
        rows = [("column", "kind", "labels")] + [
            (str(each.name), kind, f"{len(each.labels):,}: {show(each.labels)}" if each.labels else "")
            for position, each in enumerate(self.columns[:_SHOWN_COLUMNS])
            for kind in [each.kind + "".join(f" ({role})" for role, at in self.roles if at == position)]
        ]
        width = max(len(name) for name, _, _ in rows)
        lines = [f"{name:{width}}  {kind:8}  {labels}".rstrip() for name, kind, labels in rows]
        if len(self) > _SHOWN_COLUMNS:
            lines.append(f"... and {len(self) - _SHOWN_COLUMNS:,} more columns")
        return "\n".join(lines)

    @cached_property
    def _names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return positions_of(self._names)

    @cached_property
    def _match(self) -> Matcher:
        return Matcher(self._names, self.has_names, self.roles)

    @cached_property
    def _readers(self) -> list[LabelReader | NumberReader]:
        return [make_reader(column, self.refuses_unseen) for column in self.columns]

    @cached_property
    def _changing_readers(self) -> dict[int, Callable[[Any], np.ndarray]]:
        return {index: reader.read for index, reader in enumerate(self._readers) if not reader.keeps_numbers}

    @cached_property
    def _cell_readers(self) -> list[Callable[[Any], float]]:
        return [reader.read_cell for reader in self._readers]

    @cached_property
    def _plain_row_shape(self) -> tuple[int] | None:
        """The shape of one row, if an array of numbers is a table as it stands."""
        return (len(self),) if all(reader.keeps_numbers for reader in self._readers) else None

    def _read_source(self, source: Source, owner: str) -> Table:
        if source.n_rows == source.n_columns == 0:  # an empty list of records has no names to check
            return Table(0, np.empty((0, len(self))))
        order = self._match(source, owner)
        if isinstance(source, SparseSource):
            return source.read(self._changing_readers)
        if order is None and self._plain_row_shape and (block := source.block()) is not None:
            return Table(source.n_rows, block)
        if 0 < source.n_rows <= _FEW_ROWS and (rows := source.python_rows()):
            cells = rows if order is None else [map(row.__getitem__, order) for row in rows]
            if table := self._read_cells(cells):
                return table
        pairs = zip(self._readers, order or range(len(self)), strict=True)
        return Table(source.n_rows, [reader.read(source.column(index)) for reader, index in pairs])

    def _read_cells(self, rows: Sequence[Iterable[Any]]) -> Table | None:
        """Read a few rows of Python values. None leaves them to the column readers, which name the fault."""
        cells: list[float] = []
        try:
            for row in rows:
                cells += map(call, self._cell_readers, row)
            return Table(len(rows), np.array(cells, np.float64).reshape(len(rows), -1))
        except (KeyError, TypeError, OverflowError):
            return None


def count_rows(X: Any) -> int:
    """Return the number of rows of X without converting it."""
    return len(X) if isinstance(X, list | tuple) else open_source(X).n_rows


def learn_schema(
    X: Any,
    *,
    categorical_features: Any = "auto",
    handle_unknown: str = "auto",
    rows: np.ndarray | None = None,
) -> tuple[Schema, Table]:
    """Learn the schema of X and read X under it. Only the row numbers in `rows`, if given, play a part."""
    if not isinstance(handle_unknown, str) or handle_unknown not in ("auto", "ignore", "error"):
        raise ValueError(f'handle_unknown must be "auto", "ignore" or "error", not {handle_unknown!r}.')
    source = without_stored_index(open_source(X))
    n_rows = source.n_rows if rows is None else len(rows)
    _check_shape(n_rows, source.n_columns)
    has_names = source.names is not None
    names = check_names(source.names) if source.names is not None else range(source.n_columns)
    categories = choose_categories(categorical_features, names, has_names)
    refuses_unseen = handle_unknown == "error"

    if isinstance(source, Parts):
        schema = Schema(learn_columns(source, names, categories, rows), has_names, refuses_unseen)
        return schema, schema.read_rows(source, rows, "the model")
    if isinstance(source, SparseSource):
        source = source.take(rows)
        schema = Schema(source.learn(categories), has_names, refuses_unseen)
        return schema, source.read(schema._changing_readers)
    if not categories and (block := source.block()) is not None:
        block = block if rows is None else block[rows]
        if not may_have_ties(Dense(block)):  # one pass, where each column of a C array would take its own
            columns = tuple(learn_plain_column(name, Dense(each)) for name, each in zip(names, block.T, strict=True))
            return Schema(columns, has_names, refuses_unseen), Table(n_rows, block)

    def learn(index: int) -> tuple[ColumnSchema, np.ndarray]:
        raw = source.column(index) if rows is None else source.column(index).take(rows)
        return learn_and_read(names[index], raw, index in categories, refuses_unseen)

    columns, values = zip(*map(learn, range(len(names))), strict=True)
    return Schema(columns, has_names, refuses_unseen), Table(n_rows, list(values))


def _check_shape(n_rows: int, n_columns: int) -> None:
    if not n_rows or not n_columns:
        raise ValueError(
            f"X is empty: found 0 {'feature' if n_rows else 'sample'}(s) (shape=({n_rows}, {n_columns})) "
            "while a minimum of 1 is required."
        )
    limits.refuse_above(limits.MAX_COLUMNS, n_columns, "X", "columns", "Select fewer.")
