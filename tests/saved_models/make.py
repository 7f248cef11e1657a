"""Write small models in the present format, with their predictions: `python tests/saved_models/make.py`.

The files of a released format are never written again. They show that every later release opens them.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.model_selection import KFold

from stagewise import GBMClassifier, GBMRegressor
from stagewise.model.file.envelope import FORMAT


def make_records(n_rows, rng):
    """Numbers with gaps and infinities, integers beyond float64, and categories with few and many labels."""
    age, town, shop = rng.normal(40, 10, n_rows).round(1), rng.integers(4, size=n_rows), rng.integers(300, size=n_rows)
    serial, is_gap = rng.integers(60, size=n_rows), rng.random(n_rows) < 0.1
    y = np.where(is_gap, 2, age / 10 - 4) + town + (serial > 30) + 2 * (shop % 7 == 0) + rng.normal(size=n_rows) / 3
    age[:2] = -np.inf, np.inf
    records = [
        {
            "age": None if is_gap[row] else float(age[row]),
            "größe 温度": [None, "Køge", "Odense", "Aarhus"][town[row]],
            "serial": 2**60 + int(serial[row]),
            "shop": f"s{shop[row]}",
            "unused": None,
        }
        for row in range(n_rows)
    ]
    return records, y


def main():
    folder = Path(__file__).parent / f"format{FORMAT}"
    folder.mkdir()
    rng = np.random.default_rng(0)
    (records, y), (new_records, _) = make_records(1500, rng), make_records(20, rng)
    new_records[2] |= {"größe 温度": "Vejle", "serial": None}
    array = np.round(rng.normal(size=(len(y) + 20, 3)), 2)
    small = {"n_estimators": 4, "max_leaf_nodes": 8, "min_samples_leaf": 2, "max_bins": 32, "learning_rate": 0.5}
    stopping = {"early_stopping": True, "cv": KFold(3), "scoring": "accuracy", "class_weight": {"high": 2.0}}
    cases = {
        "regression": (GBMRegressor(**small, monotonic_cst={"age": 1}), records, y, new_records),
        "binary": (GBMClassifier(**small, **stopping), records, np.where(y > 2, "high", "low"), new_records),
        "multiclass": (GBMClassifier(**small), records, np.digitize(y, [1, 3]).astype(np.int8) * 5, new_records),
        "array": (
            GBMRegressor(n_estimators=2, callbacks=[lambda *_: None]),
            array[20:],
            array[20:, 0],
            array[:20].tolist(),
        ),
    }
    for name, (model, X, target, rows) in cases.items():
        model.fit(X, target).save(folder / f"{name}.sgw")
        methods = [each for each in ("predict", "predict_proba", "apply") if hasattr(model, each)]
        expected = {method: getattr(model, method)(rows).tolist() for method in methods}
        (folder / f"{name}.json").write_text(json.dumps({"X": rows, "expected": expected}) + "\n")


if __name__ == "__main__":
    main()
