"""Each link in each format."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from stagewise.losses import Loss, MultiOutput
from stagewise.losses.distributions import DISPERSION_REACH, FirstScore, LogFirstScore
from stagewise.losses.links import Identity, Link, Log, Logit, Softmax, Sorted
from stagewise.losses.margins import FOCAL_REACH, FocalLink, HingeLink
from stagewise.losses.votes import ExponentialMarginLink, LogisticMarginLink, Shares

if TYPE_CHECKING:
    from stagewise.export.onnx_graph import Value


class Translation(NamedTuple):
    """The functions take raw scores, rows x outputs; `probabilities` also the number of outputs."""

    objective: str | None  # LightGBM's, in which {} is the number of outputs
    inverse: Callable[[Value], Value]
    probabilities: Callable[[Value, int], Value] | None = None
    even_score: float = 0.0  # of one output, when both classes are as likely
    has_ties: bool = False  # whether classes often tie, so that the last bit of a sum chooses the label
    spread: tuple[str, Callable[[Value], Value]] | None = None  # a distribution's second parameter, from its score


def _softmax(scores: Value, n_outputs: int = 0) -> Value:
    return scores.apply("Softmax", axis=1)


def _both_sides(log_odds: Value) -> Value:
    """Unlike one minus a sigmoid, this keeps the digits of a probability near 0."""
    return _softmax(log_odds.apply("Pad", [0, 1, 0, 0]))


def _two_classes(objective: str | None, both_sides: Callable[[Value], Value]) -> Translation:
    return Translation(objective, lambda scores: both_sides(scores).columns([1]), lambda scores, _: both_sides(scores))


def _in_proportion(weights: Value) -> Value:
    return weights / weights.apply("ReduceSum", [1])


def _logistic_margin(scores: Value) -> Value:
    first, second = (_both_sides(margin + 1.0).columns([1]) for margin in (scores.apply("Neg"), scores))
    return _in_proportion(first.apply("Concat", second, axis=1))


def _clip(scores: Value) -> Value:
    return scores.apply("Clip", 0.0, 1.0)


def _shares(scores: Value, n_outputs: int) -> Value:
    if n_outputs == 1:
        return _clip((scores.apply("Neg") + 1.0).apply("Concat", scores, axis=1))
    shares = _clip(scores)
    return _in_proportion(shares + shares.apply("ReduceSum", [1]).apply("Equal", 0.0).cast(float))


def _exp(scores: Value) -> Value:
    return scores.apply("Clip", -708.0, 709.0).apply("Exp")


def _dispersion(score: Value) -> Value:
    return score.apply("Clip", -DISPERSION_REACH, DISPERSION_REACH).apply("Exp")


def _hinge(scores: Value) -> Value:
    return _clip(scores.apply("Neg").apply("Concat", scores, axis=1) * 0.5 + 0.5)


def _focal(gamma: float, scores: Value) -> Value:
    scores = scores.apply("Clip", -FOCAL_REACH, FOCAL_REACH)
    no, yes = (_both_sides(scores).columns([side]) for side in range(2))
    ratio = (yes - no * no.apply("Log") * gamma) / (no - yes * yes.apply("Log") * gamma)
    return _both_sides(scores * gamma + ratio.apply("Log"))


_TRANSLATIONS: dict[type[Link], Translation] = {
    Identity: Translation("regression", lambda scores: scores),
    Log: Translation("poisson", _exp),
    FirstScore: Translation(None, lambda scores: scores.columns([0]), spread=("scale", _exp)),
    LogFirstScore: Translation(None, lambda scores: _exp(scores.columns([0])), spread=("dispersion", _dispersion)),
    HingeLink: _two_classes(None, _hinge),
    Logit: _two_classes("binary sigmoid:1", _both_sides),
    Softmax: Translation("multiclass num_class:{}", _softmax, _softmax),
    Shares: Translation("regression", _clip, _shares, even_score=0.5, has_ties=True),
    ExponentialMarginLink: _two_classes("binary sigmoid:2", lambda scores: _both_sides(scores * 2.0)),
    LogisticMarginLink: _two_classes(None, _logistic_margin),
}


def translate_link(loss: Loss) -> Translation:
    """By exact type, since a subclass may compute anything."""
    link, width = loss.link, loss.n_outputs
    if isinstance(loss, MultiOutput) and type(link) not in (Identity, Log):
        each = translate_link(loss.first).inverse
        return Translation(None, lambda scores: each(scores.apply("Reshape", [-1, 1])).apply("Reshape", [-1, width]))
    if type(link) is Sorted:
        return Translation(None, lambda scores: scores.graph.sort_rows(scores, width))
    if type(link) is FocalLink:
        return _two_classes(None, partial(_focal, link.gamma))
    if type(loss.link) not in _TRANSLATIONS:
        raise ValueError(
            f"loss={loss!r} has the link {type(loss.link).__name__}, whose Python code cannot be exported. "
            "Give the loss a link from stagewise.losses.links."
        )
    return _TRANSLATIONS[type(loss.link)]
