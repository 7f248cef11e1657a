"""Make the pictures and figures of docs/how-boosting-works.md: `python examples/how_boosting_works.py FOLDER`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons

from stagewise import ForestRegressor, GBMClassifier, GBMRegressor, plot
from stagewise.callbacks import StopAtTarget
from stagewise.losses import LogLoss

TEXTBOOK = {"step": "gradient", "min_samples_leaf": 1}


def save(axes, path):
    np.ravel(axes)[0].figure.savefig(path, dpi=72)
    plt.close("all")


def five_steps(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 100, n_rows)
    return pd.DataFrame({"x": x}), pd.Series(
        rng.normal(np.array([60, 20, 80, 10, 70])[(x // 20).astype(int)], 5), name="y"
    )


def predict_a_number(folder):
    X, y = five_steps(100, seed=0)
    model = GBMRegressor(**TEXTBOOK, init=40, max_depth=1, learning_rate=0.5, n_estimators=14).fit(X, y)
    trace = model.trace(X, y)
    print(f"The mean squared error falls from {trace.initial_loss:.0f} to {trace.losses[-1]:.0f}.")
    for number in (1, 2):
        save(plot.one_round(model, X, y, number), folder / f"round-{number}.png")
    plot.animation(model, X, y, interval=600).save(folder / "rounds.gif", writer="pillow", dpi=72)
    forest = ForestRegressor(max_depth=1, n_estimators=14).fit(X, y)
    save(plot.bagging_and_boosting(forest, model, X, y), folder / "bagging.png")


def two_moons(n_rows, seed):
    points, sides = make_moons(n_rows, noise=0.25, random_state=seed)
    return pd.DataFrame(points, columns=["east", "north"]), np.array(["upper", "lower"])[sides]


def predict_a_class(folder):
    X, y = two_moons(200, seed=0)
    stop = StopAtTarget("accuracy", 0.99)
    model = GBMClassifier(**TEXTBOOK, init=0.5, max_depth=3, learning_rate=0.5, n_estimators=1000, callbacks=[stop])
    model.fit(X, y)
    print(f"After {model.n_iter_} rounds, {model.score(X, y):.0%} of the training rows are right.")
    print(f"Of new rows, {model.score(*two_moons(5000, seed=1)):.0%} are.")
    save(plot.loss(LogLoss()), folder / "log-loss.png")
    save(plot.surface(model, X, y, rounds=[1, 10, model.n_iter_]), folder / "surfaces.png")
    _, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for ax, number in zip(axes, (10, model.n_iter_), strict=True):
        plot.probabilities(model, X, y, number, ax=ax)
    save(axes, folder / "probabilities.png")


def choose_a_rate(folder):
    (X, y), (X_val, y_val) = two_moons(200, seed=0), two_moons(5000, seed=1)
    models = [
        GBMClassifier(max_depth=3, learning_rate=rate, n_estimators=150).fit(X, y, X_val=X_val, y_val=y_val)
        for rate in (0.02, 0.1, 0.5)
    ]
    _, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    plot.learning_rates(models, on="training", ax=left)
    save(plot.learning_rates(models, on="validation", ax=right), folder / "learning-rates.png")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for chapter in (predict_a_number, predict_a_class, choose_a_rate):
        chapter(Path(sys.argv[1]))
