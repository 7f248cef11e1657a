"""`stagewise inspect`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from stagewise.cli import display, models
from stagewise.cli.describing import describe_column, describe_labels, describe_learned, describe_scores, top_columns
from stagewise.cli.problems import DataProblem, UsageProblem, counted
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.files import MODEL_START, expand, first_bytes
from stagewise.cli.reading.habits import Habit, Memory
from stagewise.cli.reading.learning import Cells, usable_names
from stagewise.cli.reading.source import Desk


def inspect(files: Sequence[str], choices: Choices, as_json: bool) -> None:
    if not _is_model(files[0]):
        _inspect_table(expand(files), choices, as_json)
    elif len(files) > 1 or choices != Choices():
        raise UsageProblem("A model is inspected alone, without other files or the options for tables.")
    else:
        _inspect_model(files[0], as_json)


def _is_model(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and first_bytes(Path(path)).startswith(MODEL_START):
            return True
    return path.lower().endswith(".sgw")


def _inspect_table(paths: Sequence[str], choices: Choices, as_json: bool) -> None:
    with Desk(choices) as desk:
        data = Data(paths, (), desk)
        names = usable_names(data, ())
        cells, columns = Cells(data, names, ()), []
        for name in names:
            try:
                columns.append(describe_learned(cells.read(name, cells.kind(name))))
            except DataProblem as problem:  # all the faults at once, rather than one a run
                columns.append(describe_column(name, Habit("unclear"), details=[str(problem)]))
    if as_json:
        display.print_json({"files": paths, "rows": cells.n_rows, "columns": columns})
    else:
        display.print_columns(f"{data.name}: {counted(cells.n_rows, 'row')}", columns)
    if n_unclear := sum(column["kind"] == "unclear" for column in columns):
        raise DataProblem(
            f"{data.name}: {counted(n_unclear, 'column')} cannot be read without a correction or an option."
        )


def _inspect_model(path: str, as_json: bool) -> None:
    from stagewise.report import description
    from stagewise.report.scores import fit_estimate

    model = models.load(path)
    memory, roles = Memory.of(model), {position: role for role, position in model.schema_.roles}
    columns: list[dict[str, Any]] = []
    for position, column in enumerate(model.schema_):
        habit = memory.habits.get(column.name, Habit(column.kind))
        habit = replace(habit, kind=column.kind) if column.is_category else habit
        details = [describe_labels(column.labels)] if column.is_category else []
        columns.append(
            describe_column(column.name, habit, roles.get(position, ""), details) | {"labels": column.labels}
        )
    held_out = memory.held_out
    if not held_out and (estimate := fit_estimate(model)) and not estimate.is_doubted:
        held_out = {"scores": describe_scores([estimate]), "rows": None, "origin": "the rows that the fit held out"}
    if as_json:
        display.print_json(
            {
                "estimator": type(model).__name__,
                "task": models.task_of(model),
                "target": memory.target or None,
                "classes": getattr(model, "classes_", None),
                "rounds": model.n_iter_,
                "held_out": held_out or None,
                "top_columns": top_columns(model),
                "columns": columns,
                "parameters": model.params_,
            }
        )
        return
    facts = [("Target", memory.target)] * bool(memory.target) + description.facts(model)
    facts += [("Settings", ", ".join(f"{name}={text}" for name, text in description.settings(model)) or "the defaults")]
    display.print_table(f"{path}: {type(model).__name__}", ("", ""), facts)
    if held_out:
        display.print_held_out(held_out)
    display.print_top_columns(top_columns(model))
    display.print_columns("Columns", columns)
