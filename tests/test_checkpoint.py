"""A fit that is stopped, and started again."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn.linear_model import Ridge

from stagewise import GBMRegressor
from stagewise.boosting.journal import Journal
from stagewise.callbacks import Checkpoint
from tests.spread_cases import CASES, assert_same_fit, fit_case, make_frame
from tests.support import numeric_table

FRAME, TARGETS = make_frame(600)


@pytest.fixture
def grown(monkeypatch):
    """Lists the rounds that are grown, and interrupts the one whose number is its first item."""
    rounds, note = [None], Journal.note

    def counted(journal, run, index, round):
        if len(rounds) == rounds[0]:
            raise KeyboardInterrupt
        rounds.append(index)
        note(journal, run, index, round)

    monkeypatch.setattr(Journal, "note", counted)
    return rounds


def assert_resumes(fit, grown, path, last_share=0.5):
    grown[:] = [None]
    fit([Checkpoint(path)])
    n_rounds = len(grown) - 1
    grown[:] = [int(n_rounds * last_share) + 1]
    with pytest.raises(KeyboardInterrupt):
        fit([Checkpoint(path)])
    grown[0] = None
    assert_same_fit(fit([]), fit([Checkpoint(path)]))
    assert len(grown) - 1 == n_rounds  # none was grown twice
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("name", CASES)
def test_a_resumed_fit_gives_the_same_model(name, grown, tmp_path):
    assert_resumes(lambda callbacks: fit_case(name, FRAME, TARGETS, callbacks=callbacks), grown, tmp_path / "fit")


@pytest.mark.parametrize("share", [0.02, 0.4, 0.8])
def test_the_recipe_resumes_at_any_stage(share, grown, tmp_path):
    def fit(callbacks):
        return GBMRegressor(learning_rate=0.5, n_jobs=1, callbacks=callbacks).fit(FRAME, TARGETS["number"])

    assert_resumes(fit, grown, tmp_path / "fit", share)


def test_linear_leaves_and_blocks_resume(grown, tmp_path):
    def as_dataset(frame):
        return ds.dataset(pa.Table.from_pandas(frame))

    for options in {"leaf": "linear"}, {"convert": as_dataset, "memory_budget": 9000, "dropout": 0.5}:
        assert_resumes(
            lambda callbacks, options=options: fit_case(
                "squared error", FRAME, TARGETS, callbacks=callbacks, **options
            ),
            grown,
            tmp_path / "fit",
        )


def test_a_killed_process_resumes(grown, tmp_path):
    program = (
        "import os, sys; from stagewise import GBMRegressor; from stagewise.callbacks import Checkpoint\n"
        "import numpy as np; X = np.arange(600.0).reshape(-1, 2) % 47\n"
        "callbacks = [Checkpoint(sys.argv[1], seconds=0), lambda round, *_: round == 6 and os._exit(9)]\n"
        "GBMRegressor(n_estimators=10, callbacks=callbacks).fit(X, X[:, 0] * X[:, 1])"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "fit"], check=False).returncode == 9
    X = np.arange(600.0).reshape(-1, 2) % 47
    resumed = GBMRegressor(n_estimators=10, callbacks=[Checkpoint(tmp_path / "fit")]).fit(X, X[:, 0] * X[:, 1])
    assert len(grown) - 1 == 4
    assert_same_fit(GBMRegressor(n_estimators=10).fit(X, X[:, 0] * X[:, 1]), resumed)


def test_the_checkpoint_of_another_fit_is_refused_and_kept(grown, tmp_path):
    (X, y), path, grown[0] = numeric_table(), tmp_path / "fit", 3
    model = GBMRegressor(n_estimators=5, callbacks=[Checkpoint(path)])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    content = path.read_bytes()
    for other in (X[::-1], y), (X, y + 1), (X * 2, y):
        with pytest.raises(ValueError, match="a fit with other rows or settings"):
            model.fit(*other)
    with pytest.raises(ValueError, match="a fit with other rows or settings"):
        model.set_params(learning_rate=0.5).fit(X, y)
    assert path.read_bytes() == content


def test_one_edited_cell_makes_another_fit(grown, tmp_path):
    (X, y), grown[0] = numeric_table(50_000), 2
    model = GBMRegressor(n_estimators=3, max_leaf_nodes=2, callbacks=[Checkpoint(tmp_path / "fit")])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    X[12_345, 3] += 1
    with pytest.raises(ValueError, match="a fit with other rows or settings"):
        model.fit(X, y)


def test_refusals(tmp_path):
    (X, y), path = numeric_table(), tmp_path / "model.sgw"
    GBMRegressor(n_estimators=1).fit(X, y).save(path)
    content, fresh = path.read_bytes(), Checkpoint(tmp_path / "fit")
    for options, message in [
        ({"callbacks": [Checkpoint(path)]}, "is not a whole checkpoint"),
        ({"callbacks": [fresh], "random_state": None}, "needs a number for random_state"),
        ({"callbacks": [fresh], "base_learner": Ridge()}, "cannot resume a fit with base_learner"),
        ({"callbacks": [lambda *seen: fresh(*seen)]}, "must itself be listed"),
    ]:
        with pytest.raises(ValueError, match=message):
            GBMRegressor(n_estimators=2, **options).fit(X, y)
    with pytest.raises(FileNotFoundError):
        GBMRegressor(callbacks=[Checkpoint(tmp_path / "absent" / "fit")]).fit(X, y)
    assert path.read_bytes() == content


def test_callbacks_that_stop_nothing_change_nothing(tmp_path):
    X, y = numeric_table(300)
    expected = GBMRegressor(scoring="r2", n_members=1).fit(X, y)
    assert expected._model.calibration
    for callback in Checkpoint(tmp_path / "fit"), lambda *seen: None:
        fitted = GBMRegressor(scoring="r2", n_members=1, callbacks=[callback]).fit(X, y)
        assert_same_fit(expected, fitted)
