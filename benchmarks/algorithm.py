"""DART and GOSS against LightGBM's; and what a user's loss, MVS and a line search cost against the plain fit."""

from functools import partial
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor

from benchmarks.tables import Split, made_up
from benchmarks.timing import medians, print_header, print_row, show_time
from stagewise import GBMClassifier, GBMRegressor
from stagewise.losses import Loss
from stagewise.losses.links import Logit

N_TURNS = 3
SHARED = {"n_estimators": 100, "learning_rate": 0.1, "n_jobs": 2}
PAIRS = {  # our parameters, then LightGBM's
    "DART": ({"dropout": 0.1}, {"boosting_type": "dart", "drop_rate": 0.1}),
    "DART, the same weights": (
        {"dropout": 0.1},
        {"boosting_type": "dart", "drop_rate": 0.1, "xgboost_dart_mode": True, "uniform_drop": True},
    ),
    "GOSS": ({"sampling": "goss"}, {"data_sample_strategy": "goss"}),
}


class SquaredValue(Loss):
    def value(self, y, raw):
        return (raw - y) ** 2


class Squared(Loss):
    def terms(self, y, raw):
        error = raw - y
        return error * error, 2 * error, np.full_like(error, 2.0)


class LogisticValue(Loss):
    link = Logit()

    def value(self, y, raw):
        return np.log1p(np.exp(raw)) - y * raw


class Logistic(Loss):
    link = Logit()

    def terms(self, y, raw):
        odds = np.exp(raw)
        probability = odds / (1 + odds)
        return np.log1p(odds) - y * raw, probability - y, probability * (1 - probability)


def ours(split: Split, **parameters: Any) -> Any:
    return (GBMClassifier if split.n_classes else GBMRegressor)(**SHARED | parameters)


def lightgbm(split: Split, **parameters: Any) -> Any:
    return (LGBMClassifier if split.n_classes else LGBMRegressor)(**SHARED | parameters, verbose=-1)


def measure(models: dict[str, Any], split: Split) -> dict[str, tuple[float, float]]:
    """Each model's median seconds to fit, and its test loss."""
    for model in models.values():  # fill the compile cache
        type(model)(**model.get_params() | {"n_estimators": 2}).fit(split.X, split.y)
    seconds = medians({name: partial(model.fit, split.X, split.y) for name, model in models.items()}, N_TURNS)
    return {name: (seconds[name], split.test_loss(model)) for name, model in models.items()}


def main() -> None:
    print_header("100 rounds: time (test loss)", "Stagewise", "LightGBM", "lead", "loss over LightGBM's")
    for n_classes in 0, 2:
        split = made_up(100_000, 30, n_classes, mixed=False)
        for name, (own, peer) in PAIRS.items():
            first, second = measure({"ours": ours(split, **own), "peer": lightgbm(split, **peer)}, split).values()
            cells = (f"{show_time(seconds)} ({loss:.4f})" for seconds, loss in (first, second))
            print_row(f"{name}; {split.name}", *cells, f"{second[0] / first[0]:.2f}x", f"{first[1] / second[1]:.3f}")

    print_header("100 rounds", "time", "over the plain fit's", "test loss")
    for n_classes, written, value in (0, Squared(), SquaredValue()), (2, Logistic(), LogisticValue()):
        split = made_up(200_000, 30, n_classes, mixed=False)
        variants = {
            "plain": {},
            "a user's loss in NumPy": {"loss": written},
            "its value alone": {"loss": value},
            "MVS": {"sampling": "mvs"},
            "line search": {"step": "line_search"},
        }
        results = measure({name: ours(split, **parameters) for name, parameters in variants.items()}, split)
        for name, (seconds, loss) in results.items():
            ratio = seconds / results["plain"][0]
            print_row(f"{name}; {split.name}", show_time(seconds), f"{ratio:.2f}x", f"{loss:.4f}")


if __name__ == "__main__":
    main()
