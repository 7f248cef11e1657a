"""Gradient boosting that orders the rows of each query."""

from typing import Any

import numpy as np

from stagewise.data.schema import Schema
from stagewise.estimators.base import BaseGBM
from stagewise.estimators.domains import is_estimator
from stagewise.estimators.parameters import documented
from stagewise.estimators.predicting import PredictsNumbers
from stagewise.estimators.targets import Labelled, as_regression_targets, read_labelled
from stagewise.losses import Loss
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.names import RANKING, named_loss
from stagewise.losses.ranking import RankingLoss


@documented
class GBMRanker(PredictsNumbers, BaseGBM):
    """Gradient boosted trees whose scores order the rows of a query by relevance. `group_column` names the queries."""

    @staticmethod
    def _takes(loss: Loss) -> bool:
        return isinstance(loss, RankingLoss)

    def _read_labelled(self, y: Any, sample_weight: Any, n_rows: int, suffix: str = "") -> Labelled:
        return read_labelled(y, sample_weight, n_rows, suffix)

    def _read_targets(self, parts: list[Labelled], given_y: Any) -> tuple[Loss, list[Labelled]]:
        loss = named_loss(self.loss, RANKING, "GBMRanker")
        if not self._takes(loss):
            raise ValueError(f"loss={loss!r} does not rank. GBMRanker takes {', '.join(map(repr, RANKING))}.")
        if self.group_column is None:
            raise ValueError("GBMRanker needs group_column: the column of X that says which query a row belongs to.")
        if is_estimator(self.init):
            raise ValueError("GBMRanker takes no estimator as init. Put its scores in X, as the offset_column.")
        return loss, [part._replace(y=as_regression_targets(part)) for part in parts]

    def _completed(self, schema: Schema, X: Any, labelled: Labelled) -> Labelled:
        queries = schema.read_groups(X, labelled.rows, type(self).__name__)
        return labelled._replace(y=np.column_stack([labelled.y, queries]))

    def _check_training(self, loss: Loss, labelled: Labelled) -> None:
        if not loss.curvature(labelled.y, 0.0).any():
            raise ValueError(
                f"No query of group_column has two rows that {loss!r} tells apart by y, so there is nothing to learn."
            )

    def _as_given(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The loss's metric, such as NDCG, as a mean over the queries of X."""
        labelled = self._read_again(X, y, sample_weight)
        scores = self._scores(X)[slice(None) if labelled.rows is None else labelled.rows, 0]
        return 1.0 - weighted_mean(self._model.loss.on(labelled.y, labelled.weights)(scores)[0], labelled.weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
