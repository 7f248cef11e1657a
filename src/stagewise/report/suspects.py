"""What is suspicious about a column."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stagewise.data.cells import EMPTY, NUMBER
from stagewise.data.column import ColumnSchema
from stagewise.data.table import FIRST_LABEL, UNSEEN
from stagewise.explain.outcome import Truth
from stagewise.plot.canvas import jitter
from stagewise.report.rendering import percent

KNOWN_GROUPS = "known groups"
_FEWEST_ROWS = 30
_GIVES_AWAY = 0.95
_MOSTLY, _NEW_LABELS = 0.9, 0.2
_IDENTIFIER = re.compile(r"(?:^|[\W_])(?i:id|key|index|uuid)$|^(?i:id)[\W_]|[a-z](?:Id|ID)$")
_NUMERAL = re.compile(r"\s*[-+$€£]?(?!0\d)\d[\d,]*\.?\d*\s*%?\s*")


class Caution(NamedTuple):
    kind: str
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


def of_groups(name: str, numbers: np.ndarray) -> Iterator[Caution]:
    if (share := float(np.mean(numbers >= FIRST_LABEL))) > _NEW_LABELS:
        detail = f"{percent(share)} of them have a “{name}” that training had, so new groups may score worse."
        yield Caution(KNOWN_GROUPS, "These rows are not from new groups.", detail)


def of_giveaway(
    column: ColumnSchema, name: str, numbers: np.ndarray, targets: list[Truth], rows: np.ndarray
) -> Iterator[Caution]:
    strength, target = max((_agreement(numbers[rows], column.is_category, each, rows), each.name) for each in targets)
    if strength >= _GIVES_AWAY:
        yield Caution(
            "giveaway",
            f"“{name}” may give the answer away.",
            f"This one column tells the {target if target == 'target' else f'“{target}”'} of a row "
            f"{'exactly' if strength == 1 else 'almost exactly'}. If it is only known afterwards, or is worked out "
            "from the answer, the scores here will not hold in real use. Then drop it and fit again.",
        )


def _agreement(numbers: np.ndarray, is_category: bool, truth: Truth, rows: np.ndarray) -> float:
    """How alike the targets of neighbours in this column are: 0 if as alike as any two rows, and 1 if equal.

    A row is only ever compared with another, so a column of distinct values earns nothing by naming its rows.
    """
    order = np.lexsort((jitter(len(numbers)), numbers))
    y, ordered = truth.y[rows][order], numbers[order]
    if len(y) < _FEWEST_ROWS or y.min() == y.max():
        return 0.0
    is_pair = (ordered[1:] == ordered[:-1]) | (np.isnan(ordered[1:]) & np.isnan(ordered[:-1]))
    if is_pair.mean() < _MOSTLY and not is_category:
        is_pair[:] = True
    if is_pair.mean() < 0.5:
        return 0.0
    is_paired = np.append(is_pair, False) | np.append(False, is_pair)
    paired = y[is_paired]
    if truth.classes is None:
        ascending = np.sort(paired)
        ranks = (ascending.searchsorted(y) + ascending.searchsorted(y, "right")) / 2
        errors = np.diff(ranks) ** 2
        by_chance = 2 * ranks[is_paired].var()
    else:
        errors, by_chance = y[1:] != y[:-1], 1 - np.square(np.bincount(paired) / len(paired)).sum()
    return float(1 - errors[is_pair].mean() / by_chance) if by_chance else 0.0


def of_values(column: ColumnSchema, name: str, numbers: np.ndarray, is_gap: np.ndarray) -> Iterator[Caution]:
    present = numbers[~is_gap]
    if column.kind == EMPTY:
        yield Caution("empty", f"“{name}” was empty in training.", "The model ignores it.")
    elif not len(present):
        yield Caution(
            "empty", f"“{name}” is empty in these rows.", "It had values in training. Check where it comes from."
        )
    elif column.is_category and _are_numerals(column.labels):
        detail = "Its labels look like numbers, but as text they have no order. If they are amounts, convert them."
        yield Caution("numerals", f"“{name}” was read as a category.", detail)
    elif _is_identifier(column, name, present):
        detail = "Nearly every row has a value of its own, which says little about a new row. Consider dropping it."
        yield Caution("identifier", f"“{name}” looks like an identifier.", detail)
    elif column.is_category and (share := float(np.mean(numbers == UNSEEN))) >= _NEW_LABELS:
        detail = f"{percent(share)} of these rows have a label that training did not, and that tells the model nothing."
        yield Caution("new labels", f"“{name}” has many new labels.", detail)


def _are_numerals(labels: tuple[object, ...]) -> bool:
    some = labels[:: max(len(labels) // 500, 1)]
    n_numerals = sum(isinstance(label, str) and bool(_NUMERAL.fullmatch(label)) for label in some)
    are_codes = len({len(str(label)) for label in some}) == 1 and str(some[0]).isdigit()  # such as postcodes
    return len(labels) >= _FEWEST_ROWS and not are_codes and n_numerals >= _MOSTLY * len(some)


def _is_identifier(column: ColumnSchema, name: str, present: np.ndarray) -> bool:
    if len(present) < _FEWEST_ROWS:
        return False
    if column.is_category:  # labels that training did not have all read as one, but each is new
        known = present[present != UNSEEN]
        n_distinct = len(np.unique(known)) + len(present) - len(known)
        return n_distinct >= _MOSTLY * len(present) and len(column.labels) >= _FEWEST_ROWS
    if column.kind != NUMBER or not np.isfinite(present).all() or (present % 1).any():
        return False
    n_distinct = len(np.unique(present))
    if _IDENTIFIER.search(name):
        return n_distinct >= _MOSTLY * len(present)
    n_chance_repeats = len(present) ** 2 / (2 * np.ptp(present) + 2)  # had they been drawn from their range
    return bool(n_distinct == len(present) and n_chance_repeats >= 5)
