"""Gradient boosting for times to an event, some of which are censored."""

from functools import partial
from typing import Any, Self

import numpy as np

from stagewise.estimators.base import BaseGBM
from stagewise.estimators.domains import is_estimator
from stagewise.estimators.parameters import documented
from stagewise.estimators.predicting import PredictsNumbers
from stagewise.estimators.problem import Rows
from stagewise.estimators.targets import Labelled, read_labelled
from stagewise.estimators.times import as_bounds, as_events
from stagewise.losses import AFT, Cox, Loss
from stagewise.losses.concordance import concordance
from stagewise.losses.names import SURVIVAL, named_loss
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.model import Model
from stagewise.runtime.arrays import exp_of


@documented
class GBMSurvival(PredictsNumbers, BaseGBM):
    """Gradient boosted trees for censored times. `predict` gives the log risk under Cox, and a time under AFT."""

    _extras: dict[str, np.ndarray] | None = None  # the times of events, and Cox's baseline at each

    @staticmethod
    def _takes(loss: Loss) -> bool:
        return isinstance(loss, Cox | AFT)

    def _read_labelled(self, y: Any, sample_weight: Any, n_rows: int, suffix: str = "") -> Labelled:
        return read_labelled(as_bounds(y, f"y{suffix}"), sample_weight, n_rows, suffix, takes_columns=True)

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        loss = named_loss(self.loss, SURVIVAL, "GBMSurvival")
        if not self._takes(loss):
            raise ValueError(f'loss={loss!r} does not take censored times. GBMSurvival takes "cox" or "aft".')
        if is_estimator(self.init):
            raise ValueError("GBMSurvival takes no estimator as init. Put its raw scores in X, as the offset_column.")
        return loss, parts

    def _check_training(self, loss: Loss, labelled: Labelled) -> None:
        if np.isinf(labelled.y[:, 1]).all():
            raise ValueError("y has no event: every row is censored, so there is nothing to learn.")

    def _as_numbers(self, labelled: Labelled) -> np.ndarray:
        return labelled.y

    def _as_given(self, targets: np.ndarray) -> np.ndarray:
        return as_events(targets)

    def _take(self, model: Model, curves: dict[str, np.ndarray]) -> Self:
        self._extras = None  # they belong to the scores of one model
        return super()._take(model, curves)

    def _finish(self, training: Rows) -> None:
        model, (_, y, weights, _) = self._model, training.labelled
        if isinstance(model.loss, Cox):
            scores = training.table.by_row(
                partial(model.scores, X=training.as_given() if model.learners else None), self.n_jobs
            )
            sets = model.loss.arrange(y, weights)
            self._extras = {"times": sets.times, "log_hazards": sets.log_baseline(scores[:, 0])}
        else:
            self._extras = {"times": np.unique(y[y[:, 1] < np.inf, 1]), "log_hazards": np.empty(0)}

    def _restore(self, extras: Any) -> None:
        if extras is not None:
            times, hazards = read_fields(extras, ["times", "log_hazards"])
            for each in times, hazards:
                require(isinstance(each, np.ndarray) and each.dtype == np.float64, "the baseline does not hold float64")
                require(np.isfinite(each).all(), "the baseline is not finite")
            require(len(hazards) == len(times) * isinstance(self._model.loss, Cox), "the baseline has the wrong length")
            require((np.diff(times) > 0).all() and (np.diff(hazards) > -1e-9).all(), "the baseline is out of order")
        self._extras = extras

    def _baseline(self) -> dict[str, np.ndarray]:
        if self._fitted() and self._extras is None:
            raise AttributeError("The times of events and the baseline hazard are known only once the fit has ended.")
        return self._extras  # type: ignore[return-value]

    @property
    def unique_times_(self) -> np.ndarray:
        """The distinct times of the training rows' events, or the ends of their intervals."""
        return self._baseline()["times"].copy()

    def predict_cumulative_hazard_function(self, X: Any, times: Any = None) -> np.ndarray:
        """Rows x times; by default at `unique_times_`. Under Cox it stays level after the last event in training."""
        scores, loss = self._scores(X), self._model.loss
        times = np.atleast_1d(np.asarray(self.unique_times_ if times is None else times, np.float64))
        if times.ndim != 1 or not (np.isfinite(times) & (times >= 0)).all():
            raise ValueError("times must be a list of finite numbers from 0 up.")
        if isinstance(loss, Cox):
            steps = np.searchsorted(self._baseline()["times"], times, "right")
            return exp_of(scores + self._baseline()["log_hazards"][steps - 1]) * (steps > 0)
        hazards = np.zeros((len(scores), len(times)))
        for column in np.flatnonzero(times):  # the loss of a row that is censored then
            hazards[:, column] = loss.value(np.broadcast_to([times[column], np.inf], (len(scores), 2)), scores[:, 0])
        return np.maximum(hazards, 0.0)

    def predict_survival_function(self, X: Any, times: Any = None) -> np.ndarray:
        """Rows x times: the chance of having had no event by then. By default at `unique_times_`."""
        return exp_of(-self.predict_cumulative_hazard_function(X, times))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance: the share of the pairs with a known order that the model puts in that order."""
        labelled = self._read_again(X, y, sample_weight)
        scores = self._scores(X)[slice(None) if labelled.rows is None else labelled.rows, 0]
        return concordance(labelled.y, scores if isinstance(self._model.loss, Cox) else -scores, labelled.weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
