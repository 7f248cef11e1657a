"""Gradient boosting for a numeric target, or several."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from stagewise.estimators.base import BaseGBM
from stagewise.estimators.parameters import documented
from stagewise.estimators.predicting import PredictsNumbers
from stagewise.estimators.targets import Labelled, as_regression_targets, for_each_column
from stagewise.losses import AFT, Loss, Quantile
from stagewise.losses.distributions import Distribution
from stagewise.losses.linked import LinkedLoss
from stagewise.losses.links import Softmax
from stagewise.losses.names import REGRESSION, named_loss


@documented
class GBMRegressor(RegressorMixin, PredictsNumbers, BaseGBM):
    """Gradient boosted trees that predict a number from a table: or several, or quantiles, or a distribution."""

    @staticmethod
    def _takes(loss: Loss) -> bool:
        is_known = loss.n_outputs == loss.n_targets or isinstance(loss, Quantile | Distribution)
        return is_known and not isinstance(loss, LinkedLoss | AFT) and loss.link != Softmax()

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        loss = named_loss(self.loss, REGRESSION, "GBMRegressor")
        if isinstance(loss, LinkedLoss | AFT):
            raise ValueError(f"loss={loss!r} is not for GBMRegressor. Use GBMRanker or GBMSurvival.")
        if not self._takes(loss):
            raise ValueError(f"loss={loss!r} has {loss.n_outputs} scores for each row, but GBMRegressor has one.")
        return for_each_column(loss, parts[0]), [part._replace(y=as_regression_targets(part)) for part in parts]

    def predict_distribution(self, X: Any) -> Any:
        """A frozen SciPy distribution with parameters for each row, under the loss "normal" or "negative_binomial"."""
        loss = self._fitted().loss
        if not isinstance(loss, Distribution):
            raise ValueError(f'loss={loss!r} learns no distribution. Fit with loss="normal" or "negative_binomial".')
        return loss.distribution(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². For several quantiles, the mean share of the pinball loss that the model explains."""
        loss = self._fitted().loss
        if not isinstance(loss, Quantile) or loss.n_outputs == 1:
            return super().score(X, y, sample_weight)
        from sklearn.metrics import d2_pinball_score

        pairs = zip(self.predict(X).T, loss.levels, strict=True)
        return float(np.mean([d2_pinball_score(y, own, sample_weight=sample_weight, alpha=at) for own, at in pairs]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
