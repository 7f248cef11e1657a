"""Reading the target, and telling from it whether the task is regression or classification, if no option has."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.models import CLASSIFICATION, REGRESSION
from stagewise.cli.problems import DataProblem, UsageProblem, listed
from stagewise.cli.reading.kinds import BOOLEAN, CATEGORY, EMPTY, NUMBER
from stagewise.cli.reading.learning import Cells, Learned
from stagewise.cli.reading.words import truth_of

_MOST_NUMBERED_CLASSES, _ROWS_A_CLASS, _MANY_LABELS = 10, 5, 50


class Task(NamedTuple):
    name: str
    reason: str
    target: Learned


def find_task(cells: Cells, name: str, implied: tuple[str, str] | None, is_labels: bool) -> Task:
    """`is_labels` if the user has said so."""
    task = _from_values(cells, name, implied[0] if implied else None, is_labels)
    return Task(*implied, task.target) if implied else task


def _from_values(cells: Cells, name: str, chosen: str | None, is_labels: bool) -> Task:
    kind = CATEGORY if is_labels else cells.kind(name)
    if kind not in (NUMBER, CATEGORY, BOOLEAN, EMPTY) and chosen != CLASSIFICATION:
        raise DataProblem(
            f"The target {name!r} is a {kind} column. Turn it into a number, such as a count of days, "
            "or add --task classification to take each value as a class."
        )
    if chosen and chosen != CLASSIFICATION:
        if is_labels:
            raise UsageProblem(f"--categorical names the target, which {chosen} needs as numbers.")
        return Task(chosen, "", cells.read(name, kind if kind == BOOLEAN else NUMBER))
    if kind in (NUMBER, EMPTY):
        task = _of_numbers(cells.read(name, kind), chosen)
        if task:
            return task
    target = cells.read(name, CATEGORY)
    if kind == BOOLEAN:
        return Task(CLASSIFICATION, f"since {name!r} is true or false", _as_two_words(target))
    labels = target.values.unique().drop_null()
    if not chosen and len(labels) > max(_MANY_LABELS, len(target.values) // 2):
        raise DataProblem(
            f"The target {name!r} has {len(labels):,} different labels in {len(target.values):,} rows, such as "
            f"{listed(labels[:3].to_pylist())}. "
            "If they are classes, add --task classification; if numbers, --task regression."
        )
    return Task(CLASSIFICATION, f"since {name!r} holds labels", target)


def _of_numbers(target: Learned, chosen: str | None) -> Task | None:
    """None for classes that must be read as labels, because they are fractions."""
    values = target.values.drop_null().to_numpy()
    values, name = values[values == values], target.name
    if not chosen and len(np.unique(values[:1000])) > _MOST_NUMBERED_CLASSES:
        return Task(REGRESSION, f"since {name!r} holds many different numbers", target)
    distinct = np.unique(values)
    are_whole = bool(np.isfinite(distinct).all() and (distinct % 1 == 0).all() and (abs(distinct) < 2**63).all())
    are_few = len(distinct) == 2 or 2 < len(distinct) <= min(_MOST_NUMBERED_CLASSES, len(values) // _ROWS_A_CLASS)
    if not chosen and not (are_whole and are_few):
        return Task(REGRESSION, f"since {name!r} holds numbers", target)
    if not are_whole:
        return None
    whole = pc.if_else(target.values.is_null(nan_is_null=True), None, target.values).cast(pa.int64())
    reason = f"since {name!r} holds only {len(distinct)} whole numbers"
    return Task(CLASSIFICATION, reason, replace(target, values=whole))


def _as_two_words(target: Learned) -> Learned:
    """Yes, YES and Y are one class, under the commonest of them. TRUE is only a spreadsheet's way to write true."""
    coded = target.values.combine_chunks()
    words = coded.dictionary.to_pylist()
    counts = Counter(
        dict(zip(words, np.bincount(coded.indices.drop_null().to_numpy(), minlength=len(words)), strict=True))
    )
    spellings = {truth_of(word): word for word, _ in reversed(counts.most_common())}
    merged = [spellings[truth_of(word)] if truth_of(word) is not None else None for word in words]
    merged = [word.lower() if word and word.lower() in ("true", "false") else word for word in merged]
    return replace(
        target, values=pa.chunked_array([pa.array(merged, pa.string()).take(coded.indices).dictionary_encode()])
    )
