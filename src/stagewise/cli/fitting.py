"""`stagewise fit`."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cli import display, models, settings
from stagewise.cli.describing import describe_learned, describe_scores, top_columns
from stagewise.cli.labelled import Rows, as_array, keep_rows, read_labelled, refuse_rows, with_events
from stagewise.cli.options import Recipe
from stagewise.cli.problems import DataProblem, UsageProblem, counted, listed, option, refusals_as, say
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.files import expand
from stagewise.cli.reading.habits import Memory
from stagewise.cli.reading.kinds import BOOLEAN, CATEGORY, NUMBER
from stagewise.cli.reading.learning import Cells, Learned, forgiven_kinds, usable_names
from stagewise.cli.reading.source import Desk
from stagewise.cli.tasks import Task, find_task
from stagewise.cli.writing import check_outputs, failing_to_write

if TYPE_CHECKING:
    from stagewise.cli.held_out import Estimate

_FEWEST_ROWS_FOR_AN_ID = 20


class Training(NamedTuple):
    task: Task
    rows: Rows
    n_left_out: int
    columns: list[Learned]  # all that were read
    roles: dict[str, str]  # such as "target" and "group", each with its column
    place: Callable[[int], str]  # the file and line of one of `rows`


def fit(
    files: Sequence[str],
    target: str,
    output: str,
    report: str | None,
    recipe: Recipe,
    choices: Choices,
    threads: int | None,
    as_json: bool,
) -> None:
    paths, test_paths = expand(files), [] if recipe.test is None else expand([recipe.test])
    if recipe.holdout and test_paths:
        raise UsageProblem("--test and --holdout both give rows to score on. Use one of them.")
    if set(map(os.path.realpath, paths)) & set(map(os.path.realpath, test_paths)):
        raise UsageProblem("--test names a file that is also learned from. To score on part of it, use --holdout.")
    models.check_report(report)
    check_outputs([output, report], paths + test_paths)
    given = settings.gather(recipe, threads)
    implied = settings.implied_task(recipe, given)
    if implied and implied[0] == models.SURVIVAL and recipe.event is None:
        raise UsageProblem("Survival needs --event: the column that tells an event from a censored time.")
    with Desk(choices, threads) as desk:
        with ThreadPoolExecutor(1) as importer:  # DuckDB reads without the GIL, so the library loads meanwhile
            importer.submit(import_module, "stagewise.estimators.saving")
            training = _read(Data(paths, [target], desk), target, recipe, given, implied)
        task, rows, roles = training.task, training.rows, training.roles
        given |= {f"{role}_column": name for role, name in roles.items() if f"{role}_column" in given}
        model = settings.build(recipe.method, task.name, given)
        if recipe.method == "gbm" and task.name != models.CLASSIFICATION:
            _check_targets(model, training)
        say(f"Task: {task.name}, {task.reason}." + " --task overrides." * (recipe.task is None))
        say(f"Fitting {counted(len(rows.y), 'row')} of {counted(rows.X.num_columns, 'column')}.")
        habits = {each.name: each.habit for each in training.columns}
        memory = Memory(
            roles["target"], roles.get("weight", ""), choices.missing or [], choices.not_missing or [], habits
        )
        memory.event, start = roles.get("event", ""), time.perf_counter()
        with refusals_as(DataProblem, f"The fit of {roles['target']!r} failed"):
            estimate, shown_rows = _fit_and_score(model, rows, recipe.holdout, test_paths, memory, desk)
    memory.held_out = {"scores": describe_scores(estimate.scores), "rows": estimate.n_rows, "origin": estimate.origin}
    memory.attach(model)
    with failing_to_write(output), refusals_as(UsageProblem, f"{output} cannot be saved"):
        model.save(output)
    seconds = time.perf_counter() - start
    if report:
        models.write_report(model, shown_rows, memory.target, report)
    by_name = {name: role for role, name in roles.items()}
    summary = {
        "task": task.name,
        "target": memory.target,
        "classes": getattr(model, "classes_", None),
        "rows": len(rows.y),
        "rows_left_out": training.n_left_out,
        "rounds": model.n_iter_,
        "seconds": round(seconds, 3),
        "held_out": memory.held_out,
        "top_columns": top_columns(model),
        "columns": [describe_learned(each, by_name.get(each.name, "")) for each in training.columns],
        "model": output,
        "report": report,
    }
    (display.print_json if as_json else _print_summary)(summary)


def _read(data: Data, target: str, recipe: Recipe, given: dict[str, Any], implied: tuple[str, str] | None) -> Training:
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
    names = usable_names(data, ignored)
    inside = {name for role, name in roles.items() if f"{role}_column" in given}  # these travel in X
    apart = [name for name in roles.values() if name not in inside]
    if not (features := [name for name in names if name not in apart]):
        raise DataProblem(f"{data.name} has no column to learn from, besides {listed(apart)}.")
    cells = Cells(data, names, labels | {roles["target"]} if recipe.task == models.CLASSIFICATION else labels)
    task = find_task(cells, roles["target"], implied, roles["target"] in labels)
    numbers, columns = {roles.get(role) for role in ("weight", "offset", "exposure")}, {}
    for name in names:
        kind = CATEGORY if name in labels else NUMBER if name in numbers else None
        if name == roles.get("event"):
            columns[name] = _read_events(cells, name)
        else:
            columns[name] = task.target if name == roles["target"] else cells.read(name, kind or cells.kind(name))
        cells.release(name)
    weights = columns[roles["weight"]].values if "weight" in roles else None
    is_kept = keep_rows(task.target.values, weights, (roles["target"], roles.get("weight", "")), data, cells.place)
    for role in roles.keys() - {"target", "weight"}:
        is_gap = np.asarray(columns[roles[role]].values.is_null(nan_is_null=True))
        refuse_rows(is_gap & is_kept, roles[role], f"the {role} column needs a value in every row", cells.place)
    for name in features:
        if name not in roles.values() and _looks_like_an_id(columns[name]):
            data.desk.note(f"column {name!r} differs in every row, like an id. {option('ignore', name)} leaves it out.")

    def kept(values: Any) -> Any:
        return values if is_kept.all() else values.filter(is_kept)

    def place(row: int) -> str:
        return cells.place(int(np.flatnonzero(is_kept)[row]))

    X = pa.table([kept(columns[name].values) for name in features], names=features)
    y = as_array(kept(task.target.values))
    y = with_events(y, kept(columns[roles["event"]].values)) if "event" in roles else y
    rows = Rows(X, y, None if weights is None else kept(weights).to_numpy())
    if task.name == models.CLASSIFICATION and (rows.y == rows.y[0]).all():
        raise DataProblem(
            f"{data.name}: the target {roles['target']!r} is always {listed(rows.y[:1])}. It takes two classes."
        )
    return Training(task, rows, cells.n_rows - len(rows.y), list(columns.values()), roles, place)


def _read_events(cells: Cells, name: str) -> Learned:
    try:
        return cells.read(name, BOOLEAN)
    except DataProblem as problem:  # whose usual cures, gaps and labels, an event cannot take
        raise DataProblem(
            f"{str(problem).partition(', like the rest')[0]}. "
            "--event needs true, yes or 1 where the event was seen, and false, no or 0 where it was not."
        ) from None


def _check_targets(model: Any, training: Training) -> None:
    """The library would name the row by its number among those that were kept, which is no line of the file."""
    from stagewise.estimators.times import refuse_opposite_flag

    with refusals_as(UsageProblem, "--event"):
        refuse_opposite_flag(training.roles.get("event", ""))
    y, name = training.rows.y, training.roles["target"]
    with refusals_as(DataProblem, f"The fit of {name!r} failed"):
        loss, [labelled] = model._read_targets([model._read_labelled(y, None, len(y))], y)
        is_bad = ~loss.is_valid_target(labelled.y)
    refuse_rows(is_bad, name, f"the loss {loss!r} needs {loss.target_words or 'finite numbers'}", training.place)


def _looks_like_an_id(column: Learned) -> bool:
    head = column.values[:1000]
    if len(head) < _FEWEST_ROWS_FOR_AN_ID or head.null_count:
        return False
    if column.habit.kind == NUMBER:
        return bool((np.diff(head.to_numpy().astype(np.float64).clip(-1e300, 1e300)) == 1).all())
    return column.habit.kind == CATEGORY and sum(len(each.dictionary) for each in column.values.chunks) == len(
        column.values
    )


def _fit_and_score(
    model: Any, rows: Rows, holds_out: bool, test_paths: Sequence[str], memory: Memory, desk: Desk
) -> tuple["Estimate", Rows]:
    """The held-out scores, and the rows for a report."""
    from stagewise.cli import held_out
    from stagewise.report.jobs import measure

    test, origin, start = None, "", time.perf_counter()
    if holds_out:
        split = held_out.split_off_a_fifth(model, rows)
        if not len(split.held_out):
            raise DataProblem("--holdout: there are too few rows to hold any out.")
        rows, test, origin = rows.take(split.fitted), rows.take(split.held_out), "held out of the saved model"
    if not (test or test_paths):
        estimate = held_out.fit_and_listen(model, rows)
        return estimate or held_out.fit_again(model, rows, time.perf_counter() - start), rows
    data = Data(test_paths, [memory.target], desk) if test_paths else None  # a wrong file is best found before the fit
    if data:
        data.position(memory.target, "--test")
    model.fit(*rows)
    if data:
        memory.attach(model)
        weight = memory.weight if data.sources[0].header.matches(memory.weight) else None
        test, origin = read_labelled(model, data, memory.target, weight, memory.event), f"of {data.name}"
    assert test
    test = held_out.of_known_classes(model, test) if holds_out else test
    estimate = held_out.Estimate(measure(model, *test), f"{counted(len(test.y), 'row')} {origin}", len(test.y))
    held_out.learn_intervals(model, test)
    return estimate, test


def _print_summary(summary: dict[str, Any]) -> None:
    classes, left_out = summary["classes"], summary["rows_left_out"]
    display.print_line(
        f"{summary['task'].capitalize()} of {summary['target']!r}"
        + ("" if classes is None else f" into {listed(classes)}")
        + f": {counted(summary['rows'], 'row')}"
        + f" ({left_out:,} left out)" * bool(left_out)
        + f", {counted(summary['rounds'], 'round')}, {summary['seconds']:.1f} s"
    )
    display.print_held_out(summary["held_out"])
    display.print_top_columns(summary["top_columns"])
    display.print_columns("How each column was read", summary["columns"])
    display.print_line()
    display.print_line(f"Saved {summary['model']}" + (f" and {summary['report']}." if summary["report"] else "."))
