"""SHAP values of 150 trees of 48 leaves beside LightGBM's and XGBoost's, and the cost of explaining a default fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xgboost

from benchmarks.libraries import OURS, Settings, build
from benchmarks.tables import as_text_frame, made_up
from benchmarks.timing import medians, print_header, print_row, show_time
from stagewise import GBMClassifier

SETTINGS = Settings(n_leaves=48, n_rounds=150)
PEERS = ("lightgbm", "xgboost")


def compare_with_peers(n_turns: int) -> None:
    split = made_up(50_000, 28, 0, mixed=False)
    models = {name: build(name, SETTINGS, 0, split.X)[0].fit(split.X, split.y) for name in (OURS, *PEERS)}
    ours, lightgbm, booster = models[OURS], models["lightgbm"].booster_, models["xgboost"].get_booster()
    values: dict[str, Callable[[Any], Any]] = {
        OURS: ours.explain,
        "lightgbm": partial(lightgbm.predict, pred_contrib=True, num_threads=SETTINGS.n_threads),
        "xgboost": lambda X: booster.predict(xgboost.DMatrix(X, nthread=SETTINGS.n_threads), pred_contribs=True),
    }
    interactions: dict[str, Callable[[Any], Any]] = {
        OURS: partial(ours.explain, interactions=True),
        "xgboost": lambda X: booster.predict(xgboost.DMatrix(X, nthread=SETTINGS.n_threads), pred_interactions=True),
    }
    print_header("SHAP, 150 trees of 48 leaves", OURS, *PEERS, *(f"lead over {name}" for name in PEERS))
    for title, calls, n_rows in [
        ("values", values, 10_000),
        ("values", values, 1),
        ("interactions", interactions, 500),
    ]:
        X = split.X_test[:n_rows]
        calls[OURS](X)
        seconds = medians({name: partial(call, X) for name, call in calls.items()}, n_turns, least_seconds=0.2)
        times = [show_time(seconds[name]) if name in seconds else "" for name in models]
        leads = [f"{seconds[name] / seconds[OURS]:.1f}x" if name in seconds else "" for name in PEERS]
        print_row(f"{title}, {n_rows:,} x 28", *times, *leads)

    errors = [np.sqrt(np.mean((model.predict(split.X_test) - split.y_test) ** 2)) for model in models.values()]
    print_row("test RMSE", *(f"{error:.4f}" for error in errors), "", "")
    X = split.X_test[:100]
    explained = ours.explain(X)
    sums = [explained.base_values + explained.values.sum(axis=1), *(values[name](X).sum(axis=1) for name in PEERS)]
    gaps = [np.abs(total - model.predict(X)).max() for total, model in zip(sums, models.values(), strict=True)]
    print_row("largest gap between sum and score", *(f"{gap:.0e}" for gap in gaps), "", "")


def time_default_model(n_turns: int) -> None:
    split = as_text_frame(made_up(20_000, 15, 2, mixed=True))
    model, X = GBMClassifier(n_jobs=SETTINGS.n_threads, verbose=False).fit(split.X, split.y), split.X_test[:2000]
    calls = {
        "`explain`, 1 row": partial(model.explain, X[:1]),
        "`explain`, 2,000 rows": partial(model.explain, X),
        "`partial_dependence`, one column": partial(model.partial_dependence, X, "x1"),
        "`partial_dependence`, two columns": partial(model.partial_dependence, X, ["x1", "x4"]),
        "`strongest_interactions`": partial(model.strongest_interactions, X),
    }
    medians(calls, 1)
    print_header(f"Default fit on {split.name}: {model.importance().n_splits.sum():,} splits", OURS)
    for title, seconds in medians(calls, n_turns, least_seconds=0.2).items():
        print_row(title, show_time(seconds))


if __name__ == "__main__":
    compare_with_peers(n_turns=3)
    time_default_model(n_turns=3)
