"""What the user may say about how files are read. Each field is an option of every command that reads one."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from stagewise.cli.problems import UsageProblem

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def declared(default: Any, meaning: str, metavar: str | None = None, *other_names: str) -> Any:
    """A field that is also an option."""
    return field(default=default, metadata={"help": meaning, "metavar": metavar, "names": other_names})


@dataclass
class Choices:
    encoding: str | None = declared(None, "Of a text file, such as cp1251. Found: UTF-8, UTF-16, Windows-1252.", "NAME")
    delimiter: str | None = declared(None, "Between fields: a character, or tab. Found: , ; tab |", "CHAR")
    no_quotes: bool = declared(False, 'Read " as an ordinary character.')
    sheet: str | None = declared(None, "A workbook's sheet. By default, the first that has the columns.", "NAME")
    header_line: int | None = declared(None, "The line with the names. 0: none; the columns are 1, 2, ...", "N")
    skip_lines: str | None = declared(None, "Leave out these lines, such as 2,40-42.", "LINES")
    long_rows: Literal["skip", "cut", "names"] | None = declared(
        None, "For rows with too many fields. names: each starts with a row name, as R writes."
    )
    keep_footer: bool = declared(False, "Read totals and remarks below the table as rows.")
    decimal: Literal[".", ",", "point", "comma"] | None = declared(None, "The decimal mark, which settles 1,234.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = declared(None, "Settles 03/04/2025.")
    percent: Literal["fraction", "points"] | None = declared(None, "Whether 12% is the number 0.12 or 12.")
    missing: list[str] | None = declared(None, "One more spelling of a gap. Repeatable.", "WORD")
    not_missing: list[str] | None = declared(None, "A spelling that is not a gap, such as NA. Repeatable.", "WORD")
    number: list[str] | None = declared(None, "A column of numbers, in which any word is a gap. Repeatable.", "COL")
    date: list[str] | None = declared(None, "A column of dates, in which anything else is a gap. Repeatable.", "COL")

    def __post_init__(self) -> None:
        self.delimiter = _DELIMITERS.get(self.delimiter or "", self.delimiter)
        self.decimal = {"point": ".", "comma": ","}.get(self.decimal or "", self.decimal)  # type: ignore[assignment]
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageProblem(f"--delimiter takes one character, or the word tab, not {self.delimiter!r}.")
        if self.header_line is not None and self.header_line < 0:
            raise UsageProblem(f"--header-line takes a number from 0 up, not {self.header_line}.")
        if self.skip_lines is not None and not re.fullmatch(r"\d+(-\d+)?(, *\d+(-\d+)?)*", self.skip_lines):
            raise UsageProblem(f"--skip-lines takes lines such as 2,40-42, not {self.skip_lines!r}.")
        if self.encoding is not None:
            try:
                "x".encode(self.encoding)
            except (LookupError, ValueError):
                raise UsageProblem(f"--encoding {self.encoding} is not known. Try utf-8, utf-16 or cp1252.") from None
            self.encoding = codecs.lookup(self.encoding).name

    @cached_property
    def skipped(self) -> Sequence[range]:
        spans = [part.split("-") for part in self.skip_lines.split(",")] if self.skip_lines else []
        return [range(int(span[0]), int(span[-1]) + 1) for span in spans]

    def given(self, *names: str) -> list[str]:
        """Those of these options that the user gave, as they are typed."""
        values = {name: getattr(self, name) for name in names}
        return [
            "--" + name.replace("_", "-") for name, value in values.items() if value is not None and value is not False
        ]
