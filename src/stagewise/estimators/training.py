"""From the rows that `fit` has read to a fitted estimator: one model, or the automatic recipe."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from stagewise.boosting.clock import Clock
from stagewise.boosting.folds import Split
from stagewise.boosting.holder import Targets
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.recipe.fit import HeldOut, Request, fit_automatically
from stagewise.boosting.stopping import History
from stagewise.boosting.training import Scorer, Watcher, train
from stagewise.callbacks import Checkpoint, StopAtTarget
from stagewise.data.copies import find_originals
from stagewise.data.schema import Schema
from stagewise.estimators.automatic import chosen_parameters, kept_settings, recentred, without_wild_targets
from stagewise.estimators.calibrating import Calibrating
from stagewise.estimators.checkpoints import journal_for
from stagewise.estimators.domains import is_auto, is_estimator
from stagewise.estimators.fitted import TableEstimator
from stagewise.estimators.parameters import BoostingParameters
from stagewise.estimators.problem import Rows, make_problem
from stagewise.estimators.resolve import follows_recipe, make_plan, resolve, suited_to
from stagewise.estimators.scales import with_scales
from stagewise.estimators.splits import last_split, recipe_splits
from stagewise.estimators.starts import fit_init, started_from
from stagewise.estimators.warm_start import Earlier
from stagewise.losses import Loss
from stagewise.model.borrowed import as_inputs
from stagewise.model.model import Model

Tables = dict[str, Callable[[], Any]]  # the "training" and any "validation" rows, as the user's own table


class Training(BoostingParameters, Calibrating, TableEstimator):
    _known_scores: tuple[Any, np.ndarray] | None = None  # while a scorer runs: its table's
    _on_held_out: Callable[[HeldOut, int], None] | None = None  # gets the recipe's, and how many rows they are among

    def _has_classes(self, rows: Rows) -> bool:
        return is_classifier(self) and rows.labelled.y.ndim == 1

    def _train(
        self, schema: Schema, loss: Loss, training: Rows, validation: Rows | None, earlier: Earlier | None, clock: Clock
    ) -> None:
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        given = earlier.seeded(given) if earlier else given
        loss = with_scales(loss, schema, training, earlier.model.loss if earlier else None)
        chosen, unit = suited_to(loss, training.labelled, given, earlier.params["step"] if earlier else None)
        classes = training.labelled.y if self._has_classes(training) else None
        self.params_ = resolved = (
            resolve(given, schema, training.table.n_rows, classes, validation is not None) | chosen
        )
        plan = replace(make_plan(given, resolved, schema, loss, unit), clock=clock)
        with journal_for(given, plan, training) as journal:
            plan = replace(plan, journal=journal)
            if follows_recipe(given, resolved):
                self._train_by_recipe(schema, training, validation, plan, given)
            else:
                self._train_alone(schema, training, validation, plan, given, earlier)

    def _train_alone(
        self,
        schema: Schema,
        training: Rows,
        validation: Rows | None,
        plan: Plan,
        given: dict[str, Any],
        earlier: Earlier | None,
    ) -> None:
        resolved, split = self.params_, None
        if resolved["cv"] is not None:
            split = last_split(schema, training, resolved["cv"], plan.seed, self._has_classes(training))
        problem, tables = make_problem(schema, training, validation, split, plan.loss)
        if earlier:
            earlier.refuse_changes(given, plan)
            earlier.warn_of_blind_spots(training, plan)
            problem = replace(problem, start=earlier.model, earlier_curves=earlier.curves)
        tried, curves = self._train_one(problem, plan, tables)
        model = tried
        if split and is_auto(given["n_estimators"]) and not plan.clock.spent > 0.4:  # the held-out rows are learned too
            problem, tables = make_problem(schema, training, None, None, plan.loss)
            plan = replace(plan, n_rounds=len(model.rounds), patience=None)
            model, _ = train(self._add_estimators(problem, plan, tables), plan)
        if is_auto(given["n_estimators"]) and (split or validation):
            model = self._calibrated_by(model, tried, validation or training, split, plan)
        self._take(model, earlier.with_rates(curves, plan.trees.learning_rate) if earlier else curves)

    def _train_one(self, problem: Problem, plan: Plan, tables: Tables) -> tuple[Model, dict[str, np.ndarray]]:
        problem, scorers = self._add_estimators(problem, plan, tables), self._make_scorers(problem.targets, tables)
        model, history = train(problem, plan, scorers, self._make_watcher([]))
        return model, history.curves()

    def _train_by_recipe(
        self, schema: Schema, training: Rows, validation: Rows | None, plan: Plan, given: dict[str, Any]
    ) -> None:
        (problem, tables), resolved = make_problem(schema, training, validation, None, plan.loss), self.params_
        targets, n_splits, stopped_at = problem.targets, 1, list[int]()
        if validation is None:
            is_given = given["cv"] not in ("auto", None)
            problem = replace(problem, originals=find_originals(training.table, len(schema), targets.y))
            splits, n_splits = recipe_splits(
                schema, training, resolved["cv"], plan.seed, self._has_classes(training), is_given, problem.originals
            )
        else:
            splits = [Split(np.arange(targets.n_training), np.arange(targets.n_training, len(targets.y)))]

        def scorer_for(rows: np.ndarray) -> Scorer:
            table = training.as_given(rows) if validation is None else validation.as_given()
            return self._make_scorer(resolved["scoring"], table, *targets.part(rows))

        request = Request(
            splits=splits[:n_splits],
            spare_splits=splits[n_splits:],
            given=kept_settings(given),
            n_members=None if is_auto(given["n_members"]) else int(given["n_members"]),
            scorer_for=None if resolved["scoring"] == "loss" else scorer_for,
            scorers=self._make_scorers(targets, tables),
            watcher=self._make_watcher(stopped_at),
        )
        plan = replace(plan, patience=None) if is_auto(given["n_iter_no_change"]) else plan
        model, curves, held_out = fit_automatically(without_wild_targets(problem, plan), plan, request)
        model = recentred(model, problem, plan, held_out, resolved["scoring"] == "loss")
        assert model.blend
        self.params_ = chosen_parameters(model.blend, resolved, given)
        if problem.originals is not None:  # a copy would vouch for its original
            is_original = problem.originals[held_out.rows] == held_out.rows
            held_out = held_out._replace(rows=held_out.rows[is_original], scores=held_out.scores[is_original])
        if self._on_held_out:
            self._on_held_out(held_out, len(targets.y))
        self._take(self._calibrated(model, problem, plan, held_out, bool(stopped_at)), curves)

    def _add_estimators(self, problem: Problem, plan: Plan, tables: Tables) -> Problem:
        """What the user's own learner and `init` need."""
        init = problem.start.init_estimator if problem.start else None
        if not (init or is_estimator(self.init) or self.base_learner is not None):
            return problem
        problem = replace(problem, inputs=[as_inputs(table(), problem.schema) for table in tables.values()])
        if is_estimator(self.init) and not init:
            classes = getattr(self, "classes_", None)
            init = fit_init(self.init, problem.inputs[0], problem.targets, classes, self._as_given, plan.seed)
        return started_from(problem, init, plan.loss) if init else problem

    def _take(self, model: Model, curves: dict[str, np.ndarray]) -> Self:
        """Become the fitted form of `model`."""
        self._model, self.n_features_in_ = model, len(model.schema)
        self.n_iter_, self.history_ = len(model.rounds), curves
        curve = self.history_.get("validation_score", self.history_.get("validation_loss", ()))
        self.validation_score_ = float(curve[self.n_iter_ - 1]) if len(curve) >= self.n_iter_ else None
        if model.blend:
            self.validation_score_ = model.blend.validation_score
        init = model.init.tolist()
        constant = {} if model.init_estimator else {"init": init if len(init) > 1 else init[0]}
        self.params_ = self.params_ | {"loss": model.loss} | constant
        return self

    def _make_scorers(self, targets: Targets, tables: Tables) -> dict[str, Scorer]:
        """For `scoring`, and for the callbacks that wait for a score."""
        wanted = {"validation_score": ("validation", self.params_["scoring"])}
        for callback in self.callbacks or ():
            if isinstance(callback, StopAtTarget):
                if callback.on not in tables:
                    raise ValueError(f"callbacks has {callback!r}, but this fit has no validation rows. Give X_val.")
                wanted[callback.curve] = callback.on, callback.metric
        return {
            curve: self._make_scorer(scoring, tables[rows](), *getattr(targets, rows))
            for curve, (rows, scoring) in wanted.items()
            if scoring != "loss" and rows in tables
        }

    def _make_scorer(self, scoring: Any, X_val: Any, y_val: np.ndarray, weights: np.ndarray | None) -> Scorer:
        scorer, y_val = self._find_scorer(scoring), self._as_given(y_val)
        weighting = {} if weights is None or weights.min() == weights.max() else {"sample_weight": weights}
        try:
            inspect.signature(scorer).bind(self, X_val, y_val, **weighting)
        except TypeError as error:
            call = f"scoring(model, X, y{', sample_weight=weights' * bool(weighting)})"
            raise ValueError(f"This fit calls {call}, which fails: {error}. Try sklearn.metrics.make_scorer.") from None

        def score(model: Model, history: History, raw: np.ndarray) -> float:
            so_far = copy.copy(self)._take(model, history.curves())
            so_far._known_scores = X_val, raw
            return float(scorer(so_far, X_val, y_val, **weighting))

        return score

    def _find_scorer(self, scoring: Any) -> Any:
        from sklearn.metrics import check_scoring

        return check_scoring(self, scoring)

    def _as_given(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _make_watcher(self, stopped_at: list[int]) -> Watcher | None:
        """It adds to the list the round at which a callback stops the fit."""
        callbacks = [each for each in self.callbacks or () if not isinstance(each, Checkpoint)]

        def watch(model: Model, history: History) -> bool:
            so_far = copy.copy(self)._take(model, history.curves())
            answers = [callback(so_far.n_iter_, so_far.history_, so_far) for callback in callbacks]
            stops = any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
            stopped_at.extend([so_far.n_iter_] * bool(stops))
            return stops

        return watch if callbacks else None
