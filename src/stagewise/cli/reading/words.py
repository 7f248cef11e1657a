"""The usual spellings of a gap, and of true and false."""

import re
from collections.abc import Collection, Iterable

from stagewise.cli.reading.choices import Choices

_ERRORS = ("#N/A", "#NA", "#N/A N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV", "#WERT!")
# No label is spelled like these.
_SURE_GAPS = frozenset({"", "N/A", "n/a", "N/a", "n.a.", "N.A.", "NaN", "nan", "NAN", "NULL", "null", "(null)"}).union(
    ("<NA>", "NaT", "\\N", "(blank)", *_ERRORS)
)
# These may be labels too, such as a country and a minus.
_DOUBTFUL_GAPS = frozenset({"NA", "na", "-", "--", "---", "\u2013", "\u2014", "?", ".", ".."})
# These are labels, unless the file has them among its numbers.
_GAPS_IN_NUMBERS = frozenset(
    {"none", "nil", "missing", "undefined", "n.a", "-nan", "0000-00-00", "0000-00-00 00:00:00"}
)
_ANY_GAP = frozenset(word.casefold() for word in _SURE_GAPS | _DOUBTFUL_GAPS | _GAPS_IN_NUMBERS)
_CODE = re.compile(r"[A-Z]{2,5}")

_PAIRS = "true/false yes/no y/n t/f on/off wahr/falsch ja/nein ja/nej ja/nee vrai/faux oui/non verdadero/falso sí/no"
_TRUTH_PAIRS = [pair.split("/") for pair in _PAIRS.split()]
_TRUTHS = {word: not side for pair in [*_TRUTH_PAIRS, ["1", "0"]] for side, word in enumerate(pair)}


def truth_of(text: str) -> bool | None:
    return _TRUTHS.get(text.casefold())


def are_truths(texts: Iterable[str]) -> bool:
    """A lone "F" or "NO" may be anything, so it takes both sides of a pair, or the very words."""
    words = {text.casefold() for text in texts}
    is_sure = bool(words & {"true", "false"}) or any(words.issuperset(pair) for pair in _TRUTH_PAIRS)
    return is_sure and words <= _TRUTHS.keys()


def are_codes(labels: Collection[str]) -> bool:
    """Like those of countries and regions, among which NA is one more."""
    others = [label for label in labels if label.casefold() not in _ANY_GAP]
    return 2 * sum(1 for label in others if _CODE.fullmatch(label)) > len(others)


class Gaps:
    """The usual spellings, and the user's."""

    def __init__(self, choices: Choices) -> None:
        self.added = {word.strip().casefold() for word in choices.missing or ()}
        self._kept = {word.strip() for word in choices.not_missing or ()} - {""}

    def among_numbers(self, text: str) -> bool:
        """Or among dates, or anything else but labels."""
        folded = text.casefold()
        return (folded in _ANY_GAP or folded in self.added) and text not in self._kept

    def among_labels(self, labels: Collection[str], used_in_numbers: Collection[str]) -> set[str]:
        """Those of a column's distinct texts that are gaps.

        A doubtful word is one if the file also writes it for a missing number. Otherwise it is one unless that would
        merge it with the column's blanks.
        """
        suspects = set(filter(self.among_numbers, labels))
        gaps = {each for each in suspects if each in _SURE_GAPS or each.casefold() in self.added}
        has_words = any(any(map(str.isalnum, label)) for label in labels if label not in suspects)
        for word in suspects - gaps:
            if word == "NA" and are_codes(labels):
                continue
            if word in used_in_numbers or (word in _DOUBTFUL_GAPS and has_words and (gaps & _SURE_GAPS) != {""}):
                gaps.add(word)
        return gaps
