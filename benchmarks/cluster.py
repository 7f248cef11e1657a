"""A fit on two one-thread Dask workers, beside our local fit and the peers: python -m benchmarks.cluster --help."""

import argparse
import pickle
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.metrics import log_loss

from benchmarks.libraries import OURS, Settings, build
from benchmarks.streaming import as_arrays, made_up_part
from benchmarks.timing import medians, print_header, print_row, show_time

_LOCAL = "stagewise, two local threads"


def _on_dask(library: str, settings: Settings) -> Any:
    """`build`'s estimator, as its Dask twin with one thread a worker."""
    local = build(library, settings, 2, None)[0]
    parameters = local.get_params() | {"n_jobs": 1}
    if library == "xgboost":
        from xgboost.dask import DaskXGBClassifier

        return DaskXGBClassifier(**parameters)
    if library.startswith("lightgbm"):
        from lightgbm import DaskLGBMClassifier

        return DaskLGBMClassifier(**parameters)
    return local


def _test_loss(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    if hasattr(model, "get_booster"):
        return log_loss(y, model.get_booster().inplace_predict(X))
    return log_loss(y, (model.to_local() if hasattr(model, "to_local") else model).predict_proba(X))


def _count_traffic(fit: Callable[[], Any], n_workers: int, n_trees: int) -> None:
    from stagewise.cluster.sites import _ActorSite

    counts, send = Counter[str](), _ActorSite._send

    def counted(site: Any, calls: list[Any]) -> Callable[[], Any]:
        wait_for_answer, stage = send(site, calls), "set-up " * (calls[0].method == "load")
        counts.update({f"{stage}trips": 1, f"{stage}out": len(pickle.dumps(calls))})
        counts["nodes"] += len(calls[-1].arguments[0].nodes) if calls[-1].method == "sum" else 0

        def answer() -> Any:
            counts[f"{stage}back"] += len(pickle.dumps(found := wait_for_answer()))
            return found

        return answer

    with mock.patch.object(_ActorSite, "_send", counted):
        fit()
    each = {name: count / (n_workers * n_trees) for name, count in counts.items()}
    print_header("For each tree and worker", "round trips", "nodes summed", "to the worker", "from it")
    print_row(
        OURS,
        f"{each['trips']:.1f}",
        f"{each['nodes']:.1f}",
        f"{each['out'] / 1e3:.1f} kB",
        f"{each['back'] / 1e6:.2f} MB",
    )
    print(f"\nOnce, to all workers: {counts['set-up out'] / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["xgboost", "lightgbm"])  # quantized LightGBM fails on Dask
    given = parser.parse_args()
    (X, y), test = as_arrays(made_up_part(given.rows, 30, 0)), as_arrays(made_up_part(100_000, 30, 1))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        lazy = []
        for whole in X, y:  # sixteen partitions, half on each worker
            parts, workers = np.array_split(whole, 16), list(client.nthreads()) * 8
            futures = [
                client.scatter(part, workers=[each], hash=False) for part, each in zip(parts, workers, strict=True)
            ]
            blocks = map(
                da.from_delayed, map(dask.delayed, futures), [part.shape for part in parts], [whole.dtype] * 16
            )
            lazy.append(da.concatenate(list(blocks)).persist())
        wait(lazy)
        settings, names = Settings(n_rounds=given.rounds), [OURS, *given.peers]
        for name in names:  # which imports it on the workers
            _on_dask(name, Settings(n_rounds=1)).fit(*(each.blocks[:2] for each in lazy))
        models = {_LOCAL: build(OURS, settings, 2, X)[0]} | {name: _on_dask(name, settings) for name in names}
        build(OURS, Settings(n_rounds=1), 2, X)[0].fit(X[:500_000], y[:500_000])
        fits = {name: partial(model.fit, *((X, y) if name == _LOCAL else lazy)) for name, model in models.items()}
        seconds = medians(fits, given.turns)
        print_header(f"{given.rows:,} x 30, {given.rounds} rounds", "time", "of ours on Dask", "test loss")
        for name, model in models.items():
            print_row(
                name,
                show_time(seconds[name]),
                f"{seconds[name] / seconds[OURS]:.2f}",
                f"{_test_loss(model, *test):.5f}",
            )
        _count_traffic(fits[OURS], 2, given.rounds)


if __name__ == "__main__":
    main()
