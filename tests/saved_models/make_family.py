"""Add forests, AdaBoost and DeepBoost to the present format's folder. A file that exists is never written again."""

import json
from pathlib import Path

import numpy as np
from make import make_records

from stagewise import AdaBoostClassifier, AdaBoostRegressor, DeepBoostClassifier, ForestClassifier, ForestRegressor
from stagewise.model.file.envelope import FORMAT


def main():
    folder, rng = Path(__file__).parent / f"format{FORMAT}", np.random.default_rng(1)
    (records, y), (rows, _) = make_records(100, rng), make_records(12, rng)
    two, three, small = np.where(y > 2, "high", "low"), np.digitize(y, [1, 3]), {"max_depth": 3, "max_bins": 16}
    cases = {
        "forest_regressor": (ForestRegressor(n_estimators=8, max_samples=0.3, oob_score=True, **small), y),
        "forest_classifier": (ForestClassifier(n_estimators=4, **small), three),
        "adaboost_classifier": (AdaBoostClassifier(n_estimators=4, **small), three),
        "adaboost_regressor": (AdaBoostRegressor(n_estimators=4, **small), y),
        "deepboost": (DeepBoostClassifier(n_estimators=12, loss="logistic", complexity_penalty=0.1, **small), two),
    }
    for name, (model, target) in cases.items():
        if not (folder / f"{name}.sgw").exists():
            model.fit(records, target).save(folder / f"{name}.sgw")
            methods = [each for each in ("predict", "predict_proba", "apply") if hasattr(model, each)]
            expected = {method: getattr(model, method)(rows).tolist() for method in methods}
            (folder / f"{name}.json").write_text(json.dumps({"X": rows, "expected": expected}) + "\n")


if __name__ == "__main__":
    main()
