"""Columns of X with a role, such as the offset. They stay in the schema and the table, at their own positions.

The parameter `offset_column` gives the role "offset", and so on. A new role needs an entry here and that parameter.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.cells import CATEGORY, DATETIME, DURATION, NUMBER
from stagewise.data.column import ColumnSchema
from stagewise.data.schema_format import require
from stagewise.data.table import on_host


class Role(NamedTuple):
    kinds: tuple[str, ...]  # of column that can take it
    is_feature: bool = False  # whether it is learned from as well


ROLES = {
    "offset": Role((NUMBER,)),
    "exposure": Role((NUMBER,)),
    "group": Role((CATEGORY, NUMBER, DATETIME)),
    "time": Role((DATETIME, NUMBER, DURATION), is_feature=True),
}


def check_roles(roles: Sequence[tuple[str, int]], columns: Sequence[ColumnSchema]) -> None:
    """Refuse a column of the wrong kind, and a table with nothing else in it."""
    for role, position in roles:
        column, kinds = columns[position], ROLES[role].kinds
        if column.kind not in kinds:
            raise ValueError(f"{role}_column {column.name!r} is of the kind {column.kind}, not {' or '.join(kinds)}.")
    if (position := dict(roles).get("exposure", -1)) == dict(roles).get("offset"):
        raise ValueError(f"{columns[position].name!r} is both the offset_column and the exposure_column. Choose one.")
    if len({position for role, position in roles if not ROLES[role].is_feature}) == len(columns):
        raise ValueError(f"X has no column to learn from besides its {' and '.join(f'{r}_column' for r, _ in roles)}.")


def read_role(role: str, column: ColumnSchema, values: np.ndarray) -> np.ndarray:
    """A role's column of a table as float64. It may have no gaps."""
    values = np.asarray(on_host(values), np.float64)
    if n_bad := np.count_nonzero(~np.isfinite(values)):
        raise ValueError(f"{role}_column {column.name!r} is missing or infinite in {n_bad:,} rows. Each needs a value.")
    if role == "exposure" and (n_bad := np.count_nonzero(values <= 0)):
        raise ValueError(
            f"exposure_column {column.name!r} must be above 0, but is not in {n_bad:,} rows: "
            f"the first has {values[values <= 0][0]:g}. Leave those rows out."
        )
    return values


def roles_from_dict(stored: dict[str, Any], columns: Sequence[ColumnSchema]) -> tuple[tuple[str, int], ...]:
    """Stored roles, in the order of `ROLES`; or raise ValueError."""
    are_positions = all(type(position) is int and 0 <= position < len(columns) for position in stored.values())
    require(are_positions and stored.keys() <= ROLES.keys(), "the roles")
    roles = tuple((role, stored[role]) for role in ROLES if role in stored)
    check_roles(roles, columns)
    return roles
