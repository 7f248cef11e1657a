"""Finding a column by its name, however that was typed."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from stagewise.cli.problems import DataProblem, listed

_PLAINER = str.maketrans("\r\u00a0\u202f", "\n  ")
_PADDING = re.compile(r"^[\s\x00\ufeff\u200b]+|[\s\x00\ufeff\u200b]+$")


def tidy(text: str) -> str:
    """Without outer spaces, with one kind of space and line end, and with accents joined to their letters."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFC", _PADDING.sub("", text).replace("\r\n", "\n").translate(_PLAINER))


def fold(name: str) -> str:
    return " ".join(tidy(name).casefold().replace("_", " ").split())


class Names:
    """A header. An exact match comes first, and then one in another case or with other spaces."""

    def __init__(self, names: Sequence[str], owner: str) -> None:
        self._names, self._owner = names, owner
        self._indexes: dict[Callable[[str], str], dict[str, list[int]]] = {}
        for key in (tidy, fold):
            self._indexes[key] = defaultdict(list)
            for position, name in enumerate(names):
                self._indexes[key][key(name)].append(position)

    def matches(self, name: str) -> list[int]:
        return next((index[key(name)] for key, index in self._indexes.items() if key(name) in index), [])

    def find(self, name: str) -> int | None:
        found = self.matches(name)
        if len(found) > 1:
            places = " and ".join(str(position + 1) for position in found)
            raise DataProblem(
                f"{self._owner}: columns {places} are all named {name!r}. "
                "Rename them, or leave them out of the fit with --ignore."
            )
        return found[0] if found else None

    def suggest(self, name: str) -> str:
        return suggest(name, filter(None, self._names), "Its columns are")


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """A sentence with the nearest names, or else with the first few."""
    by_fold = {fold(each): each for each in known}
    near = difflib.get_close_matches(fold(name), by_fold, 3, 0.6)
    near += [each for each in by_fold if fold(name) in each and each not in near][: 3 - len(near)]
    if near:
        return f"Did you mean {' or '.join(repr(by_fold[each]) for each in near)}?"
    return f"{otherwise} {listed(by_fold.values(), 20)}."
