"""The scale of a loss that says "auto", such as Huber's delta: that of the residuals of a small trial model."""

from dataclasses import replace

import numpy as np

from stagewise.boosting.folds import shuffle
from stagewise.boosting.holder import Targets
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.run import start_run
from stagewise.data.schema import Schema
from stagewise.estimators.problem import Rows
from stagewise.losses import Loss, MultiOutput
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.multi_output import members_of
from stagewise.losses.settings import ScaledLoss
from stagewise.runtime.team import Team
from stagewise.trees.grower import TreeSettings

_FEWEST_ROWS, _MOST_ROWS, _ROUNDS, _TURNS = 100, 6000, 25, 2
_TREES = TreeSettings(learning_rate=0.25, max_leaf_nodes=8, min_samples_leaf=10)
_LEAST_SHARE = 0.1  # of y's own scale: with less, most rows would start too far out to be learned quickly


def with_scales(loss: Loss, schema: Schema, training: Rows, earlier: Loss | None) -> Loss:
    """An `earlier` loss is that of a fit that is continued, whose scales are kept."""
    members = list(members_of(loss))
    before = members_of(earlier) if earlier else ()
    for column, member in enumerate(members):
        if not (isinstance(member, ScaledLoss) and member.lacks_scale):
            continue
        if len(before) == len(members) and type(before[column]) is type(member):
            members[column] = member.with_scale(before[column].width)
        else:
            y = training.labelled.y[:, column] if len(members) > 1 else training.labelled.y
            members[column] = member.with_scale(_measure(member, schema, training, y))
    return MultiOutput(members) if len(members) > 1 else members[0]


def _measure(loss: ScaledLoss, schema: Schema, training: Rows, y: np.ndarray) -> float:
    _, _, weights, numbers = training.labelled
    rows = shuffle(len(y), 0)[:_MOST_ROWS] if loss.follows_residuals else np.arange(len(y))
    offsets, weights = schema.offsets(training.table), None if weights is None else weights[rows]
    weights = None if weights is None else weights / weighted_mean(weights, None)
    offsets = None if offsets is None else offsets[rows, None]
    targets = Targets(y[rows], weights, len(rows) * 2 // 3, offsets)
    whole = loss.measure_scale(targets.y, weights, np.zeros(len(rows)) if offsets is None else offsets[:, 0])
    if not whole:  # the sample's targets are all the same
        return float(np.ptp(y) or np.abs(y).max() or 1.0)
    if len(rows) < _FEWEST_ROWS or not loss.follows_residuals:
        return whole
    table = schema.read_rows(training.X, rows if numbers is None else numbers[rows], "the model").on_host()
    problem, share = Problem(schema=schema, tables=[table], rows=None, targets=targets), 1.0
    for _ in range(_TURNS):
        scaled = loss.with_scale(whole * share)
        plan = Plan(loss=scaled, trees=replace(_TREES, step_limit=scaled.step_limit), n_rounds=_ROUNDS, max_bins=63)
        with Team(1) as team, start_run(problem, plan, team) as run:
            for _ in range(_ROUNDS):
                run.advance()
            left = loss.measure_scale(*targets.validation, run.rows.validation_scores()[:, 0])
        share = min(max(round(left / whole, 2), _LEAST_SHARE), 1.0)
    return whole * share
