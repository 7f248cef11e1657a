"""What a new user does first, with the library and the command. It needs no extra, and writes to the working folder."""

import csv
import runpy
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

import stagewise

ROOT = Path(__file__).resolve().parent.parent


def use_the_library() -> None:
    X, y = load_breast_cancer(return_X_y=True)
    model = stagewise.GBMClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9
    explanation = model.explain(X)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.decision_function(X))
    model.save("model.sgw")
    np.testing.assert_array_equal(stagewise.load("model.sgw").predict_proba(X), model.predict_proba(X))
    for extra, needs_it in {
        "onnx": lambda: model.export("model.onnx"),
        "cuda": lambda: stagewise.GBMClassifier(n_estimators=1, device="cuda").fit(X, y),
    }.items():
        if not find_spec(extra):
            assert f'pip install ".[{extra}]"' in error_of(needs_it)


def error_of(action) -> str:
    try:
        action()
    except Exception as error:
        return str(error)
    return ""


def use_the_command() -> None:
    runpy.run_path(str(ROOT / "examples" / "demo.py"))["write_samples"](Path())
    for arguments in (
        "--help",
        "fit customers.csv --target left --ignore customer -o churn.sgw --report churn.html",
        "predict churn.sgw new.csv --keep customer --reasons 1 -o predictions.csv",
    ):
        command = [Path(sys.executable).with_name("stagewise"), *arguments.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with open("predictions.csv", encoding="utf-8") as file:
        assert {row["prediction"] for row in csv.DictReader(file)} == {"yes", "no"}
    assert "data:image/svg+xml" in Path("churn.html").read_text(encoding="utf-8")


if __name__ == "__main__":
    assert ROOT not in Path(stagewise.__file__).parents, "this is the checkout, and not an installed copy"
    use_the_library()
    use_the_command()
    print("Passed with", ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scikit-learn")))
