"""Saving, loading and pickling; and files that must not load."""

import copy
import errno
import hashlib
import json
import os
import pickle
import subprocess
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import KFold, LeaveOneOut, PredefinedSplit
from support import assert_same_fit, classes_of, mixed_table, numeric_table, targets_for

from stagewise import GBMClassifier, GBMRegressor, ModelFileError, load
from stagewise.estimators.saving import from_bytes, to_document
from stagewise.losses import SquaredError
from stagewise.model.file import envelope
from stagewise.model.file.envelope import MAGIC, pack, unpack
from stagewise.model.file.values import from_stored, to_stored

SAVED = Path(__file__).parent / "saved_models"
BINARY = (SAVED / "format1" / "binary.sgw").read_bytes()


class OwnLoss(SquaredError):
    pass


class OwnRegressor(GBMRegressor):
    pass


def never_stop(round_number, history, model):
    return False


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.sgw"


@pytest.fixture
def reload(path):
    def save_and_load(model):
        model.save(path)
        return load(path)

    return save_and_load


def sealed(body):
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("way", ["save", "pickle", "joblib", "deepcopy"])
def test_every_bit_comes_back(task, way, reload, path):
    X, y = mixed_table(1500, n_shops=280)
    X["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(X)), "ns")
    kind = GBMRegressor if task == "regression" else GBMClassifier
    model = kind(n_estimators=500, early_stopping=True, learning_rate=0.6, min_samples_leaf=2, n_iter_no_change=3).fit(
        X, targets_for(task, y)
    )
    other = {
        "save": reload,
        "pickle": lambda model: pickle.loads(pickle.dumps(model)),
        "joblib": lambda model: joblib.load(*joblib.dump(model, path)),
        "deepcopy": copy.deepcopy,
    }[way](model)
    assert_same_fit(model, other)
    assert type(other) is kind
    assert other.n_iter_ == model.n_iter_ < len(model.history_["validation_loss"])
    assert (other.schema_, other.params_, other.get_params()) == (model.schema_, model.params_, model.get_params())
    assert other.validation_score_ == model.validation_score_
    assert vars(other).keys() == vars(model).keys()
    assert_array_equal(other.predict(X), model.predict(X))


@pytest.mark.parametrize("file", sorted(SAVED.glob("*/*.sgw")), ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_files_of_every_released_format_predict_as_they_did(file):
    recorded, model = json.loads(file.with_suffix(".json").read_text()), load(file)
    for method, expected in recorded["expected"].items():
        assert getattr(model, method)(recorded["X"]).tolist() == expected


CELLS = [st.floats(), st.integers(-(2**70), 2**70), st.text(max_size=3), st.datetimes(), st.booleans(), st.none()]


@given(st.data(), st.dictionaries(st.text(max_size=3), st.sampled_from(CELLS), min_size=1, max_size=3))
def test_any_table_and_its_warm_start_survive_saving(data, columns):
    rows = st.fixed_dictionaries({name: cells | st.none() for name, cells in columns.items()})
    X = data.draw(st.lists(rows, min_size=1, max_size=30))
    y = np.sin(np.arange(len(X)))
    model = GBMRegressor(n_estimators=2, min_samples_leaf=1, warm_start=True).fit(X, y)
    loaded = from_bytes(pack(to_document(model)))
    assert loaded.schema_ == model.schema_
    assert_array_equal(loaded.predict(X), model.predict(X))
    whole = GBMRegressor(n_estimators=4, min_samples_leaf=1).fit(X, y)
    with warnings.catch_warnings(action="error"):
        assert_same_fit(loaded.set_params(n_estimators=4).fit(X, y), whole)


def test_a_constant_model_and_infinite_edges_come_back(reload):
    X = np.tile([[-np.inf, 1.0], [np.inf, 1.0]], (30, 1))
    for y in (np.zeros(60), np.arange(60) % 2 * 1e99):
        model = GBMRegressor(n_estimators=2).fit(X, y)
        assert_same_fit(model, reload(model))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-3, 7], np.int8),
        np.array([2**63, 2**63 + 1], np.uint64),
        np.array([1, 2], ">f4"),
        np.array(["no", "温度"], "U9"),
        np.array([b"a", b"bc"]),
        np.array(["no", "yes\0"], object),
        np.array([1, 2**70], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array(["no", "yes"], np.dtypes.StringDType()),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_keep_their_type(classes, reload):
    X, y = numeric_table(100)
    model = GBMClassifier(n_estimators=2).fit(X, classes[classes_of(y, 2)])
    predictions = reload(model).predict(X)
    assert predictions.tolist() == model.predict(X).tolist()
    assert predictions.dtype in (classes.dtype, classes.dtype.kind == "f" and np.float32)


@pytest.mark.parametrize(
    "value", [None, 2**80, -np.inf, "\ud800", b"\xff", (1, [2.5, {"a"}]), {1: "a", ("$array", 2): {"dict": None}}]
)
def test_plain_values_come_back(value):
    assert repr(from_stored(unpack(pack(to_stored(value))))) == repr(value)


@pytest.mark.parametrize(
    "cv",
    [KFold(3, shuffle=True, random_state=1), PredefinedSplit(np.arange(1000) % 3), [(np.arange(700), range(700, 999))]],
    ids=["KFold", "PredefinedSplit", "list"],
)
def test_the_saved_parameters_fit_the_same_model(cv, reload):
    X, y = mixed_table()
    y = np.array(["a", "b"])[classes_of(y, 2)]
    model = GBMClassifier(
        n_estimators=np.int64(5),
        early_stopping=True,
        cv=cv,
        scoring="roc_auc",
        init=[np.float32(0.1)],
        class_weight={np.str_("a"): 2},
        categorical_features=X.columns[[3]],
        monotonic_cst=pd.Series({"smooth": 1}),
        interaction_cst=np.array([[0, 1], [2, 3]]),
    ).fit(X, y)
    assert_same_fit(model, clone(reload(model)).fit(X, y))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("callbacks", [never_stop]),
        ("scoring", make_scorer(r2_score)),
        ("cv", LeaveOneOut()),
        ("random_state", np.random.default_rng(0)),
    ],
)
def test_code_that_predictions_do_not_need_leaves_a_marker(name, value, reload):
    X, y = numeric_table(60)
    model = GBMRegressor(n_estimators=3, early_stopping=True, **{name: value}).fit(X, y)
    loaded = reload(reload(model))
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=f"{name}=<a .* which a model file does not hold; set it again"):
        loaded.fit(X, y)
    assert loaded.set_params(**{name: value}).fit(X, y).n_iter_
    assert type(getattr(pickle.loads(pickle.dumps(model)), name)) is type(value)


def test_attributes_that_the_user_added_are_kept(reload):
    model = from_bytes(BINARY)
    model.trained_for = {"team": "churn", "threshold": 0.4}
    assert reload(model).trained_for == model.trained_for


@pytest.mark.parametrize(
    ("model", "labels", "named"),
    [
        (GBMRegressor(loss=OwnLoss()), [0, 1], "OwnLoss"),
        (OwnRegressor(), [0, 1], "OwnRegressor"),
        (GBMClassifier(), [Decimal(0), Decimal(1)], "Decimal"),
    ],
)
def test_code_that_predictions_need_is_left_to_pickle(model, labels, named, path):
    X, y = numeric_table(100)
    model.set_params(n_estimators=2).fit(X, np.array(labels)[classes_of(y, 2)])
    with pytest.raises(TypeError, match=f"{named}.*pickle"):
        model.save(path)
    assert not path.exists()
    pickled = pickle.dumps(model)
    assert pickled.count(MAGIC) == 1
    assert_array_equal(pickle.loads(pickled).predict(X), model.predict(X))
    assert pickle.loads(pickled).params_["loss"] == model.params_["loss"]


def test_a_shallow_copy_shares_the_model():
    model = from_bytes(BINARY)
    assert copy.copy(model)._model is model._model


def test_an_altered_pickle_is_refused():
    pickled = bytearray(pickle.dumps(from_bytes(BINARY)))
    pickled[pickled.index(MAGIC) + 500] ^= 1
    with pytest.raises(ModelFileError, match="damaged"):
        pickle.loads(pickled)


def test_an_unfitted_estimator_is_not_saved(path):
    with pytest.raises(NotFittedError):
        GBMRegressor().save(path)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(descriptor):
        assert path.read_bytes() == b"old"  # as a kill at this moment would leave it
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*model\.sgw"):
        from_bytes(BINARY).save(path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


def test_saving_follows_links_keeps_permissions_and_spares_pipes(path):
    path.touch(0o600)
    link, pipe, model = path.with_name("link"), path.with_name("pipe"), from_bytes(BINARY)
    link.symlink_to(path)
    model.save(str(link))
    assert (link.is_symlink(), path.stat().st_mode & 0o777, load(path).n_iter_) == (True, 0o600, model.n_iter_)
    os.mkfifo(pipe)
    with pytest.raises(OSError, match="not a regular file"):
        model.save(pipe)


def test_every_cut_and_every_changed_byte_is_damage():
    for place in range(len(BINARY)):
        for content in (BINARY[:place], BINARY[:place] + bytes([BINARY[place] ^ 1]) + BINARY[place + 1 :]):
            with pytest.raises(ModelFileError, match="is damaged:"):
                from_bytes(content)


def test_a_pickle_is_not_opened(path):
    path.write_bytes(pickle.dumps(from_bytes(BINARY)))
    with pytest.raises(ModelFileError, match="not a Stagewise model file"):
        load(path)


def test_a_newer_format_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(envelope, "FORMAT", 99)
        content = pack({})
    with pytest.raises(ModelFileError, match=r"format 99.*Upgrade"):
        from_bytes(content)


def changed(where, change):
    """The binary model with one field changed, under a right checksum."""
    node = document = unpack(BINARY)
    where = where.replace("trees", "member.trees").replace("member.", "model.members.0.")
    *parents, last = [int(key) if key.isdigit() else key for key in where.split(".")]
    for key in parents:
        node = node[key]
    node[last] = change(node[last]) if callable(change) else change
    return pack(document)


def first_is(value):
    return lambda array: np.append(np.array(value, "f8" if array.dtype.kind == "f" else "u8"), array[1:])


def shorter(array):
    return array[:-1]


@pytest.mark.parametrize(
    ("where", "change", "message"),
    [
        ("trees.leaf", first_is(1), "leaf is out of range"),
        ("trees.leaf", lambda leaf: -leaf.astype(np.int8), "whole numbers"),
        ("trees.feature", first_is(5), "feature is out of range"),
        ("trees.cut", lambda cut: np.full_like(cut, 32), "cut is out of range"),
        ("trees.n_levels", np.zeros_like, "column's kind"),
        ("trees.n_levels", np.ones_like, "column's kind"),
        ("trees.n_levels", first_is(2**32), "n_levels is out of range"),
        ("trees.levels", first_is(400), "levels is out of range"),
        ("trees.levels", shorter, "wrong length"),
        ("trees.zero_left", first_is(2), "zero_left is out of range"),
        ("trees.gain", first_is(-1), "gain is out of range"),
        ("trees.gain", first_is(np.inf), "gain is out of range"),
        ("trees.values", first_is(np.nan), "NaN"),
        ("trees.values", lambda values: np.full_like(values, 1e308), "not finite"),
        ("trees.values", shorter, "wrong length"),
        ("trees.n_splits", first_is(2**29), "wrong length"),
        ("trees.n_splits", first_is(2**64 - 1), "out of range"),
        ("trees.n_splits", lambda counts: counts[:0], "whole rounds"),
        ("trees.outputs_per_tree", 2, "outputs"),
        ("member.init", first_is(np.inf), "not finite"),
        ("member.init", np.zeros(2), "wrong length"),
        ("model.bins.n_edges", first_is(255), "n_edges is out of range"),
        ("model.bins.edges", lambda edges: edges[::-1], "out of order"),
        ("model.bins.level_codes", shorter, "wrong length"),
        ("model.bins.level_codes", first_is(60_000), "level_codes is out of range"),
        ("model.schema.columns.1.labels", lambda labels: [*labels, "zz"], "wrong length"),
        ("model.schema.columns", shorter, "wrong length"),
        ("model.members", [], "no members"),
        ("loss", {"loss": ["multinomial_log_loss", {"n_classes": 10**12}]}, "too many outputs"),
        ("loss", {"loss": ["squared_error", {}]}, "wrong classes"),
        ("loss", "log_loss", "no loss"),
        ("classes", shorter, "wrong classes"),
        ("classes", lambda classes: classes[::-1], "out of order"),
        ("classes", np.array([1, 2**31], np.uint32).view("U1"), "outside its type"),
        ("estimator", "GBMRegressor", "class_weight"),
        ("history.training_loss", np.zeros(0), "history"),
        ("parameters.n_jobs", 0, "n_jobs"),
        ("attributes._model", 0, "reserved"),
        ("attributes.predict", 0, "reserved"),
        ("notes", {"$array": ["<f8", 10**12]}, "overruns"),
        ("notes", {"$array": ["|O", 1]}, "unknown type"),
        # What later releases may add.
        ("model.members", lambda members: members * 2, "several members.*Upgrade"),
        ("member.derived_features", [], "derived_features.*Upgrade"),
        ("estimator", "GBMFuture", "GBMFuture.*Upgrade"),
        ("loss", {"loss": ["future", {}]}, "future.*Upgrade"),
        ("parameters.cv", {"splitter": ["GridSearchCV", {}]}, "GridSearchCV.*Upgrade"),
    ],
)
def test_a_right_checksum_does_not_excuse_a_wrong_field(where, change, message):
    with pytest.raises(ModelFileError, match=message):
        from_bytes(changed(where, change))


def test_notes_are_free_for_later_releases():
    assert from_bytes(changed("notes.anything", np.arange(3))).n_iter_ == from_bytes(BINARY).n_iter_


def test_deep_nesting_and_spare_bytes_are_damage():
    nested = MAGIC + np.array([1, 10**6], "<u8").tobytes() + b"[" * 10**6
    for body in (nested, BINARY[:-32] + b"\0"):
        with pytest.raises(ModelFileError, match="damaged"):
            from_bytes(sealed(body))


def test_a_short_fuzzing_run_finds_nothing():
    fuzzer = Path(__file__).parent.parent / "fuzz" / "model_file.py"
    run = subprocess.run([sys.executable, fuzzer, "--cases", "400"], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("400 cases")
    assert "trees: loaded" in run.stdout
