"""From an estimator's parameters to a plan: every "auto" resolved, and every given value obeyed or refused."""

from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np

from stagewise.boosting.folds import count_foldable
from stagewise.boosting.plan import USUAL_BUDGET, Plan
from stagewise.data.schema import Schema
from stagewise.estimators.constraints import read_constraints
from stagewise.estimators.domains import FINITE, is_auto, is_estimator
from stagewise.estimators.targets import Labelled
from stagewise.losses import Loss
from stagewise.losses.links import Logit, Softmax
from stagewise.losses.margins import HingeLink
from stagewise.losses.votes import MarginLink
from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.trees.grower import TreeSettings

_FOLDS, _LEARNING_RATE, _OUTERMOST_ROWS = 5, 0.1, 20
_FEWEST_ROWS_TO_HOLD_OUT, _MANY_ROWS, _MOST_ROUNDS = 10, 30_000, 2500
_LEAST_HESSIAN, _MOST_CLASS_TREES = 1e-3, 100
_CONSTANTS = {
    "learning_rate": _LEARNING_RATE,
    "step": "newton",
    "dropout": 0.0,
    "growth": "leafwise",
    "leaf": "constant",
    "min_child_weight": _LEAST_HESSIAN,
    "min_split_gain": 0.0,
    "max_delta_step": None,
    "l2_regularization": 0.0,
    "l1_regularization": 0.0,
    "sampling": "uniform",
    "subsample_features": 1.0,
    "max_features": 1.0,
    "max_bins": 255,
    "handle_unknown": "ignore",
    "device": "cpu",
}
_SAMPLED_SHARES = {"goss": 0.3, "mvs": 0.5}
_TREE_PARAMETERS = (
    *("growth", "max_leaf_nodes", "max_depth", "min_samples_leaf", "min_child_weight", "min_split_gain"),
    *("max_delta_step", "l2_regularization", "l1_regularization", "max_features", "max_bins", "dropout"),
    *("categorical_features", "monotonic_cst", "interaction_cst", "leaf"),
)


def resolve(
    given: dict[str, Any], schema: Schema, n_rows: int, classes: np.ndarray | None, has_validation: bool
) -> dict[str, Any]:
    """The value that each parameter takes in this fit. None stands for a stopping parameter that plays no part."""
    given = given | {"cv": "auto"} if given["cv"] is None else given
    chooses = is_auto(given["n_estimators"])
    can_validate = chooses and (
        has_validation or not is_auto(given["cv"]) or count_foldable(n_rows, classes) >= _FEWEST_ROWS_TO_HOLD_OUT
    )
    stops = can_validate if is_auto(given["early_stopping"]) else bool(given["early_stopping"])
    if has_validation and not is_auto(given["cv"]):
        raise ValueError("cv would be ignored, because X_val is given. Pass only one of them.")
    if stops and given["n_iter_no_change"] is None:
        raise ValueError("n_iter_no_change=None, but this fit stops early. Give a number, or set early_stopping=False.")
    for name in ("n_iter_no_change", "cv", *(() if has_validation else ("scoring",))):
        if not stops and given[name] not in ("auto", None, "loss"):
            raise ValueError(f"{name} would be ignored, because this fit does not stop early. Set early_stopping=True.")

    if given["sampling"] in _SAMPLED_SHARES and given["subsample"] == 1:
        raise ValueError(f"sampling={given['sampling']!r} would be ignored, because subsample=1 keeps every row.")
    unused = _TREE_PARAMETERS if given["base_learner"] is not None else ()
    for name in unused:
        if not is_auto(given[name]) and not (name.endswith("_cst") and given[name] is None):
            raise ValueError(f"{name} is for trees, so base_learner would ignore it. Set it on the learner, if at all.")

    by_level = given["growth"] in ("depthwise", "symmetric")
    defaults = _CONSTANTS | {
        "n_estimators": min(150 + 3 * n_rows // 2, _MOST_ROUNDS) if stops else 100,
        "n_members": 1,
        "early_stopping": stops,
        "n_iter_no_change": 20 if stops else None,
        "scoring": "loss",
        "cv": _FOLDS * (1 + (chooses and n_rows >= _MANY_ROWS)) if stops and not has_validation else None,
        "max_leaf_nodes": None if by_level else 31,
        "max_depth": 6 if by_level and is_auto(given["max_leaf_nodes"]) else None,
        "min_samples_leaf": min(max(n_rows // 20, 1), 16) if chooses else 20,
        "categorical_features": category_keys(schema),
        "subsample": _SAMPLED_SHARES.get(given["sampling"], 1.0),
        "verbose": None,
    }
    resolved = {name: defaults.get(name, value) if is_auto(value) else value for name, value in given.items()}
    resolved |= {name: given[name] for name in unused}
    if resolved["n_members"] != 1 and not follows_recipe(given, resolved):
        raise ValueError(
            f"n_members={given['n_members']} would be ignored, because this fit trains one model. Members need "
            'n_estimators="auto" and rows to validate on, without base_learner, dropout, an init estimator, '
            "linear leaves or a card."
        )
    if not isinstance(given["random_state"], Integral):
        resolved["random_state"] = draw_seed(given["random_state"])
    return resolved


def follows_recipe(given: dict[str, Any], resolved: dict[str, Any]) -> bool:
    """Whether the fit is the automatic recipe's. Its members are plain sums of trees, grown on the CPU."""
    is_plain = given["base_learner"] is None and not resolved["dropout"] and not is_estimator(given["init"])
    return (
        is_auto(given["n_estimators"])
        and resolved["early_stopping"]
        and is_plain
        and resolved["device"] == "cpu"
        and resolved["leaf"] != "linear"
    )


def suited_to(loss: Loss, labelled: Labelled, given: dict[str, Any], step: str | None) -> tuple[dict[str, Any], float]:
    """The "auto" values that depend on the loss; and the unit of penalties. `step` is that of an earlier fit."""
    if not is_auto(given["step"]):
        step = given["step"]
    elif not loss.has_numeric_curvature:
        step = loss.usual_step
    step = step or choose_step(loss, labelled, given)
    unit = (loss.penalty_unit(labelled.y, labelled.weights) if step == "newton" else None) or 1.0
    chosen = {"step": step, "min_child_weight": _LEAST_HESSIAN * unit}
    is_numeric = not gives_classes(loss)
    is_many = loss.n_targets == loss.n_outputs > 1 if is_numeric else loss.n_outputs > _MOST_CLASS_TREES
    is_free = given["monotonic_cst"] is None and given["device"] != "cuda" and is_auto(given["leaf"])
    if given["leaf"] == "vector" or (is_many and is_free):  # a leaf may then hold next to no weight for some class
        chosen |= {"leaf": "vector", "l2_regularization": 0.0 if is_numeric else 1.0}
    is_unused = _TREE_PARAMETERS if given["base_learner"] is not None else ()
    return {name: value for name, value in chosen.items() if is_auto(given[name]) and name not in is_unused}, unit


def gives_classes(loss: Loss) -> bool:
    return isinstance(loss.link, Logit | Softmax | MarginLink | HingeLink)


def choose_step(loss: Loss, labelled: Labelled, given: dict[str, Any]) -> str:
    """For a loss without a curvature of its own: Newton's step, unless the first would harm the outermost rows."""
    rate = _LEARNING_RATE if is_auto(given["learning_rate"]) else float(given["learning_rate"])
    y, constant = labelled.y.astype(np.float64), loss.best_constant(labelled.y, labelled.weights)
    raw = np.full(len(y) if loss.n_outputs == 1 else (len(y), loss.n_outputs), constant)
    values, gradients, curvatures = loss.terms(y, raw)
    order = np.argsort(gradients.reshape(len(y), -1)[:, 0], kind="stable")
    for rows in order[:_OUTERMOST_ROWS], order[-_OUTERMOST_ROWS:]:
        with np.errstate(all="ignore"):
            step = -gradients[rows].sum(axis=0) / np.broadcast_to(curvatures, raw.shape)[rows].sum(axis=0)
            if not loss.value(y[rows], raw[rows] + rate * step).sum() <= values[rows].sum():
                return "line_search"
    return "newton"


def category_keys(schema: Schema) -> list[str | int]:
    """As `categorical_features` takes them: a name that is an integer would be read as a position."""
    return [each.name if isinstance(each.name, str) else place for place, each in enumerate(schema) if each.is_category]


def folded_seed(random_state: int) -> int:
    return mix(*divmod(random_state % HASH_RANGE**2, HASH_RANGE))


def draw_seed(source: np.random.RandomState | np.random.Generator | None) -> int:
    return int.from_bytes((source or np.random.default_rng()).bytes(4), "little")


def make_plan(given: dict[str, Any], resolved: dict[str, Any], schema: Schema, loss: Loss, unit: float = 1.0) -> Plan:
    # NumPy's scalars become Python's, whose arithmetic neither overflows nor loses precision.
    values = {name: value.item() if isinstance(value, np.generic) else value for name, value in resolved.items()}
    if values["base_learner"] is not None:
        values |= {name: _CONSTANTS.get(name) for name in _TREE_PARAMETERS} | {"min_samples_leaf": 1}
    has_init_estimator = is_estimator(values["init"])
    if values["offset_column"] is not None and loss.link == Softmax():
        raise ValueError("offset_column has no meaning for more than two classes: it would add the same to each.")
    if values["exposure_column"] is not None and not loss.takes_exposure:
        raise ValueError(f'exposure_column needs a loss with a log link, such as "poisson", not loss={loss!r}.')
    for name in ("offset_column", "exposure_column"):
        if values[name] is not None and has_init_estimator:
            raise ValueError(f"{name} and an estimator as init each give a row its start. Pass only one of them.")
    limit = loss.step_limit if values["max_delta_step"] is None and values["step"] != "gradient" else np.inf
    trees = {each.name: values[each.name] for each in fields(TreeSettings) if each.name in values}
    if values["growth"] == "symmetric" and values["max_leaf_nodes"]:
        n_levels = values["max_leaf_nodes"].bit_length() - 1
        trees["max_depth"] = min(values["max_depth"] or n_levels, n_levels)
    trees |= read_constraints(values, schema, loss)
    trees |= {"level_smoothing": TreeSettings.level_smoothing * unit, "set_l2": TreeSettings.set_l2 * unit}
    if values["leaf"] == "vector":
        if loss.n_outputs == 1:
            raise ValueError(f'leaf="vector" would be ignored, because loss={loss!r} has one score for each row.')
        if any(trees["monotonic_cst"] or ()):
            raise ValueError('monotonic_cst needs a tree for each output, not leaf="vector". Set leaf="constant".')
        trees |= {"n_outputs": loss.n_outputs, "shared_hessians": True}
    return Plan(
        loss=loss,
        trees=TreeSettings(**trees, step_limit=limit),
        n_rounds=values["n_estimators"],
        init=None if is_auto(values["init"]) or has_init_estimator else _initial_scores(values["init"], loss),
        max_bins=values["max_bins"],
        step=values["step"],
        leaf=values["leaf"],
        base_learner=values["base_learner"],
        dropout=float(values["dropout"]),
        subsample=float(values["subsample"]),
        sampling=values["sampling"],
        patience=values["n_iter_no_change"],
        seed=folded_seed(values["random_state"]),
        n_jobs=values["n_jobs"],
        verbose=None if values["verbose"] is None else bool(values["verbose"]),
        device=values["device"],
        memory_budget=values["memory_budget"] or USUAL_BUDGET,
    )


def _initial_scores(init: Any, loss: Loss) -> np.ndarray:
    scores = np.asarray(init, object)
    if scores.shape not in ((), (loss.n_outputs,)) or not all(map(FINITE.holds, scores.flat)):
        raise ValueError(f"init must be one finite number, or {loss.n_outputs} of them, not {init!r}.")
    return np.full(loss.n_outputs, scores, np.float64)
