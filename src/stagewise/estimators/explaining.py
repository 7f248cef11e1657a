"""The methods that ask a fitted estimator why. Their modules are imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stagewise.data.table import Table
from stagewise.model.model import Model

if TYPE_CHECKING:
    from stagewise.explain.dependence import PartialDependence
    from stagewise.explain.explanation import Explanation
    from stagewise.explain.importance import Importance
    from stagewise.explain.strength import Interactions


class Explaining:
    n_jobs: Any

    def _fitted(self) -> Model:
        raise NotImplementedError

    def _explained_table(self, X: Any) -> Table:
        return self._fitted().schema.read(X, type(self).__name__)

    def _output_names(self) -> Any:
        return getattr(self, "classes_", None)

    def explain(self, X: Any, *, interactions: bool = False) -> Explanation:
        """Exact SHAP values for each column and cross. With the base value they add up to each row's raw score.

        `interactions=True` also shares each value out among pairs of terms.
        """
        from stagewise.explain.explanation import explain

        model, table = self._fitted(), self._explained_table(X)
        return explain(model, table, self.n_jobs, interactions=interactions, output_names=self._output_names())

    def importance(self, X: Any = None, *, max_rows: int | None = 2000) -> Importance:
        """Each term's share of the gain and count of splits; with X, also its mean absolute SHAP value.

        At most `max_rows` rows of X are used.
        """
        from stagewise.explain.importance import importance

        table = None if X is None else self._explained_table(X)
        model, votes = self._fitted(), getattr(self, "estimator_weights_", None)
        return importance(model, table, self.n_jobs, max_rows=max_rows, votes=votes)

    def partial_dependence(
        self, X: Any, columns: Any, *, grid: Any = None, raw: bool = False, max_rows: int | None = 500
    ) -> PartialDependence:
        """Predictions for at most `max_rows` rows of X, and their mean, as one column or a list of two is varied.

        `grid` is a number of points, a list of values, or a dict of either by column. `raw=True` gives raw scores.
        """
        from stagewise.explain.dependence import partial_dependence

        model, table, names = self._fitted(), self._explained_table(X), self._output_names()
        return partial_dependence(
            model, table, columns, self.n_jobs, grid=grid, raw=raw, max_rows=max_rows, output_names=names
        )

    def strongest_interactions(self, X: Any, pairs: Any = 5, *, max_rows: int | None = 100) -> Interactions:
        """Friedman's H for this many of the strongest pairs of columns, or for a list of pairs.

        It is measured on at most `max_rows` rows of X, and the time grows with their square.
        """
        from stagewise.explain.strength import strongest_interactions

        return strongest_interactions(self._fitted(), self._explained_table(X), pairs, self.n_jobs, max_rows=max_rows)
