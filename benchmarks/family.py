"""Symmetric trees, forests and AdaBoost beside their peers, and what DeepBoost's penalty does to its trees."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate

import stagewise
from benchmarks.tables import Split, made_up
from benchmarks.timing import medians, print_header, print_row, show_time

N_THREADS = 2
PEER_TURNS, OWN_TURNS = 1, 3  # a peer's fit takes up to half a minute


def symmetric(n_classes: int) -> tuple[Any, Any]:
    import catboost

    role, shared = (
        "Classifier" if n_classes else "Regressor",
        {"n_estimators": 200, "learning_rate": 0.1, "max_depth": 6},
    )
    ours = getattr(stagewise, f"GBM{role}")(growth="symmetric", l2_regularization=3, n_jobs=N_THREADS, **shared)
    quiet = {"verbose": False, "allow_writing_files": False, "leaf_estimation_iterations": 1}
    return ours, getattr(catboost, f"CatBoost{role}")(boosting_type="Plain", thread_count=N_THREADS, **quiet, **shared)


def forest(n_classes: int) -> tuple[Any, Any]:
    role, n_trees = ("Classifier", 60) if n_classes else ("Regressor", 20)
    shared = {"n_estimators": n_trees, "n_jobs": N_THREADS, "random_state": 0}
    return getattr(stagewise, f"Forest{role}")(**shared), getattr(ensemble, f"RandomForest{role}")(**shared)


def adaboost(n_classes: int) -> tuple[Any, Any]:
    """scikit-learn's has no threads."""
    name = "AdaBoostClassifier" if n_classes else "AdaBoostRegressor"
    return getattr(stagewise, name)(n_jobs=N_THREADS), getattr(ensemble, name)(random_state=0)


def error_of(model: Any, split: Split, by_probability: bool) -> tuple[str, float]:
    if not split.n_classes:
        return "RMSE", root_mean_squared_error(split.y_test, model.predict(split.X_test))
    if by_probability:
        return "log loss", log_loss(split.y_test, model.predict_proba(split.X_test))
    return "error rate", float(np.mean(model.predict(split.X_test) != split.y_test))


def compare(build: Callable[[int], tuple[Any, Any]], split: Split) -> None:
    ours, peer = build(split.n_classes)
    ours.fit(split.X, split.y).predict(split.X_test)  # compiles
    peer_turns = OWN_TURNS if build is symmetric else PEER_TURNS
    fits = medians({"ours": lambda: ours.fit(split.X, split.y)}, OWN_TURNS)
    fits |= medians({"peer": lambda: peer.fit(split.X, split.y)}, peer_turns)
    (metric, own_error), (_, peer_error) = (error_of(each, split, build is symmetric) for each in (ours, peer))
    predictions = medians({"ours": lambda: ours.predict(split.X_test), "peer": lambda: peer.predict(split.X_test)}, 3)
    cells = [f"{build.__name__}, {ours.n_iter_} trees", split.name, type(peer).__name__]
    for seconds in (fits, predictions):
        cells.append(f"{show_time(seconds['ours'])} / {show_time(seconds['peer'])}")
        cells.append(f"{seconds['peer'] / seconds['ours']:.1f}x")
    print_row(*cells, f"{metric} {own_error:.4f} / {peer_error:.4f}", f"{own_error / peer_error - 1:+.1%}")


def deepboost(folder: Path) -> None:
    X = pd.read_parquet(folder / "special" / "ionosphere.parquet")
    y, folds = X.pop("target"), RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    print_header(
        "DeepBoost on ionosphere: λ", "Test error", "Trees kept", "Nodes a tree", "Rounds that raised the objective"
    )
    for price in (0, 0.001, 0.01, 0.1):
        model = stagewise.DeepBoostClassifier(complexity_penalty=price)
        found = cross_validate(model, X, y, cv=folds, return_estimator=True, error_score="raise")
        sizes = [each.estimator_sizes_[each.estimator_weights_ != 0] for each in found["estimator"]]
        n_rises = sum((np.diff(each.history_["objective"]) > 0).sum() for each in found["estimator"])
        cells = f"{np.mean(list(map(len, sizes))):.0f}", f"{np.concatenate(sizes).mean():.1f}", str(n_rises)
        print_row(f"{price:g}", f"{1 - found['test_score'].mean():.1%}", *cells)


def main() -> None:
    builders = {each.__name__: each for each in (symmetric, forest, adaboost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=builders, default=list(builders))
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--data", type=Path, help="a folder that holds special/ionosphere.parquet")
    options = parser.parse_args()
    splits = [made_up(options.rows, 30, n_classes, mixed=False) for n_classes in (2, 0)]
    print_header("Model", "Table", "Peer", "Fit: ours / peer", "Lead", "Predict", "Lead", "Test", "Difference")
    for name in options.only:
        for split in splits:
            compare(builders[name], split)
    if options.data:
        deepboost(options.data)


if __name__ == "__main__":
    main()
