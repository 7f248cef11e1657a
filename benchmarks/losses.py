"""Every loss against the peers that have it, at matched settings: the time of a fit, and the test loss."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoost, Pool
from lightgbm import Dataset
from lightgbm import train as train_lightgbm
from sklearn.ensemble import HistGradientBoostingRegressor
from xgboost import DMatrix, QuantileDMatrix
from xgboost import train as train_xgboost

from benchmarks.libraries import OURS
from benchmarks.tables import made_up
from benchmarks.timing import print_header, print_row, show_time
from stagewise import GBMClassifier, GBMRanker, GBMRegressor, GBMSurvival, losses

N_ROWS, N_TEST, N_COLUMNS, N_ROUNDS, N_TURNS = 100_000, 50_000, 20, 60, 3
LONG_FIT = 1.5  # seconds, from which a fit is timed once
SLOW_ROWS, SLOW_ROUNDS = 5000, 10


class Task(NamedTuple):
    """The first `n_training` rows are fitted. Peers give raw scores, which `loss` judges against `y`."""

    X: np.ndarray
    y: np.ndarray
    n_training: int
    loss: losses.Loss
    n_rounds: int = N_ROUNDS
    n_jobs: int = 2

    def parts(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, [self.n_training])

    @property
    def group_sizes(self) -> np.ndarray:
        return np.unique(self.parts(self.y)[0][:, 1], return_counts=True)[1]

    @property
    def is_ranking(self) -> bool:
        return not self.loss.has_true_gradient

    def test_loss(self, predict: Callable[[np.ndarray], np.ndarray]) -> float:
        raw = np.asarray(predict(self.parts(self.X)[1]), np.float64).squeeze()
        return self.loss.value(self.parts(self.y)[1], raw).mean()

    def labels(self) -> np.ndarray:
        """As the peers take them. Cox's censored times are negative."""
        y = self.parts(self.y)[0]
        if isinstance(self.loss, losses.Cox):
            return np.where(y[:, 0] == y[:, 1], 1, -1) * y[:, 0]
        if isinstance(self.loss, losses.MAP | losses.MRR):
            return (y[:, 0] > 0).astype(float)
        return y[:, 0] if self.is_ranking else y


Fit = Callable[[Task], Callable[[np.ndarray], np.ndarray]]


def ours(task: Task, **parameters: Any) -> Any:
    (X, _), (y, _), kind = task.parts(task.X), task.parts(task.y), GBMRegressor
    if task.is_ranking:
        X, y, kind = np.column_stack([X, y[:, 1].astype(X.dtype)]), y[:, 0], GBMRanker
        parameters["group_column"] = X.shape[1] - 1
    elif isinstance(task.loss, losses.Cox | losses.AFT):
        kind = GBMSurvival
    elif isinstance(task.loss, losses.MultinomialLogLoss):
        kind = GBMClassifier
    model = kind(**{"loss": task.loss, "n_estimators": task.n_rounds, "n_jobs": task.n_jobs} | parameters).fit(X, y)
    return lambda rows: model._scores(np.pad(rows, [(0, 0), (0, task.is_ranking)]))


def lightgbm(task: Task, objective: str, **parameters: Any) -> Any:
    X, y = task.parts(task.X)[0], task.labels()
    parameters |= {"objective": objective, "num_threads": task.n_jobs, "verbose": -1}
    rows, models = Dataset(X, group=task.group_sizes if task.is_ranking else None, free_raw_data=False), []
    levels = getattr(task.loss, "levels", None) if objective == "quantile" else None
    for column, level in (
        [(y, each) for each in levels] if levels else [(each, None) for each in y.reshape(len(y), -1).T]
    ):
        models.append(
            train_lightgbm(parameters | ({"alpha": level} if level else {}), rows.set_label(column), task.n_rounds)
        )
    return lambda rows: np.column_stack([model.predict(rows, raw_score=True) for model in models])


def xgboost(task: Task, objective: str, **parameters: Any) -> Any:
    X, y = task.parts(task.X)[0], task.labels()
    is_aft, shape = objective == "survival:aft", {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0}
    targets = {"label_lower_bound": y[:, 0], "label_upper_bound": y[:, 1]} if is_aft else {"label": y}
    rows = QuantileDMatrix(X, **targets, group=task.group_sizes if task.is_ranking else None, nthread=task.n_jobs)
    parameters = {"objective": objective, "eta": 0.1, "nthread": task.n_jobs} | shape | parameters
    model = train_xgboost(parameters, rows, task.n_rounds)
    return lambda rows: model.predict(DMatrix(rows), output_margin=True)


def catboost(task: Task, objective: str, **parameters: Any) -> Any:
    X, y = task.parts(task.X)[0], task.labels()
    parameters |= {"loss_function": objective, "iterations": task.n_rounds, "learning_rate": 0.1, "depth": 5}
    parameters |= {"boosting_type": "Plain", "bootstrap_type": "No", "leaf_estimation_iterations": 1}
    quiet = {"thread_count": task.n_jobs, "verbose": False, "allow_writing_files": False}
    model = CatBoost(parameters | quiet).fit(Pool(X, y))
    return partial(model.predict, prediction_type="RawFormulaVal")


def scikit_learn(task: Task, objective: str) -> Any:
    models = [
        HistGradientBoostingRegressor(loss=objective, quantile=level, max_iter=task.n_rounds, early_stopping=False)
        for level in (task.loss.levels if objective == "quantile" else [None])
    ]
    models = [model.fit(task.parts(task.X)[0], task.labels()) for model in models]
    return lambda rows: np.column_stack([model._raw_predict(rows) for model in models])


def scikit_survival(task: Task) -> Any:
    from sksurv.ensemble import GradientBoostingSurvivalAnalysis

    y, model = task.parts(task.y)[0], GradientBoostingSurvivalAnalysis(max_depth=None, max_leaf_nodes=31)
    model.set_params(n_estimators=task.n_rounds, min_samples_leaf=20)
    return model.fit(task.parts(task.X)[0], np.rec.fromarrays([y[:, 0] == y[:, 1], y[:, 0]])).predict


def ngboost(task: Task) -> Any:
    from ngboost import NGBRegressor
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(max_leaf_nodes=31, min_samples_leaf=20)
    model = NGBRegressor(Base=tree, n_estimators=task.n_rounds, learning_rate=0.1, verbose=False)
    return model.fit(task.parts(task.X)[0], task.labels()).pred_param


def peers(
    lgb: str = "", xgb: str = "", cat: str = "", for_lgb: Any = (), for_xgb: Any = (), sk: str = ""
) -> dict[str, Fit]:
    """The peers that are given an objective."""
    fits = {
        "lightgbm": (lightgbm, lgb, for_lgb),
        "lightgbm-quantized": (lightgbm, lgb, dict(for_lgb, use_quantized_grad=True)),
        "xgboost": (xgboost, xgb, for_xgb),
        "catboost": (catboost, cat, ()),
        "scikit-learn": (scikit_learn, sk, ()),
    }
    return {name: partial(fit, objective=own, **dict(more)) for name, (fit, own, more) in fits.items() if own}


def made_up_cases(n_rows: int = N_ROWS, seed: int = 0) -> Iterator[tuple[str, Task, dict[str, Fit]]]:
    split, rng = made_up(n_rows, N_COLUMNS, 0, False, seed, N_TEST), np.random.default_rng(seed + 1)
    X, y = np.vstack([split.X, split.X_test]), np.append(split.y, split.y_test)
    signal = 0.4 * X[:, 0] + 0.4 * np.sin(2 * X[:, 1]) + 0.2 * X[:, 2] * X[:, 3] + 0.1 * X[:, 4:].sum(axis=1)
    mean, levels = np.exp(signal.astype(float)), [0.1, 0.5, 0.9]
    counts, amounts, noisy = (
        rng.poisson(mean),
        rng.gamma(2, mean),
        signal + np.exp(X[:, 5] / 2) * rng.normal(size=len(X)),
    )
    ends = rng.exponential(6, len(X))
    times = np.column_stack([np.minimum(amounts, ends), np.where(amounts < ends, amounts, np.inf)])
    grades = np.column_stack([np.digitize(noisy, [1, 1.7, 2.4, 3]), np.arange(len(X)) // 100]).astype(float)

    def task(y: np.ndarray, loss: losses.Loss, n_rounds: int = N_ROUNDS) -> Task:
        return Task(X, y, n_rows, loss, n_rounds)

    yield "absolute", task(y, losses.AbsoluteError()), peers("l1", "reg:absoluteerror", "MAE", sk="absolute_error")
    yield "Huber", task(y, losses.Huber(2)), peers("huber", cat="Huber:delta=2", for_lgb={"alpha": 2})
    for own, name in (levels[2:], "Quantile"), (levels, "MultiQuantile"):
        cat = f"{name}:alpha={','.join(map(str, own))}"
        yield (
            f"quantile {own}",
            task(y, losses.Quantile(own)),
            peers("quantile", "reg:quantileerror", cat, (), {"quantile_alpha": own}, "quantile"),
        )
    yield "expectile", task(y, losses.Expectile(0.8)), peers(cat="Expectile:alpha=0.8")
    yield "Poisson", task(counts, losses.Poisson()), peers("poisson", "count:poisson", "Poisson", sk="poisson")
    yield "Gamma", task(amounts, losses.Gamma()), peers("gamma", "reg:gamma", sk="gamma")
    yield (
        "Tweedie",
        task(rng.gamma(counts), losses.Tweedie()),
        peers("tweedie", "reg:tweedie", "Tweedie:variance_power=1.5"),
    )
    yield (
        "probabilities",
        task(amounts / (1 + amounts), losses.LogLoss()),
        peers("cross_entropy", "reg:logistic", "CrossEntropy"),
    )
    yield "focal", task((y > 1).astype(float), losses.Focal()), peers(cat="Focal:focal_alpha=0.5;focal_gamma=2")
    yield "Normal", task(noisy, losses.Normal(1)), peers(cat="RMSEWithUncertainty")
    yield (
        "NDCG",
        task(grades, losses.NDCG()),
        peers("lambdarank", "rank:ndcg", for_xgb={"lambdarank_num_pair_per_sample": 30}),
    )
    yield "MAP", task(grades, losses.MAP()), peers(xgb="rank:map")
    yield "pairwise", task(grades, losses.Pairwise()), peers(xgb="rank:pairwise")
    yield "Cox", task(times, losses.Cox("breslow")), peers(xgb="survival:cox")
    yield "AFT", task(times, losses.AFT(scale=1)), peers(xgb="survival:aft")
    few = np.r_[:SLOW_ROWS, n_rows : len(X)]
    for name, package, fit, own, loss in [
        ("scikit-survival", "sksurv", scikit_survival, times, losses.Cox("breslow")),
        ("NGBoost", "ngboost", ngboost, noisy, losses.Normal(1)),
    ]:
        if find_spec(package):
            yield f"{type(loss).__name__}, small", Task(X[few], own[few], SLOW_ROWS, loss, SLOW_ROUNDS), {name: fit}
    factors = np.column_stack([signal, X[:, 6:9], np.sin(2 * X[:, 9:11]), X[:, 11] * X[:, 12], np.abs(X[:, 13])])
    many = factors @ rng.normal(size=(8, 100)) + rng.normal(size=(len(X), 100))
    wide = peers("l2", "reg:squarederror", "MultiRMSE", for_xgb={"multi_strategy": "multi_output_tree"})
    outputs = task(many, losses.MultiOutput([losses.SquaredError()] * 100), 5)
    yield (
        "100 outputs",
        outputs,
        wide | {f"{OURS} with 10 rounds": partial(ours, n_estimators=10)},
    )
    labels = task((many[:, :10] > 1).astype(float), losses.MultiOutput([losses.LogLoss()] * 10), 20)
    yield "10 labels", labels, peers("binary", "binary:logistic", "MultiLogloss")


def real_cases(folder: Path) -> Iterator[tuple[str, Task, dict[str, Fit]]]:
    """Categories are given to all as their codes."""

    def read(file: str, *targets: str, shuffles: bool = True) -> list[np.ndarray]:
        frame = pd.read_parquet(folder / f"{file}.parquet")
        frame = frame.sample(frac=1, random_state=0) if shuffles else frame
        frame = frame.apply(lambda each: each if pd.api.types.is_numeric_dtype(each) else pd.factorize(each)[0])
        return [frame.drop(columns=list(targets)).to_numpy(np.float32), *frame[list(targets)].to_numpy(float).T]

    X, y = read("letter", "target")
    y, classes = np.unique(y, return_inverse=True)[1], {"num_class": 26}
    vector = {"leaf": "vector", "n_estimators": 100, "learning_rate": 0.3, "max_leaf_nodes": 127}
    fits = peers("multiclass", "multi:softprob", "MultiClass", classes, classes)
    fits |= {f"{OURS} with {vector}": partial(ours, **vector)}
    yield "letter", Task(X, y, 15_000, losses.MultinomialLogLoss(26)), fits
    X, y, queries = read("special/lambdarank", "target", "query", shuffles=False)
    task = Task(X, np.column_stack([y, queries]), int((queries <= 200).sum()), losses.NDCG())
    yield "lambdarank", task, peers("lambdarank", "rank:ndcg")
    X, times, events = read("special/flchain", "time", "event")
    bounds = np.column_stack([times, np.where(events, times, np.inf)])
    yield "flchain", Task(X, bounds, 5900, losses.Cox("breslow")), peers(xgb="survival:cox")
    X, y = read("special/swedish_motorcycle", "target")
    yield "swedish_motorcycle", Task(X, y, 47_000, losses.Poisson()), peers("poisson", "count:poisson", "Poisson")


def measure(fit: Fit, task: Task) -> tuple[float, float]:
    """The median seconds of a fit, and its test loss."""
    seconds: list[float] = []
    while len(seconds) < N_TURNS and not (seconds and seconds[0] > LONG_FIT):
        start = time.perf_counter()
        predict = fit(task)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), task.test_loss(predict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with letter.parquet and special/")
    parser.add_argument("--only", nargs="+", default=[""], help="the cases whose names start with these")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("Loss; rows x rounds", f"{OURS}: time (test loss)", "Peers", "lead", "loss over the best peer's")
    for cases in made_up_cases(), real_cases(options.data) if options.data else ():
        for name, task, fits in cases:
            if not name.startswith(tuple(options.only)):
                continue
            ours(task._replace(n_rounds=1))  # fill the compile cache
            (seconds, loss), results = measure(ours, task), {peer: measure(fit, task) for peer, fit in fits.items()}
            cells = "; ".join(f"{peer} {show_time(took)} ({own:.4f})" for peer, (took, own) in results.items())
            fastest, best = np.min([each for peer, each in results.items() if OURS not in peer], axis=0)
            title = f"{name}; {task.n_training:,} x {task.n_rounds}"
            print_row(
                title, f"{show_time(seconds)} ({loss:.4f})", cells, f"{fastest / seconds:.1f}x", f"{loss / best:.3f}"
            )


if __name__ == "__main__":
    main()
