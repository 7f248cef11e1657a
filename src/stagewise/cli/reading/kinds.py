"""What kind of thing a column holds. Only `fit` asks: afterwards the model's schema says."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.reading.names import tidy
from stagewise.cli.reading.numbers import COMMA, POINT, cast_plain, has_codes, split_number
from stagewise.cli.reading.times import both_moments, is_season, read_duration, read_time
from stagewise.cli.reading.words import Gaps, are_truths

# The schema's own kinds; and BOOLEAN, which it takes for numbers.
NUMBER, CATEGORY, DATETIME, TIME, DURATION, EMPTY = "number", "category", "datetime", "time", "duration", "empty"
BOOLEAN = "boolean"
ARROW_TYPES = {
    NUMBER: pa.float64(),
    BOOLEAN: pa.float64(),
    EMPTY: pa.float64(),
    CATEGORY: pa.dictionary(pa.int32(), pa.string()),
    DATETIME: pa.timestamp("us"),
    TIME: pa.time64("us"),
    DURATION: pa.duration("us"),
}
_SAMPLED, _FEW_VALUES, _FEW_WORDS, _NEARLY_ALL = 500, 10, 3, 0.9


class Verdict(NamedTuple):
    kind: str
    doubt: str = ""  # the kind that most of its cells have, if it is read as labels all the same
    example: str = ""  # of a cell that is not of that kind


def declared_kind(cells: Any) -> str | None:
    """None for text, whose kind has to be worked out."""
    own, types = cells.type, pa.types
    if types.is_integer(own) or types.is_floating(own) or types.is_decimal(own):
        return NUMBER
    if types.is_timestamp(own) or types.is_date(own):
        return DATETIME
    return BOOLEAN if types.is_boolean(own) else TIME if types.is_time(own) else None


def find_kind(texts: Any, gaps: Gaps) -> Verdict:
    """From a sample of the distinct values. Reading the column then finds any value that does not fit."""
    if texts.null_count == len(texts):
        return Verdict(EMPTY)
    if has_codes(texts):
        return Verdict(CATEGORY)
    if cast_plain(texts.slice(0, 20 * _SAMPLED)) is not None and len(texts.slice(0, 20 * _SAMPLED).unique()) > _SAMPLED:
        return Verdict(NUMBER)
    tally = pc.value_counts(texts.drop_null())
    sample: Counter[str] = Counter()
    for each in tally.take(
        list({*range(min(_SAMPLED, len(tally))), *range(0, len(tally), len(tally) // _SAMPLED + 1)})
    ).to_pylist():
        if not gaps.among_numbers(text := tidy(each["values"])):
            sample[text] += each["counts"]
    if not sample:
        words = {tidy(text) for text in tally.field("values").to_pylist()}
        return Verdict(CATEGORY if len(words - gaps.among_labels(words, ())) > 1 else EMPTY)
    if are_truths(sample):
        return Verdict(BOOLEAN)
    if all(map(is_season, sample)):
        return Verdict(CATEGORY)
    tests: dict[str, Callable[[str], bool]] = {
        NUMBER: _number_test(list(sample)),
        DATETIME: lambda text: both_moments(text) != (None, None),
        TIME: lambda text: read_time(text) is not None,
        DURATION: lambda text: read_duration(text) is not None,
    }
    misfits = {kind: [text for text in sample if not fits(text)] for kind, fits in tests.items()}
    kind = min(misfits, key=lambda each: len(misfits[each]))
    return _judge(kind, sample, misfits[kind])


def _number_test(texts: Sequence[str]) -> Callable[[str], bool]:
    numerals = {text: numeral for text in texts if (numeral := split_number(text))}
    units = Counter(numeral.unit for numeral in numerals.values() if numeral.unit)
    allowed = {"", *(unit for unit, _ in units.most_common(1))}
    return {
        text
        for text, numeral in numerals.items()
        if numeral.unit in allowed and (numeral.value(POINT) is not None or numeral.value(COMMA) is not None)
    }.__contains__


def _judge(kind: str, sample: Counter[str], misfits: Sequence[str]) -> Verdict:
    """A column of this kind with a few strays, which reading it will name; or a column of labels."""
    if not misfits:
        return Verdict(kind)
    n_values, n_stray_rows = len(sample) - len(misfits), sum(sample[text] for text in misfits)
    share = 1 - n_stray_rows / sample.total()
    if n_values > _FEW_VALUES:
        has_strays = len(misfits) <= _FEW_WORDS or min(share, n_values / len(sample)) >= _NEARLY_ALL
    else:  # 1, 2 and "3+" are labels, unless the word is a slip
        has_strays = n_stray_rows < _FEW_WORDS and share > 0.5
    if has_strays:
        return Verdict(kind)
    return Verdict(CATEGORY, kind, misfits[0]) if share > 0.5 else Verdict(CATEGORY)
