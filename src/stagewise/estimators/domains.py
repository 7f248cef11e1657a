"""The values that a parameter may take, each with the words that an error uses for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier


@dataclass(frozen=True)
class Domain:
    words: str
    holds: Callable[[Any], bool]

    def __or__(self, other: "Domain") -> "Domain":
        return Domain(f"{self.words}, {other.words}", lambda value: self.holds(value) or other.holds(value))


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def names(*allowed: str) -> Domain:
    return Domain(", ".join(f'"{name}"' for name in allowed), lambda value: isinstance(value, str) and value in allowed)


def instance(words: str, *classes: type) -> Domain:
    return Domain(words, lambda value: isinstance(value, classes) and not isinstance(value, str))


def _numbers(words: str, kind: type, is_in_range: Callable[[Any], bool]) -> Domain:
    return Domain(words, lambda value: isinstance(value, kind) and not isinstance(value, bool) and is_in_range(value))


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # an integer beyond float64
        return False


def integer(lowest: int, highest: float = math.inf) -> Domain:
    words = f"an integer from {lowest}" + (f" to {highest}" if highest < math.inf else " up")
    return _numbers(words, Integral, lambda value: lowest <= value <= highest)


AUTO = names("auto")
NOTHING = Domain("None", lambda value: value is None)
SWITCH = instance("True, False", bool, np.bool_)
NONZERO = _numbers("an integer other than 0", Integral, lambda value: value != 0)
FINITE = _numbers("a finite number", Real, _is_finite)
POSITIVE = _numbers("a number above 0", Real, lambda value: value > 0 and _is_finite(value))
NOT_NEGATIVE = _numbers("a number from 0 up", Real, lambda value: value >= 0 and _is_finite(value))
SHARE = _numbers("a share above 0 and up to 1", Real, lambda value: 0 < value <= 1)
COLUMN = Domain("a column's name or position", lambda value: isinstance(value, str | tuple) or FINITE.holds(value))


def is_estimator(value: Any) -> bool:
    methods = ("predict", "predict_proba", "decision_function")
    return not isinstance(value, type) and any(hasattr(value, method) for method in methods)


def is_regressor_like(value: Any) -> bool:
    predicts_labels = isinstance(value, BaseEstimator) and is_classifier(value)
    return is_estimator(value) and hasattr(value, "fit") and hasattr(value, "predict") and not predicts_labels


def parameter(default: Any, domain: Domain, meaning: str) -> Any:
    """The one definition of a parameter: it feeds the constructor, the checks and the documentation."""
    return field(
        default=default,
        metadata={"domain": AUTO | domain if is_auto(default) else domain, "meaning": meaning},
    )


def check_parameters(estimator: Any) -> None:
    for each in fields(estimator):
        value, domain = getattr(estimator, each.name), each.metadata["domain"]
        if not domain.holds(value):
            raise ValueError(f"{each.name}={value!r} is not allowed. It takes: {domain.words}.")


def describe_parameters(estimator_class: Any) -> list[tuple[str, str, str, str]]:
    """Each parameter's name, default, allowed values and meaning."""
    return [
        (
            each.name,
            repr(each.default).replace("'", '"'),
            each.metadata["domain"].words,
            each.metadata["meaning"],
        )
        for each in fields(estimator_class)
    ]
