"""A sheet of a workbook, as rows of text."""

import datetime as dt
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from stagewise.cli.problems import DataProblem, UsageProblem, listed
from stagewise.cli.reading.grid import ROWS_TO_SEARCH, Grid, Row, find_header
from stagewise.cli.reading.names import Names, suggest
from stagewise.cli.reading.source import Desk


class Workbook(Grid):
    options, _line_word = ("sheet", "header_line", "skip_lines", "keep_footer"), "row"

    def __init__(self, path: Path, name: str, wanted: Collection[str], desk: Desk) -> None:
        line, best = desk.choices.header_line, None
        try:
            with open(path, "rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            titles = _candidates(book, name, desk.choices.sheet)
            for title in titles:
                self._sheet = sheet = book.get_sheet_by_name(title)
                header = find_header(list(islice(self._rows(), ROWS_TO_SEARCH + (line or 0))), wanted, line)
                if header and (best is None or header.n_wanted > best[0].n_wanted):
                    best = header, sheet
                if header and header.n_wanted == len(wanted):
                    break
        except CalamineError as error:
            advice = "If it is a zip archive, unpack it first."
            raise DataProblem(f"{name} cannot be read as a workbook: {error}. {advice}") from None
        if best:
            self._sheet = best[1]
            if len(titles) > 1:
                desk.note(f"{name}: reading the sheet {best[1].name!r}, of {listed(titles)}. --sheet picks another.")
        super().__init__(name, best[0] if best else None, desk)
        self.head = ()  # numbers that were typed as text say nothing about those that were not

    def _rows(self) -> Iterator[Row]:
        if self._sheet.start is not None:
            for line, cells in enumerate(self._sheet.iter_rows(), 1):
                yield line, list(map(_as_text, cells))


def _candidates(book: CalamineWorkbook, name: str, chosen: str | None) -> list[str]:
    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if chosen is None:
        return [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    titles = [each.name for each in sheets]
    if found := Names(titles, name).matches(chosen):
        return [titles[found[0]]]
    raise UsageProblem(f"{name} has no sheet {chosen!r}. {suggest(chosen, titles, 'Its sheets are')}")


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return f"{text}0" if text[-4:-3] == "." else text  # no option may take 1.2340 for a thousand
    if isinstance(cell, dt.timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell) if isinstance(cell, int | dt.date | dt.time) else "#N/A"
