"""What the boosting estimators share: `fit`, and raw scores."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier

from stagewise.boosting.clock import Clock
from stagewise.boosting.folds import Split
from stagewise.boosting.holder import Targets
from stagewise.boosting.recipe.fit import Request, fit_automatically
from stagewise.boosting.stopping import History
from stagewise.boosting.training import Plan, Problem, Scorer, Watcher, train
from stagewise.callbacks import StopAtTarget
from stagewise.data import limits
from stagewise.data.copies import find_originals
from stagewise.data.cupy_source import kept_on_card
from stagewise.data.fingerprint import extend_fingerprint, take_fingerprint
from stagewise.data.orders import with_orders
from stagewise.data.schema import Schema, count_rows, learn_schema
from stagewise.data.table import is_cupy
from stagewise.estimators.automatic import chosen_parameters, kept_settings, recentred, without_wild_targets
from stagewise.estimators.calibrating import Calibrating
from stagewise.estimators.domains import check_parameters, is_auto, is_estimator
from stagewise.estimators.fitted import TableEstimator
from stagewise.estimators.parameters import BoostingParameters
from stagewise.estimators.problem import Rows, make_problem
from stagewise.estimators.resolve import follows_recipe, make_plan, monotone_columns, resolve, suited_to
from stagewise.estimators.scales import with_scales
from stagewise.estimators.splits import last_split, recipe_splits
from stagewise.estimators.starts import fit_init, started_from
from stagewise.estimators.targets import Labelled, as_regression_targets, read_labelled, refuse_invalid
from stagewise.estimators.warm_start import Earlier, find_earlier
from stagewise.losses import Loss
from stagewise.model.blend import Member
from stagewise.model.borrowed import as_inputs
from stagewise.model.model import Model

if TYPE_CHECKING:
    from stagewise.explain.trace import Trace


Tables = dict[str, Callable[[], Any]]  # the "training" and any "validation" rows, as the user's own table


class BaseGBM(BoostingParameters, Calibrating, TableEstimator):
    _known_scores: tuple[Any, np.ndarray] | None = None  # while a scorer runs: its table's

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from the table `X`. `X_val` and `y_val` are scored after every round, and never learned from."""
        check_parameters(self)
        clock = Clock(self.time_limit)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together, and sample_weight_val only with them.")
        n_rows, n_val_rows = count_rows(X), 0 if X_val is None else count_rows(X_val)
        tables = "X" if X_val is None else "X with X_val"
        limits.refuse_above(limits.MAX_ROWS, n_rows + n_val_rows, tables, "rows", "Fit on a sample.")
        earlier = find_earlier(self)
        if earlier and self.n_estimators == self.n_iter_:
            warnings.warn(f"Nothing was learned: warm_start needs n_estimators above {self.n_iter_}.", stacklevel=2)
            return self
        # Only a finished fit is copied back, so a failed one leaves this estimator as it was.
        draft = copy.copy(self)
        parts = [self._read_labelled(y, sample_weight, n_rows)]
        if X_val is not None:
            parts.append(self._read_labelled(y_val, sample_weight_val, n_val_rows, "_val"))
        if not len(parts[0].y):
            learn_schema(X)  # raises the error for an empty table
        loss, parts = draft._read_targets(parts, y)
        for part in parts:
            refuse_invalid(part, loss)
        if earlier:
            schema = earlier.model.schema
            table = schema.read_rows(self._placed(X), parts[0].rows, type(self).__name__)
        else:
            schema, table = learn_schema(
                self._placed(X),
                categorical_features=self.categorical_features,
                handle_unknown=self.handle_unknown,
                rows=parts[0].rows,
            )
            schema = schema.with_roles(dict(vars(self)))
            if (ordered := with_orders(schema, X, monotone_columns(self.monotonic_cst, schema))) is not schema:
                schema, table = ordered, ordered.read_rows(X, parts[0].rows, type(self).__name__)
        validation = None if X_val is None else self._read_validation(schema, X_val, parts[1])
        training = Rows(X, table, self._completed(schema, X, parts[0]))
        self._check_training(loss, training.labelled)
        draft._train(schema, loss, training, validation, earlier, clock)
        draft._finish(training)
        tables_read = table, validation.table if validation else None
        draft._fingerprint = (
            extend_fingerprint(self._fingerprint, *tables_read) if earlier else take_fingerprint(*tables_read)
        )
        self.__dict__.update(vars(draft))
        return self

    def _placed(self, X: Any) -> Any:
        return kept_on_card(X) if self.device == "cuda" else X

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        """The loss; and the training and validation targets as numbers, under their final weights."""
        raise NotImplementedError

    def _read_labelled(self, y: Any, sample_weight: Any, n_rows: int, suffix: str = "") -> Labelled:
        return read_labelled(y, sample_weight, n_rows, suffix, takes_columns=True)

    def _completed(self, schema: Schema, X: Any, labelled: Labelled) -> Labelled:
        """With any part of the targets that lies in X."""
        return labelled

    def _check_training(self, loss: Loss, labelled: Labelled) -> None:
        """Refuse targets from which nothing can be learned."""

    def _finish(self, training: Rows) -> None:
        """Learn what depends on the final model."""

    def _has_classes(self, rows: Rows) -> bool:
        return is_classifier(self) and rows.labelled.y.ndim == 1

    def _read_again(self, X: Any, y: Any, sample_weight: Any) -> Labelled:
        """Targets for the fitted model, as its loss takes them."""
        model = self._fitted()
        labelled = self._read_labelled(y, sample_weight, count_rows(X))
        refuse_invalid(labelled := labelled._replace(y=self._as_numbers(labelled)), model.loss)
        return self._completed(model.schema, X, labelled) if len(labelled.y) else labelled

    def _truth(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        if (loss := self._fitted().loss).n_targets > 1:
            raise ValueError(f"This needs one number or class as each row's target, which loss={loss!r} does not have.")
        return super()._truth(X, y, sample_weight)

    def _output_names(self) -> Any:
        return getattr(self, "classes_", self._fitted().loss.output_names)

    def _read_validation(self, schema: Schema, X_val: Any, labelled: Labelled) -> Rows:
        if not len(labelled.y):
            raise ValueError("X_val is empty: it has no rows.")
        try:
            table = schema.read_rows(self._placed(X_val), labelled.rows, type(self).__name__)
        except ValueError as error:
            raise ValueError(f"X_val does not match X. {error}") from None
        return Rows(X_val, table, self._completed(schema, X_val, labelled))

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
        plan, split = replace(make_plan(given, resolved, schema, loss, unit), clock=clock), None
        if follows_recipe(given, resolved):
            self._train_by_recipe(schema, training, validation, plan, given)
            return
        if resolved["cv"] is not None:
            split = last_split(schema, training, resolved["cv"], plan.seed, self._has_classes(training))
        problem, tables = make_problem(schema, training, validation, split, plan.loss)
        if earlier:
            earlier.refuse_changes(given, plan)
            earlier.warn_of_blind_spots(training, plan)
            problem = replace(problem, start=earlier.model, earlier_curves=earlier.curves)
        tried, curves = self._train_one(problem, plan, tables)
        model = tried
        if split and is_auto(given["n_estimators"]) and not clock.spent > 0.4:  # the held-out rows are learned too
            problem, tables = make_problem(schema, training, None, None, plan.loss)
            plan = replace(plan, n_rounds=len(model.rounds), patience=None)
            model, _ = train(self._add_estimators(problem, plan, tables), plan)
        if is_auto(given["n_estimators"]) and (split or validation):
            model = self._calibrated_by(model, tried, validation or training, split, plan)
        self._take(model, earlier.with_rates(curves, plan.trees.learning_rate) if earlier else curves)

    def _train_one(self, problem: Problem, plan: Plan, tables: Tables) -> tuple[Model, dict[str, np.ndarray]]:
        problem, scorers = self._add_estimators(problem, plan, tables), self._make_scorers(problem.targets, tables)
        model, history = train(problem, plan, scorers, self._make_watcher())
        return model, history.curves()

    def _train_by_recipe(
        self, schema: Schema, training: Rows, validation: Rows | None, plan: Plan, given: dict[str, Any]
    ) -> None:
        (problem, tables), resolved = make_problem(schema, training, validation, None, plan.loss), self.params_
        targets, n_splits = problem.targets, 1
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
            watcher=self._make_watcher(),
        )
        plan = replace(plan, patience=None) if is_auto(given["n_iter_no_change"]) else plan
        model, curves, held_out = fit_automatically(without_wild_targets(problem, plan), plan, request)
        model = recentred(model, problem, plan, held_out, resolved["scoring"] == "loss")
        assert model.blend
        self.params_ = chosen_parameters(model.blend, resolved, given)
        if problem.originals is not None:  # a copy would vouch for its original
            is_original = problem.originals[held_out.rows] == held_out.rows
            held_out = held_out._replace(rows=held_out.rows[is_original], scores=held_out.scores[is_original])
        self._take(self._calibrated(model, problem, plan, held_out), curves)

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

    def _make_watcher(self) -> Watcher | None:
        def watch(model: Model, history: History) -> bool:
            so_far = copy.copy(self)._take(model, history.curves())
            answers = [callback(so_far.n_iter_, so_far.history_, so_far) for callback in self.callbacks]
            return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

        return watch if self.callbacks else None

    def _scores(self, X: Any) -> np.ndarray:
        model = self._fitted()
        if self._known_scores is not None and X is self._known_scores[0]:
            return self._known_scores[1].copy()
        if (self.device == "cuda" or is_cupy(X)) and model.suits_card:
            from stagewise.cuda.predictor import scores_on_either

            table = model.schema.read(kept_on_card(X), type(self).__name__)
            scores, offsets = scores_on_either(model, table, self.n_jobs), model.offsets(table, X)
            return scores if offsets is None else scores + offsets
        return model.scores(model.schema.read(X, type(self).__name__), self.n_jobs, X)

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        model = self._fitted()
        return model.staged_scores(model.schema.read(X, type(self).__name__), self.n_jobs, X)

    @property
    def members_(self) -> tuple[Member, ...]:
        """The models that an automatic fit averaged, each with its style, weight, rounds and settings."""
        blend = self._fitted().blend
        return blend.members if blend else ()

    def trace(self, X: Any, y: Any, sample_weight: Any = None) -> "Trace":
        """What every round did to these rows: their predictions, losses, gradients and updates."""
        from stagewise.explain.trace import Trace

        model = self._fitted()
        if is_auto(self.n_estimators):
            raise ValueError('trace follows one model round by round: fit with a number for n_estimators, not "auto".')
        labelled, n_rows, weights = self._read_again(X, y, None), count_rows(X), None
        if sample_weight is not None:
            weights, weighted = np.zeros(n_rows), self._read_labelled(y, sample_weight, n_rows)
            weights[slice(None) if weighted.rows is None else weighted.rows] = weighted.weights
        rates = self.history_.get("learning_rate", np.full(self.n_iter_, float(self.params_["learning_rate"])))
        classes = getattr(self, "classes_", None) if labelled.y.ndim == 1 else None
        return Trace(model, X, labelled.y, rates, weights, classes, self.n_jobs)

    def _as_numbers(self, labelled: Labelled) -> np.ndarray:
        return as_regression_targets(labelled)
