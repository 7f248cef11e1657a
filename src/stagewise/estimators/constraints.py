"""Reading `monotonic_cst` and `interaction_cst`, which name columns in several ways."""

from collections.abc import Collection, Set
from typing import Any

import numpy as np

from stagewise.data.schema import Schema
from stagewise.losses import Loss
from stagewise.losses.links import Softmax


def read_constraints(values: dict[str, Any], schema: Schema, loss: Loss) -> dict[str, Any]:
    """The constraints by position, as `TreeSettings` takes them."""
    return {
        "monotonic_cst": _directions(values["monotonic_cst"], schema, loss),
        "interaction_cst": _groups(values["interaction_cst"], schema),
    }


def monotone_columns(constraints: Any, schema: Schema) -> list[int]:
    """The positions that `monotonic_cst` gives a direction. `read_constraints` refuses what is wrong with it."""
    if constraints is None:
        return []
    pairs = constraints.items() if hasattr(constraints, "items") else zip(range(len(schema)), constraints, strict=False)
    return [schema.position(key, "monotonic_cst") for key, each in pairs if not np.ndim(each) and each in (-1, 1)]


def _directions(constraints: Any, schema: Schema, loss: Loss) -> tuple[int, ...] | None:
    if constraints is None:
        return None
    if not hasattr(constraints, "items"):
        if isinstance(constraints, Set):
            raise ValueError("monotonic_cst is a set, which has no order. Give a list, or a dict by column.")
        if len(constraints) != len(schema):
            raise ValueError(f"monotonic_cst has {len(constraints)} values, but X has {len(schema)} columns.")
        constraints = dict(enumerate(constraints))
    directions: dict[int, int] = {}
    for key, direction in constraints.items():
        position = schema.position(key, "monotonic_cst")
        column = schema.columns[position]
        if np.ndim(direction) or direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1 for column {column.name!r}, not {direction!r}.")
        if direction and column.is_category and not column.order:
            raise ValueError(
                f"monotonic_cst names the category column {column.name!r}, which has no order here. Give it as "
                "numbers; or, to a GBM estimator, as an ordered Categorical, an Enum or an ordered Arrow dictionary."
            )
        if direction and position not in schema.features:
            raise ValueError(f"monotonic_cst names the column {column.name!r}, which has a role and is never split on.")
        if directions.setdefault(position, int(direction)) != direction:
            raise ValueError(f"monotonic_cst gives column {column.name!r} two directions, by name and by position.")
    if any(directions.values()) and loss.link == Softmax():
        raise ValueError("monotonic_cst has no meaning for more than two classes: their probabilities sum to 1.")
    return tuple(directions.get(position, 0) for position in range(len(schema)))


def _groups(constraints: Any, schema: Schema) -> tuple[tuple[int, ...], ...] | None:
    if constraints is None:
        return None
    if any(isinstance(group, str) or not isinstance(group, Collection) for group in constraints):
        raise ValueError(f"interaction_cst must be a list of lists of columns, not {constraints!r}.")
    groups = [tuple(schema.position(key, "interaction_cst") for key in group) for group in constraints]
    for position in set().union(*groups).difference(schema.features):
        name = schema.columns[position].name
        raise ValueError(f"interaction_cst names the column {name!r}, which has a role and is never split on.")
    return (*groups, tuple(set(range(len(schema))).difference(*groups)))
