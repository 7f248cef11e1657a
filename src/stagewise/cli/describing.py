"""Columns and models as plain data, which is printed as it is for --json."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from stagewise.cli.problems import counted, listed
from stagewise.cli.reading.habits import Habit
from stagewise.cli.reading.kinds import CATEGORY, DATETIME, NUMBER
from stagewise.cli.reading.learning import Learned
from stagewise.cli.reading.time_column import ORDERS

_TOP_COLUMNS, _SHOWN_LABELS = 10, 4


def describe_column(
    name: Any, habit: Habit, role: str = "", details: Sequence[str] = (), gap_words: Collection[str] = ()
) -> dict[str, Any]:
    parts = [
        role and f"the {role}",
        *details,
        "decimal comma" * (habit.decimal == ","),
        f"12% is {0.12 if habit.is_fraction else 12}" if habit.unit == "%" else habit.unit and f"in {habit.unit}",
        ORDERS.get(habit.order, ""),
        f"missing as {listed(gap_words, _SHOWN_LABELS)}" * bool(gap_words),
    ]
    return {
        "name": name,
        "kind": habit.kind,
        "role": role or None,
        "missing": habit.n_gaps,
        "detail": "; ".join(filter(None, parts)),
    }


def describe_labels(labels: Sequence[Any]) -> str:
    return f"{counted(len(labels), 'label')}: {listed(labels[:_SHOWN_LABELS])}{', ...' * (len(labels) > _SHOWN_LABELS)}"


def describe_learned(column: Learned, role: str = "") -> dict[str, Any]:
    details = []
    if column.habit.kind == CATEGORY:
        details.append(
            describe_labels(sorted({label for chunk in column.values.chunks for label in chunk.dictionary.to_pylist()}))
        )
    elif column.habit.kind in (NUMBER, DATETIME) and column.habit.n_gaps < len(column.values):
        ends = pc.min_max(column.values).as_py().values()
        details.append(
            " to ".join(
                f"{end:.10g}" if column.habit.kind == NUMBER else str(end).removesuffix(" 00:00:00") for end in ends
            )
        )
    return describe_column(column.name, column.habit, role, details, column.gap_words)


def top_columns(model: Any) -> list[dict[str, Any]]:
    shares = model.feature_importances_
    order = np.argsort(-shares, kind="stable")[:_TOP_COLUMNS].tolist()
    return [{"name": model.schema_[at].name, "gain": float(shares[at])} for at in order if shares[at] > 0]


def describe_scores(scores: Sequence[Any]) -> list[dict[str, Any]]:
    return [
        {
            "name": each.name,
            "value": float(each.value),
            "baseline": None if each.baseline is None else float(each.baseline),
        }
        for each in scores
    ]
