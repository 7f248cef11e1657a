"""Add an automatic fit to the present format's folder. A file that exists is never written again."""

import json
from pathlib import Path

import numpy as np

from stagewise import GBMRegressor
from stagewise.data.derived import Arithmetic, Statistic
from stagewise.model.file.envelope import FORMAT


def main():
    path, rng = Path(__file__).parent / f"format{FORMAT}" / "automatic.sgw", np.random.default_rng(3)
    if path.exists():
        return
    a, b, shops = rng.normal(size=312), rng.normal(size=312), rng.integers(20, size=312)
    records = [{"a": x, "b": z, "shop": f"s{shop}"} for x, z, shop in zip(a, b, shops, strict=True)]
    y = a * b + rng.normal(size=20)[shops]
    small = {"learning_rate": 0.7, "max_leaf_nodes": 4, "max_bins": 8, "n_iter_no_change": 1, "n_members": 2}
    model = GBMRegressor(**small).fit(records[:300], y[:300])
    assert set(map(type, model._model.derived)) == {Arithmetic, Statistic}
    model.save(path)
    expected = {each: getattr(model, each)(records[300:]).tolist() for each in ("predict", "apply")}
    path.with_suffix(".json").write_text(json.dumps({"X": records[300:], "expected": expected}) + "\n")


if __name__ == "__main__":
    main()
