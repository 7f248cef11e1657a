"""Names that stay distinct once a format has respelled them."""

from collections.abc import Container, Hashable, Sequence
from itertools import count


def as_utf8(text: str) -> str:
    """With escapes for the lone surrogates that undecodable bytes leave."""
    return text.encode(errors="backslashreplace").decode()


def free_name(wanted: str, taken: Container[str]) -> str:
    if wanted not in taken:
        return wanted
    return next(name for number in count(2) if (name := f"{wanted}_{number}") not in taken)


def distinct_names(originals: Sequence[Hashable], spellings: Sequence[str]) -> list[str]:
    """A name that needed no change is kept. Any other is numbered if it is taken."""
    pairs = list(zip(originals, spellings, strict=True))
    taken, names = {spelling for original, spelling in pairs if original == spelling}, []
    for original, spelling in pairs:
        names.append(spelling if original == spelling else free_name(spelling, taken))
        taken.add(names[-1])
    return names
