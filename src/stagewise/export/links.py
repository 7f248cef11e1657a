"""Each link in each format."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stagewise.losses import Loss
from stagewise.losses.links import Identity, Link, Logit, Softmax

if TYPE_CHECKING:
    from stagewise.export.onnx_graph import Value


class Translation(NamedTuple):
    """The functions take raw scores, rows x outputs."""

    objective: str | None  # LightGBM's, in which {} is the number of outputs
    inverse: Callable[[Value], Value]
    probabilities: Callable[[Value], Value] | None = None


def _softmax(scores: Value) -> Value:
    return scores.apply("Softmax", axis=1)


def _both_sides(scores: Value) -> Value:
    """Unlike one minus a sigmoid, this keeps the digits of a probability near 0."""
    return _softmax(scores.apply("Pad", np.array([0, 1, 0, 0])))


_TRANSLATIONS: dict[type[Link], Translation] = {
    Identity: Translation("regression", lambda scores: scores),
    Logit: Translation("binary sigmoid:1", lambda scores: _both_sides(scores).columns([1]), _both_sides),
    Softmax: Translation("multiclass num_class:{}", _softmax, _softmax),
}


def translate_link(loss: Loss) -> Translation:
    """By exact type, since a subclass may compute anything."""
    if type(loss.link) not in _TRANSLATIONS:
        raise ValueError(
            f"loss={loss!r} has the link {type(loss.link).__name__}, whose Python code cannot be exported. "
            "Give the loss a link from stagewise.losses.links."
        )
    return _TRANSLATIONS[type(loss.link)]
