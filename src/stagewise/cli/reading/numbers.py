"""Numbers as people write them: with either decimal mark, grouped digits, a currency, a unit or a percent sign."""

import math
import re
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

POINT, COMMA = ".", ","
_EXACT_INTEGERS = 2**53
_CURRENCY = (
    r"(?:US|CA|AU|NZ|HK|[ACRS])?\$|[¢£¤¥฿₠-₿￥]|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł|Kč|Rs\.?"
)
_UNIT = (
    r"%|[mk]?g|lbs?|oz|[mck]?m[²³23]?|mi|ft|sq ?ft|km/h|mph|m?[lL]|°[CF]?|m?s|sec|min|h|hrs?|kWh?|[kKMGT]B"
    r"|(?:second|minute|hour|day|week|month|year|mile)s?"
)
_NUMBER = re.compile(
    rf"(?P<lead>[-+(]?) ?(?P<before>{_CURRENCY}|%)? *(?P<sign>[-+(]?)"
    r"(?P<digits>[0-9](?:[0-9.,' ]*[0-9])?\.?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]{1,4})?"
    rf"(?P<close>[-)]?) *(?P<after>{_CURRENCY}|{_UNIT})?(?P<end>[-)]?)"
)
_SIGNS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("(", ")"): "-", ("", "-"): "-"}
_ACCOUNTANTS_ZERO = re.compile(rf"({_CURRENCY}) *-|- +({_CURRENCY})")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([, '])[0-9]{3}(\2[0-9]{3})*|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3})(\.[0-9]*)?")
_UNGROUPED = re.compile(r"[0-9]*\.?[0-9]*")
_INFINITY = re.compile(r"([-+]?)(inf|infinity|∞)", re.IGNORECASE)
_SWAPPED = str.maketrans(".,", ",.")
_TO_ASCII = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | {
    wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)
}


class Numeral(NamedTuple):
    """A number taken apart, before its decimal mark is known."""

    sign: str
    digits: str
    exponent: int | None
    unit: str

    def value(self, mark: str, shift: int = 0) -> float | None:
        """Times 10 to the power of `shift`, which is done in the text so that 12.3% is exactly 0.123."""
        if self.digits == "inf":
            return -math.inf if self.sign else math.inf
        digits = self.digits if mark == POINT else self.digits.translate(_SWAPPED)
        if not _UNGROUPED.fullmatch(digits):
            if self.exponent is not None or not (grouped := _GROUPED.fullmatch(digits)):
                return None
            digits = digits.replace(grouped[2] or ",", "")
        return float(f"{self.sign}{digits}e{(self.exponent or 0) + shift}")


def split_number(text: str) -> Numeral | None:
    text = (text if text.isascii() else text.translate(_TO_ASCII)).strip()
    if not (found := _NUMBER.fullmatch(text)):
        if zero := _ACCOUNTANTS_ZERO.fullmatch(text):
            return Numeral("", "0", None, zero[1] or zero[2])
        endless = _INFINITY.fullmatch(text)
        return Numeral(endless[1].strip("+"), "inf", None, "") if endless else None
    lead, before, sign, digits, exponent, close, after, end = found.groups("")
    if (before and after) or (meaning := _SIGNS.get((lead + sign, close + end))) is None:
        return None
    unit = before or (after.removesuffix("s") if len(after) > 2 else after)
    return Numeral(meaning, digits, int(exponent[1:]) if exponent else None, unit)


def is_unit(text: str) -> bool:
    return bool(re.fullmatch(f"{_CURRENCY}|{_UNIT}", text))


def both_values(text: str) -> tuple[float | None, float | None]:
    """With a decimal point, and with a decimal comma."""
    return (numeral.value(POINT), numeral.value(COMMA)) if (numeral := split_number(text)) else (None, None)


def has_match(texts: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def has_codes(texts: Any) -> bool:
    """Whether some digits have a leading zero, or are too many for a quantity."""
    lengths = pc.binary_length(texts)
    suspects = texts.filter(pc.and_(pc.greater(lengths, 1), pc.or_(pc.less(texts, "1"), pc.greater(lengths, 18))))
    return has_match(suspects, r"^\s*(0[0-9]+|[0-9]{20,})\s*$")


def cast_plain(texts: Any, mark: str = POINT) -> Any:
    """A column of bare numbers and nulls at the speed of Arrow, or None if it holds anything else."""
    if mark == COMMA:
        if pc.any(pc.match_substring(texts, POINT)).as_py():
            return None
        texts = pc.replace_substring(texts, COMMA, POINT)
    try:
        texts.slice(0, 64).cast(pa.float64())  # a cast that fails is slow, because it words an error for every cell
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    if is_beyond_floats(numbers):
        try:
            return texts.cast(pa.int64())
        except pa.ArrowInvalid:
            return numbers
    return numbers


def is_beyond_floats(numbers: Any) -> bool:
    ends = pc.min_max(numbers).as_py()
    return max(-(ends["min"] or 0), ends["max"] or 0) >= _EXACT_INTEGERS
