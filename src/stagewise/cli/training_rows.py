"""Reading the rows that `fit` learns from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cli import models
from stagewise.cli.labelled import Rows, as_array, keep_rows, refuse_rows, with_events
from stagewise.cli.options import Recipe
from stagewise.cli.placing import Place
from stagewise.cli.problems import DataProblem, UsageProblem, listed, option
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.kinds import BOOLEAN, NUMBER
from stagewise.cli.reading.learning import Cells, Learned, forgiven_kinds, usable_names
from stagewise.cli.surveying import Seen, look_at, read_feature
from stagewise.cli.tasks import find_task


class Training(NamedTuple):
    task: str
    reason: str  # for the task
    rows: Rows
    n_left_out: int
    columns: list[Seen]  # all that were read
    roles: dict[str, str]  # such as "target" and "group", each with its column
    place: Callable[[int], str]  # the file and line of one of `rows`


def read_training(
    data: Data, target: str, recipe: Recipe, given: dict[str, Any], implied: tuple[str, str] | None, where: Place
) -> Training:
    roles, ignored, labels = _find_roles(data, target, recipe, given)
    names = usable_names(data, ignored)
    inside = {name for role, name in roles.items() if f"{role}_column" in given}  # these travel in X
    apart = [name for name in roles.values() if name not in inside]
    if not (features := [name for name in names if name not in apart]):
        raise DataProblem(f"{data.name} has no column to learn from, besides {listed(apart)}.")
    streams, role_of = where.streams(data, len(names)), {name: role for role, name in roles.items()}
    loaded = [name for name in names if name in role_of or not streams]
    cells = Cells(data, loaded, labels | {roles["target"]} if recipe.task == models.CLASSIFICATION else labels)
    task = find_task(cells, roles["target"], implied, roles["target"] in labels)
    numbers, columns = {roles.get(role) for role in ("weight", "offset", "exposure")}, {}
    for name in loaded:
        if name == roles.get("event"):
            columns[name] = _read_events(cells, name)
        elif name == roles["target"]:
            columns[name] = task.target
        else:
            columns[name] = cells.read(name, NUMBER) if name in numbers else read_feature(cells, name, labels)
        cells.release(name)
    weights = columns[roles["weight"]].values if "weight" in roles else None
    is_kept = keep_rows(task.target.values, weights, (roles["target"], roles.get("weight", "")), data, cells.place)
    for role in roles.keys() - {"target", "weight"}:
        is_gap = np.asarray(columns[roles[role]].values.is_null(nan_is_null=True))
        refuse_rows(is_gap & is_kept, roles[role], f"the {role} column needs a value in every row", cells.place)

    def kept(values: Any) -> Any:
        return values if is_kept.all() else values.filter(is_kept)

    def place(row: int) -> str:
        return cells.place(int(np.flatnonzero(is_kept)[row]))

    y = as_array(kept(task.target.values))
    y = with_events(y, kept(columns[roles["event"]].values)) if "event" in roles else y
    if task.name == models.CLASSIFICATION and (y == y[0]).all():
        raise DataProblem(
            f"{data.name}: the target {roles['target']!r} is always {listed(y[:1])}. It takes two classes."
        )
    seen = {name: look_at(column, role_of.get(name, "")) for name, column in columns.items()}
    if streams:
        others = [name for name in names if name not in seen]
        seen |= {each.name: each for each in where.survey(data, others, labels, cells.n_rows)}
        X = where.table(data, [seen[name] for name in features], is_kept)
    else:
        X = pa.table([kept(columns[name].values) for name in features], names=features)
    for name in filter(lambda name: seen[name].is_like_an_id, features):
        data.desk.note(f"column {name!r} differs in every row, like an id. {option('ignore', name)} leaves it out.")
    rows = Rows(X, y, None if weights is None else kept(weights).to_numpy())
    return Training(task.name, task.reason, rows, cells.n_rows - len(y), [seen[name] for name in names], roles, place)


def _find_roles(
    data: Data, target: str, recipe: Recipe, given: dict[str, Any]
) -> tuple[dict[str, str], list[int], set[str]]:
    """Also the positions to ignore, and the columns to read as labels."""
    header = data.sources[0].names
    named = {"target": target, "weight": recipe.weight, "event": recipe.event}
    named |= {name.removesuffix("_column"): column for name, column in given.items() if name.endswith("_column")}
    roles = {role: header[data.position(name, f"--{role}")] for role, name in named.items() if name is not None}
    ignored = data.positions(recipe.ignore, "--ignore")
    labels = {header[position] for position in data.positions(recipe.categorical, "--categorical")}
    for role, name in roles.items():
        if name in map(header.__getitem__, ignored):
            raise UsageProblem(f"--ignore names {name!r}, which is the {role}.")
        if name in labels and role not in ("target", "group"):
            raise UsageProblem(f"--categorical names {name!r}, but the {role} cannot be labels.")
        if role != "target" and name == roles["target"]:
            raise UsageProblem(f"--{role} names {name!r}, which is the target.")
    if both := labels & forgiven_kinds(data).keys():
        raise UsageProblem(f"{listed(both)} cannot be read both as labels and by --number or --date.")
    return roles, ignored, labels


def _read_events(cells: Cells, name: str) -> Learned:
    try:
        return cells.read(name, BOOLEAN)
    except DataProblem as problem:  # whose usual cures, gaps and labels, an event cannot take
        raise DataProblem(
            f"{str(problem).partition(', like the rest')[0]}. "
            "--event needs true, yes or 1 where the event was seen, and false, no or 0 where it was not."
        ) from None
