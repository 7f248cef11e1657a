"""Parquet and JSON Lines, which name their own columns. Names reach DuckDB only as text, never as SQL."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa

from stagewise.cli.problems import DataProblem
from stagewise.cli.reading.names import tidy
from stagewise.cli.reading.source import Desk, Source, fetch, literal, pass_on_interrupt, rows_at_once
from stagewise.data.names import is_stored_index


class _Queried(Source):
    _format: str

    def __init__(self, path: Path, name: str, desk: Desk) -> None:
        self.name, self.file, self._desk, self._path = name, path, desk, desk.path_literal(path)
        with self._explaining():
            self.names = self._read_names()

    def _read_names(self) -> list[str]:
        raise NotImplementedError

    def _select(self, columns: Sequence[int]) -> str:
        raise NotImplementedError

    def batches(self, columns: Sequence[int], measures: Collection[int], whole: bool) -> Iterator[pa.Table]:
        with self._explaining():
            yield from fetch(self._desk.query(self._select(columns)), None if whole else rows_at_once(len(columns)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            pass_on_interrupt(error)
            cause = re.sub(r"^[\w ]+ Error: | ?(in )?(file )?['\"]/[^'\"]*['\"],?", "", str(error).splitlines()[0])
            raise DataProblem(f"{self.name} cannot be read as {self._format}: {cause.strip(' .')}.") from None


class Parquet(_Queried):
    _format = "Parquet"

    def _read_names(self) -> list[str]:
        self._table = f"read_parquet({self._path}, hive_partitioning = false)"
        names = self._desk.query(f"SELECT * FROM {self._table}").columns
        return ["" if is_stored_index(name) else tidy(name) for name in names]

    def _select(self, columns: Sequence[int]) -> str:
        return f"SELECT {', '.join(f'#{at + 1} AS c{at}' for at in columns)} FROM {self._table}"

    @cached_property
    def n_rows(self) -> int:
        with self._explaining():
            return self._desk.query(f"SELECT count(*) FROM {self._table}").fetchall()[0][0]

    def batches_of(self, rows: range, columns: Sequence[int]) -> Iterator[pa.Table]:
        query = self._select(columns)
        if self.header.matches("file_row_number"):  # which hides DuckDB's, by which it would skip row groups
            query += f" LIMIT {len(rows)} OFFSET {rows.start}"
        elif len(rows) < self.n_rows:
            query += f" WHERE file_row_number >= {rows.start} AND file_row_number < {rows.stop}"
        with self._explaining():
            yield from fetch(self._desk.query(query), rows_at_once(len(columns)))


class JsonLines(_Queried):
    """Every value comes as text, so that DuckDB guesses no types. A key that a record lacks is a gap."""

    _format, options = "JSON Lines", ("encoding",)

    def __init__(self, path: Path, name: str, desk: Desk, is_array: bool) -> None:
        self._layout = "array" if is_array else "unstructured"
        super().__init__(path, name, desk)

    def _read_names(self) -> list[str]:
        self._table = f"read_json_objects({self._path}, format = '{self._layout}', hive_partitioning = false)"
        shapes = self._desk.query(
            "SELECT json_type(json), json_keys(json), min(number) AS first "
            f"FROM (SELECT json, row_number() OVER () AS number FROM {self._table}) GROUP BY ALL ORDER BY first"
        ).fetchall()
        for kind, _, number in shapes:
            if kind != "OBJECT":
                raise DataProblem(f"{self.name}, record {number}: each record must be an object, in braces.")
        self._keys = list(dict.fromkeys(key for _, keys, _ in shapes for key in keys))
        if not self._keys:
            raise DataProblem(f"{self.name} is empty.")
        return list(map(tidy, self._keys))

    def _select(self, columns: Sequence[int]) -> str:
        pointers = [literal("/" + self._keys[at].replace("~", "~0").replace("/", "~1")) for at in columns]
        cells = ", ".join(f"cells[{number}] AS c{at}" for number, at in enumerate(columns, 1))
        extracted = f"json_extract_string(json, [{', '.join(pointers)}])"
        return f"SELECT {cells} FROM (SELECT {extracted} AS cells FROM {self._table})"

    def place(self, row: int) -> str:
        return f"record {row + 1}"
