"""The matrix that the trees read: a float64 column for each feature that some split tests."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from stagewise.data.derived import (
    CALENDAR_PARTS,
    OPERATIONS,
    Arithmetic,
    CalendarPart,
    Grouping,
    Statistic,
    calendar_part,
    combine,
    radix_of,
)
from stagewise.export.nodes import Thresholds
from stagewise.export.onnx_graph import Value
from stagewise.export.onnx_inputs import Inputs
from stagewise.model.model import Model
from stagewise.trees.tree import join_splits

# ONNX Runtime rewrites a set of values under 31 as a chain of nodes, and then compares subtrees to merge the chain
# again. It keeps any other set as it is, so a category's codes are moved up by this much.
FIRST_MEMBER = 32.0
_CODES_AS_NUMBERS = np.append(np.nan, np.arange(1.0, 256.0))  # a statistic's code 0 is a gap


class Features(NamedTuple):
    matrix: Value
    places: np.ndarray  # by feature: its column in the matrix, if it has one
    thresholds: Thresholds


def make_features(model: Model, inputs: Inputs) -> Features:
    """Some tree must have a split."""
    n_columns = len(model.schema)
    edges = [np.empty(0) if each.is_category else each.table for each in model.bins]
    blocks, order = [], []
    statistics: dict[Grouping, dict[int, Statistic]] = defaultdict(dict)
    for feature in np.unique(join_splits(model.trees)["feature"]).tolist():
        derived = model.derived[feature - n_columns] if feature >= n_columns else None
        if isinstance(derived, Statistic):
            statistics[derived.grouping][feature] = derived
            edges[feature] = _CODES_AS_NUMBERS[1:]
            continue
        order.append(feature)
        if derived is not None:
            blocks.append(_compute(derived, inputs))
        elif model.bins[feature].is_category:
            blocks.append(inputs.read(feature).look_up(model.bins[feature].table).cast(np.float64) + FIRST_MEMBER)
        else:
            blocks.append(inputs.read(feature))
    for grouping, sharing in statistics.items():
        order += sharing
        codes = np.column_stack([each.codes for each in sharing.values()])
        blocks.append(_find_groups(grouping, model, inputs).look_up(codes).cast(np.int64).look_up(_CODES_AS_NUMBERS))
    places = np.zeros(len(model.bins), np.int64)
    places[order] = np.arange(len(order))
    return Features(inputs.graph.apply("Concat", *blocks, axis=1), places, Thresholds(edges))


def _compute(feature: Arithmetic | CalendarPart, inputs: Inputs) -> Value:
    if isinstance(feature, CalendarPart):
        return calendar_part(CALENDAR_PARTS.index(feature.part), inputs.read(feature.columns[0]))
    left, right = map(inputs.read, feature.columns)
    return combine(OPERATIONS.index(feature.operation), left, right, float(feature.weight))


def _find_groups(grouping: Grouping, model: Model, inputs: Inputs) -> Value:
    def digits(column: int) -> Value:
        values, bins = inputs.read(column), model.bins[column]
        return values if bins.is_category else values.apply("IsNaN").choose(0, values.count_below(bins.table) + 1)

    keys = digits(grouping.columns[0])
    for column in grouping.columns[1:]:
        keys = keys * radix_of(model.bins[column]) + digits(column)
    groups = np.arange(1, len(grouping.keys) + 1)
    return inputs.graph.apply_ml(
        "LabelEncoder", keys.flat(), keys_int64s=grouping.keys.astype(np.int64), values_int64s=groups, default_int64=0
    )
