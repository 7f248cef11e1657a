"""What pictures and reports ask of a fitted estimator, and its predictions beside the truth."""

import re
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from stagewise.losses import AFT, Cox, Normal, Quantile
from stagewise.losses.distributions import Distribution
from stagewise.losses.multi_output import members_of
from stagewise.losses.ranking import RankingLoss
from stagewise.model.model import Model


class _Estimator(Protocol):
    """Any of the estimators, which lie in a higher layer."""

    def _fitted(self) -> Model: ...
    def _truth(self, X: Any, y: Any, sample_weight: Any = None) -> "Truth": ...
    def __getattr__(self, name: str) -> Any: ...


Fitted: TypeAlias = _Estimator | Any  # or Pyright would refuse a user's estimator, which has no __getattr__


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
    refuse_several(model)
    predicted = model.predict(X) if truth.classes is None else model.predict_proba(X)
    return Outcome(truth, predicted[truth.rows])


def gives_several(model: Fitted) -> bool:
    """Whether it predicts several numbers for each row, such as quantiles."""
    return not hasattr(model, "classes_") and model._fitted().loss.n_locations > 1


def refuse_several(model: Fitted) -> None:
    if gives_several(model):
        raise ValueError(f"This needs one prediction for each row, but {model._fitted().loss!r} gives several.")


def middle_quantile(loss: Quantile) -> int:
    """The place of the level nearest to the median."""
    return int(np.abs(np.subtract(loss.levels, 0.5)).argmin())


def is_forest(model: Fitted) -> bool:
    return "oob_score" in model.params_


def loss_name(model: Fitted) -> str:
    """Such as "squared error"."""
    loss = members_of(model._fitted().loss)[0]
    if isinstance(loss, RankingLoss):
        return f"1 \N{MINUS SIGN} {metric_name(loss)}"
    if isinstance(loss, Cox | AFT | Distribution):
        scaled = "standardised " * isinstance(loss, Normal)  # its value is that of y in a unit of its own
        return f"{scaled}negative {'partial ' * isinstance(loss, Cox)}log-likelihood"
    name = type(loss).__name__.removeprefix("Multinomial")
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()


def metric_name(loss: RankingLoss) -> str:
    name, k = type(loss).__name__, getattr(loss, "k", None)
    return f"{name} at {k}" if k else "Share of pairs in order" if name == "Pairwise" else name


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
