"""Methods with an answer for each row take a stream part by part, and a Dask collection lazily."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from stagewise.boosting.plan import USUAL_BUDGET
from stagewise.data.lazy_kinds import lazy_kind

Method = TypeVar("Method", bound=Callable[..., Any])


def by_parts(method: Method) -> Method:
    @functools.wraps(method)
    def answer(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not (kind := lazy_kind(type(X))):  # type: ignore[arg-type]
            return method(self, X, *arguments, **options)
        self._fitted()
        return (_of_stream if kind == "stream" else _of_dask)(self, method.__name__, X, (arguments, options))

    return cast(Method, answer)


def _call(estimator: Any, name: str, given: tuple[Any, Any], part: Any) -> Any:
    return getattr(estimator, name)(part, *given[0], **given[1])


def _of_stream(estimator: Any, name: str, X: Any, given: tuple[Any, Any]) -> Any:
    from stagewise.data.streams import read_once
    from stagewise.explain.joining import join_explanations

    schema = estimator.schema_
    parts = read_once(X, [column.name for column in schema] if schema.has_names else None, USUAL_BUDGET)
    answers = [_call(estimator, name, given, part) for part in parts]
    return join_explanations(answers) if name == "explain" else np.concatenate(answers)


def _of_dask(estimator: Any, name: str, X: Any, given: tuple[Any, Any]) -> Any:
    from stagewise.cluster.lazy import LazyExplanation, lazy_answers

    sent = copy.copy(estimator)
    sent.n_jobs = 1  # Dask runs a partition on each of its threads
    sent.params_ = sent.params_ | {"callbacks": None}
    vars(sent).update({"callbacks": None} if hasattr(sent, "callbacks") else {})  # which may hold a lock or a file
    method = functools.partial(_call, sent, name, given)
    if name == "explain":
        return LazyExplanation(method, X)
    return lazy_answers(method, X, estimator.classes_ if name == "predict_proba" else None)
