"""The methods that ask a fitted estimator why. Their modules are imported on first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from stagewise.data.fingerprint import Fingerprint
from stagewise.data.schema import count_rows
from stagewise.data.table import Table
from stagewise.estimators.by_parts import by_parts
from stagewise.estimators.targets import as_class_numbers, as_regression_targets, read_labelled
from stagewise.model.model import Model

if TYPE_CHECKING:
    from stagewise.explain.dependence import PartialDependence
    from stagewise.explain.explanation import Explanation
    from stagewise.explain.importance import Importance
    from stagewise.explain.outcome import Truth
    from stagewise.explain.strength import Interactions
    from stagewise.report.page import Report


class Explaining:
    n_jobs: Any
    _fingerprint: Fingerprint | None = None  # of the rows that it was fitted on, if they are known

    def _fitted(self) -> Model:
        raise NotImplementedError

    def _explained_table(self, X: Any) -> Table:
        return self._fitted().schema.read(X, type(self).__name__)

    def _output_names(self) -> Any:
        return getattr(self, "classes_", None)

    def _truth(self, X: Any, y: Any, sample_weight: Any = None) -> Truth:
        return self._whole_truth(X, y, sample_weight)

    def _whole_truth(self, X: Any, y: Any, sample_weight: Any) -> Truth:
        """With as many columns as the loss takes."""
        from stagewise.explain.outcome import Truth

        loss = self._fitted().loss
        if y is None:
            raise ValueError("y is None, but the rows' targets are needed here.")
        if not (n_rows := count_rows(X)):
            raise ValueError("X is empty: it has no rows.")
        if loss.n_targets > 1:
            given, classes = self._read_again(X, y, sample_weight), None  # type: ignore[attr-defined]
            numbers = given.y
        else:
            given, classes = read_labelled(y, sample_weight, n_rows), getattr(self, "classes_", None)
            numbers = as_regression_targets(given) if classes is None else as_class_numbers(given, classes, "classes_")
        name = name if isinstance(name := getattr(y, "name", None), str) and name else "target"
        return Truth(name, numbers, given.weights, slice(None) if given.rows is None else given.rows, classes)

    @by_parts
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

    def report(
        self,
        X: Any,
        y: Any,
        path: str | os.PathLike[str] | None = None,
        *,
        sample_weight: Any = None,
        title: str | None = None,
    ) -> Report:
        """One HTML page on the model and how it does on these rows, written to `path` if that is given.

        The page says whether the model was trained on the rows. Only rows that it was not show how new ones will fare.
        """
        from stagewise.report.page import check_path, make_report

        path = None if path is None else check_path(path)
        report = make_report(self, X, y, sample_weight, title)  # type: ignore[arg-type]
        if path is not None:
            report.save(path)
        return report

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """scikit-learn's diagram until it is fitted. Like that, it is absent under `display="text"`."""
        diagram = super()._repr_html_  # type: ignore[misc]
        if not hasattr(self, "_model"):
            return diagram
        from stagewise.report.description import summary

        return partial(summary, self)  # type: ignore[arg-type]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self)} | ({"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {})
