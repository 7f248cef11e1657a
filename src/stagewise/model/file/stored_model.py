"""A model as a few arrays, and back.

The compiled predictor checks no index, so everything that it relies on is checked here.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.binning import MAX_BINS, MAX_CATEGORY_CODES, ColumnBins
from stagewise.data.roles import ROLES
from stagewise.data.schema import Schema
from stagewise.data.table import FIRST_LABEL
from stagewise.losses import Loss
from stagewise.losses.links import Softmax
from stagewise.model.borrowed import InitEstimator
from stagewise.model.dropout import Drop, final_weights
from stagewise.model.file.envelope import pack, read_fields, reporting_damage, require, require_known, unpack
from stagewise.model.file.stored_blend import blend_from_stored, blend_to_stored
from stagewise.model.file.stored_calibration import calibration_from_stored, calibration_to_stored
from stagewise.model.file.stored_features import count_derived, derived_from_stored, derived_to_stored
from stagewise.model.file.stored_slopes import slopes_to_stored, with_stored_slopes
from stagewise.model.file.stored_trees import (
    cut_up,
    join,
    narrow,
    read_counts,
    read_floats,
    rounds_from_stored,
    trees_to_stored,
)
from stagewise.model.model import Model
from stagewise.trees.tree import Tree

_MODEL_FIELDS = ("schema", "bins", "members", "derived", "blend", "calibration")


def model_to_stored(model: Model) -> dict[str, Any]:
    """All but the loss, which may be the user's own."""
    if model.learners or model.init_estimator:
        what = "a base_learner" if model.learners else "an estimator as init"
        raise TypeError(f"A model file holds no code, so it cannot hold {what}. Use pickle or joblib.dump instead.")
    member = {"init": model.init, "trees": trees_to_stored(model.trees)}
    member |= {"drops": _drops_to_stored(model.drops)} if model.drops else {}
    member |= {"slopes": slopes_to_stored(model.trees)} if model.linear_leaves else {}
    stored = {"schema": model.schema.to_dict(), "bins": _bins_to_stored(model.bins), "members": [member]}
    stored |= {"blend": blend_to_stored(model.blend)} if model.blend else {}
    stored |= {"calibration": calibration_to_stored(model.calibration)} if model.calibration else {}
    return stored | ({"derived": derived_to_stored(model.derived)} if model.derived else {})


def model_from_stored(stored: Any, loss: Any) -> Model:
    stored = {"derived": derived_to_stored(()), "blend": None, "calibration": None} | stored
    stored_schema, stored_bins, members, derived, blend, calibration = read_fields(stored, _MODEL_FIELDS)
    require(isinstance(members, list) and members, "it has no members")
    require_known(len(members) == 1, "a model of several members")
    member = {"drops": None, "slopes": None} | members[0]
    init, stored_trees, drops, slopes = read_fields(member, ["init", "trees", "drops", "slopes"])
    require(isinstance(loss, Loss) and isinstance(loss.n_outputs, int | np.integer), "it has no loss")
    require(loss.n_outputs <= limits.MAX_CLASSES, "it has too many outputs")
    roles = stored_schema.get("roles")
    require_known(not isinstance(roles, dict) or roles.keys() <= ROLES.keys(), f"the column roles {roles}")
    schema = Schema.from_dict(stored_schema)
    bins, init = (
        _bins_from_stored(stored_bins, schema, count_derived(derived)),
        read_floats(init, "init", loss.n_outputs),
    )
    rounds = rounds_from_stored(stored_trees, bins, init)
    require(not (schema.has_offsets and loss.link == Softmax()), "several outputs have one offset")
    require(loss.takes_exposure or "exposure" not in dict(schema.roles), "its loss takes no exposure")
    drops = () if drops is None else _drops_from_stored(drops, rounds)
    if slopes is not None:
        require(not (drops or blend or count_derived(derived)), "linear leaves come with parts that exclude them")
        rounds = with_stored_slopes(rounds, slopes, schema)
    if blend is not None:
        require(not drops, "a blend has dropped rounds")
        blend = blend_from_stored(blend, len(rounds))
        rounds = blend.regroup(rounds)
    if calibration is not None:
        require(len(init) == 1, "several outputs have one calibration")
        calibration = calibration_from_stored(calibration, bins[: len(schema)])
    derived = derived_from_stored(derived, bins)
    optional = {"blend": blend, "calibration": calibration, "linear_leaves": slopes is not None}
    return Model(schema, bins, loss, init, rounds, derived, drops, **optional)


def reduce_model(model: Model) -> tuple[Any, ...]:
    if model.learners:
        return Model, tuple(getattr(model, each.name) for each in fields(model))
    content = pack(model_to_stored(replace(model, init_estimator=None)))
    return unpickle_model, (content, model.loss, *([model.init_estimator] if model.init_estimator else []))


def unpickle_model(content: bytes, loss: Loss, init_estimator: InitEstimator | None = None) -> Model:
    """Users' pickles name this function, so it must stay where it is."""
    with reporting_damage():
        return replace(model_from_stored(unpack(content), loss), init_estimator=init_estimator)


def _bins_to_stored(bins: Sequence[ColumnBins]) -> dict[str, np.ndarray]:
    edges = [column.table for column in bins if not column.is_category]
    return {
        "n_edges": narrow(list(map(len, edges))),
        "edges": join(edges, np.float64),
        "level_codes": narrow(join((column.table for column in bins if column.is_category), np.uint16)),
    }


def _bins_from_stored(stored: Any, schema: Schema, n_derived: int) -> tuple[ColumnBins, ...]:
    n_edges, edges, codes = read_fields(stored, ["n_edges", "edges", "level_codes"])
    n_levels = np.array([len(column.labels) + FIRST_LABEL for column in schema if column.is_category], np.int64)
    n_edges = read_counts(n_edges, "n_edges", len(schema) + n_derived - len(n_levels), MAX_BINS - 1)
    edges, owners = read_floats(edges, "edges", n_edges.sum()), np.repeat(np.arange(len(n_edges)), n_edges)
    require(((edges[:-1] < edges[1:]) | (owners[:-1] < owners[1:])).all(), "a column's edges are out of order")
    # The predictor's tables are as long as the highest code, which must therefore be backed by levels.
    highest_codes = np.repeat(np.minimum(n_levels, MAX_CATEGORY_CODES - 1), n_levels)
    codes = read_counts(codes, "level_codes", n_levels.sum(), highest_codes).astype(np.uint16)
    numbers, categories = iter(cut_up(edges, n_edges)), iter(cut_up(codes, n_levels))
    tables = [next(categories if column.is_category else numbers) for column in schema]
    return tuple(map(ColumnBins, [*tables, *numbers]))


def _drops_to_stored(drops: Sequence[Drop]) -> dict[str, np.ndarray]:
    return {
        "n_dropped": narrow([len(drop.rounds) for drop in drops]),
        "dropped": narrow([index for drop in drops for index in drop.rounds]),
        "factors": np.array([drop.factor for drop in drops]),
    }


def _drops_from_stored(stored: Any, rounds: Sequence[Sequence[Tree]]) -> tuple[Drop, ...]:
    n_dropped, dropped, factors = read_fields(stored, ["n_dropped", "dropped", "factors"])
    indices = np.arange(len(rounds))
    n_dropped, factors = (
        read_counts(n_dropped, "n_dropped", len(rounds), indices),
        read_floats(factors, "factors", len(rounds)),
    )
    require(len(dropped) == n_dropped.sum(), "dropped has the wrong length")
    owners = np.repeat(indices, n_dropped)
    dropped = read_counts(dropped, "dropped", None, owners - 1)
    require(((dropped[:-1] < dropped[1:]) | (owners[:-1] < owners[1:])).all(), "dropped is out of order")
    require(((factors > 0) & (factors <= 1)).all(), "factors is out of range")
    drops = tuple(map(Drop, (tuple(each.tolist()) for each in cut_up(dropped, n_dropped)), factors.tolist()))
    sizes = np.array([1.0 + sum(np.abs(tree.values).sum() for tree in trees) for trees in rounds])
    with np.errstate(over="ignore", divide="ignore"):
        require(np.isfinite((sizes / final_weights(drops)).sum()), "its stages are not finite")
    return drops
