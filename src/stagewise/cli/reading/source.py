"""One file's cells, whatever its format; and what the files of one command share."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from stagewise.cli.problems import say
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.names import Names

_CELLS_AT_ONCE, _MOST_ROWS_AT_ONCE = 1 << 21, 1 << 16
_PLAIN_PATH = re.compile(r"[\w/ .:()+-]+", re.ASCII)


class Desk:
    """The user's choices, a scratch folder, a database, and the notes that have been given."""

    def __init__(self, choices: Choices, n_threads: int | None = None, tell: Callable[[str], None] = say) -> None:
        self.choices, self.n_threads, self._tell, self._said = choices, n_threads, tell, set[str]()

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="stagewise-", ignore_cleanup_errors=True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if "_database" in vars(self):
            self._database.close()
        self._scratch.cleanup()
        if isinstance(error, RuntimeError | duckdb.Error):
            pass_on_interrupt(error)

    def note(self, text: str) -> None:
        """Once, though a file may be read twice."""
        if text not in self._said:
            self._said.add(text)
            self._tell(f"Note: {text}")

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.name), "table")

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        settings |= {"temp_directory": self._scratch.name} | ({"threads": self.n_threads} if self.n_threads else {})
        settings |= {"enable_external_file_cache": False}  # which would keep in memory the files that are streamed
        return duckdb.connect(config=settings)

    def query(self, sql: str) -> duckdb.DuckDBPyRelation:
        """On a cursor of its own, since one query may run while another is half read."""
        cursor = self._database.cursor()
        cursor.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '16MB'")
        cursor.execute("SET disable_parquet_prefetching = true")  # which holds whole row groups, and is no faster
        return cursor.sql(sql)

    def path_literal(self, path: Path) -> str:
        """DuckDB takes some paths for patterns or addresses, so it sees an unusual one only through a link."""
        path = path.absolute()
        if not _PLAIN_PATH.fullmatch(path.as_posix()):
            original, path = path, self.new_path()
            try:
                os.symlink(original, path)
            except OSError:
                shutil.copyfile(original, path)
        return literal(glob.escape(path.as_posix()))


def pass_on_interrupt(error: BaseException) -> None:
    """DuckDB turns Ctrl-C into an error of its own."""
    if re.match(r"query interrupted|interrupt error", str(error), re.IGNORECASE):
        raise KeyboardInterrupt from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def rows_at_once(width: int) -> int:
    return min(max(_CELLS_AT_ONCE // max(width, 1), 256), _MOST_ROWS_AT_ONCE)


def fetch(relation: duckdb.DuckDBPyRelation, n_rows: int | None) -> Iterator[pa.Table]:
    """In batches of about so many rows, or all at once."""
    if n_rows is None:
        yield relation.to_arrow_table()
    else:
        for batch in relation.to_arrow_reader(n_rows):
            yield pa.Table.from_batches([batch])


class Source:
    """A file with a header. It can be read any number of times."""

    name: str  # in messages
    names: list[str]  # "" for a column without one
    head: Sequence[Sequence[str]] = ()  # the first rows as text, if one program wrote them all in one convention
    delimiter = ""
    has_lines = False  # whether --skip-lines applies
    options: Collection[str] = ()  # those of `Choices` about layout that apply to it

    @cached_property
    def header(self) -> Names:
        return Names(self.names, self.name)

    def batches(self, columns: Sequence[int], measures: Collection[int], whole: bool) -> Iterator[pa.Table]:
        """These columns as text, or in the types that the file declares. `measures` may come as floats.

        `whole` says that the caller keeps all the rows, so that batches need not be small.
        """
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where the row with this number, from 0, is to be found."""
        return f"row {row + 1}"
