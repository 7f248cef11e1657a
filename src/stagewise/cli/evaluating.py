"""`stagewise evaluate`."""

from collections.abc import Sequence

from stagewise.cli import display, models
from stagewise.cli.describing import describe_scores
from stagewise.cli.labelled import read_labelled
from stagewise.cli.problems import DataProblem, UsageProblem, counted, refusals_as, say
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.files import expand
from stagewise.cli.reading.habits import Memory
from stagewise.cli.rowwise import opened_for
from stagewise.cli.writing import check_outputs
from stagewise.report.jobs import measure
from stagewise.report.rows import HELD_OUT, UNKNOWN, find_origin


def evaluate(
    path: str,
    files: Sequence[str],
    target: str | None,
    weight: str | None,
    event: str | None,
    report: str | None,
    choices: Choices,
    threads: int | None,
    as_json: bool,
) -> None:
    model, paths = models.load(path, threads), expand(files)
    models.check_report(report)
    check_outputs([report], [path, *paths])
    memory = Memory.of(model)
    if not (target := target or memory.target):
        raise UsageProblem("This model was fitted in Python, and does not know its target's name. Give --target.")
    task, loss = models.task_of(model), model._fitted().loss
    if (task == models.SURVIVAL) != bool(event := event or memory.event):
        raise UsageProblem("--event names the column of events for a model of survival, and is for no other.")
    if loss.n_targets > 1 and task in (models.REGRESSION, models.CLASSIFICATION):
        raise UsageProblem("This model has several targets, and evaluate takes one. Use its method score in Python.")
    with opened_for(model, paths, choices, target) as data:
        data.position(target, "--target")
        if weight is not None:
            data.position(weight, "--weight")
        elif memory.weight and data.sources[0].header.matches(memory.weight):
            weight = memory.weight
        rows = read_labelled(model, data, target, weight, event)
    with refusals_as(DataProblem, data.name):
        scores = describe_scores(measure(model, *rows))
        origin = find_origin(model, model.schema_.read(rows.X), slice(None))
    if origin.kind not in (HELD_OUT, UNKNOWN):
        say(f"Warning: {origin.headline} Only new rows show how well the model will do.")
    if report:
        models.write_report(model, rows, target, report)
    if as_json:
        summary = {"task": task, "target": target, "weight": weight, "rows": len(rows.y)}
        display.print_json(summary | {"origin": origin.kind, "scores": scores, "report": report})
    else:
        weighting = f", weighted by {weight!r}" * bool(weight)
        display.print_scores(
            f"Scores for {target!r} on {counted(len(rows.y), 'row')} of {data.name}{weighting}", scores
        )
