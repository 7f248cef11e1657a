"""A user's estimators inside a model: the one that it starts from, and learners in place of trees."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.schema import Schema
from stagewise.data.sources import open_source
from stagewise.data.sparse import SparseSource
from stagewise.data.table import on_host
from stagewise.losses import Loss


def as_inputs(X: Any, schema: Schema) -> Any:
    """X as such an estimator gets it: the schema's features in order, as a dataframe if they have names.

    `Schema.read` must have accepted X.
    """
    X, positions = on_host(X), schema.features
    names, source = [schema.columns[position].name for position in positions], open_source(X)
    if isinstance(source, SparseSource):
        return X.tocsr() if len(positions) == len(schema) else X.tocsr()[:, positions]
    is_frame = source.names is not None and not isinstance(X, list | tuple | np.ndarray)
    if schema.has_names and is_frame:
        if hasattr(X, "iloc"):
            return X if source.names == names else X.iloc[:, list(map(source.names.index, names))]  # type: ignore[union-attr]
        import narwhals

        frame = narwhals.from_native(X).lazy().select(names).collect()
        is_known = frame.implementation.is_polars() or not find_spec("pandas")  # to scikit-learn
        return frame.to_native() if is_known else frame.to_pandas()
    if schema.has_names and source.names is not None:  # records, or an array with named fields
        array = np.array([[row[name] for name in names] for row in X], object).reshape(len(X), len(names))
    else:
        array = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
        array = array if len(positions) == len(schema) else array[:, positions]
    if schema.has_names and find_spec("pandas"):
        import pandas

        return pandas.DataFrame(array, columns=names).infer_objects()
    return array


def take(inputs: Any, indices: np.ndarray | slice, axis: int = 0) -> Any:
    """Some rows or columns of those inputs."""
    from sklearn.utils import _safe_indexing

    return _safe_indexing(inputs, indices, axis=axis)


def _predict(method: Any, inputs: Any, shape: tuple[int, ...], parameter: str) -> np.ndarray:
    if not shape[0]:
        return np.empty(shape)
    predictions = np.asarray(method(inputs), np.float64)
    if predictions.shape not in (shape, (*shape, 1)):
        raise ValueError(f"{parameter} gave predictions of shape {predictions.shape}, where {shape} is needed.")
    if not np.isfinite(predictions).all():
        raise ValueError(f"{parameter} gave predictions that are NaN or infinite.")
    return predictions.reshape(shape)


class InitEstimator(NamedTuple):
    estimator: Any  # fitted
    method: str  # "predict", "predict_proba" or "decision_function"

    def scores(self, inputs: Any, n_rows: int, loss: Loss) -> np.ndarray:
        """Raw scores, rows x outputs."""
        method, width = getattr(self.estimator, self.method), loss.n_outputs
        if self.method == "predict_proba":
            probabilities = _predict(method, inputs, (n_rows, max(width, 2)), "init")
            return loss.link.forward(probabilities[:, -width:])
        predictions = _predict(method, inputs, (n_rows,) if width == 1 else (n_rows, width), "init")
        predictions = predictions.reshape(n_rows, width)
        return loss.link.forward(predictions) if self.method == "predict" else predictions


class Learner(NamedTuple):
    """A fitted regressor, which adds to one output."""

    estimator: Any
    columns: np.ndarray | None  # of the inputs, if it was given only some
    bound: float  # on the size of its predictions
    multiplier: float = 1.0  # with the learning rate applied

    def steps(self, inputs: Any, n_rows: int) -> np.ndarray:
        inputs = inputs if self.columns is None or not n_rows else take(inputs, self.columns, axis=1)
        predictions = _predict(self.estimator.predict, inputs, (n_rows,), "base_learner")
        return self.multiplier * np.clip(predictions, -self.bound, self.bound)
