"""How each column was read."""

from typing import NamedTuple

import numpy as np

from stagewise.data.cells import DURATION, EMPTY, NUMBER
from stagewise.data.column import ColumnSchema
from stagewise.data.derived import CalendarPart
from stagewise.data.table import FIRST_LABEL, MISSING, Table
from stagewise.explain.cells import as_shown, as_text
from stagewise.explain.outcome import Fitted, Truth, counted
from stagewise.plot.canvas import some_rows
from stagewise.plot.scales import as_duration
from stagewise.report import suspects
from stagewise.report.description import KINDS, gain_shares, listed, name_of
from stagewise.report.suspects import Caution

MOST_COLUMNS = 200
_SCANNED_ROWS = 20_000


class Column(NamedTuple):
    name: str
    read_as: str
    values: str
    missing: float  # a share of the rows


def survey(model: Fitted, table: Table, targets: list[Truth]) -> tuple[list[Column], list[Caution]]:
    """Of a wider table, the columns of most gain."""
    truth = targets[0]
    own, sample = model._fitted(), some_rows(len(truth.y), _SCANNED_ROWS)
    schema, roles = own.schema, {position: role for role, position in own.schema.roles}
    columns, cautions = [], list[Caution]()
    for position in np.sort(np.argsort(-gain_shares(model), kind="stable")[:MOST_COLUMNS]).tolist():
        column, name = schema[position], name_of(schema, position)
        numbers = np.asarray(table.column(position)[truth.rows], np.float64)
        parts = [each.part for each in own.derived if isinstance(each, CalendarPart) and each.columns == (position,)]
        read_as = KINDS[column.kind] + f", with its {', '.join(parts)}" * bool(parts)
        read_as += f", the {roles[position]}" if position in roles else ""
        is_gap = numbers == MISSING if column.is_category else np.isnan(numbers)
        columns.append(Column(name, read_as, _describe_values(column, numbers[~is_gap]), float(is_gap.mean())))
        if roles.get(position) == "group" and column.is_category:
            cautions += suspects.of_groups(name, numbers)
        if position in schema.features:
            cautions += suspects.of_values(column, name, numbers, is_gap)
            cautions += suspects.of_giveaway(column, name, numbers, targets, sample)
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
