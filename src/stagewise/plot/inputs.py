"""Checking what a picture is asked for."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import numpy as np

from stagewise.data.names import is_integer, show
from stagewise.data.schema import Schema
from stagewise.explain.display import name_outputs
from stagewise.explain.outcome import Fitted, Truth, refuse_several
from stagewise.model.model import Model
from stagewise.plot.canvas import brief, class_name


def fitted(model: Fitted) -> Model:
    if isinstance(model, type) or not hasattr(model, "_truth"):
        advice = " Pass its last step, and X as that step gets it." if hasattr(model, "steps") else ""
        raise TypeError(f"model must be a fitted Stagewise estimator, not a {type(model).__name__}.{advice}")
    return model._fitted()


def classes_of(model: Fitted) -> np.ndarray | None:
    fitted(model)
    return getattr(model, "classes_", None)


def require_kind(model: Fitted, picture: str, *, classifier: bool, instead: str) -> None:
    if (classes_of(model) is not None) != classifier:
        kind = "classifier" if classifier else "regressor"
        raise ValueError(f"plot.{picture} needs a {kind}, not a {type(model).__name__}. Try plot.{instead}.")


def read_label(classes: np.ndarray | None, label: Any) -> int | None:
    """The place of this class. No label means the second of two, and otherwise none."""
    if classes is None:
        if label is not None:
            raise ValueError(f"label={label!r} picks a class, but this model has none.")
        return None
    if label is None:
        return 1 if len(classes) == 2 else None
    if np.ndim(label) or label not in (labels := classes.tolist()):
        raise ValueError(f"label={label!r} is not among the classes, {show(classes.tolist())}.")
    return labels.index(label)


def require_label(classes: np.ndarray | None, label: Any) -> int | None:
    """The same, for a picture of one class."""
    place = read_label(classes, label)
    if place is None and classes is not None:
        raise ValueError(f"This picture shows one class. Pick one of {show(classes.tolist())} with label=.")
    return place


def require_output(model: Fitted, label: Any) -> tuple[int | None, str]:
    """The place of one class, or of one of a regressor's several raw scores; and words that name it after a unit."""
    own, classes = fitted(model), classes_of(model)
    if classes is not None or len(own.init) == 1:
        place = require_label(classes, label)
        return place, "" if classes is None else f" of {class_name(classes[place])}"
    names = name_outputs(model._output_names(), len(own.init))
    if label is None and own.loss.n_locations == 1:  # a distribution's mean
        label = 0
    place = names.index(label) if isinstance(label, str) and label in names else label
    if not is_integer(place) or not 0 <= place < len(names):
        raise ValueError(f"This picture shows one output. Pick one of {show(names)} with label=, or give its position.")
    return int(place), f" ({brief(names[place], 24)})"


def read_columns(schema: Schema, columns: Any) -> list[int]:
    """The positions of one column, or of a list of them. A tuple may be one column's name."""
    is_list = isinstance(columns, list) or (isinstance(columns, tuple) and columns not in schema)
    return [schema.position(key, "columns") for key in (columns if is_list else [columns])]


def weights_of(truth: Truth) -> np.ndarray:
    return np.ones(len(truth.y)) if truth.weights is None else truth.weights


def read_round(number: Any, n_rounds: int, parameter: str = "round") -> int:
    if not is_integer(number) or not 1 <= number <= n_rounds:
        raise ValueError(f"{parameter} takes the model's rounds, 1 to {n_rounds:,}, not {number!r}.")
    return int(number)


def read_rounds(numbers: Any, n_rounds: int) -> list[int]:
    given = list(numbers) if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]
    if not given:
        raise ValueError("rounds is empty. Give at least one.")
    return [read_round(number, n_rounds, "rounds") for number in given]


def spread_rounds(n_rounds: int, most: int) -> list[int]:
    """All of them if they are few; or else more of the early ones, which change the most."""
    if n_rounds <= most:
        return list(range(1, n_rounds + 1))
    return sorted(set(np.geomspace(1, n_rounds, most).round().astype(int).tolist()))


def staged(model: Fitted, X: Any, rounds: Collection[int]) -> dict[int, np.ndarray]:
    """Predictions or probabilities after these rounds."""
    refuse_several(model)
    method = "predict" if classes_of(model) is None else "predict_proba"
    if set(rounds) == {model.n_iter_}:
        return {model.n_iter_: getattr(model, method)(X)}
    stages = islice(getattr(model, f"staged_{method}")(X), max(rounds))
    return {number: stage for number, stage in enumerate(stages, 1) if number in rounds}
