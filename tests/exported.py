"""Running exported models as docs/export.md says, and tables and trees that reach every branch."""

import json
from dataclasses import replace

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from support import targets_for

from stagewise import GBMClassifier, GBMRegressor
from stagewise.export.formats import export_model
from stagewise.trees.tree import SPLIT, Tree

ODD_NAMES = ["mass [kg], net", "größe 温度", "a b", "a_b", 'say "hi"\\', "line\nbreak", "=", "label", "", "Concat_12"]


def fit(X, y, task="regression", **options):
    estimator = GBMRegressor if task == "regression" else GBMClassifier
    options = {"n_estimators": 8, "min_samples_leaf": 3, "learning_rate": 0.3} | options
    return estimator(**options).fit(X, targets_for(task, np.asarray(y)))


def effects_of(values, seed=0):
    """A target with its own level for each distinct value, and for gaps."""
    codes = pd.factorize(pd.Series(values, dtype=object), use_na_sentinel=False)[0]
    return np.random.default_rng(seed).normal(size=codes.max() + 1)[codes]


def on_and_beside_edges(model, seed=0):
    """An array in which every edge occurs, with its two neighbours, a gap and the extremes."""
    rng, columns = np.random.default_rng(seed), []
    for bins in model.bins:
        edges = bins.table[bins.table != 0]  # LightGBM reads the neighbours of 0 as 0
        values = [*bins.table, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf)]
        columns.append(rng.permutation(np.resize([*values, np.nan, np.inf, -np.inf, 0.0, -0.0], 4000)))
    return np.column_stack(columns)


def with_random_trees(model, outputs, n_leaves=12, seed=0):
    """A tree for each (first output, width), with any split that a model file may hold."""
    rng, trees = np.random.default_rng(seed), []
    for first, width in outputs:
        splits, levels = np.zeros(rng.integers(n_leaves), SPLIT), []
        for index, split in enumerate(splits):
            split["leaf"], split["feature"] = rng.integers(index + 1), rng.integers(len(model.bins))
            split["zero_left"], bins = rng.integers(2), model.bins[split["feature"]]
            if bins.is_category:
                split["n_levels"] = rng.integers(1, min(bins.n_codes, 32) + 1)
                levels += rng.choice(bins.n_codes, split["n_levels"], replace=False).tolist()
            else:
                split["cut"] = rng.integers(len(bins.table) + 1) * (rng.random() < 0.9)
        values, rows = rng.normal(size=(len(splits) + 1, width)), rng.integers(1, 50, len(splits) + 1)
        trees.append(Tree(splits, np.array(levels, np.uint16), values, rows, first))
    return replace(model, rounds=tuple((tree,) for tree in trees))


def scores_of(model, X):
    return model.predictor.scores(model.schema.read(X), 1)


def write(fitted, path):
    """Export an estimator or a bare model."""
    fitted.export(path) if hasattr(fitted, "export") else export_model(fitted, path)
    return path


def open_onnx(fitted, folder):
    path, options = write(fitted, folder / "model.onnx"), onnxruntime.SessionOptions()
    onnx.checker.check_model(path, full_check=True)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run_onnx(session, X):
    if isinstance(X, np.ndarray) and len(session.get_inputs()[0].shape) == 2:
        return session.run(None, {"X": X.astype(float)})
    missing, feed = json.loads(session.get_modelmeta().custom_metadata_map["missing_labels"]), {}
    for given, (_, column) in zip(session.get_inputs(), pd.DataFrame(X).items(), strict=True):
        if given.type == "tensor(string)":
            feed[given.name] = np.array(
                [missing[given.name] if pd.isna(x) else str(x) for x in column.tolist()], object
            )
        elif column.dtype.kind in "Mm":
            ticks = column.dt.as_unit("ns").array.asi8
            seconds = np.where(column.isna(), np.nan, ticks // 10**9 + ticks % 10**9 / 1e9)
            feed[given.name] = seconds if given.type == "tensor(double)" else ticks
        else:
            dtype = given.type.removeprefix("tensor(").removesuffix(")")
            gap = {"double": np.nan, "int64": -(2**63), "uint64": 2**64 - 1}[dtype]
            feed[given.name] = np.array([gap if pd.isna(x) else x for x in column.tolist()], dtype)
    return session.run(None, feed)


def assert_close(actual, expected):
    """To the last few bits, which the order of a sum changes."""
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=1e-12, atol=1e-13 * np.abs(expected).max(initial=0))


def assert_onnx_agrees(estimator, X, folder):
    session = open_onnx(estimator, folder)
    outputs = run_onnx(session, X)
    if hasattr(estimator, "classes_"):
        assert_array_equal(outputs[0], estimator.predict(X))
    assert_close(outputs[-1], getattr(estimator, "predict_proba", estimator.predict)(X))
    return session


def open_lightgbm(fitted, folder):
    return lightgbm.Booster(model_file=write(fitted, folder / "model.txt"))


def with_categories(frame, schema):
    return frame.astype({column.name: "category" for column in schema if column.is_category})


def assert_lightgbm_agrees(estimator, X, folder):
    booster = open_lightgbm(estimator, folder)
    given = with_categories(X, estimator.schema_) if isinstance(X, pd.DataFrame) else X
    expected = getattr(estimator, "predict_proba", estimator.predict)(X)
    assert_close(booster.predict(given), expected[:, 1] if expected.shape[1:] == (2,) else expected)
    return booster
