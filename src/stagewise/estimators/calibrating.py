"""The methods that say how sure a fitted estimator can be."""

import math
import warnings
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

from stagewise.boosting.conformal import Evidence, cross_conformal, split_conformal
from stagewise.boosting.folds import Split
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.recalibration import recalibrated
from stagewise.boosting.recipe.fit import HeldOut
from stagewise.data.fingerprint import hash_rows
from stagewise.data.names import show
from stagewise.data.schema import count_rows
from stagewise.data.table import Table
from stagewise.estimators.by_parts import by_parts
from stagewise.estimators.fitted import TableEstimator
from stagewise.estimators.problem import Rows
from stagewise.estimators.targets import Labelled, read_labelled
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.links import Softmax
from stagewise.model.model import Model

_FEWEST_ROWS = 9  # that give a 90% interval


class Calibrating(TableEstimator):
    @by_parts
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """A lower and an upper end for each row, between which y falls for this share of new rows.

        Harder rows get wider intervals. After a fit with a number for `n_estimators`, call `calibrate` first.
        """
        model = self._fitted()
        self._require_one_number(model, "predict_interval")
        if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
            raise ValueError(f"coverage must be a number above 0 and below 1, such as 0.9, not {coverage!r}.")
        if model.calibration is None:
            raise ValueError(
                "predict_interval needs the errors of rows that the model was not fitted to, and this fit kept none. "
                "Call calibrate(X, y) with such rows."
            )
        table = model.schema.read(X, type(self).__name__)
        scores = model.scores(table, self.n_jobs, X)[:, 0]
        predictions = model.loss.link.inverse(scores.copy())
        return model.calibration.intervals(table, scores, predictions, float(coverage), self.n_jobs)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows that the model was not fitted to: a regressor its intervals, a classifier its probabilities.

        A regressor's predictions stay as they are. Any later `fit` replaces what this learns.
        """
        model = self._fitted()
        if not is_classifier(self):
            self._require_one_number(model, "calibrate")
            if sample_weight is not None:
                raise ValueError("A regressor's calibrate takes no sample_weight, because coverage counts rows.")
        elif len(model.init) > 1 and not isinstance(model.loss.link, Softmax):
            raise ValueError(f"calibrate needs one class for each row, which loss={model.loss!r} does not predict.")
        labelled = read_labelled(y, sample_weight, count_rows(X))
        if len(labelled.y) < _FEWEST_ROWS:
            raise ValueError(f"calibrate needs at least {_FEWEST_ROWS} rows, but X has {len(labelled.y)}.")
        labelled = labelled._replace(y=self._as_numbers(labelled))
        labelled.refuse(~model.loss.is_valid_target(labelled.y), f"values that {model.loss!r} does not take")
        table = model.schema.read(X, type(self).__name__)
        self._warn_of_training_rows(table, labelled.rows)
        if is_classifier(self):
            self._model = self._with_new_probabilities(model, X, table, labelled)
            return self
        evidence = Evidence(table, np.arange(table.n_rows), model.scores(table, self.n_jobs, X)[:, 0], labelled.y)
        seed = int(self.params_["random_state"]) % 2**32
        self._model = replace(model, calibration=split_conformal(model, evidence, seed, self.n_jobs))
        return self

    def _as_numbers(self, labelled: Labelled) -> np.ndarray:
        raise NotImplementedError

    def _require_one_number(self, model: Model, method: str) -> None:
        if not is_regressor(self):
            advice = " Use predict_proba." * is_classifier(self)
            raise ValueError(f"{method} has no meaning for {type(self).__name__}, which predicts no quantity.{advice}")
        if len(model.init) > 1:
            raise ValueError(f"{method} needs one prediction for each row, but loss={model.loss!r} gives several.")

    def _warn_of_training_rows(self, table: Table, rows: np.ndarray | None) -> None:
        """Where rows often repeat, as with a few categories, new ones may well equal the old."""
        hashes = hash_rows(table, rows)
        share = self._fingerprint.training.overlap(hashes) if self._fingerprint else None
        if share and share > 0.5 and len(np.unique(hashes)) > 0.9 * len(hashes):
            warnings.warn(
                f"About {share:.0%} of the rows of X equal rows that the model was fitted on, so calibrate will make "
                "it too sure of itself. Give it rows that were held out.",
                stacklevel=3,
            )

    def _with_new_probabilities(self, model: Model, X: Any, table: Table, labelled: Labelled) -> Model:
        names, classes = self._output_names(), labelled.y.astype(np.intp)
        if absent := names[np.bincount(classes, minlength=len(names)) == 0].tolist():
            raise ValueError(f"calibrate needs rows of every class, but y has none of {show(absent)}.")
        rows = slice(None) if labelled.rows is None else labelled.rows
        scores, offsets = model.scores(table, self.n_jobs, X)[rows], model.offsets(table, X)
        return recalibrated(model, scores, None if offsets is None else offsets[rows], classes, labelled.weights)

    def _calibrated(self, model: Model, problem: Problem, plan: Plan, held_out: HeldOut, was_stopped: bool) -> Model:
        """The model of an automatic fit, with what its held-out rows say about its errors."""
        targets, table = problem.targets, problem.tables[-1]
        if not is_regressor(self) or len(model.init) > 1:
            return model
        if targets.has_validation:  # which the final model has not learned, so its own errors are known
            scores = table.by_row(model.scores, plan.n_jobs)[:, 0]
            evidence = Evidence(table, np.arange(table.n_rows), scores, targets.validation[0])
        elif was_stopped and not _describes(held_out, model, problem):
            return model
        else:
            evidence = Evidence(table, held_out.rows, held_out.scores[:, 0], targets.y[held_out.rows])
        return replace(model, calibration=cross_conformal(model, evidence, targets.y, plan.seed, plan.n_jobs))

    def _calibrated_by(self, model: Model, tried: Model, rows: Rows, split: Split | None, plan: Plan) -> Model:
        """Likewise, for a fit of one model: `tried` was stopped by the held-out part of `rows`, or by all of them."""
        if not is_regressor(self) or len(model.init) > 1:
            return model
        table, y = rows.table.on_host() if rows.table.is_on_card else rows.table, rows.labelled.y
        scores = table.by_row(partial(tried.scores, X=rows.as_given()), plan.n_jobs)[:, 0]
        evidence = Evidence(table, np.arange(table.n_rows), scores, y)
        evidence = evidence.take(split.held_out) if split else evidence
        return replace(model, calibration=cross_conformal(model, evidence, y, plan.seed, plan.n_jobs))


def _describes(held_out: HeldOut, model: Model, problem: Problem) -> bool:
    """Whether the model is the one that the trials foretold. A callback may have cut it short."""
    y, weights = problem.targets.part(held_out.rows)
    loss = weighted_mean(model.loss.value(y, held_out.scores[:, 0]), weights)
    return model.blend is not None and math.isclose(loss, model.blend.validation_score)
