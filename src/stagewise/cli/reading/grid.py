"""Finding the table in rows of text: its header under any title, and its rows above any footer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from stagewise.cli.problems import DataProblem, counted, shown
from stagewise.cli.reading.names import fold, tidy
from stagewise.cli.reading.numbers import is_unit, split_number
from stagewise.cli.reading.source import Desk, Source, rows_at_once

Row = tuple[int, list[str]]  # its first line, and its cells
ROWS_TO_SEARCH = 100
_HEAD_CELLS, _LONGEST_FOOTER = 20_000, 20
_ROWS_TO_KNOW_LABELS = 10
_STATISTIC = re.compile(r"(average|avg|mean|median|min(imum)?|max(imum)?|count|mittelwert|moyenne|promedio)[.:]?", re.I)
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt(summe|ergebnis)?|total général|totale?|totaal|i alt):?", re.I)


class Header(NamedTuple):
    line: int  # 0 if there is none
    cells: list[str]
    n_wanted: int  # of the columns that the command looks for


def is_empty(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def find_header(rows: Sequence[Row], wanted: Collection[str], line: int | None) -> Header | None:
    """The row with most of the wanted names. Where none has any, the first that is about as full as the table."""
    rows, folded = [row for row in rows if not is_empty(row[1])], set(map(fold, wanted))
    if line == 0 and rows:
        return Header(0, [str(number) for number in range(1, len(rows[0][1]) + 1)], 0)
    candidates = [Header(at, cells, len(folded & set(map(fold, cells)))) for at, cells in rows if line in (None, at)]
    if not candidates:
        return None
    if most := max(each.n_wanted for each in candidates):
        return max((each for each in candidates if each.n_wanted == most), key=lambda each: _count_words(each.cells))
    sizes = [sum(map(bool, map(str.strip, each.cells))) for each in candidates]
    usual = sorted(sizes)[len(sizes) * 3 // 4]
    return next(
        each for each, size in zip(candidates, sizes, strict=True) if size > 0.7 * usual or size > max(usual - 2, 1)
    )


def _count_words(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip() and not split_number(cell))


def _are_units(head: Sequence[Sequence[str]]) -> bool:
    """Whether the first row has nothing but units or dashes, each of them above numbers; or is a database's rule."""
    if len(head) < 2:
        return False
    filled = {position: cell.strip() for position, cell in enumerate(head[0]) if cell.strip()}
    if set(filled.values()) == {"-"} and len(filled) == len(head[0]):  # a row of gaps
        return False
    if set("".join(filled.values())) == {"-"} and max(map(len, filled.values())) > 3:  # too long for a gap
        return True
    return all(
        (cell == "-" or re.fullmatch(r"[(\[]\D.*[)\]]", cell) or is_unit(cell))
        and any(split_number(row[position]) for row in head[1:10] if position < len(row))
        for position, cell in filled.items()
    )


def _have_row_names(head: Sequence[Sequence[str]], n_names: int) -> bool:
    """Whether the rows are as R writes them: each starts with a name of its own, for which the header has no field."""
    are_one_longer = {len(cells) for cells in head} == {n_names + 1}
    return are_one_longer and len({cells[0] for cells in head}) == len(head)


class Grid(Source):
    """A source whose rows are lists of text. It reads slowly, and can name the line of anything amiss."""

    has_lines, _line_word = True, "line"

    def __init__(self, name: str, header: Header | None, desk: Desk) -> None:
        self.name, self._desk, line = name, desk, desk.choices.header_line
        if header is None:
            raise DataProblem(f"{name} has no names on --header-line {line}." if line else f"{name} is empty.")
        rows = list(islice(self._rows(), header.line + max(_HEAD_CELLS // len(header.cells), 20)))
        self._above = [row for row in rows if row[0] < header.line]
        self.head = [cells for at, cells in rows if at > header.line and not is_empty(cells)]
        self._may_have_row_names = _have_row_names(self.head, len(header.cells))
        if self._may_have_row_names and desk.choices.long_rows == "names":
            header, self._may_have_row_names = header._replace(cells=["", *header.cells]), False
        self._header, self.names = header, list(map(tidy, header.cells))
        self._n_named = max(position + 1 for position, each in enumerate(self.names) if each or not position)
        self._has_units = line is None and _are_units(self.head)
        self.head = self.head[self._has_units :]
        # Some programs end every row, but not the header, with a delimiter.
        lengths = Counter(len(cells) if is_empty(cells[len(self.names) :]) else 0 for cells in self.head)
        self._width = max([len(self.names), *(length for length, _ in lengths.most_common(1))])
        titles = [cells for _, cells in self._above if not is_empty(cells) and not cells[0].startswith("sep=")]
        if titles and line is None:
            desk.note(
                f"{name}: the header is taken to be {self._line_word} {header.line}, and what is above it is left out. "
                "--header-line overrides."
            )

    def _rows(self) -> Iterator[Row]:
        raise NotImplementedError

    def place(self, row: int) -> str:
        return f"{self._line_word} {next(islice(self._body(), row, None))[0]}"

    def batches(self, columns: Sequence[int], measures: Collection[int], whole: bool) -> Iterator[pa.Table]:
        return self._batches_from(0, columns)

    def _batches_from(self, first: int, columns: Sequence[int]) -> Iterator[pa.Table]:
        rows = islice(self._body(), first, None)
        while batch := [cells for _, cells in islice(rows, rows_at_once(self._width) // 4)]:
            arrays = [pa.array([cells[position] for cells in batch], pa.string()) for position in columns]
            yield pa.table(arrays, names=list(map(str, columns)))

    def _body(self) -> Iterator[Row]:
        """The rows of data, each at least as long as the header."""
        events: dict[str, list[int]] = defaultdict(lambda: [0, 0])  # how often, and the first line

        def record(event: str, line: int) -> None:
            count, first = events[event]
            events[event] = [count + 1, first or line]

        for line, cells in self._without_footer(self._filled_rows(record)):
            if len(cells) > self._width:
                if (cure := self._desk.choices.long_rows) not in ("skip", "cut"):
                    raise self._too_many_fields(line, cells)
                record(f"{'left out' if cure == 'skip' else 'cut'} {{}} with too many fields", line)
                if cure == "skip":
                    continue
            elif len(cells) < len(self.names):
                if len(cells) < self._n_named:
                    record("filled {} that had too few fields with gaps", line)
                cells += [""] * (len(self.names) - len(cells))
            yield line, cells
        for event, (count, line) in events.items():
            where = f"{'at' if count == 1 else 'the first at'} {self._line_word} {line}"
            self._desk.note(f"{self.name}: {event.format(counted(count, 'row'))}, {where}.")

    def _filled_rows(self, record: Callable[[str, int], None]) -> Iterator[tuple[Row, bool]]:
        """Each with whether an empty row came before it."""
        skipped, follows_gap, awaits_units = self._desk.choices.skipped, False, self._has_units
        for line, cells in self._rows():
            if line <= self._header.line:
                continue
            if skipped and any(line in span for span in skipped):
                record("left out {} for --skip-lines", line)
                awaits_units = False
            elif is_empty(cells) and (self._width > 1 or cells != [""]):  # a lone "" is how a gap is written
                follows_gap = True
                if len(cells) > 1:
                    record("left out {} with nothing in any column", line)
            elif awaits_units:
                record(f"left out {{}} of units or dashes (--header-line {self._header.line} keeps it)", line)
                awaits_units = False
            elif self._repeats_header(cells):
                record("left out {} that repeated the header", line)
            else:
                yield (line, cells), follows_gap
                follows_gap = False

    def _repeats_header(self, cells: list[str]) -> bool:
        if not self._header.line or self._n_named < 2 or tidy(cells[0]) != self.names[0]:
            return False
        return list(map(tidy, cells[: self._n_named])) == self.names[: self._n_named]

    def _without_footer(self, rows: Iterable[tuple[Row, bool]]) -> Iterator[Row]:
        waiting: list[Row] = []  # a footer, unless data follows
        for number, (row, follows_gap) in enumerate(rows):
            if number and len(waiting) < _LONGEST_FOOTER and self._may_be_footer(row[1], follows_gap or bool(waiting)):
                waiting.append(row)
                continue
            if waiting:
                yield from waiting
                waiting.clear()
            yield row
        for line, cells in waiting:
            self._desk.note(
                f"{self.name}, {self._line_word} {line}: left out {shown(next(filter(str.strip, cells)).strip())} "
                "as a footer. --keep-footer reads it as a row."
            )

    def _may_be_footer(self, cells: list[str], is_apart: bool) -> bool:
        """A row of totals, or a lone remark."""
        first = next(filter(str.strip, cells), "").strip()
        if self._desk.choices.keep_footer or self._n_named < 2:
            return False
        if _TOTAL.fullmatch(first):
            return _count_words(cells) == 1
        if _STATISTIC.fullmatch(first) and _count_words(cells) == 1 and self._is_no_label(cells, is_apart):
            return True
        is_lone = len(cells) == 1 or (is_apart and self._n_named > 2 and is_empty(cells[1:]))
        return is_lone and not split_number(first)

    def _is_no_label(self, cells: list[str], is_apart: bool) -> bool:
        """Whether the row's first word is out of place in its column. "Average" may also be a rating."""
        position = next(at for at, cell in enumerate(cells) if cell.strip())
        above = [fold(row[position]) for row in self.head if position < len(row) and row[: len(cells)] != cells]
        if fold(cells[position]) in above:
            return False
        return is_apart or len(above) >= _ROWS_TO_KNOW_LABELS or not _count_words(above)

    def _too_many_fields(self, line: int, cells: list[str]) -> DataProblem:
        fault = f"{self.name}, line {line}: the row has {len(cells)} fields, but the header has {len(self.names)}."
        if self._may_have_row_names:
            return DataProblem(
                f"{fault} If every row starts with its name, as R writes them, add --long-rows names to leave those "
                f"out. Otherwise add the missing name to the header, or put quotes around values that hold "
                f"{self.delimiter!r}."
            )
        return DataProblem(
            f"{fault} A value that holds {self.delimiter!r} must be in quotes. Correct it, or add --long-rows skip "
            "to leave such rows out, or --long-rows cut to drop their last fields. If the delimiter is wrong, give "
            "--delimiter."
        )
