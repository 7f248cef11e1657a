"""Parameters and labels as data. An object is stored only if its class is listed here, by name and settings."""

import inspect
import math
from collections.abc import KeysView, Mapping
from typing import Any

import numpy as np
from numpy.dtypes import StringDType

from stagewise.losses import MultinomialLogLoss, MultiOutput, names
from stagewise.losses.votes import BrierScore, ExponentialMargin, LogisticMargin
from stagewise.model.file.envelope import can_hold, require, require_known

# These names are in users' files: a class that is renamed keeps its name here.
_LOSSES = {
    **names.ALL,
    "multi_output": MultiOutput,
    "multinomial_log_loss": MultinomialLogLoss,
    "brier_score": BrierScore,
    "exponential_margin": ExponentialMargin,
    "logistic_margin": LogisticMargin,
}
_JSON_TYPES = {type(None), bool, int, float, str}
_SPLITTERS = (
    "KFold",
    "StratifiedKFold",
    "ShuffleSplit",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
    "PredefinedSplit",
)


class NeedsCode(TypeError):
    """A value that only its own code could rebuild."""


def _classes(tag: str) -> dict[str, type]:
    if tag == "loss":
        return dict(_LOSSES)
    from sklearn import model_selection

    return {name: getattr(model_selection, name) for name in _SPLITTERS}


def to_stored(value: Any) -> Any:
    """JSON's own values stand for themselves. Any other is an array, or an object with one field that says what."""
    if type(value) in _JSON_TYPES:
        return _plain(value)
    if isinstance(value, np.generic):
        return {"scalar": to_stored(np.array([value]))} if value.dtype.kind in "mM" else _plain(value.item())
    if isinstance(value, Mapping) or (hasattr(value, "items") and getattr(value, "ndim", 0) == 1):  # or a Series
        return {"dict": [[to_stored(key), to_stored(each)] for key, each in value.items()]}
    if isinstance(value, list | range | KeysView):
        return list(map(to_stored, value))
    if isinstance(value, tuple | set | frozenset):
        return {"tuple" if isinstance(value, tuple) else "set": list(map(to_stored, value))}
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        if array.ndim == 1 and array.dtype.kind in "OT":
            return {"objects" if array.dtype.kind == "O" else "strings": to_stored(array.tolist())}
        return array if can_hold(array) else to_stored(array.tolist()) if array.ndim != 1 else _plain(value)
    tag = "splitter" if hasattr(value, "get_n_splits") else "loss"
    for name, known in _classes(tag).items():
        if type(value) is known:
            return {tag: [name, {key: to_stored(getattr(value, key)) for key in inspect.signature(known).parameters}]}
    return _plain(value)


def _plain(value: Any) -> Any:
    if type(value) is float and not math.isfinite(value):
        return {"float": str(value)}
    if type(value) is bytes:
        return {"bytes": value.hex()}
    if type(value) in _JSON_TYPES:
        return value
    raise NeedsCode(f"a {type(value).__qualname__}")


def from_stored(stored: Any) -> Any:
    """Undo `to_stored`."""
    if isinstance(stored, list):
        return list(map(from_stored, stored))
    if not isinstance(stored, dict):
        return stored
    [(tag, content)] = stored.items()
    if tag in ("loss", "splitter"):
        name, settings = content
        require_known(name in _classes(tag), f"the {tag} {name!r}")
        return _classes(tag)[name](**{key: from_stored(each) for key, each in settings.items()})
    require_known(tag in _BUILDERS, f"a value of the kind {tag!r}")
    kind, build = _BUILDERS[tag]
    require(isinstance(content, kind), f"a value of the kind {tag!r} has the wrong content")
    return build(from_stored(content))


_BUILDERS: dict[str, tuple[type, Any]] = {
    "float": (str, float),
    "bytes": (str, bytes.fromhex),
    "scalar": (np.ndarray, lambda array: array[0]),
    "tuple": (list, tuple),
    "set": (list, set),
    "dict": (list, dict),
    "objects": (list, lambda items: np.fromiter(items, object)),
    "strings": (list, lambda items: np.array(list(map(str.__str__, items)), StringDType())),
}
