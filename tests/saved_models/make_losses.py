"""Add a model for each kind of loss to the present format's folder. A file that exists is never written again."""

import json
from pathlib import Path

import numpy as np
from make import make_records

from stagewise import GBMClassifier, GBMRanker, GBMRegressor, GBMSurvival
from stagewise.losses import AFT, Quantile, Tweedie
from stagewise.model.file.envelope import FORMAT

METHODS = ("predict", "predict_proba", "predict_survival_function", "apply")


def main():
    folder, rng = Path(__file__).parent / f"format{FORMAT}" / "losses", np.random.default_rng(2)
    folder.mkdir(exist_ok=True)
    (records, y), (rows, _) = make_records(100, rng), make_records(4, rng)
    for record in records + rows:
        record |= {"years": round(rng.uniform(0.5, 2), 2), "query": int(rng.integers(8))}
    counts, several = np.abs(y).round(), np.column_stack([y, y * y, np.sin(y)])
    times = np.column_stack([rng.random(100) < 0.7, counts + 1])
    cases = {
        "quantiles": (GBMRegressor(loss=Quantile([0.1, 0.9])), y),
        "huber": (GBMRegressor(loss="huber"), y),
        "tweedie": (GBMRegressor(loss=Tweedie(1.3), exposure_column="years"), counts),
        "normal": (GBMRegressor(loss="normal", offset_column="years"), y),
        "negative_binomial": (GBMRegressor(loss="negative_binomial", exposure_column="years"), counts),
        "several_targets": (GBMRegressor(loss="student_t"), several),
        "several_labels": (GBMClassifier(loss="focal"), several > 0.5),
        "ranker": (GBMRanker(group_column="query"), counts),
        "cox": (GBMSurvival(), times),
        "aft": (GBMSurvival(loss=AFT("extreme")), times),
    }
    for name, (model, target) in cases.items():
        if not (folder / f"{name}.sgw").exists():
            model.set_params(n_estimators=3, max_depth=2, max_bins=16).fit(records, target).save(folder / f"{name}.sgw")
            expected = {each: getattr(model, each)(rows).tolist() for each in METHODS if hasattr(model, each)}
            (folder / f"{name}.json").write_text(json.dumps({"X": rows, "expected": expected}) + "\n")


if __name__ == "__main__":
    main()
