"""The files that one DATA argument stands for."""

import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from stagewise.cli.problems import DataProblem, UsageProblem
from stagewise.cli.reading.delimited import Delimited
from stagewise.cli.reading.files import MODEL_START, STANDARD_INPUT, as_plain_file, as_utf8, first_bytes, without_mark
from stagewise.cli.reading.records import JsonLines, Parquet
from stagewise.cli.reading.source import Desk, Source

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Data:
    """`wanted` are names that the header should have, which tell it from a title."""

    def __init__(self, paths: Sequence[str], wanted: Collection[str], desk: Desk) -> None:
        self.desk, self.choices = desk, desk.choices
        self.sources = [_open(path, wanted, desk) for path in paths]
        self.name = self.sources[0].name + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        applicable = {name for source in self.sources for name in source.options}
        if idle := self.choices.given(*sorted({*Delimited.options, "sheet"} - applicable)):
            raise UsageProblem(f"{' and '.join(idle)} would be ignored for the format of {self.name}.")

    def position(self, name: str, option: str) -> int:
        """In the first file, of a column that an option names."""
        first = self.sources[0]
        if (position := first.header.find(name)) is None:
            raise UsageProblem(f"{option}: {first.name} has no column {name!r}. {first.header.suggest(name)}")
        return position

    def positions(self, names: Sequence[str] | None, option: str) -> list[int]:
        """For a repeatable option, which also takes several names with commas between them."""
        header = self.sources[0].header
        parts = [part for name in names or () for part in ([name] if header.matches(name) else name.split(","))]
        return [position for part in parts for position in header.matches(part) or [self.position(part, option)]]

    def distinct_texts(self, source: Source, name: str) -> Iterator[list[str]]:
        """Of a column of one file, a batch at a time."""
        if (position := source.header.find(name)) is not None:
            for table in source.batches([position], (), whole=False):
                if pa.types.is_string(table[0].type):
                    yield table[0].unique().drop_null().to_pylist()


def _open(path: str, wanted: Collection[str], desk: Desk) -> Source:
    """The content tells the format, since a pipe has no suffix and an export often has the wrong one."""
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        file = as_plain_file(path, name, desk)
        start = first_bytes(file)
        if start.startswith(b"PAR1") and not start[4:5].isalnum() and start[4:5] not in b",;\t|_":
            return Parquet(file, name, desk)
        if start.startswith(_WORKBOOKS):
            from stagewise.cli.reading.workbook import Workbook

            return Workbook(file, name, wanted, desk)
        if start.startswith(MODEL_START):
            raise UsageProblem(f"{name} is a model, where a table is expected. The model comes before the data.")
        file = as_utf8(file, name, desk)
        if found := _JSON.match(first_bytes(file)):
            if found[1]:  # DuckDB refuses a byte-order mark in JSON
                file = without_mark(file, desk)
            return JsonLines(file, name, desk, is_array=bool(found[2]))
        return Delimited(file, name, wanted, desk)
    except OSError as error:
        raise DataProblem(f"{name} cannot be read: {error.strerror or error}.") from None
