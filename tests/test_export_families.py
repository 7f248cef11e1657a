"""Forests, AdaBoost and DeepBoost in both formats."""

import numpy as np
import onnxruntime
import pytest
from exported import assert_lightgbm_agrees, assert_onnx_agrees, run_onnx, write
from numpy.testing import assert_array_equal
from support import mixed_table, numeric_table, targets_for

from stagewise import AdaBoostClassifier, AdaBoostRegressor, DeepBoostClassifier, ForestClassifier, ForestRegressor

pytestmark = pytest.mark.filterwarnings("ignore:LightGBM reads an unseen label as missing")


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (ForestRegressor(n_estimators=10), "regression"),
        (ForestClassifier(n_estimators=10), "binary"),
        (ForestClassifier(n_estimators=10, min_samples_leaf=5), "multiclass"),
        (ForestClassifier(n_estimators=10, voting="hard"), "multiclass"),
        (AdaBoostClassifier(n_estimators=20), "binary"),
        (AdaBoostClassifier(n_estimators=20, max_depth=3), "multiclass"),
        (DeepBoostClassifier(n_estimators=20), "binary"),
    ],
)
def test_sums_of_trees_export(model, task, tmp_path):
    (X, y), (new, _) = mixed_table(400), mixed_table(seed=1)
    model.fit(X, targets_for(task, y))
    assert_onnx_agrees(model, new, tmp_path)
    assert_lightgbm_agrees(model, new, tmp_path)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_rows", [4, 60])
def test_a_forests_tied_votes_fall_as_ours_do_on_any_threads(n_classes, n_rows, tmp_path):
    """Of four rows, some trees draw only one class, and have no split."""
    X, new = numeric_table(n_rows)[0], numeric_table(4000, seed=1)[0]
    model = ForestClassifier(n_estimators=200).fit(X, np.arange(n_rows) % n_classes)
    top = np.sort(model.predict_proba(new), axis=1)
    assert np.isclose(top[:, -1], top[:, -2]).any()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    session = onnxruntime.InferenceSession(write(model, tmp_path / "model.onnx"), options)
    labels, probabilities = run_onnx(session, new)
    assert_array_equal(labels, model.predict(new))
    if n_classes == 2:  # the second is then the sum itself
        assert_array_equal(probabilities, model.predict_proba(new))


def test_deepboosts_logistic_link_exports_only_to_onnx(tmp_path):
    X, y = numeric_table()
    model = DeepBoostClassifier(n_estimators=20, loss="logistic").fit(X, y > 0)
    assert_onnx_agrees(model, X, tmp_path)
    with pytest.raises(ValueError, match=r"no objective.*LogisticMargin.*onnx"):
        model.export(tmp_path / "model.txt")


@pytest.mark.parametrize("name", ["model.onnx", "model.txt"])
def test_a_median_of_trees_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="AdaBoostRegressor is the weighted median"):
        AdaBoostRegressor(n_estimators=3).fit(*numeric_table()).export(tmp_path / name)
