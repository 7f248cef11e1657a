"""Dates, times of day and durations as people write them. All are counted in microseconds."""

import datetime as dt
import re
from functools import lru_cache

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "dmy", "mdy", "ymd"
SECOND = 10**6
DAY = 86_400 * SECOND
_EPOCH = dt.date(1970, 1, 1).toordinal()
_CENTURY_TURNS_AT = 50  # of years with two digits
_SPREADSHEET_EPOCH = dt.date(1899, 12, 30).toordinal() - _EPOCH
_SPREADSHEET_DAYS = 3_000, 80_000  # from 1908, so that a bare year is not taken for one

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    name[:length]: number
    for language in _MONTH_NAMES
    for number, name in enumerate(language.split(), 1)
    for length in (3, 4, len(name))
    if name[:length] != "jui"
}
_CLOCK = r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9])(?:[.,]([0-9]+))?)? ?(?:([ap])\.?m\.?)?"
_MOMENT = re.compile(
    rf"(.*?[0-9日])(?:(?:t|,? +|,? at ){_CLOCK} ?(?:z|utc|gmt)? ?(?:([-+])([0-9]{{2}}):?([0-9]{{2}})?)?)?"
)
_SAS_CLOCK = re.compile(r"(?<=[a-z]{3})([0-9]{4}|[0-9]{2}):(?=[0-9]{1,2}:)")  # 01JAN2020:15:30:00
_ORACLE_CLOCK = re.compile(r"(?<=[a-z]-)([0-9]{4}|[0-9]{2}) ([0-9]{1,2})\.([0-9]{2})\.")  # 01-JAN-20 03.30.00.5 PM
_TIME = re.compile(_CLOCK)
_DURATION = re.compile(r"(?:(-?[0-9]+) days?,? \+?)?(-?)([0-9]+):([0-5][0-9])(?::([0-5][0-9])(?:\.([0-9]+))?)?")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_YEAR_MONTH_DAY = re.compile(r"([0-9]{4})(?:([-/.])|年)([0-9]{1,2})(?:\2|月)([0-9]{1,2})日?")
_THREE_NUMBERS = re.compile(r"([0-9]{1,2})([-/]|\. ?)([0-9]{1,2})\2([0-9]{4}|[0-9]{2})")
_DAY, _MONTH, _YEAR = (
    r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?",
    r"(?P<month>[^\W\d]+)\.?",
    r"(?P<year>[0-9]{4}|[0-9]{2})",
)
_WITH_MONTH_NAME = [
    re.compile(pattern)
    for pattern in (
        rf"{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<year>[0-9]{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
    )
]
_WHOLE_MONTHS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>(?:19|20)[0-9]{2})[-/](?P<month>[0-9]{2})",
        r"(?P<month>[0-9]{1,2})/(?P<year>(?:19|20)[0-9]{2})",
        rf"{_MONTH}(?:-| (?=[0-9]{{4}})){_YEAR}",  # a spreadsheet's Jan-24 is a month, but Jan 24 may be a day
    )
]


def read_moment(text: str, order: str) -> int | None:
    """Since 1970 in UTC. `order` matters only where the text leaves it open."""
    if len(text) > 60 or not (found := _MOMENT.fullmatch(_with_usual_clock(" ".join(text.lower().split())))):
        return None
    date, *clock, sign, hours, minutes = found.groups()
    day, time = _read_day(date, order), _since_midnight(*clock) if clock[0] else 0
    if day is None or time is None:
        return None
    ahead = (int(hours) * 60 + int(minutes or 0)) * 60 * SECOND if sign else 0
    return day * DAY + time + (ahead if sign == "-" else -ahead)


def _with_usual_clock(text: str) -> str:
    return _ORACLE_CLOCK.sub(r"\1 \2:\3:", _SAS_CLOCK.sub(r"\1 ", text))


def both_moments(text: str) -> tuple[int | None, int | None]:
    return read_moment(text, DAY_FIRST), read_moment(text, MONTH_FIRST)


def is_season(text: str) -> bool:
    """Such as 2010-11. Only the rest of its column can show that it is a month."""
    found = re.fullmatch(r"([0-9]{4})[-/]([0-9]{2})", text)
    return bool(found and (int(found[1]) + 1) % 100 == int(found[2]))


def has_dots(text: str) -> bool:
    """Those who write 03.04.2025 put the day first."""
    return bool(re.match(r"[0-9]{1,2}\.", text))


@lru_cache(maxsize=1 << 16)
def _read_day(text: str, order: str) -> int | None:
    text = _WEEKDAY.sub("", text)
    if found := _YEAR_MONTH_DAY.fullmatch(text):
        return _day_number(found[1], int(found[3]), found[4])
    if found := _THREE_NUMBERS.fullmatch(text):
        first, mark, second, third = found.groups()
        if mark == "." and len(third) == 2 and len(first + second) < 4:  # a version, such as 1.2.10
            return None
        if order == YEAR_FIRST:
            return _day_number(first, int(second), third)
        return _day_number(third, int(second), first) if order == DAY_FIRST else _day_number(third, int(first), second)
    for pattern in _WITH_MONTH_NAME:
        if found := pattern.fullmatch(text):
            return _day_number(found["year"], _MONTHS.get(found["month"], 0), found["day"])
    for pattern in _WHOLE_MONTHS:
        if found := pattern.fullmatch(text):
            month = found["month"]
            return _day_number(found["year"], int(month) if month.isdecimal() else _MONTHS.get(month, 0), "1")
    return None


def _day_number(year: str, month: int, day: str) -> int | None:
    century = 0 if len(year) > 2 else 2000 if int(year) < _CENTURY_TURNS_AT else 1900
    try:
        return dt.date(century + int(year), month, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


def _count(hours: int, minutes: str, seconds: str | None, fraction: str | None) -> int:
    return ((hours * 60 + int(minutes)) * 60 + int(seconds or 0)) * SECOND + int((fraction or "")[:6].ljust(6, "0"))


def _since_midnight(
    hours: str, minutes: str, seconds: str | None, fraction: str | None, half: str | None
) -> int | None:
    if int(hours) > (12 if half else 23):
        return None
    return _count(int(hours) % 12 + 12 * (half == "p") if half else int(hours), minutes, seconds, fraction)


def read_time(text: str) -> int | None:
    found = _TIME.fullmatch(" ".join(text.lower().split()))
    return _since_midnight(*found.groups()) if found else None


def read_duration(text: str) -> int | None:
    if len(text) > 30 or not (found := _DURATION.fullmatch(text)):
        return None
    days, sign, hours, *rest = found.groups()
    total = int(days or 0) * DAY + _count(int(hours), *rest) * (-1 if sign else 1)
    return total if abs(total) < 2**62 else None


def moment_from_number(text: str) -> tuple[int, str] | None:
    """For a column that is known to hold dates: the moment, and what the number was taken for."""
    if not re.fullmatch(r"[0-9]{4,13}([.,][0-9]+)?", text):
        return None
    number = float(text.replace(",", "."))
    if _SPREADSHEET_DAYS[0] <= number <= _SPREADSHEET_DAYS[1]:
        return round((number + _SPREADSHEET_EPOCH) * 86_400) * SECOND, "a spreadsheet's days since 1900"
    if len(text) == 8 and text[:2] in ("19", "20") and text.isdigit():
        day = _day_number(text[:4], int(text[4:6]), text[6:])
        return None if day is None else (day * DAY, "year, month and day")
    if 2e8 < number < 5e9:
        return round(number * SECOND), "seconds since 1970"
    return (round(number * 1000), "milliseconds since 1970") if 2e11 < number < 5e12 else None
