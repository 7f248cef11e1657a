"""Add linear leaves and intervals to the present format's folder. A file that exists is never written again."""

import json
from pathlib import Path

import numpy as np
from make import make_records

from stagewise import GBMClassifier, GBMRegressor
from stagewise.model.file.envelope import FORMAT


def main():
    folder, rng = Path(__file__).parent / f"format{FORMAT}", np.random.default_rng(2)
    (records, y), (held_out, y_held_out), (rows, _) = (make_records(n_rows, rng) for n_rows in (150, 240, 12))
    small = {"n_estimators": 3, "max_leaf_nodes": 5, "min_samples_leaf": 5, "max_bins": 16, "learning_rate": 0.5}
    linear = GBMClassifier(leaf="linear", **small).fit(records, np.digitize(y, [1, 3]))
    calibrated = GBMRegressor(**small).fit(records, y).calibrate(held_out, y_held_out)
    for name, model, method in (
        ("linear_leaves", linear, "predict_proba"),
        ("intervals", calibrated, "predict_interval"),
    ):
        if not (folder / f"{name}.sgw").exists():
            model.save(folder / f"{name}.sgw")
            expected = {each: getattr(model, each)(rows).tolist() for each in ("predict", method, "apply")}
            (folder / f"{name}.json").write_text(json.dumps({"X": rows, "expected": expected}) + "\n")


if __name__ == "__main__":
    main()
