"""Threads, shards, lookahead and the pool of histograms change no bit of a model or its history."""

import functools
from dataclasses import replace

import joblib
import numpy as np
import pytest
from support import LOSSES, make_plan, make_problem, mixed_table, random_weights, targets_for, train_fingerprint

from stagewise.trees import local
from stagewise.trees.grower import Grower
from stagewise.trees.local import Tuning

N_ROWS = 9000
SAMPLED = {"subsample_features": 0.7, "max_features": 0.6}
CONSTRAINED = {"monotonic_cst": (1, -1, 0, 1, 0, 0, 0, 0), "interaction_cst": ((0, 1, 7), (1, 2, 3, 4), (5, 6))}
CASES = {  # the task, the trees, the plan
    "regression": ("regression", {}, {}),
    "binary": ("binary", {}, {}),
    "multiclass": ("multiclass", {}, {}),
    "vector leaves": ("multiclass", {"n_outputs": 3}, {"subsample": 0.8}),
    "sampled": ("binary", SAMPLED, {"subsample": 0.6, "seed": 5}),
    "constrained": ("regression", CONSTRAINED | {"l1_regularization": 1.0, "max_features": 0.8}, {}),
    "depthwise": ("regression", {"growth": "depthwise", "max_depth": 6, "max_leaf_nodes": 50}, {}),
    "deep": ("binary", {"max_leaf_nodes": 400, "min_samples_leaf": 2}, {"n_rounds": 2}),
    "wide": ("regression", {"subsample_features": 0.5}, {}),
    "validated": ("binary", {"learning_rate": 1.0}, {"subsample": 0.7, "patience": 2, "n_rounds": 30}),
}
BASELINE = Tuning(n_shards=1, lookahead=1)
VARIANTS = {  # threads and tuning
    "1 thread": (1, Tuning()),
    "2 threads": (2, Tuning()),
    "3 threads": (3, Tuning()),
    "3 shards": (1, replace(BASELINE, n_shards=3)),
    "lookahead 16": (1, replace(BASELINE, lookahead=16)),
    "one slot": (1, replace(BASELINE, pool_bytes=1)),
    "one slot, lookahead 16": (2, Tuning(lookahead=16, pool_bytes=1)),
    "all nodes large": (2, Tuning(small_node_rows=1)),
    "all nodes small": (2, Tuning(small_node_rows=N_ROWS)),
    "all histograms kept": (1, replace(BASELINE, min_rows_to_keep=0)),
    "no histograms kept": (1, replace(BASELINE, min_rows_to_keep=N_ROWS)),
    "everything": (3, Tuning(n_shards=5, lookahead=16, small_node_rows=300, min_rows_to_keep=500)),
}


@functools.cache
def case(name):
    """The problem, its plan, and the result on one thread with the simplest tuning."""
    task, trees, options = CASES[name]
    X, y = mixed_table(N_ROWS, n_shops=300)
    if name == "wide":
        X = X.assign(**{f"noisy {i}": y + np.random.default_rng(i).normal(0, 30, N_ROWS) for i in range(70)})
    weights = None if name in ("binary", "deep") else random_weights(N_ROWS)
    problem = make_problem(X, targets_for(task, y), weights, n_validation=1234 if name == "validated" else 0)
    plan = make_plan(LOSSES[task], {"max_leaf_nodes": 40} | trees, n_jobs=1, tuning=BASELINE, **options)
    return problem, plan, train_fingerprint(problem, plan)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", CASES)
def test_same_model_and_history(name, variant, team_sizes):
    (problem, plan, expected), (n_jobs, tuning) = case(name), VARIANTS[variant]
    assert train_fingerprint(problem, replace(plan, n_jobs=n_jobs, tuning=tuning)) == expected
    assert team_sizes[-1] == n_jobs


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("n_slots", "lookahead"), [(2, 1), (2, 16), (5, 4)])
def test_a_small_pool_rebuilds_what_it_evicts(name, n_slots, lookahead, monkeypatch):
    problem, plan, expected = case(name)
    pools, start = [], Grower.__init__

    def start_with_few_slots(grower, *arguments, **options):
        start(grower, *arguments, **options | {"max_slots": n_slots})
        pools.append(grower.n_slots)

    monkeypatch.setattr(Grower, "__init__", start_with_few_slots)
    assert train_fingerprint(problem, replace(plan, tuning=Tuning(lookahead=lookahead))) == expected
    assert pools == [n_slots]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("partial_bytes", [1 << 22, 1 << 17], ids=["a job a batch", "several jobs"])
def test_sixteen_threads_share_out_batches_of_large_and_small_nodes(name, partial_bytes, team_sizes, monkeypatch):
    problem, plan, expected = case(name)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 16)
    monkeypatch.setattr(local, "_MOST_PARTIAL_BYTES", partial_bytes)
    assert train_fingerprint(problem, replace(plan, n_jobs=16, tuning=Tuning(small_node_rows=150))) == expected
    assert team_sizes[-1] == 16


def test_more_threads_and_shards_than_rows_or_columns(team_sizes):
    problem = make_problem(np.arange(5.0)[:, None], [3.0, 1.0, 4.0, 1.0, 5.0], n_validation=1)
    plan = make_plan(LOSSES["regression"], {"min_samples_leaf": 1}, n_jobs=1)
    expected = train_fingerprint(problem, plan)
    assert train_fingerprint(problem, replace(plan, n_jobs=3, tuning=Tuning(n_shards=7))) == expected
    assert team_sizes == [1, 3]


@pytest.mark.parametrize("name", ["regression", "multiclass"])
def test_the_order_of_rows_makes_no_difference(name):
    problem, plan, expected = case(name)
    order, (y, weights) = np.random.default_rng(0).permutation(N_ROWS), problem.targets.training
    targets = replace(problem.targets, y=y[order], weights=weights[order])
    shuffled = replace(problem, tables=[problem.tables[0].take(order)], targets=targets)
    assert train_fingerprint(shuffled, plan) == expected
