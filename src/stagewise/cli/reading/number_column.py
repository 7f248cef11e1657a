"""Columns of numbers, and of true and false."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.reading.column import Column, TwoWayColumn
from stagewise.cli.reading.numbers import (
    COMMA,
    POINT,
    Numeral,
    both_values,
    cast_plain,
    has_match,
    is_beyond_floats,
    split_number,
)
from stagewise.cli.reading.words import truth_of

_MARKS = {POINT: "point", COMMA: "comma"}
_COMMON_GAPS = ("", "NA", "N/A", "n/a", "NULL", "null", "None", "\\N", "?", "-", "#N/A")
_UNITS_WITH_POINT = {"$", "US$", "£", "¥", "₹"}


class BooleanColumn(Column):
    def _parse(self, texts: Sequence[str]) -> list[Any]:
        truths = [truth_of(text.removesuffix(".0")) for text in texts]
        return [None if truth is None else float(truth) for truth in truths]


class NumberColumn(TwoWayColumn):
    _conventions, _both = (POINT, COMMA), staticmethod(both_values)
    _bare_shift: int | None = None  # the power of ten for numbers that have lost their percent sign
    _has_percent = False

    def read(self, cells: Any) -> Any:
        self._has_percent &= self._is_settled
        values = super().read(cells)
        if self._earlier and self._earlier.unit == "%" and not self._has_percent and self._settle_bare(values):
            shift = self._bare_shift
            exact = [None if each is None else float(f"{each:.15f}e{shift}") for each in values.to_pylist()]
            return pa.chunked_array([exact], pa.float64())
        return values

    def _take_declared(self, cells: Any) -> Any:
        if pa.types.is_decimal(cells.type):  # Arrow's own cast is not correctly rounded
            return cells.cast(pa.string()).cast(pa.float64())
        if pa.types.is_integer(cells.type) and is_beyond_floats(cells):
            return cells
        if cells.type == pa.float32() and not self._earlier:  # `fit` takes them as they are, in half the memory
            return cells
        return super()._take_declared(cells)

    def _read_quickly(self, texts: Any) -> Any:
        if self._gaps.added or self._choices.not_missing:
            return None
        given = self._choices.decimal or self.habit.decimal
        for has_gaps in (False, True):
            if has_gaps:
                is_gap = pc.is_in(texts, pa.array(_COMMON_GAPS))
                self.gap_words = self.gap_words | (set(texts.filter(is_gap).unique().to_pylist()) - {""})
                texts = pc.if_else(is_gap, None, texts)
            for mark in given or self._conventions:
                if (values := cast_plain(texts, mark)) is None:
                    continue
                if given or not pc.any(pc.match_substring(texts, mark)).as_py():
                    return values
                is_sure = has_match(texts[:1000], rf"(^-?0|[0-9]{{4}})[{mark}]|[{mark}]([0-9]{{1,2}}|[0-9]{{4,}})$")
                if is_sure or (mark == POINT and self._expects_points()):
                    self.habit.decimal = mark
                    return values
                return None
        return None

    def _parse(self, texts: Sequence[str]) -> list[Any]:
        numerals = list(map(split_number, texts))
        units = Counter(numeral.unit for numeral in numerals if numeral and numeral.unit)
        if units and not self.habit.unit:
            self._settle_unit(units.most_common(1)[0][0])
        mark = self.habit.decimal = self._choices.decimal or self.habit.decimal or self._settle_mark(texts, numerals)
        self._has_percent, takes_truths = (
            self._has_percent or "%" in units,
            self._earlier and (self._earlier.is_flag or not self._earlier.kind),
        )

        def value(text: str, numeral: Numeral | None) -> float | None:
            if numeral is None:
                return float(truth) if takes_truths and (truth := truth_of(text)) is not None else None
            if numeral.unit not in ("", self.habit.unit):
                return None
            number = numeral.value(mark or POINT, -2 if numeral.unit == "%" and self.habit.is_fraction else 0)
            return None if number and self._has_percent and not numeral.unit else number

        return list(map(value, texts, numerals))

    def _why_stray(self, text: str) -> str:
        if (numeral := split_number(text)) is None or both_values(text) == (None, None):
            return super()._why_stray(text)
        if numeral.value(self.habit.decimal or POINT) is None:
            source = "--decimal gives" if self._choices.decimal else "other rows have (--decimal overrides)"
            return f"is not a number with a decimal {_MARKS[self.habit.decimal or POINT]}, which {source}."
        return f"is not in {self.habit.unit}, like the rest of the column."

    def _settle_unit(self, unit: str) -> None:
        self.habit.unit, earlier = unit, self._earlier
        if earlier and earlier.unit not in ("", unit):
            self._note(
                f"its numbers are in {unit}, but the model was fitted on {earlier.unit}. They are not converted."
            )
        if unit != "%":
            return
        if earlier and earlier.unit == "%":
            self.habit.is_fraction = earlier.is_fraction
        elif self._choices.percent:
            self.habit.is_fraction = self._choices.percent == "fraction"
        else:
            self.habit.is_fraction = earlier is None or earlier.large <= 1
            if earlier:
                reason = f", since the model saw numbers up to about {earlier.large:.3g}" * bool(earlier.large)
                self._note(f"12% is read as {0.12 if self.habit.is_fraction else 12}{reason}. --percent overrides.")

    def _settle_bare(self, values: Any) -> bool:
        """Whether to rescale numbers that had percent signs at `fit`, and now have none."""
        assert self._earlier
        sizes = [abs(each) for each in values[:1000].drop_null().to_pylist() if each]
        if self._bare_shift is None and sizes:
            largest_fraction = self._earlier.large / (1 if self._earlier.is_fraction else 100)
            guess = "points" if statistics.median(sizes) > 2 * largest_fraction else "fraction"
            are_points = (self._choices.percent or guess) == "points"
            self._bare_shift = 2 * (not are_points) - 2 * self._earlier.is_fraction
            if not self._choices.percent:
                self._note(
                    f"it had percent signs at fit; {12 if are_points else 0.12} is read as 12%. --percent overrides."
                )
        return bool(self._bare_shift)

    def _settle_mark(self, texts: Sequence[str], numerals: Sequence[Numeral | None]) -> str:
        """The decimal mark, or "" while it makes no difference."""
        marked = {
            text: (numeral.value(POINT), numeral.value(COMMA))
            for text, numeral in zip(texts, numerals, strict=True)
            if numeral and (POINT in numeral.digits or COMMA in numeral.digits)
        }
        if votes := self._vote(marked.values()):
            return votes.most_common(1)[0][0]
        if not (doubtful := {text: pair for text, pair in marked.items() if pair[0] != pair[1]}):
            return ""
        if mark := self._from_column():
            return mark
        text = next(iter(doubtful))
        if POINT in text and self._expects_points():
            return POINT
        mark, reason = self._guess_mark(doubtful, numerals)
        if not mark:
            first, second = (f"{each:.10g}" for each in doubtful[text])
            raise self._problem(
                text,
                f"may be {first} or {second}, and nothing else in the file tells which. "
                f"Add --decimal point to read it as {first}, or --decimal comma to read it as {second}.",
            )
        self._note(f"{text!r} is read as {doubtful[text][mark == COMMA]:.10g}, {reason}. --decimal overrides.")
        return mark

    def _expects_points(self) -> bool:
        """Whether 1.234 is what any program would mean by it."""
        earlier, delimiter = self._earlier, self.source.delimiter
        had_commas = earlier and (earlier.delimiter, earlier.decimal) == (delimiter, COMMA)
        return delimiter != ";" and not had_commas and self._from_neighbours != COMMA

    def _guess_mark(self, doubtful: dict[str, Any], numerals: Sequence[Numeral | None]) -> tuple[str, str]:
        """For a column in which every mark has three digits after it."""
        if mark := self._from_neighbours:
            return mark, f"since other columns have a decimal {_MARKS[mark]}"
        if mark := self._from_fit(doubtful):
            return mark, "going by the data that the model was fitted on"
        if self.habit.unit in _UNITS_WITH_POINT:
            return POINT, f"as is usual with {self.habit.unit}"
        if any(numeral and len(numeral.digits) == 3 and numeral.digits.isdigit() for numeral in numerals):
            return COMMA if POINT in next(
                iter(doubtful)
            ) else POINT, "since the column also has whole numbers in the hundreds"
        return "", ""

    def _from_fit(self, doubtful: dict[str, Any]) -> str:
        if not (earlier := self._earlier):
            return ""
        if earlier.delimiter == self.source.delimiter and earlier.decimal in _MARKS:
            return earlier.decimal
        sizes = [statistics.median(map(abs, side)) for side in zip(*doubtful.values(), strict=True)]
        plausible = [mark for mark, size in zip(self._conventions, sizes, strict=True) if earlier.is_plausible(size)]
        return plausible[0] if len(plausible) == 1 else ""
