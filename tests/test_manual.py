"""Every Python example in the README and the manual runs, or says why not. docs/developing.md has the rules."""

import doctest
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import stagewise
from stagewise import GBMClassifier, GBMRegressor, losses, plot

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(?:<!-- (needs|not run): (.+) -->\n)?```(?:python|pycon)\n((?s:.*?))^```", re.MULTILINE)
TEXTS = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
COMPLETE = ("README", "index", "worked-examples", "adding-a-loss")  # pages that are meant to be copied get no help


def customers(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n_rows),
            "income": rng.lognormal(size=n_rows),
            "price": rng.uniform(5, 50, n_rows),
            "years": rng.uniform(0.5, 3, n_rows),
            "town": rng.choice(["Aarhus", "Køge", "Odense"], n_rows),
            "plan": rng.choice(["basic", "pro"], n_rows),
            "postcode": rng.choice([4600, 5000, 8000], n_rows),
            "patient": rng.integers(40, size=n_rows),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
        }
    )
    return X, X["age"] / 10 + 2 * (X["plan"] == "pro") + rng.exponential(size=n_rows)


def what_pages_take_for_granted(page):
    """The public names, a table with its target, and a fitted model."""
    (X, y), (X_new, y_new) = customers(300, 0), customers(200, 1)
    labels, estimator = np.where(y > 7, "yes", "no"), GBMRegressor
    if page in ("export", "tables"):
        X = X[["age", "town", "joined"]]
    if page in ("export", "family", "fitting", "intervals", "pictures", "report"):
        y, y_new = (y > 7) * 1, (y_new > 7) * 1
        estimator = GBMRegressor if page == "intervals" else GBMClassifier
    if page == "how-boosting-works":
        X, y = runpy.run_path(str(ROOT / "examples" / "how_boosting_works.py"))["two_moons"](200, seed=0)
        y = (y == "upper") * 1
    callbacks = [lambda *_: False] if page == "model-file" else None
    names = {name: getattr(module, name) for module in (stagewise, losses) for name in module.__all__}
    names |= {"stagewise": stagewise, "plot": plot, "np": np, "pd": pd, "matplotlib": matplotlib}
    names |= dict.fromkeys(["X", "X_train", "frame", "january"], X) | dict.fromkeys(["y", "y_train", "y_january"], y)
    names |= dict.fromkeys(["X_new", "X_test", "X_held_out", "february"], X_new)
    names |= dict.fromkeys(["y_new", "y_test", "y_held_out", "y_february"], y_new)
    model = estimator(n_estimators=10, callbacks=callbacks).fit(X, y)
    return names | {"labels": labels, "weights": np.linspace(1, 3, len(y)), "model": model}


@pytest.mark.parametrize("path", [path for path in TEXTS if BLOCK.search(TEXTS[path])], ids=lambda path: path.stem)
def test_the_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    plt.switch_backend("agg")
    text, lacking = TEXTS[path], []
    names = {"__name__": __name__}
    names |= {} if path.stem in COMPLETE else what_pages_take_for_granted(path.stem)
    for block in BLOCK.finditer(text):
        mark, detail, source = block.groups()
        line = text.count("\n", 0, block.start(3))
        if source.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(source, names, path.stem, str(path), line)
            doctest.DebugRunner().run(session)
            continue
        code = compile("\n" * line + source, str(path), "exec")
        if mark == "needs" and not find_spec(detail):
            lacking.append(detail)
        elif mark != "not run":
            exec(code, names)
    plt.close("all")
    if lacking:
        pytest.skip(f"The examples ran, but for those that need {lacking}.")


def test_no_example_escapes_by_its_spelling():
    for path, text in TEXTS.items():
        assert len(re.findall(r"(?:```|~~~) *py", text, re.IGNORECASE)) == len(BLOCK.findall(text)), path
