"""One column of one file, read a batch at a time as a given kind. What one batch settles holds for the rest."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.problems import DataProblem, counted, option, shown
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.habits import Habit
from stagewise.cli.reading.kinds import ARROW_TYPES, DATETIME, DURATION, NUMBER, TIME, declared_kind
from stagewise.cli.reading.names import tidy
from stagewise.cli.reading.source import Source
from stagewise.cli.reading.words import Gaps

NOUNS = {NUMBER: "number", DATETIME: "date", TIME: "time of day", DURATION: "duration"}
Both = Callable[[str], tuple[Any, Any]]  # a text's value under each of two conventions, or None


def as_texts(cells: Any, name: str, source: Source) -> Any:
    try:
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise DataProblem(
            f"{source.name}, column {name!r}: values of the type {cells.type} cannot be used. "
            f"Convert them to plain columns, or fit with {option('ignore', name)}."
        ) from None


class Column:
    """`earlier` is how the column was written at `fit`, or None during it."""

    _is_settled = _was_parsed = False

    def __init__(self, data: Data, source: Source, position: int, kind: str, earlier: Habit | None) -> None:
        self.source, self.position, self.name, self.kind = source, position, source.names[position], kind
        self.habit, self.gap_words = Habit(kind, source.delimiter), set[str]()
        self.forgives = False  # whether a value that does not fit is a gap rather than an error
        self._data, self._choices, self._gaps, self._earlier = data, data.choices, Gaps(data.choices), earlier
        self._subject = f"{source.name}, column {self.name!r}"
        self._n_rows, self._n_strays, self._first_stray = 0, 0, ""

    def read(self, cells: Any) -> Any:
        if declared_kind(cells) == self.kind and not self._gaps.added:
            values = self._take_declared(cells)
        else:
            texts = as_texts(cells, self.name, self.source)
            values = None if self._is_settled and self._was_parsed else self._read_quickly(texts)
            values = self._read_distinct(texts) if values is None else values
        self._n_rows += len(cells)
        return values

    def finish(self) -> None:
        """Tell what was counted along the way."""
        if self._n_strays:
            self._note(f"read {counted(self._n_strays, 'value')} as missing, such as {shown(self._first_stray)}.")

    def settled(self) -> Self:
        """Once the whole column is read: a copy that gives any of its rows the same values, in any process."""
        twin = copy.copy(self)
        for name in ("_data", "_codes", "_texts"):
            vars(twin).pop(name, None)
        twin._is_settled, twin.source = True, Source()
        twin.source.name, twin.source.names = self.source.name, []
        return twin

    def _take_declared(self, cells: Any) -> Any:
        return cells.cast(ARROW_TYPES[self.kind], safe=False)

    def _read_quickly(self, texts: Any) -> Any:
        """The values, if Arrow can make them without Python's help."""
        return None

    def _parse(self, texts: Sequence[str]) -> list[Any]:
        """A value for each of the distinct texts, which are not gaps; None for one that does not fit."""
        raise NotImplementedError

    def _find_gaps(self, texts: Sequence[str]) -> set[str]:
        return set(filter(self._gaps.among_numbers, texts))

    def _read_distinct(self, texts: Any) -> Any:
        coded = texts.combine_chunks().dictionary_encode()
        self._codes, self._texts = coded.indices, list(map(tidy, coded.dictionary.to_pylist()))
        distinct = list(dict.fromkeys(self._texts))
        gaps = self.gap_words | {""} if self._is_settled else self._find_gaps(distinct)
        self.gap_words, self._was_parsed = self.gap_words | (gaps - {""}), True
        present = [text for text in distinct if text not in gaps]
        values = dict(zip(present, self._parse(present), strict=True))
        if strays := [text for text, value in values.items() if value is None]:
            if not self.forgives:
                raise self._stray(strays)
            self._n_strays, self._first_stray = (
                self._n_strays + len(self._rows_of(strays)),
                self._first_stray or strays[0],
            )
        return self._spread(list(map(values.get, self._texts)))

    def _spread(self, values: list[Any]) -> Any:
        return pa.chunked_array([pa.array(values, ARROW_TYPES[self.kind]).take(self._codes)])

    def _rows_of(self, texts: Iterable[str]) -> np.ndarray:
        """In the batch that is being read."""
        is_among = pa.array(list(map(set(texts).__contains__, self._texts)), pa.bool_())
        return pc.indices_nonzero(is_among.take(self._codes).fill_null(False)).to_numpy()

    def _place(self, text: str) -> str:
        return self.source.place(self._n_rows + int(self._rows_of([text])[0]))

    def _problem(self, text: str, complaint: str) -> DataProblem:
        return DataProblem(f"{self.source.name}, {self._place(text)}, column {self.name!r}: {shown(text)} {complaint}")

    def _note(self, text: str) -> None:
        if not self._is_settled:
            self._data.desk.note(f"{self._subject}: {text}")

    def _why_stray(self, text: str) -> str:
        like = "like the rest of the column" if self._earlier is None else "as the model expects"
        return f"is not a {NOUNS.get(self.kind, 'true or false value')}, {like}."

    def _stray(self, strays: Sequence[str]) -> DataProblem:
        text, n_others = strays[0], len(self._rows_of(strays)) - 1
        cures = [f"{option('missing', text)} to read it as a gap"]
        if self.kind in (NUMBER, DATETIME):
            cures.append(f"{option(NOUNS[self.kind], self.name)} to read all such values as gaps")
        if self._earlier is None:
            cures.append(f"{option('categorical', self.name)} to read the column as labels")
        if self.source.has_lines:
            cures.append(f"--skip-lines {self._place(text).split()[-1]} to leave the row out")
        others = f" The same goes for {counted(n_others, 'other row')}." * bool(n_others)
        return self._problem(text, f"{self._why_stray(text)}{others} Correct it, or add {'; or '.join(cures)}.")


class TwoWayColumn(Column):
    """A column whose texts may be read by either of two conventions, such as day first and month first."""

    _conventions: ClassVar[tuple[str, str]]
    _both: ClassVar[Any]

    def _vote(self, pairs: Iterable[tuple[Any, Any]]) -> Counter[str]:
        """Values that only one convention can read."""
        return Counter(
            self._conventions[first is None] for first, second in pairs if (first is None) != (second is None)
        )

    def _from_column(self) -> str:
        """What the rest of the column shows, in this file or else in all the others that are like it."""
        found = set()
        for source in sorted(self._data.sources, key=lambda each: each is not self.source):
            if source.delimiter == self.source.delimiter:
                batches = (
                    self._vote(map(self._both, map(tidy, each)))
                    for each in self._data.distinct_texts(source, self.name)
                )
                if votes := next(filter(None, batches), None):
                    found.add(votes.most_common(1)[0][0])
                    if source is self.source:
                        break
        return found.pop() if len(found) == 1 else ""

    @cached_property
    def _from_neighbours(self) -> str:
        """What the file's other columns show, if they agree."""
        votes: Counter[str] = Counter()
        for position in set(range(len(self.source.names))) - {self.position}:
            cells = {tidy(row[position]) for row in self.source.head[:200] if position < len(row)}
            pairs = [
                self._both(text) for text in cells if not self._gaps.among_numbers(text) and self._is_witness(text)
            ]
            if (None, None) not in pairs:
                votes += self._vote(pairs)
        return next(iter(votes)) if len(votes) == 1 else ""

    def _is_witness(self, text: str) -> bool:
        return True
