"""The calls that a user makes, on the base case."""

import pickle
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import xgboost
from sklearn.model_selection import GridSearchCV, cross_val_score

import stagewise
from benchmarks import command
from benchmarks.libraries import LIBRARIES, OURS
from benchmarks.matrix.case import Case, mixed
from benchmarks.matrix.race import Cell, Conditions, Field

_SEARCHED_ROWS, _SEARCHED_ROUNDS, _FILE_ROWS = 10_000, 50, 400_000


def cells(conditions: Conditions) -> Iterator[Cell]:
    base, folder = Case(conditions), conditions.folder
    yield from base.cells("Calls", "the base case")
    searched = Case(conditions, n_rows=_SEARCHED_ROWS, n_rounds=_SEARCHED_ROUNDS)
    for name, enter in {
        "predict 1,000 rows": partial(base.predicting, slice(1000)),
        "predict one row": partial(base.predicting, slice(1)),
        "staged predict": partial(_staged, base),
        "explain 1,000 rows": partial(_explaining, base, 1000),
        "explain one row": partial(_explaining, base, 1),
        "save": partial(_saving, base, folder),
        "load, and predict a row": partial(_loading, base, folder),
        "export to ONNX": partial(_exporting, base, folder / "model.onnx"),
        "export to LightGBM's text": partial(_exporting, base, folder / "model.txt"),
        "grid search, 4 x 3 folds": partial(_searching, searched),
        "cross-validation, 5 folds": partial(_validating, searched),
    }.items():
        yield Cell("Calls", name, enter)
    yield from command_cells(conditions, "Calls", "csv")


def _models(case: Case) -> list[Any]:
    """Ours, LightGBM's and XGBoost's boosters, CatBoost's and scikit-learn's."""
    ours, light, extreme, cat, histogram = (case.fitted(each)[0] for each in LIBRARIES if "quantized" not in each)
    return [ours, light.booster_, extreme.get_booster(), cat, histogram]


def _staged(case: Case) -> Field:
    def run(library: str, **options: Any) -> None:
        deque(case.fitted(library)[0].staged_predict_proba(case.split.X_test, **options), 1)

    _models(case)
    calls = {library: partial(run, library) for library in (OURS, "scikit-learn")}
    return Field(calls | {"catboost": partial(run, "catboost", thread_count=case.settings.n_threads)})


def _explaining(case: Case, n_rows: int) -> Field:
    (ours, light, extreme, cat, _), X, n_threads = _models(case), case.split.X_test[:n_rows], case.settings.n_threads
    return Field(
        {
            OURS: lambda: ours.explain(X),
            "lightgbm": lambda: light.predict(X, pred_contrib=True, num_threads=n_threads),
            "xgboost": lambda: extreme.predict(xgboost.DMatrix(X, nthread=n_threads), pred_contribs=True),
            "catboost": lambda: cat.get_feature_importance(catboost.Pool(X), "ShapValues", thread_count=n_threads),
        }
    )


def _saving(case: Case, folder: Path) -> Field:
    ours, light, extreme, cat, histogram = _models(case)
    return Field(
        {
            OURS: lambda: ours.save(folder / "model.sgw"),
            "lightgbm": lambda: light.save_model(folder / "model.lgb"),
            "xgboost": lambda: extreme.save_model(folder / "model.ubj"),
            "catboost": lambda: cat.save_model(folder / "model.cbm"),
            "scikit-learn": lambda: (folder / "model.pkl").write_bytes(pickle.dumps(histogram)),
        }
    )


def _loading(case: Case, folder: Path) -> Field:
    """The row is there because a library may put off some of the work until it predicts."""
    for save in _saving(case, folder).calls.values():
        save()
    row = case.split.X_test[:1]
    return Field(
        {
            OURS: lambda: stagewise.load(folder / "model.sgw").predict_proba(row),
            "lightgbm": lambda: lightgbm.Booster(model_file=folder / "model.lgb").predict(row),
            "xgboost": lambda: xgboost.Booster(model_file=folder / "model.ubj").inplace_predict(row),
            "catboost": lambda: catboost.CatBoostClassifier().load_model(folder / "model.cbm").predict_proba(row),
            "scikit-learn": lambda: pickle.loads((folder / "model.pkl").read_bytes()).predict_proba(row),
        }
    )


def _exporting(case: Case, path: Path) -> Field:
    ours, light, _, cat, _ = _models(case)
    if path.suffix == ".txt":
        return Field({OURS: partial(ours.export, path), "lightgbm": partial(light.save_model, path)})
    return Field({OURS: partial(ours.export, path), "catboost": partial(cat.save_model, path, format="onnx")})


def _searching(case: Case) -> Field:
    def search(library: str) -> float:
        model, grid = case.build(library, case.split.X)[0], {"learning_rate": [0.03, 0.06, 0.1, 0.2]}
        return -GridSearchCV(model, grid, scoring="neg_log_loss", cv=3).fit(case.split.X, case.split.y).best_score_

    calls = {library: partial(search, library) for library in LIBRARIES}
    return Field(calls, lambda _, loss: loss, partial(case.fit, OURS))


def _validating(case: Case) -> Field:
    def validate(library: str) -> float:
        model = case.build(library, case.split.X)[0]
        return -cross_val_score(model, case.split.X, case.split.y, scoring="neg_log_loss", cv=5).mean()

    calls = {library: partial(validate, library) for library in LIBRARIES}
    return Field(calls, lambda _, loss: loss, partial(case.fit, OURS))


def command_cells(conditions: Conditions, group: str, suffix: str) -> Iterator[Cell]:
    """Whole processes, from a file to a file."""
    folder, data, n_rows = conditions.folder, f"train.{suffix}", conditions.rows(_FILE_ROWS)
    processes = partial(command.processes, folder, n_threads=conditions.n_threads)

    @cache
    def write() -> Any:
        split = mixed(n_rows, n_test=10_000)
        command.write_table(folder / data, split.X, split.y, mixed=True)
        command.write_table(folder / "test.csv", split.X_test, split.y_test, mixed=True)
        for fit in processes("fit", "test.csv").values():  # compiles, and leaves models to predict with
            fit()
        return split.y_test

    def fitting() -> Field:
        y_test = write()
        return Field(processes("fit", data), lambda name, _: command.held_out_loss(folder, name, y_test), write)

    def predicting() -> Field:
        write()
        return Field(processes("predict", data), warm_up=processes("predict", "test.csv")[OURS])

    yield Cell(group, f"fit: the command, {n_rows:,} rows of {suffix}", fitting)
    yield Cell(group, f"predict: the command, {n_rows:,} rows of {suffix}", predicting)
