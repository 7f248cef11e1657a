"""CSV and its kin. DuckDB reads a file for as long as it is regular, and `Grid` takes over where it is not."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.problems import DataProblem
from stagewise.cli.reading.grid import ROWS_TO_SEARCH, Grid, Header, Row, find_header, is_empty
from stagewise.cli.reading.source import Desk, fetch, literal, pass_on_interrupt, rows_at_once

_DELIMITERS = ",;\t|"
_NEVER_WRITTEN = "\x02" * 41
_LONGEST_FIELD, _EDGE_BYTES, _BUFFER_BYTES = 1 << 24, 1 << 16, 1 << 22
_PLAIN = re.compile(r"(-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?)?")
_SURE_POINT = re.compile(r"-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))")


class _Irregular(Exception):
    """DuckDB has let through a row that needs a closer look."""


class Delimited(Grid):
    options = ("encoding", "delimiter", "no_quotes", "header_line", "skip_lines", "long_rows", "keep_footer")

    def __init__(self, path: Path, name: str, wanted: Collection[str], desk: Desk) -> None:
        csv.field_size_limit(_LONGEST_FIELD)
        self._path, self._desk, self.name = path, desk, name
        with self._open() as file:
            declared = re.fullmatch(r'"?sep=(.)"?\s*', file.readline(20))
        candidates = desk.choices.delimiter or (declared[1] if declared else _DELIMITERS)
        tries = [(*self._try_delimiter(each, wanted, bool(declared)), each) for each in candidates]
        _, header, self.delimiter = max(tries, key=lambda each: each[0])
        super().__init__(name, header, desk)

    def _open(self) -> Any:
        return open(self._path, encoding="utf-8-sig")

    def _split(self, lines: Any, delimiter: str, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_NONE if self._desk.choices.no_quotes else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting, strict=strict)

    def _try_delimiter(self, delimiter: str, wanted: Collection[str], is_declared: bool) -> tuple[Any, Header | None]:
        """How well it parts the first rows, and the header that it gives."""
        rows: list[Row] = []
        with self._open() as file, suppress(csv.Error):
            reader, line = self._split(file, delimiter), 1
            for cells in islice(reader, ROWS_TO_SEARCH + (self._desk.choices.header_line or 0)):
                rows.append((line, cells))
                line = reader.line_num + 1
        if (header := find_header(rows[is_declared:], wanted, self._desk.choices.header_line)) is None:
            return (), None
        width = len(header.cells)
        n_agreeing = sum(len(cells) >= width and is_empty(cells[width:]) for line, cells in rows if line > header.line)
        return (header.n_wanted, width > 1, n_agreeing, width), header

    def _rows(self) -> Iterator[Row]:
        taken: list[str] = []

        def lines() -> Iterator[str]:
            for text in file:
                taken.append(text)
                yield text

        with self._open() as file:
            line = 1
            try:
                for cells in self._split(lines(), self.delimiter):
                    if len(taken) > 1 or (cells and cells[-1].endswith("\n")):
                        # The lenient reader would let a stray quote swallow the rows below it.
                        next(self._split(taken, self.delimiter, strict=True))
                    yield line, cells
                    line += len(taken)
                    taken.clear()
            except csv.Error:
                raise DataProblem(
                    f"{self.name}, line {line}: a quote opens and is not closed at the end of its field. "
                    "Correct it, or add --no-quotes if quotes have no meaning in this file."
                ) from None

    def batches(self, columns: Sequence[int], measures: Collection[int], whole: bool) -> Iterator[pa.Table]:
        n_done, floats = 0, {each for each in measures if self._holds_plain_decimals(each)}
        for as_floats in ([floats, set()] if floats else [floats]) if self._looks_regular() else []:
            try:
                n_read = 0
                for table in self._query(columns, as_floats, whole):
                    n_read += len(table)
                    if n_read > n_done:
                        yield table.slice(len(table) - (n_read - n_done))
                        n_done = n_read
                return
            except (duckdb.Error, OSError, pa.ArrowException, _Irregular) as error:
                pass_on_interrupt(error)
                if "Conversion Error" not in str(error):  # Arrow's reader passes on the text, but not the class
                    break
        yield from self._batches_from(n_done, columns)

    def _holds_plain_decimals(self, position: int) -> bool:
        """Whether the head shows that the column is no code, and that its points do not mark thousands."""
        cells = [row[position] for row in self.head if position < len(row)]
        is_plain = self._desk.choices.decimal != "," and all(map(_PLAIN.fullmatch, cells))
        return is_plain and any(map(_SURE_POINT.fullmatch, cells))

    def _looks_regular(self) -> bool:
        """Whether DuckDB would read its start and its end as `Grid` does."""
        with open(self._path, "rb") as file:
            start = file.read(_EDGE_BYTES).decode(errors="ignore")
            file.seek(max(file.seek(0, 2) - _EDGE_BYTES, 0))
            end = file.read().decode(errors="ignore").splitlines()
        rows = (cells for line in reversed(end) for cells in self._split([line], self.delimiter))
        last: list[str] = next(filterfalse(is_empty, rows), [])
        return not (
            self._desk.choices.skipped
            or self._has_units
            or self._width < 2
            or self.delimiter == " "
            or re.search(rf'{re.escape(self.delimiter)} +"', start)
            or any('"' in cell or "\n" in cell for _, cells in self._above for cell in cells)
            or any("\n" in cell for cell in self._header.cells)
            or self._may_be_footer(last, is_apart=True)
        )

    def _query(self, columns: Sequence[int], as_floats: Collection[int], whole: bool) -> Iterator[pa.Table]:
        # DuckDB forgives extra fields that are empty, though they may mean that values have moved along. So rows are
        # padded with nulls instead: in one of the right length, the last field is not null and a spare one is.
        last, spare = self._width - 1, self._width
        types = {f"c{at}": "VARCHAR" for at in range(spare + 1)}
        selected = [f"nullif(c{at}, ''){'::DOUBLE' * (at in as_floats)}" for at in columns]
        quote = literal("" if self._desk.choices.no_quotes else '"')
        relation = self._desk.query(
            f"SELECT {', '.join(selected)}, c{last} IS NULL OR c{spare} IS NOT NULL "
            f"FROM read_csv({self._desk.path_literal(self._path)}, columns = {types}, auto_detect = false, "
            f"header = false, skip = {self._header.line}, delim = {literal(self.delimiter)}, quote = {quote}, "
            f"escape = {quote}, null_padding = true, nullstr = '{_NEVER_WRITTEN}', strict_mode = true, "
            f"compression = 'none', hive_partitioning = false, buffer_size = {_BUFFER_BYTES})"
        )
        for table in fetch(relation, None if whole else rows_at_once(len(columns))):
            *cells, is_ragged = table.columns
            if pc.any(is_ragged).as_py() or _has_empty_row(cells) or self._may_repeat_header(cells[0], columns[0]):
                raise _Irregular
            yield pa.table(cells, names=list(map(str, columns)))

    def _may_repeat_header(self, cells: Any, position: int) -> bool:
        if not pa.types.is_string(cells.type) or not self._header.line:
            return False
        return bool(pc.any(pc.equal(pc.utf8_trim(cells, " \ufeff"), self.names[position])).as_py())


def _has_empty_row(columns: Sequence[Any]) -> bool:
    is_empty_so_far = True
    for cells in sorted(columns, key=lambda each: (pa.types.is_string(each.type), each.null_count)):
        is_blank = cells.is_null()
        if pa.types.is_string(cells.type):
            is_blank = pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)
        is_empty_so_far = pc.and_(is_blank, is_empty_so_far)
        if not pc.any(is_empty_so_far).as_py():
            return False
    return True
