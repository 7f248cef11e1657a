"""`stagewise explain`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stagewise.cli import display, models
from stagewise.cli.problems import DataProblem, ModelProblem, UsageProblem, counted, refusals_as
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.files import expand
from stagewise.cli.reading.following import Follower
from stagewise.cli.reading.learning import joined
from stagewise.cli.rowwise import opened_for, write_results
from stagewise.cli.writing import Destination
from stagewise.explain.cells import as_text
from stagewise.explain.outcome import score_name
from stagewise.explain.terms import unused_name


def explain(
    path: str,
    files: Sequence[str],
    row: int | None,
    output: str | None,
    keep: Sequence[str] | None,
    choices: Choices,
    threads: int | None,
    as_json: bool,
) -> None:
    if not files and (row is not None or output is not None or choices != Choices()):
        raise UsageProblem("These options need DATA to explain, after the model.")
    if (output is not None and row is not None) or (output is None and keep):
        raise UsageProblem("-o writes every row, and takes --keep. --row prints one row, and takes neither.")
    model = models.load(path, threads)
    if output is not None:
        destination = Destination.of(output, None, as_json)
        write_results(model, path, files, destination, choices, partial(_all_values, model), keep=keep, explains=True)
        return
    X = _read(model, files, row, choices) if files else None
    with refusals_as(ModelProblem, path):
        (_show_importance if row is None else _show_row)(model, X, as_json)


def _read(model: Any, files: Sequence[str], row: int | None, choices: Choices) -> Any:
    with opened_for(model, expand(files), choices) as data:
        follower, parts, n_rows = Follower(model, data), [], 0
        for batch in follower.batches(whole=row is None):
            n_rows += len(batch.columns[0])
            if row is None:
                parts.append(batch.columns)
            elif row <= n_rows:
                return follower.as_input([cells[row - n_rows - 1 :][:1] for cells in batch.columns])
    if not n_rows:
        raise DataProblem(f"{data.name} has a header, but no rows.")
    if row is not None:
        raise UsageProblem(f"--row {row}: {data.name} has only {counted(n_rows, 'row')}.")
    return follower.as_input(list(map(joined, zip(*parts, strict=True))))


def _by_output(explanation: Any) -> tuple[Sequence[str], np.ndarray, np.ndarray]:
    """The outputs' names, and the values and base values with an axis for them."""
    if explanation.output_names:
        return explanation.output_names, explanation.values, explanation.base_values
    return [""], explanation.values[:, :, None], explanation.base_values[:, None]


def _all_values(model: Any, X: Any) -> dict[str, Any]:
    explanation = model.explain(X)
    (outputs, values, bases), terms = _by_output(explanation), explanation.feature_names
    results: dict[str, Any] = {}
    for at, output in enumerate(outputs):
        for name, own in zip([*terms, "base"], [*values[:, :, at].T, bases[:, at]], strict=True):
            results[unused_name(f"{name} ({output})" if output else name, results)] = own
    return results


def _unit(model: Any) -> str:
    classes = list(getattr(model, "classes_", ()))
    return score_name(model) + (f" of {str(classes[1])!r}" if len(classes) == 2 else "")


def _show_importance(model: Any, X: Any, as_json: bool) -> None:
    found = model.importance(X)
    shap = [None] * len(found.names) if found.mean_abs_shap is None else found.mean_abs_shap.tolist()
    rows = list(zip(found.names, found.gain.tolist(), found.n_splits.tolist(), shap, strict=True))
    if as_json:
        keys = ("name", "gain", "splits", "mean_abs_shap")
        display.print_json({"unit": _unit(model), "terms": [dict(zip(keys, row, strict=True)) for row in rows]})
        return
    sizes = found.gain if X is None else found.mean_abs_shap
    lines = [
        (name, f"{gain:.1%}", f"{n_splits:,}", display.figure(mean), display.bar(size / (sizes[0] or 1)))
        for (name, gain, n_splits, mean), size in zip(rows, sizes, strict=True)
    ]
    title = "What drives the model" + ("" if X is None else f"; effects are on the {_unit(model)}")
    display.print_table(title, ("", "gain", "splits", "" if X is None else "mean effect", ""), lines, (1, 2, 3))


def _show_row(model: Any, X: Any, as_json: bool) -> None:
    explanation, prediction = model.explain(X), model.predict(X)[0]
    outputs, values, bases = _by_output(explanation)
    at = outputs.index(str(prediction)) if str(prediction) in outputs else models.leading_output(model)
    prediction = prediction[at] if np.ndim(prediction) else prediction
    effects, base, cells = values[0, :, at], float(bases[0, at]), explanation.display_data[0]
    unit = f"{score_name(model)} of {outputs[at]!r}" if outputs[at] else _unit(model)
    order = np.argsort(-np.abs(effects), kind="stable")
    terms = [{"name": explanation.feature_names[each], "value": cells[each], "effect": effects[each]} for each in order]
    if as_json:
        display.print_json(
            {"prediction": prediction, "unit": unit, "base": base, "score": base + effects.sum(), "terms": terms}
        )
        return
    lines = [
        (each["name"], as_text(each["value"]), "+" * bool(each["effect"] > 0) + display.figure(each["effect"]))
        for each in terms
    ]
    lines = [("(base)", "", display.figure(base)), *lines, ("(total)", "", display.figure(base + effects.sum()))]
    said = display.figure(prediction) if isinstance(prediction, float) else repr(str(prediction))
    display.print_table(
        f"Why the prediction is {said}; effects are on the {unit}", ("", "value", "effect"), lines, (2,)
    )
