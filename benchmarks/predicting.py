"""Prediction with 300 trees of 31 leaves (CatBoost: depth 5), in batches and one row at a time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks.libraries import OURS, Settings, build
from benchmarks.tables import as_text_frame, made_up
from benchmarks.timing import lead, medians, print_header, print_row, show_time


def compare_predictions(libraries: Sequence[str], n_turns: int) -> None:
    libraries = [name for name in libraries if name != "lightgbm-quantized"]  # it predicts as plain LightGBM does
    print_header("Predict", *libraries, "lead")

    def fitted(X: Any, y: Any, n_classes: int) -> dict[str, tuple[Any, Any]]:
        built = {name: build(name, Settings(n_rounds=300), n_classes, X) for name in libraries}
        return {name: (model.fit(prepare(X), y), prepare) for name, (model, prepare) in built.items()}

    def compare(title: str, models: dict[str, tuple[Any, Any]], method: str, X: Any, ours: Any = None) -> None:
        calls = {name: partial(getattr(model, method), prepare(X)) for name, (model, prepare) in models.items()}
        if ours is not None:
            calls[OURS] = partial(getattr(models[OURS][0], method), ours)
        medians(calls, 1)
        seconds = medians(calls, max(n_turns, 3), least_seconds=0.1)
        print_row(f"`{method}`, {title}", *(show_time(seconds[name]) for name in libraries), f"{lead(seconds):.1f}x")

    for n_classes, mixed, method in [(2, False, "predict_proba"), (0, True, "predict")]:
        split = made_up(200_000, 28, n_classes, mixed)
        models, kind = fitted(split.X[:50_000], split.y[:50_000], n_classes), "mixed" if mixed else "normal"
        for n_rows in (200_000, 1_000, 1):
            compare(f"{n_rows:,} x 28 {kind}", models, method, split.X[:n_rows])

    split = as_text_frame(made_up(20_000, 15, 2, mixed=True))
    models, row = fitted(split.X, split.y, 2), split.X_test[:1]
    compare("100,000 x 15 frame with text", models, "predict", split.X_test)
    compare("one-row frame with text", models, "predict", row)
    compare("one record (peers: that frame)", models, "predict", row, ours=row.to_dict("records"))
