"""Laying out the training and validation rows of one fit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from stagewise.boosting.folds import Split
from stagewise.boosting.holder import Targets
from stagewise.boosting.plan import Problem
from stagewise.data.parts import Parts
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.estimators.parted import RowsElsewhere
from stagewise.estimators.targets import Labelled
from stagewise.losses import Loss
from stagewise.losses.compiled import weighted_mean


class Rows(NamedTuple):
    """A table as the user gave it; and its rows that have weight, as read."""

    X: Any
    table: Table
    labelled: Labelled

    def as_given(self, among: np.ndarray | None = None) -> Any:
        """Those rows, or some of them, in the user's own container."""
        if isinstance(self.X, Parts):
            return RowsElsewhere(self.table.n_rows if among is None else len(among))
        rows = self.labelled.rows
        if among is not None:
            rows = among if rows is None else rows[among]
        return self.X if rows is None else _safe_indexing(indexable(self.X)[0], rows)


def make_problem(
    schema: Schema, training: Rows, validation: Rows | None, split: Split | None, loss: Loss
) -> tuple[Problem, dict[str, Callable[[], Any]]]:
    """The problem, and functions that give its "training" and any "validation" rows as the user's own table."""
    given: dict[str, Callable[[], Any]] = {"training": training.as_given}
    y, weights = training.labelled.y, training.labelled.weights
    tables, parts, order = [training.table], [(y, weights)], None
    if validation is not None:
        tables.append(validation.table)
        given["validation"] = validation.as_given
        parts.append((validation.labelled.y, validation.labelled.weights))
    elif split is not None:
        parts = [(y[rows], None if weights is None else weights[rows]) for rows in split]
        order = np.concatenate(split)
        given = {"training": partial(training.as_given, split[0]), "validation": partial(training.as_given, split[1])}

    scaled = [_scale_to_mean_one(weights, len(y)) for y, weights in parts]
    is_weighted = any(len(weights) and weights.min() < weights.max() for weights in scaled)
    is_ours = isinstance(training.X, Parts) and len(parts) == 1 and y.dtype == np.float64  # a copy would be large
    targets = Targets(
        y if is_ours else np.concatenate([y for y, _ in parts], dtype=np.float64),
        np.concatenate(scaled) if is_weighted else None,
        len(parts[0][0]),
        _offsets(schema, tables, order, loss),
    )
    problem = Problem(schema=schema, tables=tables, rows=order, targets=targets)
    return problem, given


def _offsets(schema: Schema, tables: list[Table], order: np.ndarray | None, loss: Loss) -> np.ndarray | None:
    parts = [part for table in tables if (part := schema.offsets(table)) is not None]
    return loss.spread(np.concatenate(parts)[slice(None) if order is None else order]) if parts else None


def _scale_to_mean_one(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.broadcast_to(1.0, n_rows) if weights is None else weights / weighted_mean(weights, None)
