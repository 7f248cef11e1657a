"""What pictures and reports ask of a fitted estimator, and its predictions beside the truth."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from stagewise.model.model import Model


class Fitted(Protocol):
    """Any of the estimators, which lie in a higher layer."""

    def _fitted(self) -> Model: ...
    def _truth(self, X: Any, y: Any, sample_weight: Any = None) -> "Truth": ...
    def __getattr__(self, name: str) -> Any: ...


class Truth(NamedTuple):
    """The targets of the rows that have weight."""

    name: str
    y: np.ndarray  # numbers, or positions in `classes`
    weights: np.ndarray | None
    rows: np.ndarray | slice  # of X
    classes: np.ndarray | None


class Outcome(NamedTuple):
    truth: Truth
    predicted: np.ndarray  # for the same rows: a number, or each class's probability


def outcome_of(model: Fitted, X: Any, y: Any, sample_weight: Any = None) -> Outcome:
    truth = model._truth(X, y, sample_weight)
    predicted = model.predict(X) if truth.classes is None else model.predict_proba(X)
    if truth.classes is None and predicted.ndim > 1:
        raise ValueError(f"Errors need one prediction for each row, but {model._fitted().loss!r} gives several.")
    return Outcome(truth, predicted[truth.rows])


def is_forest(model: Fitted) -> bool:
    return "oob_score" in model.params_


def loss_name(model: Fitted) -> str:
    """Such as "squared error"."""
    name = type(model._fitted().loss).__name__.removeprefix("Multinomial")
    return "".join(f" {letter.lower()}" if letter.isupper() else letter for letter in name).strip()


def scoring_name(model: Fitted) -> str:
    """What `validation_score_` measures."""
    scoring = model.params_.get("scoring", "loss")
    return loss_name(model) if scoring == "loss" else scoring if isinstance(scoring, str) else "the scorer's value"


def score_name(model: Fitted) -> str:
    """The unit of the raw score, in which SHAP values are."""
    link = type(model._fitted().loss.link).__name__
    names = {"Identity": "prediction", "Logit": "log-odds", "Shares": "probability", "Log": "log of the prediction"}
    return names.get(link, "raw score")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
