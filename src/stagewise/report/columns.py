"""How each column was read, and what is suspicious about it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stagewise.data.cells import DURATION, EMPTY, NUMBER
from stagewise.data.column import ColumnSchema
from stagewise.data.derived import CalendarPart
from stagewise.data.table import FIRST_LABEL, MISSING, UNSEEN, Table
from stagewise.explain.cells import as_shown, as_text
from stagewise.explain.outcome import Fitted, Truth, counted
from stagewise.plot.canvas import jitter, some_rows
from stagewise.plot.scales import as_duration
from stagewise.report.description import KINDS, listed, name_of
from stagewise.report.rendering import percent

MOST_COLUMNS = 200
KNOWN_GROUPS = "known groups"
_SCANNED_ROWS, _FEWEST_ROWS = 20_000, 30
_GIVES_AWAY = 0.95
_MOSTLY, _NEW_LABELS = 0.9, 0.2
_IDENTIFIER = re.compile(r"(?:^|[\W_])(?i:id|key|index|uuid)$|^(?i:id)[\W_]|[a-z](?:Id|ID)$")
_NUMERAL = re.compile(r"\s*[-+$€£]?(?!0\d)\d[\d,]*\.?\d*\s*%?\s*")


class Column(NamedTuple):
    name: str
    read_as: str
    values: str
    missing: float  # a share of the rows


class Caution(NamedTuple):
    kind: str
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


def survey(model: Fitted, table: Table, targets: list[Truth]) -> tuple[list[Column], list[Caution]]:
    """Of a wider table, the columns of most gain."""
    truth = targets[0]
    own, sample = model._fitted(), some_rows(len(truth.y), _SCANNED_ROWS)
    schema, roles = own.schema, {position: role for role, position in own.schema.roles}
    gains = getattr(model, "feature_importances_", np.zeros(len(schema)))
    columns, cautions = [], list[Caution]()
    for position in np.sort(np.argsort(-gains, kind="stable")[:MOST_COLUMNS]).tolist():
        column, name = schema[position], name_of(schema, position)
        numbers = np.asarray(table.column(position)[truth.rows], np.float64)
        parts = [each.part for each in own.derived if isinstance(each, CalendarPart) and each.columns == (position,)]
        read_as = KINDS[column.kind] + f", with its {', '.join(parts)}" * bool(parts)
        read_as += f", the {roles[position]}" if position in roles else ""
        is_gap = numbers == MISSING if column.is_category else np.isnan(numbers)
        columns.append(Column(name, read_as, _describe_values(column, numbers[~is_gap]), float(is_gap.mean())))
        if (
            roles.get(position) == "group"
            and column.is_category
            and (share := float(np.mean(numbers >= FIRST_LABEL))) > _NEW_LABELS
        ):
            detail = f"{percent(share)} of them have a “{name}” that training had, so new groups may score worse."
            cautions.append(Caution(KNOWN_GROUPS, "These rows are not from new groups.", detail))
        if position in schema.features:
            cautions += _cautions(column, name, numbers, is_gap)
            strength, target = max(
                (agreement(numbers[sample], column.is_category, each, sample), each.name) for each in targets
            )
            if strength >= _GIVES_AWAY:
                cautions.append(_giveaway(name, target, strength))
    return columns, cautions


def _describe_values(column: ColumnSchema, present: np.ndarray) -> str:
    if column.is_category:
        counts = np.bincount(present.astype(np.intp), minlength=FIRST_LABEL + len(column.labels))[FIRST_LABEL:]
        common = [column.labels[at] for at in np.argsort(-counts, kind="stable")[:3]]
        return f"{counted(len(counts), 'label')}: {listed(common, 3)}{', …' * (len(counts) > 3)}"
    if not len(present):
        return ""
    ends = np.array([present.min(), present.max()])
    shown = map(as_duration, ends) if column.kind == DURATION else as_shown(column, ends)
    texts = [as_text(end, 4) if column.kind in (NUMBER, EMPTY) else end.replace("T", " ") for end in shown]
    return " to ".join(dict.fromkeys(texts))


def agreement(numbers: np.ndarray, is_category: bool, truth: Truth, rows: np.ndarray) -> float:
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
    paired = y[np.append(is_pair, False) | np.append(False, is_pair)]
    if truth.classes is None:
        ascending = np.sort(paired)
        ranks = (ascending.searchsorted(y) + ascending.searchsorted(y, "right")) / 2
        errors = np.diff(ranks) ** 2
        by_chance = 2 * ranks[np.append(is_pair, False) | np.append(False, is_pair)].var()
    else:
        errors, by_chance = y[1:] != y[:-1], 1 - np.square(np.bincount(paired) / len(paired)).sum()
    return float(1 - errors[is_pair].mean() / by_chance) if by_chance else 0.0


def _giveaway(name: str, target: str, strength: float) -> Caution:
    return Caution(
        "giveaway",
        f"“{name}” may give the answer away.",
        f"This one column tells the {target if target == 'target' else f'“{target}”'} of a row "
        f"{'exactly' if strength == 1 else 'almost exactly'}. If it is only known afterwards, or is worked out from "
        "the answer, the scores here will not hold in real use. Then drop it and fit again.",
    )


def _cautions(column: ColumnSchema, name: str, numbers: np.ndarray, is_gap: np.ndarray) -> Iterator[Caution]:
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
