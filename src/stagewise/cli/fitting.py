"""`stagewise fit`."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from stagewise.cli import display, models, placing, settings
from stagewise.cli.describing import describe_scores, top_columns
from stagewise.cli.labelled import Rows, read_labelled, refuse_rows
from stagewise.cli.options import Recipe, Scale
from stagewise.cli.problems import DataProblem, UsageProblem, counted, listed, refusals_as, say
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.files import expand
from stagewise.cli.reading.habits import Memory
from stagewise.cli.reading.source import Desk
from stagewise.cli.training_rows import Training, read_training
from stagewise.cli.writing import check_outputs, failing_to_write

if TYPE_CHECKING:
    from stagewise.cli.held_out import Estimate


def fit(
    files: Sequence[str],
    target: str,
    output: str,
    report: str | None,
    recipe: Recipe,
    scale: Scale,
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
    check_outputs([output, report, scale.checkpoint], paths + test_paths)
    if scale.checkpoint is not None and recipe.method != "gbm":
        raise UsageProblem(f"--checkpoint cannot resume a fit with --method {recipe.method}.")
    given = settings.gather(recipe, threads)
    implied = settings.implied_task(recipe, given)
    if implied and implied[0] == models.SURVIVAL and recipe.event is None:
        raise UsageProblem("Survival needs --event: the column that tells an event from a censored time.")
    with placing.chosen(scale, recipe, given) as where, Desk(choices, threads) as desk:
        with ThreadPoolExecutor(1) as importer:  # DuckDB reads without the GIL, so the library loads meanwhile
            for module in ("stagewise.estimators.saving", "stagewise.cli.held_out"):
                importer.submit(import_module, module)
            training = read_training(Data(paths, [target], desk), target, recipe, given, implied, where)
        task, rows, roles = training.task, training.rows, training.roles
        given |= {f"{role}_column": name for role, name in roles.items() if f"{role}_column" in given}
        model = settings.build(recipe.method, task, given)
        loss = _check_targets(model, training) if recipe.method == "gbm" and task != models.CLASSIFICATION else None
        say(f"Task: {task}, {training.reason}." + " --task overrides." * (recipe.task is None))
        manner = f", {where.describe()}" if rows.is_unloaded else ""
        say(f"Fitting {counted(len(rows.y), 'row')} of {counted(rows.X.num_columns, 'column')}{manner}.")
        running = _checkpoint(scale.checkpoint)
        if rows.is_unloaded:
            running |= where.fit_settings(loss is None or loss.is_row_wise)
            pa.default_memory_pool().release_unused()
        habits = {each.name: each.habit for each in training.columns}
        memory = Memory(
            roles["target"], roles.get("weight", ""), choices.missing or [], choices.not_missing or [], habits
        )
        memory.event, start = roles.get("event", ""), time.perf_counter()
        with refusals_as(DataProblem, f"The fit of {roles['target']!r} failed"):
            estimate, shown, n_shown = _fit_and_score(model, rows, running, recipe.holdout, test_paths, memory, desk)
        scores = describe_scores(estimate.scores)
        memory.held_out = {"scores": scores, "rows": estimate.n_rows, "origin": estimate.origin}
        memory.attach(model)
        with failing_to_write(output), refusals_as(UsageProblem, f"{output} cannot be saved"):
            model.save(output)
        seconds = time.perf_counter() - start
        if report:
            _write_report(model, shown, n_shown, memory.target, report)
    summary = {
        "task": task,
        "target": memory.target,
        "classes": getattr(model, "classes_", None),
        "rows": len(rows.y),
        "rows_left_out": training.n_left_out,
        "rounds": model.n_iter_,
        "seconds": round(seconds, 3),
        "held_out": memory.held_out,
        "top_columns": top_columns(model),
        "columns": [each.description for each in training.columns],
        "model": output,
        "report": report,
    }
    (display.print_json if as_json else _print_summary)(summary)


def _checkpoint(path: str | None) -> dict[str, Any]:
    from stagewise.callbacks import Checkpoint

    if path is not None and os.path.exists(path):
        say(f"Resuming from {path}.")
    return {} if path is None else {"callbacks": [Checkpoint(path)]}


def _check_targets(model: Any, training: Training) -> Any:
    """Returns the loss. The library would name a row by its number among those kept, which is no line of a file."""
    from stagewise.estimators.times import refuse_opposite_flag

    with refusals_as(UsageProblem, "--event"):
        refuse_opposite_flag(training.roles.get("event", ""))
    y, name = training.rows.y, training.roles["target"]
    with refusals_as(DataProblem, f"The fit of {name!r} failed"):
        loss, [labelled] = model._read_targets([model._read_labelled(y, None, len(y))], y)
        is_bad = ~loss.is_valid_target(labelled.y)
    refuse_rows(is_bad, name, f"the loss {loss!r} needs {loss.target_words or 'finite numbers'}", training.place)
    return loss


def _fit_and_score(
    model: Any,
    rows: Rows,
    running: dict[str, Any],
    holds_out: bool,
    test_paths: Sequence[str],
    memory: Memory,
    desk: Desk,
) -> tuple["Estimate", Rows, int]:
    """The held-out scores; the rows for a report; and how many those stand for."""
    from stagewise.cli import held_out
    from stagewise.report.jobs import measure

    test, origin, start = None, "", time.perf_counter()
    if holds_out:
        rows, test = held_out.hold_out(model, rows)
        origin = "held out of the saved model"
    if not (test or test_paths):
        estimate = held_out.fit_and_listen(model, rows, running)
        return estimate or held_out.fit_again(model, rows, time.perf_counter() - start), rows, len(rows.y)
    data = Data(test_paths, [memory.target], desk) if test_paths else None  # a wrong file is best found before the fit
    if data:
        data.position(memory.target, "--test")
    held_out.fit(model, rows, running)
    if data:
        memory.attach(model)
        weight = memory.weight if data.sources[0].header.matches(memory.weight) else None
        test = read_labelled(model, data, memory.target, weight, memory.event, loads=not rows.is_unloaded)
        origin = f"of {data.name}"
    assert test
    test = held_out.of_known_classes(model, test) if holds_out else test
    taken = held_out.at_hand(model, test)
    estimate = held_out.Estimate(
        measure(model, *taken), f"{held_out.some_of(taken, len(test.y))} {origin}", len(taken.y)
    )
    held_out.learn_intervals(model, taken)
    return estimate, taken, len(test.y)


def _write_report(model: Any, rows: Rows, n_rows: int, target: str, path: str) -> None:
    from stagewise.cli import held_out

    rows = held_out.at_hand(model, rows)
    if remark := f", from {held_out.some_of(rows, n_rows)}" * (len(rows.y) < n_rows):
        say(f"Note: the report is made{remark[1:]}.")
    models.write_report(model, rows, target, path, remark)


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
