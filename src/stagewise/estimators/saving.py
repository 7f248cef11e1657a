"""A fitted estimator as a model file, and back."""

import os
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from stagewise.data.fingerprint import Fingerprint
from stagewise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stagewise.estimators.classifier import GBMClassifier, gives_probabilities
from stagewise.estimators.deepboost import DeepBoostClassifier
from stagewise.estimators.domains import NONZERO, NOTHING
from stagewise.estimators.family import FamilyEstimator
from stagewise.estimators.forests import ForestClassifier, ForestRegressor
from stagewise.estimators.ranker import GBMRanker
from stagewise.estimators.regressor import GBMRegressor
from stagewise.estimators.survival import GBMSurvival
from stagewise.model.file.envelope import (
    MAGIC,
    pack,
    read_fields,
    reporting_damage,
    require,
    require_known,
    unpack,
)
from stagewise.model.file.stored_model import model_from_stored, model_to_stored
from stagewise.model.file.values import NeedsCode, from_stored, to_stored
from stagewise.runtime.files import write_atomically

_ESTIMATORS: dict[str, Any] = {
    "GBMRegressor": GBMRegressor,
    "GBMClassifier": GBMClassifier,
    "GBMRanker": GBMRanker,
    "GBMSurvival": GBMSurvival,
    "ForestRegressor": ForestRegressor,
    "ForestClassifier": ForestClassifier,
    "AdaBoostRegressor": AdaBoostRegressor,
    "AdaBoostClassifier": AdaBoostClassifier,
    "DeepBoostClassifier": DeepBoostClassifier,
}
_FIELDS = ("estimator", "loss", "model", "classes", "parameters", "resolved", "history", "attributes", "notes")


@dataclass(frozen=True, repr=False)
class NotSaved:
    """Stands for code that no prediction needs, such as a callback. `fit` refuses it like any wrong value."""

    description: str

    def __repr__(self) -> str:
        return f"<{self.description}, which a model file does not hold; set it again before fitting>"


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    content = pack(to_document(estimator))
    from_bytes(content)  # never replace a file with one that would not load
    write_atomically(path, content)


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save` wrote. No code from the file is run.

    Raises `ModelFileError`, a `ValueError`, if the file is damaged or needs a newer release.
    """
    with open(os.fspath(path), "rb") as file:
        start = file.read(len(MAGIC))
        return from_bytes(start + file.read() if start == MAGIC else start)


def to_document(estimator: Any) -> dict[str, Any]:
    from stagewise import __version__

    model, name, rows = estimator._fitted(), type(estimator).__name__, estimator._fingerprint
    if _ESTIMATORS.get(name) is not type(estimator):
        raise _use_pickle(f"the class {name}")
    given = {each.name: (getattr(estimator, each.name), each.default) for each in fields(estimator)}
    # Leaving defaults out lets a release that lacks a parameter open the models that do not use it.
    changed = {key: value for key, (value, usual) in given.items() if type(value) is not type(usual) or value != usual}
    return {
        "estimator": name,
        "loss": _essential_to_stored(model.loss, "the loss"),
        "model": model_to_stored(model),
        "classes": _essential_to_stored(getattr(estimator, "classes_", None), "a class label"),
        "parameters": _settings_to_stored(changed),
        "resolved": _settings_to_stored(estimator.params_),
        "history": estimator.history_,
        "attributes": _settings_to_stored({key: v for key, v in vars(estimator).items() if _is_users(estimator, key)}),
        "notes": {"written_by": f"stagewise {__version__}"} | ({"rows": rows.to_stored()} if rows else {}),
    } | ({"extras": estimator._extras} if isinstance(estimator, FamilyEstimator | GBMSurvival) else {})


@reporting_damage()
def from_bytes(content: bytes) -> Any:
    document = unpack(content)
    extras = document.pop("extras", None)
    name, loss, model, classes, parameters, resolved, history, attributes, notes = read_fields(document, _FIELDS)
    require_known(name in _ESTIMATORS, f"the estimator {name!r}")
    unknown = parameters.keys() - {each.name for each in fields(_ESTIMATORS[name])}
    require_known(not unknown, f"the parameters {sorted(unknown)}")
    estimator = _ESTIMATORS[name](**_settings_from_stored(parameters))
    require((NOTHING | NONZERO).holds(estimator.n_jobs), "n_jobs is not a number of threads")
    require(all(_is_users(estimator, key) for key in attributes), "an attribute has a reserved name")
    estimator.__dict__.update(_settings_from_stored(attributes), params_=_settings_from_stored(resolved))

    estimator._fingerprint = Fingerprint.from_stored(notes.get("rows") if isinstance(notes, dict) else None)
    model = model_from_stored(model, from_stored(loss))
    if is_classifier(estimator):
        estimator.classes_ = classes = from_stored(classes)
        require(isinstance(classes, np.ndarray) and len(classes) > 1, "wrong classes")
        require(all(map(np.isscalar, classes)) and (classes[:-1] < classes[1:]).all(), "the classes are out of order")
    else:
        takes = getattr(estimator, "_takes", lambda loss: loss.n_outputs == 1)
        require(classes is None and takes(model.loss), "a regressor has classes, or a loss that it does not take")
    for curve in history.values():
        require(curve.dtype == np.float64 and len(curve) >= len(model.rounds), "the history lacks some rounds")
    if isinstance(estimator, FamilyEstimator):
        require(len(model.rounds[0]) == 1, "a round has several trees")
        estimator._check_stored(model, extras)
        return estimator._take(model, history, extras)
    if isinstance(estimator, GBMSurvival):
        estimator._take(model, history)._restore(extras)
        return estimator
    require_known(extras is None, f"extras for {name}")
    require(classes is None or gives_probabilities(model.loss, len(classes)), "wrong classes")
    return estimator._take(model, history)


def _is_users(estimator: Any, attribute: str) -> bool:
    """Whether the user added it. Parameters are attributes of the class, and what `fit` sets ends in `_`."""
    return attribute == attribute.strip("_") and attribute != "$array" and not hasattr(type(estimator), attribute)


def _use_pickle(what: str) -> TypeError:
    return TypeError(f"A model file holds no code, so it cannot hold {what}. Use pickle or joblib.dump instead.")


def _essential_to_stored(value: Any, name: str) -> Any:
    try:
        return to_stored(value)
    except NeedsCode as error:
        raise _use_pickle(f"{name}, {error}") from None


def _settings_to_stored(settings: dict[str, Any]) -> dict[str, Any]:
    stored = {}
    for name, value in settings.items():
        try:
            stored[name] = {"not_saved": value.description} if isinstance(value, NotSaved) else to_stored(value)
        except NeedsCode as error:
            stored[name] = {"not_saved": str(error)}
    return stored


def _settings_from_stored(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: NotSaved(str(each["not_saved"])) if isinstance(each, dict) and "not_saved" in each else from_stored(each)
        for name, each in stored.items()
    }
