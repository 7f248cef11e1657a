"""`stagewise predict`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stagewise.cli import models
from stagewise.cli.problems import UsageProblem, refusals_as
from stagewise.cli.reading.choices import Choices
from stagewise.cli.rowwise import write_results
from stagewise.cli.writing import Destination


class Extras(NamedTuple):
    keep: Sequence[str] | None = None
    keep_all: bool = False
    interval: float | None = None
    n_reasons: int | None = None
    times: Sequence[float] = ()


def predict(
    path: str, files: Sequence[str], destination: Destination, extras: Extras, choices: Choices, threads: int | None
) -> None:
    if extras.interval is not None and not 0 < extras.interval < 1:
        raise UsageProblem(f"--interval takes a share between 0 and 1, such as 0.9, not {extras.interval:g}.")
    model = models.load(path, threads)
    if extras.interval is not None:
        _require_intervals(model)
    if extras.times and models.task_of(model) != models.SURVIVAL:
        raise UsageProblem("--at is for a model of survival.")
    compute, explains = partial(_predict, model, extras=extras), bool(extras.n_reasons)
    write_results(
        model, path, files, destination, choices, compute, keep=extras.keep, keep_all=extras.keep_all, explains=explains
    )


def _require_intervals(model: Any) -> None:
    if hasattr(model, "classes_"):
        raise UsageProblem("--interval is for a model that predicts a number. This one gives each class's probability.")
    if _has_distribution(model):
        return
    if not hasattr(model, "predict_interval") or not models.has_one_prediction(
        models.task_of(model), model._fitted().loss
    ):
        raise UsageProblem("--interval needs a model of --method gbm that predicts one number for each row.")
    if model._fitted().calibration is None:
        raise UsageProblem(
            "--interval needs the errors of held-out rows, and this model has none. "
            "Fit it without --rounds, or with --holdout or --test."
        )


def _has_distribution(model: Any) -> bool:
    return models.task_of(model) == models.REGRESSION and hasattr(model._fitted().loss, "distribution")


def _predict(model: Any, X: Any, extras: Extras) -> dict[str, Any]:
    results: dict[str, Any]
    outputs, loss = models.leading_output(model), model._fitted().loss
    if hasattr(model, "classes_"):
        probabilities = model.predict_proba(X)
        outputs, classes = probabilities.argmax(axis=1), pa.array(model.classes_.tolist())
        if loss.n_targets > 1:
            results = {
                f"prediction_{label}": own for label, own in zip(model.classes_, model.predict(X).T, strict=True)
            }
        else:
            results = {"prediction": pa.DictionaryArray.from_arrays(np.int32(outputs), classes)}
        results |= {f"probability_{label}": own for label, own in zip(model.classes_, probabilities.T, strict=True)}
    elif _has_distribution(model):
        distribution = model.predict_distribution(X)
        results = {"prediction": distribution.mean(), "standard_deviation": distribution.std()}
    elif (predictions := model.predict(X)).ndim > 1:
        names = getattr(loss, "levels", range(predictions.shape[1]))
        results = {f"prediction_{name}": own for name, own in zip(names, predictions.T, strict=True)}
    else:
        results = {"prediction": predictions}
    if (share := extras.interval) is not None:
        bounds = distribution.interval(share) if _has_distribution(model) else model.predict_interval(X, share).T
        results["lower"], results["upper"] = bounds
    if extras.times:
        chances = model.predict_survival_function(X, extras.times).T
        results |= {f"survival_{time:.12g}": own for time, own in zip(extras.times, chances, strict=True)}
    if extras.n_reasons:
        with refusals_as(UsageProblem, "--reasons"):
            results |= _reasons(model.explain(X), outputs, extras.n_reasons)
    return results


def _reasons(explanation: Any, outputs: np.ndarray | int, n_reasons: int) -> dict[str, Any]:
    """The largest SHAP values of each row; if each class has its own, those of the predicted one."""
    from stagewise.explain.cells import as_text

    values, rows = explanation.values, np.arange(len(explanation))
    if values.ndim == 3:
        values = values[rows, :, outputs]
    order, names = np.argsort(-np.abs(values), axis=1, kind="stable"), pa.array(explanation.feature_names, pa.string())
    results = {}
    for rank, terms in enumerate(order.T[:n_reasons], 1):
        results[f"reason_{rank}"] = pa.DictionaryArray.from_arrays(terms.astype(np.int32), names)
        results[f"reason_{rank}_value"] = pa.array(
            list(map(as_text, explanation.display_data[rows, terms])), pa.string()
        )
        results[f"reason_{rank}_effect"] = values[rows, terms]
    return results
