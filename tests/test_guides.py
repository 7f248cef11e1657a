"""The illustrated guide says what its example gives, and the page for other libraries' users is true."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from stagewise import GBMClassifier, GBMRegressor

ROOT = Path(__file__).parent.parent
OTHERS = (ROOT / "docs" / "from-other-libraries.md").read_text(encoding="utf-8")


def test_the_example_makes_the_guides_pictures_and_figures(tmp_path, monkeypatch, capsys):
    plt.switch_backend("agg")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "how_boosting_works.py"), run_name="__main__")
    guide = (ROOT / "docs" / "how-boosting-works.md").read_text(encoding="utf-8")
    shown = set(re.findall(r"\(images/(.*?)\)", guide))
    assert shown == {path.name for path in tmp_path.iterdir()}
    assert all((ROOT / "docs" / "images" / name).exists() for name in shown)
    start, end, n_rounds, trained, new = re.findall(r"\d+", capsys.readouterr().out)
    claims = f"from {start} to {end},", f"after {n_rounds} rounds, with {trained}%", f"it gets {new}% right"
    assert [claim for claim in claims if claim not in guide] == []


def test_every_parameter_in_the_table_is_ours():
    listed = set(re.findall(r"^\| `(\w+)` \|.*\|.*\|.*\|.*\|$", OTHERS, re.MULTILINE))
    assert len(listed) > 25
    assert listed <= set(GBMClassifier().get_params())


@pytest.mark.parametrize(("library", "estimator"), [("LightGBM", "LGBMRegressor"), ("XGBoost", "XGBRegressor")])
def test_the_listed_settings_give_the_other_librarys_predictions(library, estimator):
    theirs = getattr(pytest.importorskip(library.lower()), estimator)(n_jobs=1)
    settings = eval("dict({})".format(re.search(rf"^\| {library} \| `(.*)` \|$", OTHERS, re.MULTILINE)[1]))
    rng = np.random.default_rng(0)
    X = rng.integers(0, 12, (3000, 4)).astype(float)
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 80 + rng.normal(size=3000) / 3
    np.testing.assert_allclose(GBMRegressor(**settings).fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-4)
