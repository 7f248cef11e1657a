"""What the boosting estimators share: `fit`, and raw scores."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stagewise.boosting.clock import Clock
from stagewise.data import limits
from stagewise.data.cupy_source import kept_on_card
from stagewise.data.fingerprint import extend_fingerprint, take_fingerprint
from stagewise.data.orders import with_orders
from stagewise.data.schema import Schema, count_rows, learn_schema
from stagewise.data.table import Table, is_cupy
from stagewise.estimators.constraints import monotone_columns
from stagewise.estimators.domains import check_parameters, is_auto
from stagewise.estimators.parted import Given, fetch_samples, opened
from stagewise.estimators.problem import Rows
from stagewise.estimators.targets import Labelled, as_regression_targets, read_labelled, refuse_invalid
from stagewise.estimators.training import Training
from stagewise.estimators.warm_start import Earlier, find_earlier
from stagewise.losses import Loss
from stagewise.model.blend import Member
from stagewise.runtime import notice

if TYPE_CHECKING:
    from stagewise.explain.trace import Trace


class BaseGBM(Training):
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
        """Learn from the table `X`. `X_val` and `y_val` are scored after every round, and never learned from.

        `X` may also be a PyArrow dataset, a Polars lazy frame or a Dask collection. Where it has names, `y` and
        `sample_weight` may name its columns.
        """
        check_parameters(self)
        notice.respect(self.verbose)
        clock = Clock(self.time_limit)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together, and sample_weight_val only with them.")
        earlier = find_earlier(self)
        if earlier and self.n_estimators == self.n_iter_:
            warnings.warn(f"Nothing was learned: warm_start needs n_estimators above {self.n_iter_}.", stacklevel=2)
            return self
        # Only a finished fit is copied back, so a failed one leaves this estimator as it was.
        draft = copy.copy(self)
        given = Given(X, y, sample_weight), Given(X_val, y_val, sample_weight_val)
        with contextlib.ExitStack() as stack:
            schema, loss, training, validation = draft._read(*opened(self, *given, stack), earlier)
            tables = training.table, validation.table if validation else None
            draft._fingerprint = (
                extend_fingerprint(self._fingerprint, *tables) if earlier else take_fingerprint(*tables)
            )
            draft._train(schema, loss, training, validation, earlier, clock)
            draft._finish(training)
        self.__dict__.update(vars(draft))
        return self

    def _read(self, given: Given, checked: Given, earlier: Earlier | None) -> tuple[Schema, Loss, Rows, Rows | None]:
        """`checked` are the validation arguments."""
        n_rows, n_val_rows = count_rows(given.X), 0 if checked.X is None else count_rows(checked.X)
        tables = "X" if checked.X is None else "X with X_val"
        limits.refuse_above(limits.MAX_ROWS, n_rows + n_val_rows, tables, "rows", "Fit on a sample.")
        parts = [self._read_labelled(given.y, given.weights, n_rows)]
        if checked.X is not None:
            parts.append(self._read_labelled(checked.y, checked.weights, n_val_rows, "_val"))
        if not len(parts[0].y):
            learn_schema(given.X)  # raises the error for an empty table
        loss, parts = self._read_targets(parts, given.y)
        for part in parts:
            refuse_invalid(part, loss)
        schema, table = self._read_training(given.X, parts[0].rows, earlier)
        fetch_samples(table)
        validation = None if checked.X is None else self._read_validation(schema, checked.X, parts[1])
        training = Rows(given.X, table, self._completed(schema, given.X, parts[0]))
        self._check_training(loss, training.labelled)
        return schema, loss, training, validation

    def _read_training(self, X: Any, rows: np.ndarray | None, earlier: Earlier | None) -> tuple[Schema, Table]:
        if earlier:
            return earlier.model.schema, earlier.model.schema.read_rows(self._placed(X), rows, type(self).__name__)
        choices = {"categorical_features": self.categorical_features, "handle_unknown": self.handle_unknown}
        schema, table = learn_schema(self._placed(X), rows=rows, **choices)
        schema = schema.with_roles(dict(vars(self)))
        ordered = with_orders(schema, X, monotone_columns(self.monotonic_cst, schema))
        return ordered, table if ordered is schema else ordered.read_rows(X, rows, type(self).__name__)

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
