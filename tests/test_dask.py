"""Fits on worker processes of a `LocalCluster`, on loopback."""

import gc
import itertools
import os
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_array_equal

from stagewise import GBMClassifier, GBMRanker, GBMRegressor
from stagewise.boosting.recipe import crosses, features
from stagewise.cluster.parts import ClusterParts
from tests.spread_cases import assert_same_fit, fit_case, make_frame
from tests.support import numeric_table

FRAME, TARGETS = make_frame()
LABELLED = FRAME.assign(y=TARGETS["number"])
ENDS = (0, 1, 700, 700, 950, 1440)  # the last partition has labels and a class of its own

# Stealing would even out such small partitions, and on a busy machine a killed worker is slow to come back.
SETTINGS = {"distributed.scheduler.work-stealing": False, "distributed.deploy.lost-worker-timeout": "10 minutes"}


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        dask.config.set(SETTINGS),
        LocalCluster(n_workers=3, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=60)  # the nanny starts a killed one again
    return cluster


@pytest.fixture
def block_counts(monkeypatch):
    counts, host = [], ClusterParts.host
    monkeypatch.setattr(
        ClusterParts, "host", lambda self, groups, *rest: counts.append(len(groups)) or host(self, groups, *rest)
    )
    return counts


def pieces(frame):
    return [frame[start:stop] for start, stop in itertools.pairwise([0, *ENDS, len(frame)])]


def spread_over(client, frame, n_workers=3):
    """Uneven partitions, dealt out in turn, which any worker can compute again."""
    workers = itertools.cycle(list(client.nthreads())[:n_workers])
    futures = [
        client.submit(lambda piece: piece, piece, workers=[worker], allow_other_workers=True, pure=False)
        for piece, worker in zip(pieces(frame), workers, strict=False)
    ]
    wait(futures)
    return dd.from_delayed(futures, meta=frame[:0], verify_meta=False)


def kill_at(client, *rounds):
    """A callback that ends the process of a worker with a block."""

    def kill(round, history, model):
        if round in rounds:
            hosts = client.run(lambda dask_worker: dask_worker.state.actors and os.getpid(), on_error="ignore")
            os.kill(next(pid for pid in hosts.values() if pid), 9)

    return kill


def settles(is_done):
    deadline = time.monotonic() + 30
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_done()


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_any_number_of_workers_gives_the_local_model(client, n_workers, block_counts):
    client.wait_for_workers(n_workers, timeout=60)
    fitted = fit_case("classes", FRAME, TARGETS, lambda frame: spread_over(client, frame, n_workers))
    assert block_counts == [n_workers]
    assert_same_fit(fit_case("classes", FRAME, TARGETS), fitted)


@pytest.mark.parametrize("name", ["early stopping", "time", "constraints", "quantiles", "vector leaves", "own loss"])
def test_options_on_workers(client, name):
    assert_same_fit(fit_case(name, FRAME, TARGETS), fit_case(name, FRAME, TARGETS, lambda X: spread_over(client, X)))


def test_the_recipe_on_workers(client, monkeypatch, block_counts):
    monkeypatch.setattr(features, "MOST_SAMPLED_ROWS", 1100)
    monkeypatch.setattr(crosses, "_PROBE_ROWS", 600)
    monkeypatch.setattr(crosses, "_SCREEN_ROWS", 400)
    options = {"learning_rate": 0.8, "n_iter_no_change": 2, "n_members": 1, "max_leaf_nodes": 4}
    fitted = GBMRegressor(**options).fit(spread_over(client, LABELLED), "y")
    assert len(block_counts) > 2
    assert_same_fit(GBMRegressor(**options).fit(LABELLED, "y"), fitted)


def test_arrays_with_their_own_chunks(client):
    X, y = numeric_table(900)
    weights, options = np.arange(900) % 3, {"n_estimators": 3, "subsample": 0.8}
    expected = GBMRegressor(**options).fit(X, y, weights, X_val=X[:200], y_val=y[:200])
    lazy_X, lazy_y = da.from_array(X, ((0, 10, 590, 300), 3)), da.from_array(y, 250)
    for X_val, y_val in (lazy_X[:200], lazy_y[:200]), (X[:200], y[:200]):
        fitted = GBMRegressor(**options).fit(lazy_X, lazy_y, da.from_array(weights, 400), X_val=X_val, y_val=y_val)
        assert_same_fit(expected, fitted)
    predicted = fitted.predict(lazy_X)
    assert isinstance(predicted, da.Array)
    assert predicted.shape == (900,)
    assert_array_equal(predicted.compute(), expected.predict(X))
    assert_array_equal(fitted.explain(lazy_X).values.compute(), expected.explain(X).values)


def test_a_target_stays_with_its_row_through_a_shuffle(client):
    frame = pd.DataFrame({"key": np.arange(4000) % 7, "x": np.arange(4000) % 50}).assign(y=lambda own: own["x"] * 1.0)
    shuffled = dd.from_pandas(frame, npartitions=8).shuffle("key", ignore_index=True)
    fitted = GBMRegressor(n_estimators=1, learning_rate=1.0, max_leaf_nodes=50).fit(shuffled[["x"]], shuffled["y"])
    assert fitted.history_["training_loss"][0] < 1e-12


def test_numbers_in_one_partition_and_text_in_another(client):
    frame = pd.DataFrame(
        {"code": pd.Series([*(np.arange(1440) % 5), *["a", "b"] * 30], dtype=object), "y": TARGETS["number"]}
    )
    with dask.config.set({"dataframe.convert-string": False}):
        fitted = GBMRegressor(n_estimators=2).fit(spread_over(client, frame), "y")
    assert fitted.schema_["code"].labels == (0, 1, 2, 3, 4, "a", "b")


def test_predictions_and_explanations_are_lazy(client):
    model, X = fit_case("classes", FRAME, TARGETS), dd.from_pandas(LABELLED.set_axis(LABELLED.index * 2), 4)
    labels, chances, found = model.predict(X), model.predict_proba(X), model.explain(X)
    assert all(map(dask.is_dask_collection, [labels, chances, found, found.values]))
    labels, chances, whole = labels.compute(), chances.compute(), found.compute()
    assert_array_equal(labels, model.predict(FRAME))
    assert_array_equal(labels.index, FRAME.index * 2)
    assert_array_equal(chances, model.predict_proba(FRAME))
    assert_array_equal(chances.columns, model.classes_)
    assert_array_equal(whole.values, model.explain(FRAME).values)
    assert_array_equal(found.values.compute(), whole.values)
    with pytest.raises(ValueError, match=r"lacks 1 of the columns.*'town'"):
        model.predict(X.drop(columns="town"))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_fit_frees_the_workers_and_leaves_the_input(client, error):
    def interrupt(round, history, model):
        raise error

    def held():
        found = client.run(lambda dask_worker: [*dask_worker.data, *dask_worker.state.actors])
        return {key for keys in found.values() for key in keys}

    def count_blocks():
        return sum(type(each).__name__ == "ThreadHolder" for each in gc.get_objects())

    X = spread_over(client, LABELLED).persist()
    wait(X)
    before = held()
    with pytest.raises(error) as caught:
        GBMRegressor(n_estimators=3, callbacks=[interrupt]).fit(X, "y")
    assert settles(lambda: held() <= before)
    assert not any(client.run(count_blocks).values())
    assert caught.traceback
    assert len(X.compute()) == len(LABELLED)


def test_an_interrupt_while_the_input_is_computed_frees_it(client, monkeypatch):
    def interrupt(futures):
        wait(futures)
        raise KeyboardInterrupt

    def count_tasks():
        return client.run_on_scheduler(lambda dask_scheduler: sum("lambda" in str(key) for key in dask_scheduler.tasks))

    gc.collect()
    assert settles(lambda: not count_tasks())
    monkeypatch.setattr("stagewise.cluster.parts.wait", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        GBMRegressor().fit(dd.from_map(lambda start: LABELLED[start : start + 9], range(4)), "y")
    assert settles(lambda: not count_tasks())
    assert caught.traceback


def test_refusals(client):
    X = spread_over(client, LABELLED.assign(y=TARGETS["class"]))
    with pytest.raises(ValueError, match="compares rows with each other, and on Dask they lie apart"):
        GBMRanker(n_estimators=2, group_column="count").fit(X, "y")
    with pytest.raises(ValueError, match="1,500 rows and 1,499 values"):
        GBMClassifier(n_estimators=2).fit(X, da.ones(1499))
    with pytest.raises(ValueError, match="'new', which was not seen"):
        GBMClassifier(n_estimators=2, handle_unknown="error").fit(X, "y", X_val=X.assign(town="new"), y_val="y")


@pytest.mark.parametrize("name", ["dropout", "quantiles"])
def test_a_killed_worker_changes_nothing(client, name):
    fitted = fit_case(name, FRAME, TARGETS, lambda X: spread_over(client, X), callbacks=[kill_at(client, 2, 3)])
    assert_same_fit(fit_case(name, FRAME, TARGETS), fitted)


def test_scattered_input_cannot_be_rebuilt(client):
    X = dd.from_delayed(client.scatter(pieces(LABELLED)), meta=LABELLED[:0], verify_meta=False)
    with pytest.raises(RuntimeError, match="cannot compute it again"):
        GBMRegressor(n_estimators=4, callbacks=[kill_at(client, 2)]).fit(X, "y")


def test_input_that_comes_back_different_is_refused(client):
    X = spread_over(client, LABELLED).map_partitions(
        lambda own: own.assign(years=np.random.default_rng().random(len(own)))
    )
    with pytest.raises(ValueError, match="when it was read again"):
        GBMRegressor(n_estimators=4, callbacks=[kill_at(client, 2)]).fit(X, "y")
