"""Files of rows for a fitted model, and a result for each row, written a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from stagewise.cli.labelled import refuse_rows
from stagewise.cli.problems import DataProblem, counted, refusals_as, say
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.files import expand
from stagewise.cli.reading.following import Batch, Follower, wanted_names, with_memory
from stagewise.cli.reading.habits import Memory
from stagewise.cli.reading.source import Desk
from stagewise.cli.writing import STANDARD, Destination, check_outputs, write_rows

_EXPLAINED_VALUES = 1 << 19  # at once, since each also becomes a Python object


@contextmanager
def opened_for(model: Any, paths: Sequence[str], choices: Choices, *also: str) -> Iterator[Data]:
    """Files that are read as the model's training file was. They have its columns, and `also` these."""
    with Desk(with_memory(choices, Memory.of(model)), model.n_jobs) as desk:
        yield Data(paths, [*wanted_names(model), *also], desk)


def write_results(
    model: Any,
    path: str,
    files: Sequence[str],
    destination: Destination,
    choices: Choices,
    compute: Callable[[Any], dict[str, Any]],
    *,
    keep: Sequence[str] | None,
    keep_all: bool = False,
    explains: bool,
) -> None:
    """Write the kept columns, and what `compute` gives for the model's. One that `explains` gets fewer rows at once."""
    paths = expand(files)
    check_outputs([destination.path], [path, *paths], may_print=True)
    n_values = len(model.schema_) * len(getattr(model, "classes_", "y"))
    with opened_for(model, paths, choices) as data:
        header = data.sources[0].names
        named = [at for at, name in enumerate(header) if name and keep_all]
        kept = list(dict.fromkeys(data.positions(keep, "--keep") + named))
        follower, names = Follower(model, data, kept=kept), [header[position] for position in kept]

        def table(columns: Sequence[Any], as_written: Sequence[Any]) -> pa.Table:
            with refusals_as(DataProblem, data.name):
                results = compute(follower.as_input(columns))
            return pa.table([*as_written, *results.values()], names=_distinct([*names, *results]))

        pieces = _pieces(model, follower, len(kept), max(_EXPLAINED_VALUES // n_values, 1) if explains else None)
        n_rows = write_rows(destination, starmap(table, pieces))
    if destination.path != STANDARD:
        say(f"Wrote {counted(n_rows, 'row')} to {destination.path}.")


def _pieces(model: Any, follower: Follower, n_kept: int, most_rows: int | None) -> Iterator[list[Any]]:
    """The model's columns and the kept ones: at least once, so that a table without rows gets its header."""
    is_empty = True
    for batch in follower.batches():
        _require_offsets(model, batch)
        n_rows, is_empty = len(batch.columns[0]), False
        for start in range(0, n_rows, step := most_rows or n_rows):
            yield [[each[start : start + step] for each in part] for part in (batch.columns, batch.kept)]
    if is_empty:
        yield [follower.no_rows(), [pa.array([], pa.string())] * n_kept]


def _distinct(names: Sequence[str]) -> list[str]:
    """The input may have a column named like one of ours, from an earlier run."""
    taken: dict[str, None] = {}
    for name in names:
        free, number = name, 1
        while free in taken:
            number += 1
            free = f"{name}_{number}"
        taken[free] = None
    return list(taken)


def _require_offsets(model: Any, batch: Batch) -> None:
    for role, position in model.schema_.roles:
        if role in ("offset", "exposure"):
            values = batch.columns[position].to_numpy()
            refuse_rows(
                ~np.isfinite(values) | (values <= 0) & (role == "exposure"),
                str(model.schema_[position].name),
                f"the {role} column needs a value{' above 0' * (role == 'exposure')} in every row",
                lambda row: f"{batch.source.name}, {batch.source.place(batch.first_row + row)}",
            )
