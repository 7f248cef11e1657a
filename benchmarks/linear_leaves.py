"""Linear leaves against LightGBM's `linear_tree`, at the same settings: `python -m benchmarks.linear_leaves`."""

import argparse
from functools import partial
from pathlib import Path

import lightgbm

from benchmarks.libraries import OURS
from benchmarks.tables import Split, made_up, real
from benchmarks.timing import lead, medians, print_header, print_row, show_time
from stagewise import GBMClassifier, GBMRegressor

_REAL = ("california", "king_county", "diamonds")


def measure(split: Split, n_turns: int) -> list[str]:
    ours, peer = (GBMClassifier, lightgbm.LGBMClassifier) if split.n_classes else (GBMRegressor, lightgbm.LGBMRegressor)
    shared = {"n_estimators": 100, "learning_rate": 0.1, "n_jobs": 2}
    models = {OURS: ours(leaf="linear", **shared), "LightGBM": peer(linear_tree=True, verbose=-1, **shared)}
    ours(leaf="linear", n_estimators=2, n_jobs=2).fit(split.X, split.y).predict(split.X_test)  # compiles
    fitting = medians({name: partial(model.fit, split.X, split.y) for name, model in models.items()}, n_turns)
    predicting = medians({name: partial(model.predict, split.X_test) for name, model in models.items()}, n_turns)
    times = [f"{show_time(each[OURS])} ({lead(each):.1f}x)" for each in (fitting, predicting)]
    return [*times, *(f"{split.test_loss(model):.5g}" for model in models.values())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of Parquet files, with an index.json")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    splits = [made_up(200_000, 28, 0, mixed=False), made_up(200_000, 28, 2, mixed=True)]
    splits += [split for split in real(arguments.data, 10_000) if split.name in _REAL] if arguments.data else []
    print_header("Table", "Fit (lead)", "Predict (lead)", "Test loss", "LightGBM's")
    for split in splits:
        print_row(split.name, *measure(split, arguments.turns))


if __name__ == "__main__":
    main()
