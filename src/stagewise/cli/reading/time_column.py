"""Columns of dates, times of day and durations."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from stagewise.cli.reading.column import Column, TwoWayColumn
from stagewise.cli.reading.kinds import ARROW_TYPES, TIME
from stagewise.cli.reading.times import (
    DAY_FIRST,
    MONTH_FIRST,
    YEAR_FIRST,
    both_moments,
    has_dots,
    moment_from_number,
    read_duration,
    read_moment,
    read_time,
)

ORDERS = {DAY_FIRST: "day first", MONTH_FIRST: "month first", YEAR_FIRST: "year first"}


class ClockColumn(Column):
    def _parse(self, texts: Sequence[str]) -> list[Any]:
        return list(map(read_time if self.kind == TIME else read_duration, texts))


class DateColumn(TwoWayColumn):
    _conventions, _both = (DAY_FIRST, MONTH_FIRST), staticmethod(both_moments)

    def _read_quickly(self, texts: Any) -> Any:
        """ISO dates, either all with a zone or all without."""
        for zone in () if self._gaps.added else (None, "UTC"):
            try:
                texts[:64].cast(pa.timestamp("us", zone))
                return texts.cast(pa.timestamp("us", zone)).cast(ARROW_TYPES[self.kind])
            except pa.ArrowInvalid:
                continue
        return None

    def _parse(self, texts: Sequence[str]) -> list[Any]:
        order = self.habit.order = self._choices.date_order or self.habit.order or self._settle_order(texts)
        moments = [read_moment(text, order or DAY_FIRST) for text in texts]
        if self._earlier or self.forgives:  # only then is it certain that the column holds dates
            for index, text in enumerate(texts):
                if moments[index] is None and (found := moment_from_number(text)):
                    moments[index] = found[0]
                    self._note(f"its numbers are read as dates: {found[1]}.")
        return moments

    def _why_stray(self, text: str) -> str:
        if both_moments(text) == (None, None):
            return super()._why_stray(text)
        source = "--date-order gives" if self._choices.date_order else "other rows have (--date-order overrides)"
        return f"is not a date with the {ORDERS[self.habit.order]}, which {source}."

    def _is_witness(self, text: str) -> bool:
        return not has_dots(text)

    def _settle_order(self, texts: Sequence[str]) -> str:
        """The order of day and month, or "" while it makes no difference."""
        pairs = list(map(both_moments, texts))
        if votes := self._vote(pairs):
            return votes.most_common(1)[0][0]
        text = next((text for text, (first, second) in zip(texts, pairs, strict=True) if first != second), None)
        if text is None:
            return ""
        if order := self._from_column() or DAY_FIRST * has_dots(text):
            return order
        order, reason = self._from_neighbours, "like the file's other dates"
        if not order and self._earlier and self._earlier.delimiter == self.source.delimiter:
            order, reason = self._earlier.order, "like the dates that the model was fitted on"
        if order not in ORDERS:
            raise self._problem(
                text,
                "may have the day or the month first, and no date in the file tells which. "
                "Add --date-order dmy for day first, or --date-order mdy for month first.",
            )
        self._note(f"{text!r} is read with the {ORDERS[order]}, {reason}. --date-order overrides.")
        return order
