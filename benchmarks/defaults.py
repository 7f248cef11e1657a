"""Default settings on real tables: beside the peers' defaults, and with parts of the recipe switched off."""

import argparse
import contextlib
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

import stagewise
from benchmarks import tables
from benchmarks.libraries import OURS, Settings, build
from benchmarks.timing import medians, print_header, print_row, show_time
from stagewise.boosting.recipe import crosses, features, fit, judging, styles

SINGLE = "stagewise, n_members=1"
_BATCH_ROWS = 50_000


def at_defaults(library: str, split: tables.Split) -> tuple[Any, Callable[[Any], Any]]:
    """An estimator with no settings but its threads, and the least preparation of a table that it needs."""
    role, categories = "Classifier" if split.n_classes else "Regressor", list(split.X.select_dtypes("category"))
    if library in (OURS, SINGLE):
        return getattr(stagewise, f"GBM{role}")(n_members=1 if library == SINGLE else "auto", n_jobs=2), lambda X: X
    matched, prepare = build(library.replace("chimeraboost", "catboost"), Settings(), split.n_classes, split.X)
    if library == "chimeraboost":
        import chimeraboost

        return getattr(chimeraboost, f"ChimeraBoost{role}")(cat_features=categories or None, random_state=0), prepare
    options = {
        "catboost": {"verbose": 0, "allow_writing_files": False, "cat_features": categories, "thread_count": 2},
        "lightgbm": {"verbose": -1, "n_jobs": 2},
        "xgboost": {"enable_categorical": True, "n_jobs": 2},
    }
    return type(matched)(**options[library]), prepare


def fit_and_test(library: str, split: tables.Split) -> tuple[Any, float, float]:
    """The model, its seconds, and its RMSE or log loss on the test rows."""
    model, prepare = at_defaults(library, split)
    X, X_test = prepare(split.X), prepare(split.X_test)
    start = time.perf_counter()
    model.fit(X, split.y)
    seconds = time.perf_counter() - start
    if split.n_classes:
        return model, seconds, log_loss(split.y_test, model.predict_proba(X_test), labels=np.unique(split.y))
    return model, seconds, root_mean_squared_error(split.y_test, model.predict(X_test))


def compare_fits(splits: list[tables.Split], ours: str, peer: str) -> None:
    print_header("Fit", ours, peer, "time over the peer's", "error over the peer's")
    ratios = []
    for split in splits:
        (_, seconds, error), (_, peer_seconds, peer_error) = (fit_and_test(each, split) for each in (ours, peer))
        ratios.append((seconds / peer_seconds, error / peer_error))
        print_row(split.name, show_time(seconds), show_time(peer_seconds), *(f"{each:.3f}" for each in ratios[-1]))
    print_row(
        "Geometric mean", "", "", *(f"{statistics.geometric_mean(each):.3f}" for each in zip(*ratios, strict=True))
    )


def compare_use(splits: list[tables.Split]) -> None:
    print_header("Default model", "trees", "file", "batch, over LightGBM's time", "one row", "fastest peer's row")
    for split in splits:
        models = {library: fit_and_test(library, split)[0] for library in (OURS, "lightgbm", "xgboost")}
        predict = {name: getattr(model, "predict_proba", model.predict) for name, model in models.items()}
        batch, row = split.X_test.sample(_BATCH_ROWS, replace=True, random_state=0), split.X_test[:1]
        many = medians({name: lambda name=name, X=batch: predict[name](X) for name in (OURS, "lightgbm")}, 3)  # noqa: B023
        one = medians({name: lambda call=call, X=row: call(X) for name, call in predict.items()}, 3, 0.03)
        with tempfile.TemporaryDirectory() as folder:
            models[OURS].save(path := Path(folder, "model.sgw"))
            size = f"{path.stat().st_size / 1e6:.1f} MB"
        cells = f"{many[OURS] / many['lightgbm']:.2f}", show_time(one.pop(OURS)), show_time(min(one.values()))
        print_row(split.name, f"{len(models[OURS]._model.trees):,}", size, *cells)


def switches() -> Iterator[tuple[str, Any]]:
    choose, derive, apply = styles.choose_styles, features.FeatureBank.derive, styles.apply_style
    yield "Numeric crosses", mock.patch.object(crosses, "_choose_arithmetic", return_value=())
    yield "Crosses of categories", mock.patch.object(crosses, "choose_groupings", return_value=())

    def without_statistics(*arguments: Any) -> list[Any]:
        return [each for each in derive(*arguments) if not hasattr(each.feature, "grouping")]

    def with_sets(style: styles.Style, *arguments: Any) -> Any:
        return apply(style._replace(splits_wide=True), *arguments)

    yield (
        "All category statistics",
        (
            mock.patch.object(features.FeatureBank, "derive", without_statistics),
            mock.patch.object(styles, "apply_style", with_sets),
        ),
    )
    yield "The refit", mock.patch.object(fit, "refit", return_value=None)
    yield "All styles but the first", mock.patch.object(styles, "choose_styles", lambda *each: choose(*each)[:1])
    yield "Rescaling", mock.patch.object(judging.Judge, "rescale", lambda self, change, _=1: (1.0, self.loss(change)))
    for name, setting in ("Random thresholds", "random_cuts"), ("Shrinking toward parents", "parent_rows"):

        def changed(style: styles.Style, *arguments: Any, setting: str = setting) -> Any:
            return apply(style._replace(**{setting: 0.0}), *arguments)

        yield name, mock.patch.object(styles, "apply_style", changed)


def compare_parts(splits: list[tables.Split]) -> None:
    print_header("Without", "error rises by", "most on")
    whole = np.array([fit_and_test(OURS, split)[2] for split in splits])
    for name, patches in switches():
        with contextlib.ExitStack() as stack:
            for patch in patches if isinstance(patches, tuple) else [patches]:
                stack.enter_context(patch)
            ratios = np.array([fit_and_test(OURS, split)[2] for split in splits]) / whole
        worst = f"{splits[ratios.argmax()].name}, {ratios.max() - 1:.1%}"
        print_row(name, f"{statistics.geometric_mean(ratios) - 1:.1%}", worst)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__)
    parser.add_argument("part", choices=["catboost", "chimeraboost", "use", "parts"])
    parser.add_argument("--data", type=Path, required=True, help="a folder of Parquet tables and index.json")
    parser.add_argument("--only", nargs="+", help="names of tables")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    splits = [split for split in tables.real(options.data, 0) if not options.only or split.name in options.only]
    if options.part in ("catboost", "chimeraboost"):
        ours = OURS if options.part == "catboost" else SINGLE
        for library in ours, options.part:  # compile first
            fit_and_test(library, min(splits, key=lambda split: len(split.y)))
        compare_fits(splits, ours, options.part)
    else:
        (compare_use if options.part == "use" else compare_parts)(splits)


if __name__ == "__main__":
    main()
