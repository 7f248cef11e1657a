"""Gradient boosting for a numeric target."""

from typing import Any

from sklearn.base import RegressorMixin

from stagewise.estimators.base import BaseGBM
from stagewise.estimators.parameters import documented
from stagewise.estimators.predicting import PredictsNumbers
from stagewise.estimators.targets import Labelled, as_regression_targets
from stagewise.losses import LogLoss, Loss, SquaredError

_LOSSES = {"auto": SquaredError(), "squared_error": SquaredError(), "log_loss": LogLoss()}


@documented
class GBMRegressor(RegressorMixin, PredictsNumbers, BaseGBM):
    """Gradient boosted trees that predict a number from a table."""

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        loss = _LOSSES[self.loss] if isinstance(self.loss, str) else self.loss
        if loss.n_outputs != 1:
            raise ValueError(f"loss={loss!r} has {loss.n_outputs} scores for each row, but GBMRegressor has one.")
        return loss, [part._replace(y=as_regression_targets(part)) for part in parts]
