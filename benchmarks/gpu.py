"""Time whole fits on a card, from a host array, beside the GPU modes of XGBoost and CatBoost.

    python -m benchmarks.gpu --peers xgboost catboost

Every library gets the same rows, rounds, learning rate, bins, L2 penalty and tree size, without sampling,
and one small fit first, so that compiling and loading are not timed. This needs CuPy, to read the card.
"""

import argparse
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from sklearn.metrics import log_loss

from stagewise import GBMClassifier

SHAPES = {"long": (10_000_000, 28), "wide": (1_000_000, 200)}
TREES = ("depth-8", "255-leaves")
N_TEST_ROWS = 500_000
LEARNING_RATE, L2 = 0.1, 1.0


def make_table(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal columns, and classes whose log-odds are waves, products and boxes of the first 28."""
    rng = cupy.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    odds = cupy.zeros(n_rows, np.float32)
    for first in range(0, 28, 4):
        a, b, c, d = X[:, first : first + 4].T
        odds += cupy.sin(2 * a) + 0.7 * b * c + 1.5 * ((a > 0) & (c > 0) & (d > -0.5)) - 0.26 + 0.3 * d
    y = rng.random(n_rows) < 1 / (1 + cupy.exp(-odds))
    return X.get(), y.get().astype(np.int8)


def stagewise_on(device: str) -> Callable[[str, int], Any]:
    def make(trees: str, n_rounds: int) -> Any:
        size = {"growth": "depthwise", "max_depth": 8} if trees == "depth-8" else {"max_leaf_nodes": 255}
        penalties = {"l2_regularization": L2, "min_child_weight": 1.0, "min_samples_leaf": 1}
        return GBMClassifier(n_estimators=n_rounds, learning_rate=LEARNING_RATE, device=device, **penalties, **size)

    return make


def xgboost(trees: str, n_rounds: int) -> Any:
    from xgboost import XGBClassifier

    size = {"max_depth": 8} if trees == "depth-8" else {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0}
    return XGBClassifier(n_estimators=n_rounds, learning_rate=LEARNING_RATE, reg_lambda=L2, device="cuda", **size)


def catboost(trees: str, n_rounds: int) -> Any:
    """At depth 8 its trees are symmetric, which is its default and its fastest kind."""
    from catboost import CatBoostClassifier

    size = {"depth": 8} if trees == "depth-8" else {"grow_policy": "Lossguide", "max_leaves": 255, "depth": 16}
    plain = {"boosting_type": "Plain", "bootstrap_type": "No", "random_strength": 0, "leaf_estimation_iterations": 1}
    quiet = {"verbose": False, "allow_writing_files": False, "metric_period": n_rounds}
    rates = {"iterations": n_rounds, "learning_rate": LEARNING_RATE, "l2_leaf_reg": L2}
    return CatBoostClassifier(task_type="GPU", border_count=254, **rates, **plain, **quiet, **size)


LIBRARIES = {"stagewise": stagewise_on("cuda"), "cpu": stagewise_on("cpu"), "xgboost": xgboost, "catboost": catboost}


def measure(work: Callable[[], Any]) -> tuple[float, int]:
    """Seconds, and the most bytes taken on the card, sampled every 20 ms."""
    cupy.get_default_memory_pool().free_all_blocks()
    free, done = [cupy.cuda.runtime.memGetInfo()[0]], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            free.append(cupy.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        work()
        return time.perf_counter() - start, free[0] - min(free)
    finally:
        done.set()
        watcher.join()


def copy_bandwidth() -> float:
    """Bytes read and written each second by a copy within the card."""
    source, target = cupy.ones(1 << 30, np.uint8), cupy.empty(1 << 30, np.uint8)
    seconds = []
    for _ in range(10):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        target.data.copy_from_device(source.data, source.nbytes)
        cupy.cuda.runtime.deviceSynchronize()
        seconds.append(time.perf_counter() - start)
    return 2 * source.nbytes / min(seconds)


def useful_bytes(fitted: GBMClassifier, n_rows: int, n_columns: int) -> int:
    """What the kernels must read and write for each row that they visit, without histograms or cache-line waste."""
    n_bytes = 0
    for tree in fitted._model.trees:
        rows, n_summed, n_dealt = tree.leaf_rows.tolist(), n_rows, 0
        is_split = [False] * len(rows)
        for number, leaf in reversed(list(enumerate(tree.splits["leaf"].tolist(), 1))):
            if is_split[leaf] or is_split[number]:  # the children of the others need no histograms
                n_summed += min(rows[leaf], rows[number])
                n_dealt += rows[leaf] + rows[number]
            rows[leaf], is_split[leaf] = rows[leaf] + rows[number], True
        # Gradients 32, cells 36 and scores 16; a sum reads a number, a cell and codes; dealing moves a number.
        n_bytes += n_rows * 84 + n_summed * (20 + n_columns) + n_dealt * 9
    return n_bytes


def loss_curve(library: str, model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The loss after every round."""
    if library == "catboost":
        stages = model.staged_predict(X, prediction_type="RawFormulaVal")
    elif library == "xgboost":
        from xgboost import DMatrix

        rows, booster = DMatrix(X), model.get_booster()
        ranges = [(0, stop) for stop in range(1, booster.num_boosted_rounds() + 1)]
        stages = (booster.predict(rows, output_margin=True, iteration_range=each) for each in ranges)
    else:
        stages = model.staged_decision_function(X)
    signs = cupy.asarray(1.0 - 2.0 * y)
    return np.array([float(cupy.logaddexp(0.0, signs * cupy.asarray(scores)).mean()) for scores in stages])


def compare(shape: str, options: argparse.Namespace, bandwidth: float) -> None:
    n_rows, n_columns = SHAPES[shape]
    X, y = make_table(n_rows + N_TEST_ROWS, n_columns)
    (X, X_test), (y, y_test) = np.split(X, [n_rows]), np.split(y, [n_rows])

    def fit(library: str, trees: str, n_rounds: int, place: Callable[[Any], Any] = np.asarray) -> tuple[Any, float]:
        rows, model = place(X), LIBRARIES[library](trees, n_rounds)
        LIBRARIES[library](trees, 2).fit(rows[:50_000], y[:50_000]).predict_proba(X_test[:1000])
        seconds, peak = measure(lambda: model.fit(rows, y))
        case = f"{n_rows:,} x {n_columns} in {type(rows).__module__}, {trees}, {n_rounds} rounds, {library}"
        loss = log_loss(y_test, model.predict_proba(X_test))
        print(f"{case}: {seconds:.2f} s, loss {loss:.5f}, {peak >> 20} MiB", flush=True)
        return model, seconds

    for trees in options.trees:
        ours, seconds = fit("stagewise", trees, options.rounds)
        share = useful_bytes(ours, n_rows, n_columns) / seconds / bandwidth
        predicting = measure(functools.partial(ours.predict_proba, X_test))[0]
        print(f"  {share:.0%} of bandwidth; predicts {N_TEST_ROWS:,} rows in {predicting:.3f} s")
        models = {"stagewise": ours} | {peer: fit(peer, trees, options.rounds)[0] for peer in options.peers}
        if options.same_loss:
            curves = {library: loss_curve(library, model, X_test, y_test) for library, model in models.items()}
            target = max(curve.min() for curve in curves.values())
            for library, curve in curves.items():
                fit(library, trees, int(np.argmax(curve <= target)) + 1)
        if options.from_card:
            for library in [each for each in models if each in ("stagewise", "xgboost")]:
                fit(library, trees, options.rounds, cupy.asarray)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=["xgboost", "catboost", "cpu"], default=["xgboost", "catboost"])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--trees", nargs="+", choices=TREES, default=list(TREES))
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--same-loss", action="store_true", help="also time each to the best loss that all reach")
    parser.add_argument("--from-card", action="store_true", help="also fit from a CuPy array, in Stagewise and XGBoost")
    options, bandwidth = parser.parse_args(), copy_bandwidth()
    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}: copies {bandwidth / 1e12:.2f} TB/s")
    for shape in options.shapes:
        compare(shape, options, bandwidth)


if __name__ == "__main__":
    main()
