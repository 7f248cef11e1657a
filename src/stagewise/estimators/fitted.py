"""What every estimator shares: a fitted model, the tables that it reads, and its file."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.estimators.by_parts import by_parts
from stagewise.estimators.explaining import Explaining
from stagewise.model.model import Model


class TableEstimator(Explaining, BaseEstimator):
    params_: dict[str, Any]
    n_jobs: Any
    n_iter_: int
    _model: Model
    _instead_of_sum = ""  # what the raw score is, if it is not the sum of the trees' values

    def _fitted(self) -> Model:
        try:
            return self._model
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.") from None

    def _summed(self, purpose: str) -> Model:
        """The fitted model, for a `purpose` such as "export" that takes raw scores to be the sum of its trees."""
        if self._instead_of_sum:
            raise ValueError(f"{purpose} needs a sum of trees, but {type(self).__name__} is {self._instead_of_sum}.")
        return self._fitted()

    def _explained_table(self, X: Any) -> Table:
        self._summed("An explanation")
        return super()._explained_table(X)

    def _scores(self, X: Any) -> np.ndarray:
        model = self._fitted()
        return model.predictor.scores(model.schema.read(X, type(self).__name__), self.n_jobs)

    def _staged_scores(self, X: Any) -> Iterator[np.ndarray]:
        model = self._fitted()
        return model.staged_scores(model.schema.read(X, type(self).__name__), self.n_jobs)

    @by_parts
    def apply(self, X: Any) -> np.ndarray:
        """The number of the leaf that each row reaches: rows x rounds, and x classes if there are over two."""
        model = self._fitted()
        leaves = model.predictor.leaves(model.schema.read(X, type(self).__name__), self.n_jobs).T
        per_round = len(model.init) // model.rounds[0][0].values.shape[1]
        return leaves.reshape(len(leaves), leaves.shape[1] // per_round, per_round) if per_round > 1 else leaves

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `stagewise.load` opens without running code. If this fails, an old file stays whole."""
        from stagewise.estimators.saving import save  # which imports the estimators

        save(self, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model as ONNX (`.onnx`) or as LightGBM's text (`.txt`), exactly or not at all."""
        self._summed("export")
        from stagewise.estimators.exporting import export

        export(self, path)

    @property
    def schema_(self) -> Schema:
        return self._fitted().schema

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._fitted().gain_shares()

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = [column.name for column in self._fitted().schema]
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only if every column of X was named with a string.")
        return np.array(names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
